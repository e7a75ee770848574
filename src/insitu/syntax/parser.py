"""Parses ops, regions and whole files, and resolves the names of values and blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import CompileError, Location, Source
from ..ir import (
    ISOLATED,
    Attribute,
    Block,
    DenseArrayAttr,
    LocationAttr,
    OpDef,
    Operation,
    Region,
    Type,
    Value,
    create,
    verify,
)
from ..ir.builder import infer_types
from ..ir.definition import find_definition, group_sizes, load_dialect, unregistered
from . import literals
from .format import compiled_format
from .values import ValueParser

Ref = tuple[str, int, int]  # A value's name, result number and offset, before it has a type.

_SEGMENT_KEYS = ("operandSegmentSizes", "operand_segment_sizes")


class Argument(NamedTuple):
    """A block argument that an op's own syntax declares."""

    ref: Ref
    type: Type
    loc: Location | None = None


class OpState:
    """What has been read of an op, by declared names. Absent groups may be left out."""

    __slots__ = (
        "attrs",
        "definition",
        "loc",
        "operands",
        "props",
        "regions",
        "successors",
        "types",
    )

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


class Parser(ValueParser):
    def __init__(self, source: Source, allow_unregistered: bool = False) -> None:
        super().__init__(source)
        self.allow_unregistered = allow_unregistered
        self._dialect = "builtin"
        self._values: dict[str, list[Value]] = {}
        self._region_names: list[str] = []
        self._forward: dict[tuple[str, int], tuple[Value, int]] = {}
        self._blocks: dict[str, tuple[Block, int]] = {}
        self._locations: list[Location] = []
        self._unregistered: dict[str, OpDef] = {}

    # Values.

    def at_operand(self) -> bool:
        return self.token[:1] == "%"

    def operand(self) -> Ref:
        start, name = self.start, self.token
        if name[:1] != "%" or len(name) < 2:
            raise self.expected("an SSA value such as '%name'")
        self.advance()
        if self.token[:1] == "#" and self.token[1:].isdigit():
            return name, self.to_integer(self.advance()[1:], start), start
        return name, 0, start

    def operands(self) -> list[Ref]:
        """Any number of values between commas. A comma before something else is left."""
        refs = []
        if self.token[:1] == "%":
            refs.append(self.operand())
            while self.token == "," and self.peek()[:1] == "%":
                self.advance()
                refs.append(self.operand())
        return refs

    def resolve(self, ref: Ref | Value, type: Type) -> Value:
        if isinstance(ref, Value):
            return ref
        name, number, offset = ref
        values = self._values.get(name)
        if values is None:
            value, _ = self._forward.setdefault((name, number), (Value(type, None), offset))
        elif number < len(values):
            value = values[number]
        else:
            raise self.error(f"'{name}' has no result number {number}", offset)
        if value.type is not type:
            message = f"use of value '{name}' expects type '{type}', but it has '{value.type}'"
            raise self.error(message, offset)
        return value

    def _define(self, name: str, offset: int, values: list[Value]) -> None:
        if name in self._values:
            raise self.error(f"redefinition of SSA value '{name}'", offset)
        self._values[name] = values
        self._region_names.append(name)
        for number in range(len(values)) if self._forward else ():
            if (name, number) in self._forward:
                placeholder, used_at = self._forward.pop((name, number))
                placeholder.replace_uses(self.resolve((name, number, used_at), placeholder.type))

    def _check_all_defined(self) -> None:
        for (name, _), (_, offset) in self._forward.items():
            raise self.error(f"use of undeclared SSA value '{name}'", offset)

    def argument(self) -> Argument:
        """`%name: type`, and any location."""
        ref = self.operand()
        self.expect(":")
        return Argument(ref, self.type(), self.trailing_location(ref[2]))

    def trailing_location(self, offset: int) -> Location:
        location = Location(self.source, offset)
        self._read_location(location)
        return location

    def _read_location(self, location: Location) -> None:
        if self.token == "loc" and self.peek() == "(":
            location.attribute = self.location()
            self._locations.append(location)

    # Regions and blocks.

    def successor(self) -> Block:
        if self.token[:1] != "^" or len(self.token) < 2:
            raise self.expected("a block name such as '^bb1'")
        offset = self.start
        return self._blocks.setdefault(self.advance(), (Block(), offset))[0]

    def region(self, state: OpState, arguments: Sequence[Argument] = ()) -> Region:
        """`{ ... }`. `arguments` are the entry block's, if the op's syntax has declared them."""
        self.enter_nesting()
        self.expect("{")
        outer = self._dialect, self._values, self._region_names, self._forward, self._blocks
        if isolated := ISOLATED in state.definition.traits:
            self._values, self._forward = {}, {}
        self._dialect, self._region_names, self._blocks = state.definition.default_dialect, [], {}
        region = Region()
        if arguments and self.token[:1] == "^":
            raise self.error("invalid block name in region with named arguments")
        if arguments or self.token[:1] not in ("^", "}"):
            self._block_body(region.append(Block()), arguments)
        while self.token != "}":
            start, block = self.start, self.successor()
            if block.parent is not None:
                raise self.error("redefinition of block", start)
            declared = self.delimited("(", self.argument) if self.token == "(" else []
            self.expect(":")
            self._block_body(region.append(block), declared)
        self._check_blocks_defined()
        if isolated:
            self._check_all_defined()
        for name in self._region_names:
            del self._values[name]
        self._dialect, self._values, self._region_names, self._forward, self._blocks = outer
        self.depth -= 1
        self.advance()
        return region

    def _check_blocks_defined(self) -> None:
        for name, (block, offset) in self._blocks.items():
            if block.parent is None:
                raise self.error(f"reference to an undefined block '{name}'", offset)

    def _block_body(self, block: Block, arguments: Sequence[Argument]) -> None:
        for (name, _, offset), type, loc in arguments:
            value = block.add_arg(type)
            value.loc = loc or Location(self.source, offset)
            self._define(name, offset, [value])
        while self.token[:1] not in ("^", "}"):
            block.insert(self.operation())

    # Ops.

    def attr_dict(self, state: OpState, keyword: bool = False) -> None:
        """An optional `{...}`, or `attributes {...}`."""
        if self.accept("attributes") if keyword else self.token == "{":
            state.add_attributes(self.dictionary())

    def prop(self, state: OpState, name: str) -> None:
        """Read one property in its custom form."""
        prop, start = state.definition.props[name], self.start
        try:
            state.props[name] = prop.parse(self) if prop.parse else prop.decode(self.attribute())
        except ValueError:
            raise self.error(f"expected {prop.description} for '{name}'", start) from None

    def operation(self) -> Operation:
        names = self.separated(self._result_name) if self.token[:1] == "%" else []
        if names:
            self.expect("=")
        loc = Location(self.source, self.start)
        op = self._generic_op(loc) if self.at_string() else self._custom_op(loc)
        self._read_location(loc)
        if names and (bound := sum(count for _, _, count in names)) != len(op.results):
            message = (
                f"operation defines {len(op.results)} results but was provided {bound} to bind"
            )
            raise self.error(message, names[0][1])
        first = 0
        for name, offset, count in names:
            self._define(name, offset, op.results[first : first + count])
            first += count
        return op

    def _result_name(self) -> tuple[str, int, int]:
        name, _, offset = self.operand()
        count = self.integer() if self.accept(":") else 1
        if count < 1:
            raise self.error("expected a named operation to have at least 1 result", offset)
        return name, offset, count

    def _custom_op(self, loc: Location) -> Operation:
        if not self.at_keyword():
            raise self.expected("an operation")
        name = self.token
        definition = find_definition(name if "." in name else f"{self._dialect}.{name}")
        if definition is None and name == "module":
            definition = find_definition("builtin.module")
        if definition is None:
            raise self.error(f"custom op '{name}' is unknown")
        if definition.format is None:
            raise self.error(f"'{name}' has no custom form; write it in generic form")
        self.advance()
        state = OpState(definition, loc)
        for step in (definition.syntax or compiled_format(definition)).parse:
            step(self, state)
        return self.finish(state)

    def finish(self, state: OpState) -> Operation:
        """Infer the missing types, resolve the operands, and make the op."""
        definition, types = state.definition, state.types
        counts = {name: len(state.operands.get(name, ())) for name in definition.operands}
        try:
            infer_types(definition, types, state.props, counts)
        except ValueError as error:
            raise state.error(str(error)) from None
        operands: list[Value] = []
        for name, count in counts.items():
            if count != len(types[name]):
                raise state.error(
                    f"has {count} operands for '{name}', but {len(types[name])} types"
                )
            if count:
                operands += map(self.resolve, state.operands[name], types[name])
        regions: list[Region] = []
        for name, spec in definition.regions.items():
            written = state.regions.get(name, [] if spec.variadic else [Region()])
            for region in written:
                if name in state.regions and not region.blocks and spec.blocks != "any":
                    region.append(Block())
                implicit = spec.implicit_terminator and region.blocks
                if implicit and spec.terminator and not region.blocks[-1].is_terminated:
                    region.blocks[-1].insert(create(spec.terminator, loc=state.loc))
            regions += written
        op = Operation(
            definition,
            operands,
            [type for name in definition.results for type in types[name]],
            state.props,
            state.loc,
            regions or (),
            [block for name in definition.successors for block in state.successors.get(name, ())],
            tuple(counts.values()) if definition.is_segmented else None,
        )
        if state.attrs:
            op.attrs = {key: state.attrs[key] for key in state.attrs if key not in _SEGMENT_KEYS}
        return op

    def _generic_definition(self) -> OpDef:
        start, name = self.start, self.string()
        definition = find_definition(name) or self._unregistered.get(name)
        if definition is not None:
            return definition
        dialect = name.partition(".")[0]
        if not name or load_dialect(dialect):
            raise self.error(f"op '{name}' is unknown", start)
        if not self.allow_unregistered:
            raise self.error(f"op '{name}' is of the unknown dialect '{dialect}'", start)
        return self._unregistered.setdefault(name, unregistered(name))

    def _generic_op(self, loc: Location) -> Operation:
        state = OpState(self._generic_definition(), loc)
        refs = self.delimited("(", self.operand)
        successors = self.delimited("[", self.successor) if self.token == "[" else []
        if self.accept("<"):
            properties = self.dictionary()
            if state.definition.registered:
                state.add_attributes(properties)
            else:
                state.props.update(properties)
            self.expect(">")
        regions = self.delimited("(", lambda: self.region(state)) if self.token == "(" else []
        self.attr_dict(state)
        self.expect(":")
        start, type = self.start, self.function_type()
        if len(type.inputs) != len(refs):
            raise self.error(
                f"expected {len(refs)} operand types but had {len(type.inputs)}", start
            )
        operands = list(map(self.resolve, refs, type.inputs))
        segments = _segments(state, len(operands))
        op = Operation(
            state.definition,
            operands,
            type.results,
            state.props,
            loc,
            regions,
            successors,
            segments,
        )
        op.attrs = state.attrs
        return op

    # Files.

    def file(self) -> Operation:
        """The file's one module, or a new one around its ops."""
        block = Region([Block()]).blocks[0]
        while self.token:
            if self.token == "{-#":
                self._metadata()
            elif self.token[0] in "#!":
                self._alias_definition()
            else:
                block.insert(self.operation())
        self._check_all_defined()
        self._check_blocks_defined()
        self._resolve_location_aliases()
        if block.first and block.first is block.last and block.first.name == "builtin.module":
            module = block.first
            module.detach()
            return module
        return create("builtin.module", regions=[Region([block])], loc=Location(self.source, 0))

    def _alias_definition(self) -> None:
        name = self.token
        if name in self.type_aliases or name in self.attribute_aliases:
            raise self.error(f"redefinition of alias '{name}'")
        if "." in name or len(name) < 2:
            raise self.error("names with a '.' are reserved for dialects")
        self.advance()
        self.expect("=")
        if name[0] == "!":
            self.type_aliases[name] = self.type()
        else:
            self.attribute_aliases[name] = self.attribute()

    def _resolve_location_aliases(self) -> None:
        """Locations may use aliases that the file defines further down."""
        for name, attribute in self.attribute_aliases.items():
            if isinstance(attribute, LocationAttr):
                self.attribute_aliases[name] = self._inline_locations(attribute)
        for location in self._locations:
            location.attribute = self._inline_locations(location.attribute)

    def _inline_locations(self, location: LocationAttr) -> LocationAttr:
        return LocationAttr(self.resolve_aliases(location.text, bare_locations=True))

    def _metadata(self) -> None:
        def entry(section: str, group: str) -> None:
            name = self.keyword_or_string()
            self.expect(":")
            if (section, group) != ("dialect_resources", "builtin"):
                self.advance()
                return
            start, blob, resource = self.start, literals.hex_bytes(self), self.resource(name)
            if len(blob) < 4:
                raise self.error("a resource starts with its alignment in four bytes", start)
            resource.alignment, resource.data = int.from_bytes(blob[:4], "little"), blob[4:]

        def group(section: str) -> None:
            name = self.keyword_or_string()
            self.expect(":")
            self.delimited("{", lambda: entry(section, name))

        def section() -> None:
            name = self.keyword()
            self.expect(":")
            self.delimited("{", lambda: group(name))

        self.advance()
        if self.token != "#-}":
            self.separated(section)
        self.expect("#-}")


def _segments(state: OpState, count: int) -> tuple[int, ...] | None:
    definition = state.definition
    if not definition.is_segmented:
        return None
    groups, flexible = len(definition.operands), definition.flexible_operands
    if not definition.segment_attribute:
        rule = definition.split_operands
        return tuple(rule(state.props, count) if rule else group_sizes(count, groups, flexible))
    sizes = state.attrs.pop(_SEGMENT_KEYS[0], None) or state.attrs.pop(_SEGMENT_KEYS[1], None)
    if not isinstance(sizes, DenseArrayAttr) or len(sizes.values) != groups:
        raise state.error(f"requires 'operandSegmentSizes', an array of {groups} sizes")
    if sum(sizes.values) != count or min(sizes.values) < 0:
        raise state.error(f"has {count} operands, which 'operandSegmentSizes' does not add up to")
    return sizes.values


def parse_module(
    source: Source | str, allow_unregistered: bool = False, verified: bool = True
) -> Operation:
    if isinstance(source, str):
        source = Source(source)
    module = Parser(source, allow_unregistered).file()
    if verified:
        verify(module)
    return module


def parse_type(text: str) -> Type:
    parser = ValueParser(Source(text))
    type = parser.type()
    parser.expect("")
    return type


def parse_attribute(text: str) -> Attribute:
    parser = ValueParser(Source(text))
    attribute = parser.attribute()
    parser.expect("")
    return attribute
