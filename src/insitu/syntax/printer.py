"""Prints IR in custom or generic form. Methods return text."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from ..errors import CompileError, Location, Source
from ..ir import I32, Attribute, Block, DenseArrayAttr, LocationAttr, Operation, Region, Type, Value
from ..ir.attributes import quote, render_entries
from ..ir.dominance import predecessors
from ..ir.interning import Interned, Show
from ..ir.types import render_results
from . import locations, resources
from .aliases import Spellings
from .format import compiled_format, render
from .naming import Names


@cache
def _short_name(name: str, default_dialect: str) -> str:
    dialect, _, rest = name.partition(".")
    return rest if dialect == default_dialect and "." not in rest else name


class Printer:
    def __init__(
        self, root: Operation, generic: bool = False, debug_info: bool = False, aliases: bool = True
    ) -> None:
        self.generic = generic
        self.debug_info = debug_info
        self.indent = ""
        self._root = root
        self._names = Names(root, generic)
        self.name: Callable[[Value], str] = self._names.values.__getitem__
        self._dialect = "builtin"
        self._line_starts: dict[Source, list[int]] = {}
        self._use(Spellings(aliases))

    def _use(self, spellings: Spellings) -> None:
        self._spellings = spellings
        self._used_early: list[Interned] = []  # Locations whose aliases have to come first.
        self.show: Show = spellings.__getitem__  # Spells a type or an attribute.

    def file(self) -> str:
        return self.ops() + resources.show_section(self._spellings.resources)

    def ops(self) -> str:
        """The file, up to its resources."""
        try:
            body = self.operation(self._root)
            if (spellings := self._spellings.renumbered()) is not None:
                self._use(spellings)
                body = self.operation(self._root)
        except RecursionError:
            raise CompileError("the program is nested too deeply", self._root.loc) from None
        before, after = self._spellings.definitions(self._used_early)
        return f"{before}{body}\n{after}"

    # Types and attributes.

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.show, types))

    def types_of(self, values: Iterable[Value]) -> str:
        return ", ".join([self.show(value.type) for value in values])

    def result_types(self, types: Sequence[Type]) -> str:
        """What follows an arrow."""
        return render_results(types, self.show)

    def dictionary(self, entries: dict[str, Attribute]) -> str:
        self._used_early += (value for value in entries.values() if isinstance(value, LocationAttr))
        return render_entries(sorted(entries.items()), self.show)

    def argument_dictionary(self, entries: dict[str, Attribute]) -> str:
        """MLIR makes no aliases for the attributes of an entry block's arguments."""
        return render_entries(sorted(entries.items()), self._spellings.passively)

    def prop(self, op: Operation, name: str) -> str:
        prop, value = op.definition.props[name], op.props[name]
        return prop.show(self, value) if prop.show else self.show(prop.encode(value))

    def attr_dict(self, op: Operation, omit: Collection[str] = (), keyword: bool = False) -> str:
        """The attributes and the other properties that are set, after a space; or nothing."""
        entries = op.attrs
        for name, value in op.props.items():
            if name not in omit and value != op.definition.defaults[name]:
                entries = {**entries, name: op.definition.props[name].encode(value)}
        return f"{' attributes' * keyword} {self.dictionary(entries)}" if entries else ""

    def location(self, location: Location | None) -> str:
        """That of an argument, after a space, under `debug_info`; or nothing."""
        if not self.debug_info:
            return ""
        attribute = self._location_attribute(location)
        self.show(attribute)
        self._used_early.append(attribute)
        return f" {attribute.render(self.show)}"

    def _location_attribute(self, location: Location | None) -> Attribute:
        if location is None:
            return locations.UNKNOWN
        if isinstance(location.attribute, Attribute):
            return location.attribute
        if node := location.node:
            return locations.of_node(node)
        source = location.source
        if source not in self._line_starts:
            self._line_starts[source] = [0, *(end.end() for end in re.finditer("\n", source.text))]
        line = bisect_right(self._line_starts[source], location.offset) - 1
        column = location.offset - self._line_starts[source][line] + 1
        return locations.file_position(source.name, source.first_line + line, column)

    # Values and blocks.

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def argument(self, value: Value) -> str:
        return f"{self.name(value)}: {self.show(value.type)}{self.location(value.loc)}"

    def label(self, block: Block) -> str:
        return self._names.blocks[block]

    def region(self, region: Region, arguments: bool = True, terminator: bool | None = None) -> str:
        """`arguments`: whether the entry block declares its own. By default, the terminator is
        left out if it is implicit and says nothing."""
        owner, outer_indent, outer_dialect = region.parent, self.indent, self._dialect
        assert owner is not None
        self.indent, self._dialect = outer_indent + "  ", owner.definition.default_dialect
        sources = predecessors(region) if len(region.blocks) > 1 else {}
        lines = ["{"]
        for number, block in enumerate(region.blocks):
            if number or (
                arguments and (block.args or (block.first is None and self._is_generic(owner)))
            ):
                lines.append(outer_indent + self._header(block, sources[block] if number else None))
            ops, indent = block.ops, self.indent
            if ops and not (
                self._prints_terminator(owner, ops[-1]) if terminator is None else terminator
            ):
                ops.pop()
            lines += [indent + self.operation(op) for op in ops]
        self.indent, self._dialect = outer_indent, outer_dialect
        return "\n".join([*lines, outer_indent + "}"])

    def _prints_terminator(self, owner: Operation, last: Operation) -> bool:
        if self.generic or last.operands or last.attrs:
            return True
        specs = owner.definition.regions.values()
        return not any(spec.implicit_terminator and spec.terminator == last.name for spec in specs)

    def _header(self, block: Block, sources: list[Block] | None) -> str:
        arguments = f"({', '.join(map(self.argument, block.args))})" if block.args else ""
        header = f"{self.label(block)}{arguments}:"
        if sources is None:
            return header
        labels = ", ".join(map(self.label, sources))
        if len(sources) > 1:
            return f"{header}  // {len(sources)} preds: {labels}"
        return f"{header}  // pred: {labels}" if sources else f"{header}  // no predecessors"

    # Ops.

    def operation(self, op: Operation) -> str:
        definition = op.definition
        location = self.show(self._location_attribute(op.loc)) if self.debug_info else None
        if self._is_generic(op):
            text = self._generic(op)
        else:
            text = _short_name(op.name, self._dialect) if self._dialect else op.name
            text += render((definition.syntax or compiled_format(definition)).show, self, op)
        if location is not None:
            text += f" loc({location})" if location[0] == "#" else f" {location}"
        if len(op.results) <= 1:
            return f"{self.name(op.results[0])} = {text}" if op.results else text
        groups = Counter(self.name(result).partition("#")[0] for result in op.results)
        names = (name if count == 1 else f"{name}:{count}" for name, count in groups.items())
        return f"{', '.join(names)} = {text}"

    def _is_generic(self, op: Operation) -> bool:
        fits = op.definition.fits_format
        return self.generic or op.definition.format is None or (fits is not None and not fits(op))

    def _generic(self, op: Operation) -> str:
        definition = op.definition
        text = f"{quote(op.name)}({self.names(op.operands)})"
        if op.successors:
            text += f"[{', '.join(map(self.label, op.successors))}]"
        properties = {
            name: definition.props[name].encode(value) if definition.registered else value
            for name, value in op.props.items()
            if value is not None
        }
        if definition.segment_attribute:
            properties["operandSegmentSizes"] = DenseArrayAttr(I32, op.segments or ())
        # MLIR numbers aliases in this order: those of regions, of types, and of attributes.
        regions = ", ".join([self.region(region, terminator=True) for region in op.regions])
        inputs = self.types_of(op.operands)
        results = self.result_types([result.type for result in op.results])
        if properties and op.attrs:
            self.dictionary(properties | op.attrs)
        if properties:
            text += f" <{self.dictionary(properties)}>"
        if op.regions:
            text += f" ({regions})"
        if op.attrs:
            text += f" {self.dictionary(op.attrs)}"
        return f"{text} : ({inputs}) -> {results}"


def print_module(module: Operation, generic: bool = False, debug_info: bool = False) -> str:
    return Printer(module, generic, debug_info).file()


def print_without_weights(module: Operation) -> tuple[str, dict[str, bytes | memoryview]]:
    """The text, and its resources by name, as `parse_module` takes them."""
    text = (printer := Printer(module, debug_info=True)).ops()
    used = printer._spellings.resources
    return text, {each.name: each.data for each in used if each.data is not None}
