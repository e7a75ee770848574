"""What has been read of an op, before it is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import CompileError, Location
from ..ir import Attribute, Block, DenseArrayAttr, DenseAttr, OpDef, Region, Type, Value, create
from ..ir.builder import infer_types
from ..ir.definition import group_sizes

Ref = tuple[str, int, int]  # A value's name, result number and offset, before it has a type.

SEGMENT_KEYS = ("operandSegmentSizes", "operand_segment_sizes")


class Argument(NamedTuple):
    """A block argument that an op's own syntax declares."""

    ref: Ref
    type: Type
    loc: Location | None = None


class OpState:
    """What has been read of an op, by declared names. Absent groups may be left out."""

    def __init__(self, definition: OpDef, loc: Location) -> None:
        self.definition = definition
        self.loc = loc
        self.operands: dict[str, Sequence[Ref | Value]] = {}
        self.types: dict[str, list[Type]] = {}  # Of operands and of results.
        self.props: dict[str, Any] = definition.defaults.copy()
        self.attrs: dict[str, Attribute] = {}
        self.regions: dict[str, list[Region]] = {}
        self.successors: dict[str, list[Block]] = {}

    def error(self, message: str) -> CompileError:
        return CompileError(f"'{self.definition.name}' op {message}", self.loc)

    def add_attributes(self, entries: dict[str, Attribute]) -> None:
        """Declared properties among the entries become properties."""
        for key, attribute in entries.items():
            prop = self.definition.props.get(key)
            if prop is None:
                self.attrs[key] = attribute
                continue
            try:
                self.props[key] = prop.decode(attribute)
            except ValueError:
                message = f"attribute '{key}' failed to satisfy constraint: {prop.description}"
                raise self.error(message) from None

    def complete_types(self, sizes: Sequence[int]) -> tuple[list[Type], list[Type]]:
        """The types of all operands and of all results, given the size of each operand group."""
        definition, types = self.definition, self.types
        counts = dict(zip(definition.operands, sizes))
        try:
            infer_types(definition, types, self.props, counts)
        except ValueError as error:
            raise self.error(str(error)) from None
        for name, count in counts.items():
            if count != len(types[name]):
                raise self.error(f"has {count} operands for '{name}', but {len(types[name])} types")
        operands = [type for name in definition.operands for type in types[name]]
        return operands, [type for name in definition.results for type in types[name]]

    def complete_regions(self) -> list[Region]:
        """All regions, with the blocks and terminators that the custom form leaves out."""
        regions: list[Region] = []
        for name, spec in self.definition.regions.items():
            for region in self.regions.get(name, ()):
                if not region.blocks and spec.blocks != "any":
                    region.append(Block())
                implicit = spec.implicit_terminator and region.blocks
                if implicit and spec.terminator and not region.blocks[-1].is_terminated:
                    region.blocks[-1].insert(create(spec.terminator, loc=self.loc))
            regions += self.regions.get(name, [] if spec.variadic else [Region()])
        return regions

    def take_segments(self, count: int) -> tuple[int, ...] | None:
        """How the `count` operands of a generic op divide among its groups."""
        definition = self.definition
        if not definition.is_segmented:
            return None
        groups, flexible = len(definition.operands), definition.flexible_operands
        if not definition.segment_attribute:
            rule = definition.split_operands
            return tuple(rule(self.props, count) if rule else group_sizes(count, groups, flexible))
        given = self.attrs.pop(SEGMENT_KEYS[0], None) or self.attrs.pop(SEGMENT_KEYS[1], None)
        if given is None and count == 0:
            return (0,) * groups
        sizes = given.values if isinstance(given, DenseArrayAttr) else ()
        if isinstance(given, DenseAttr) and given.type.shape == (groups,):  # Until 2022.
            sizes = tuple(given.stored_bits() * (groups if given.is_splat else 1))
        if len(sizes) != groups:
            raise self.error(f"requires 'operandSegmentSizes', an array of {groups} sizes")
        if sum(sizes) != count or min(sizes) < 0:
            raise self.error(
                f"has {count} operands, which 'operandSegmentSizes' does not add up to"
            )
        return sizes
