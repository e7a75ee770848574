"""What a rule has to work with while it rewrites one op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..dialects.common.slices import Index
from ..dialects.insitu import SHIFT
from ..ir import (
    I64,
    Attribute,
    BaseMemRefType,
    Builder,
    DenseArrayAttr,
    MemRefType,
    Operation,
    Type,
    Value,
)
from ..ir.definition import definition_of
from ..ir.symbols import unique_name
from ..provenance import Purpose, with_purpose
from .copies import layouts
from .effects import Effects


class ConstantPool:
    """Read-only globals for tensor constants, one for each distinct value."""

    def __init__(self, module: Operation, alignment: int | None) -> None:
        self._module = module
        self._alignment = alignment
        self._names: dict[tuple[Attribute, MemRefType], str] = {
            (op.props["initial_value"], op.props["type"]): op.props["sym_name"]
            for op in module.body.ops
            if op.name == "memref.global" and op.props["constant"]
        }

    def buffer(self, builder: Builder, value: Attribute, type: MemRefType) -> Value:
        if (value, type) not in self._names:
            stem = "__constant_" + "x".join(map(str, type.shape)) + f"x{type.element}"
            name = unique_name(self._module, stem)
            self._names[value, type] = name
            Builder(self._module.body, self._module.body.first, builder.loc).op(
                "memref.global",
                sym_name=name,
                sym_visibility="private",
                type=type,
                initial_value=value,
                constant=True,
                alignment=self._alignment,
            )
        return builder.value("memref.get_global", (), type, name=self._names[value, type])


@dataclass(slots=True)
class Site:
    """`operands` has a buffer for each tensor. One that the op updates is safe to write."""

    builder: Builder
    operands: list[Value]
    constants: ConstantPool
    effects: Effects
    old: dict[int, Value]  # For a separable update in a new buffer: the contents.
    in_position: bool  # An update's source already lies where it is to be copied.
    shift: tuple[int, int] | None  # Or it overlaps that place: see `parts.shift`.
    _types: Mapping[Value, BaseMemRefType]
    _alignment: int | None

    def type_of(self, result: Value) -> Type:
        return self._types.get(result, result.type)

    def allocate(
        self, result: Value, shape: Sequence[Index], purpose: Purpose | None = None
    ) -> Value:
        """The new buffer for a result."""
        buffer = layouts.allocate(self.builder, self._types[result], shape, self._alignment)
        if purpose is not None and buffer.op is not None:
            buffer.op.loc = with_purpose(buffer.op.loc, purpose)
        return buffer

    def allocate_like(self, result: Value, buffer: Value) -> Value:
        return layouts.allocate_like(self.builder, buffer, self._types[result], self._alignment)

    def sizes(self, buffer: Value) -> list[Index]:
        return layouts.sizes(self.builder, buffer)

    def copy(self, source: Value, target: Value) -> None:
        copy = self.builder.op("memref.copy", [source, target])
        if self.shift:
            copy.attrs[SHIFT] = DenseArrayAttr(I64, self.shift)

    def repeat(self, op: Operation, types: Sequence[Type], name: str | None = None) -> Operation:
        """The same op, or its namesake with the same operands and properties, on the buffers."""
        definition = op.definition if name is None else definition_of(name)
        regions = [region.take() for region in op.regions]
        props = definition.defaults | op.props
        copy = Operation(
            definition, list(self.operands), types, props, op.loc, regions, (), op.segments
        )
        copy.attrs = dict(op.attrs)
        return self.builder.insert(copy)


def on_buffers(op: Operation, site: Site, name: str | None = None) -> Sequence[Value]:
    """The rewrite of an op that takes memrefs too, or that has a counterpart `name` which does."""
    updated = [site.operands[update.operand] for update in site.effects.updates]
    new = site.repeat(op, [] if updated else [*map(site.type_of, op.results)], name)
    return updated or new.results
