"""Prints IR in custom or generic form. Methods return text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ..errors import Location
from ..ir import (
    I32,
    AffineMap,
    Attribute,
    Block,
    DenseArrayAttr,
    DenseResourceAttr,
    IntegerSet,
    Operation,
    Region,
    Type,
    Value,
)
from ..ir.attributes import Resource, quote, quote_if_needed, render_entries
from ..ir.dominance import predecessors
from ..ir.interning import Interned
from ..ir.types import render_results
from .format import compiled_format, render
from .naming import Names


class Printer:
    def __init__(
        self, root: Operation, generic: bool = False, debug_info: bool = False, aliases: bool = True
    ) -> None:
        self.generic = generic
        self.debug_info = debug_info
        self.indent = ""
        self._root = root
        self._names = Names(root, generic)
        self._dialect = "builtin"
        self._texts: dict[Interned, str] = {}
        self._aliases: dict[str, list[str]] = {"map": [], "set": []} if aliases else {}
        self._resources: list[Resource] = []

    def file(self) -> str:
        body = self.operation(self._root)
        definitions = "".join(line for lines in self._aliases.values() for line in lines)
        return f"{definitions}{body}\n{self._metadata()}"

    def _metadata(self) -> str:
        entries = ",\n".join(
            f'      {quote_if_needed(resource.name)}: "0x'
            f'{(resource.alignment.to_bytes(4, "little") + resource.data).hex().upper()}"'
            for resource in dict.fromkeys(self._resources)
            if resource.data is not None
        )
        section = f"  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}"
        return f"\n{{-#\n{section}\n#-}}\n" if entries else ""

    # Types and attributes.

    def show(self, item: Interned) -> str:
        """A type or an attribute."""
        text = self._texts.get(item)
        if text is None:
            text = item.render(self.show)
            if isinstance(item, AffineMap | IntegerSet) and self._aliases:
                stem = "map" if isinstance(item, AffineMap) else "set"
                alias = f"#{stem}{len(self._aliases[stem]) or ''}"
                self._aliases[stem].append(f"{alias} = {text}\n")
                text = alias
            elif isinstance(item, DenseResourceAttr):
                self._resources.append(item.resource)
            self._texts[item] = text
        return text

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.show, types))

    def types_of(self, values: Iterable[Value]) -> str:
        return ", ".join([self.show(value.type) for value in values])

    def result_types(self, types: Sequence[Type]) -> str:
        """What follows an arrow."""
        return render_results(types, self.show)

    def dictionary(self, entries: dict[str, Attribute]) -> str:
        return render_entries(sorted(entries.items()), self.show)

    def prop(self, op: Operation, name: str) -> str:
        prop, value = op.definition.props[name], op.props[name]
        return prop.show(self, value) if prop.show else self.show(prop.encode(value))

    def attr_dict(self, op: Operation, omit: Collection[str] = (), keyword: bool = False) -> str:
        """The attributes and the other properties that are set, after a space; or nothing."""
        entries = dict(op.attrs)
        for name, prop in op.definition.props.items():
            if name not in omit and op.props[name] != prop.default:
                entries[name] = prop.encode(op.props[name])
        return f"{' attributes' * keyword} {self.dictionary(entries)}" if entries else ""

    def location(self, location: Location | None) -> str:
        """After a space, under `debug_info`; or nothing."""
        if not self.debug_info:
            return ""
        if location is None:
            return " loc(unknown)"
        if location.attribute is not None:
            return f" {self.show(location.attribute)}"
        return f" loc({quote(location.source.name)}:{location.line}:{location.column})"

    # Values and blocks.

    def name(self, value: Value) -> str:
        return self._names.values.get(value, "<<unknown value>>")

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
            if number or (arguments and (block.args or (self.generic and block.first is None))):
                lines.append(outer_indent + self._header(block, sources[block] if number else None))
            ops = block.ops
            if ops and not (
                self._prints_terminator(owner, ops[-1]) if terminator is None else terminator
            ):
                ops.pop()
            lines += [self.indent + self.operation(op) for op in ops]
        self.indent, self._dialect = outer_indent, outer_dialect
        return "\n".join([*lines, outer_indent + "}"])

    def _prints_terminator(self, owner: Operation, last: Operation) -> bool:
        specs = owner.definition.regions.values()
        implicit = any(spec.implicit_terminator and spec.terminator == last.name for spec in specs)
        return self.generic or not implicit or bool(last.operands or last.attrs)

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
        if self.generic or definition.format is None:
            text = self._generic(op)
        else:
            dialect, _, name = op.name.partition(".")
            text = name if dialect == self._dialect and "." not in name else op.name
            text += render((definition.syntax or compiled_format(definition)).show, self, op)
        if self.debug_info:
            text += self.location(op.loc)
        if len(op.results) <= 1:
            return f"{self.name(op.results[0])} = {text}" if op.results else text
        groups = Counter(self.name(result).partition("#")[0] for result in op.results)
        names = (name if count == 1 else f"{name}:{count}" for name, count in groups.items())
        return f"{', '.join(names)} = {text}"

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
        if properties:
            text += f" <{self.dictionary(properties)}>"
        if op.regions:
            text += f" ({', '.join(self.region(region, terminator=True) for region in op.regions)})"
        if op.attrs:
            text += f" {self.dictionary(op.attrs)}"
        results = self.result_types([result.type for result in op.results])
        return f"{text} : ({self.types_of(op.operands)}) -> {results}"


def print_module(module: Operation, generic: bool = False, debug_info: bool = False) -> str:
    return Printer(module, generic, debug_info).file()
