"""Parses ops, regions and whole files, and resolves the names of values and blocks."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from .. import ir
from ..errors import CompileError, Location, Source
from ..ir import Attribute, Block, OpDef, Operation, Region, Type, Value, create, verify
from ..ir.definition import find_definition, load_dialect, unregistered
from . import locations, resources
from .files import tidied
from .format import compiled_format
from .repeats import Pattern, line_at
from .state import SEGMENT_KEYS, Argument, OpState, Ref
from .values import ValueParser

__all__ = ["Argument", "OpState", "Parser", "Ref", "parse_attribute", "parse_module", "parse_type"]

_LOCATION_ALIAS = re.compile(r"loc\s*\(\s*(#[\w$-]+)\s*\)", re.ASCII)
# How a generic op starts in the dialects of which only a few ops, or forms of ops, are declared.
_PARTLY_DECLARED = ("llvm.", "ml_program.")


class Parser(ValueParser):
    def __init__(
        self, source: Source, allow_unregistered: bool = False, opaque: tuple[str, ...] = ()
    ) -> None:
        """Generic ops whose names start with one of `opaque` are read as unregistered."""
        super().__init__(source)
        self.allow_unregistered = allow_unregistered
        self._opaque = opaque
        self._dialect = "builtin"
        self._values: dict[str, list[Value]] = {}
        self._region_names: list[str] = []
        self._forward: dict[tuple[str, int], tuple[Value, int]] = {}
        self._blocks: dict[str, tuple[Block, int]] = {}
        self._deferred_locations: list[tuple[Location, str, int]] = []
        self._signatures: dict[Hashable, tuple[list[Type], list[Type]]] = {}
        self._patterns: dict[Hashable, Pattern | None] = {}
        self._regions_read = 0
        self._has_old_ops = False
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

    def type_of(self, ref: Ref | Value) -> Type:
        """For syntax that leaves out the type of a value that is already defined."""
        if isinstance(ref, Value):
            return ref.type
        name, number, offset = ref
        if number >= len(self._values.get(name, ())):
            raise self.error(f"use of undeclared SSA value '{name}'", offset)
        return self._values[name][number].type

    def _define(self, name: str, offset: int, values: list[Value]) -> None:
        if name in self._values:
            raise self.error(f"redefinition of SSA value '{name}'", offset)
        if self.text.startswith("#", offset + len(name)):
            raise self.error("result number not allowed in a name that is being defined", offset)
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

    def untyped_argument(self, type: Type) -> Argument:
        """`%name`, and any location."""
        ref = self.operand()
        return Argument(ref, type, self.trailing_location(ref[2]))

    def trailing_location(self, offset: int) -> Location:
        location = Location(self.source, offset)
        if self.token == "loc":
            self._read_location(location)
        return location

    def _read_location(self, location: Location) -> None:
        alias = _LOCATION_ALIAS.match(self.text, self.start)
        if alias is None:
            location.attribute = locations.location(self)
        else:  # The file may define it further down.
            location.attribute = locations.UNKNOWN
            self._deferred_locations.append((location, alias[1], alias.start(1)))
            self.seek(alias.end())

    # Regions and blocks.

    def successor(self) -> Block:
        if self.token[:1] != "^" or len(self.token) < 2:
            raise self.expected("a block name such as '^bb1'")
        offset = self.start
        return self._blocks.setdefault(self.advance(), (Block(), offset))[0]

    def region(self, state: OpState, arguments: Sequence[Argument] = ()) -> Region:
        """`{ ... }`. `arguments` are the entry block's, if the op's syntax has declared them."""
        self.enter_nesting()
        self._regions_read += 1
        self.expect("{")
        outer = self._dialect, self._values, self._region_names, self._forward, self._blocks
        if isolated := ir.ISOLATED in state.definition.traits:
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
            block.insert(self._next_operation())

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

    def _next_operation(self) -> Operation:
        line = line_at(self.text, self.start, self._dialect)
        if line is None:
            return self.operation()
        pattern = self._patterns.get(line.kind)
        if pattern is not None and (op := pattern.repeat(line, self._values)) is not None:
            self.seek(line.end)
            if op.results:
                self._define(line.names[0], line.start, op.results[:])
            return op
        regions_read, op = self._regions_read, self.operation()
        is_whole_line = self.start == line.end and self._regions_read == regions_read
        if is_whole_line and line.kind in self._patterns:
            self._patterns[line.kind] = Pattern.of(op, line, self._values)
        else:  # Most kinds that have not come twice never will.
            self._patterns.setdefault(line.kind, None)
        return op

    def operation(self) -> Operation:
        names = self.separated(self._result_name) if self.token[:1] == "%" else ()
        if names:
            self.expect("=")
        loc = Location(self.source, self.start)
        op = self._generic_op(loc) if self.at_string() else self._custom_op(loc)
        if self.token == "loc":
            self._read_location(loc)
        if names and (bound := sum([count for _, _, count in names])) != len(op.results):
            message = f"defines {len(op.results)} results but was provided {bound} to bind"
            raise self.error(f"operation {message}", names[0][1])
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
            raise self.expected("an operation", may_begin_line=True)
        name = self.token
        full_name = name if "." in name else f"{self._dialect}.{name}"
        definition = find_definition("builtin.module" if name == "module" else full_name)
        if definition is None:
            return self._custom_form(self._old_op(name, loc, "custom op"))
        depth = self.depth
        try:
            return self._custom_form(OpState(definition, loc))
        except CompileError:
            from .legacy.table import EARLIER_FORMS

            if self.depth == depth and (earlier := EARLIER_FORMS.get(name)):
                self._has_old_ops = True
                self.seek(loc.offset)
                with suppress(CompileError):
                    return self._custom_form(OpState(earlier, loc))
            raise

    def _custom_form(self, state: OpState) -> Operation:
        definition = state.definition
        if definition.format is None:
            raise self.error(f"'{definition.name}' has no custom form; write it in generic form")
        self.advance()
        self.read_format(state)
        return self.finish(state)

    def read_format(self, state: OpState) -> None:
        """All of a custom form that follows the op's name."""
        for step in (state.definition.syntax or compiled_format(state.definition)).parse:
            if isinstance(step, str):
                self.expect(step)
            else:
                step(self, state)

    def _old_op(self, name: str, loc: Location, noun: str) -> OpState:
        from .legacy import state_for
        from .suggestions import unknown_op

        state = state_for(name, loc)
        if state is None:
            raise CompileError(unknown_op(noun, name, self._dialect), loc)
        self._has_old_ops = True
        return state

    def finish(self, state: OpState) -> Operation:
        """Infer the missing types, resolve the operands, and make the op."""
        definition, written = state.definition, state.operands
        groups = [written.get(name, ()) for name in definition.operands]
        counts = tuple(map(len, groups))
        # Inference is slow, and programs repeat a few signatures many times.
        signature = (
            definition,
            counts,
            *state.types,
            *map(tuple, state.types.values()),
            *map(state.props.get, definition.typing_props),
        )
        if signature not in self._signatures:
            self._signatures[signature] = state.complete_types(counts)
        operand_types, result_types = self._signatures[signature]
        op = Operation(
            definition,
            list(map(self.resolve, chain.from_iterable(groups), operand_types)),
            result_types,
            state.props,
            state.loc,
            state.complete_regions() if definition.regions else (),
            [block for name in definition.successors for block in state.successors.get(name, ())]
            if state.successors
            else (),
            counts if definition.is_segmented else None,
        )
        if state.attrs:
            op.attrs = {key: state.attrs[key] for key in state.attrs if key not in SEGMENT_KEYS}
        return op

    def _generic_state(self, loc: Location) -> OpState:
        name = self.string()
        if name.startswith(self._opaque):
            return OpState(self._unregistered.setdefault(name, unregistered(name)), loc)
        definition = find_definition(name) or self._unregistered.get(name)
        if definition is None and name and self.allow_unregistered:
            from .legacy import state_for

            dialect, dot, _ = name.partition(".")
            if not load_dialect(dialect) and not (dot and state_for(name, loc)):
                definition = self._unregistered[name] = unregistered(name)
        return OpState(definition, loc) if definition else self._old_op(name, loc, "op")

    def _generic_op(self, loc: Location) -> Operation:
        state = self._generic_state(loc)
        definition = state.definition
        refs = self.delimited("(", self.operand)
        successors = self.delimited("[", self.successor) if self.token == "[" else []
        if self.accept("<"):
            add = state.add_attributes if definition.registered else state.props.update
            add(self.dictionary())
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
        segments = state.take_segments(len(operands))
        op = Operation(
            definition, operands, type.results, state.props, loc, regions, successors, segments
        )
        op.attrs = state.attrs
        return op

    # Files.

    def file(self) -> Operation:
        """The file's one module, or a new one around its ops."""
        block = Region([Block()]).blocks[0]
        while self.token:
            if self.token == "{-#":
                resources.parse_section(self)
            elif self.token[0] in "#!":
                self._alias_definition()
            else:
                block.insert(self.operation())
        self._check_all_defined()
        self._check_blocks_defined()
        self._resolve_location_aliases()
        if self._has_old_ops:
            from .legacy import upgrade

            upgrade(block)
        if block.first and block.first is block.last and block.first.name == "builtin.module":
            module = block.first
            module.detach()
            return module
        loc = Location(self.source, 0, locations.file_position(self.source.name, 0, 0))
        return create("builtin.module", regions=[Region([block])], loc=loc)

    def _alias_definition(self) -> None:
        name = self.token
        if name in self.type_aliases or name in self.attribute_aliases:
            raise self.error(f"redefinition of alias '{name}'")
        if "." in name or len(name) < 2:
            raise self.error("names with a '.' are reserved for dialects")
        self.advance()
        self.expect("=")
        start = self.start
        if name[0] == "#" and self.token == "loc":  # It is limited only where it is spelt out.
            self.attribute_aliases[name] = locations.location(self)
        else:
            if name[0] == "!":
                self.type_aliases[name] = self.type()
            else:
                self.attribute_aliases[name] = self.attribute()
            self.limit_aliases(start)
        self.alias_lengths[name] = min(self.aliased_length(start) + self.start - start, 1 << 62)

    def _resolve_location_aliases(self) -> None:
        for location, name, offset in self._deferred_locations:
            location.attribute = self.attribute_aliases.get(name)
            if not isinstance(location.attribute, ir.LocationAttr):
                raise self.error(f"the file defines no location '{name}'", offset)


def parse_module(
    source: Source | str,
    allow_unregistered: bool = False,
    verified: bool = True,
    weights: Mapping[str, bytes | memoryview] | None = None,
) -> Operation:
    """`weights` has the bytes of resources that the text lacks, and of its cut hex strings."""
    source = tidied(Source(source) if isinstance(source, str) else source)
    try:
        return _read(Parser(source, allow_unregistered), verified, weights)
    except CompileError:
        opaque = tuple(start for start in _PARTLY_DECLARED if f'"{start}' in source.text)
        if not (allow_unregistered and opaque):
            raise
    # The program may use more of such a dialect. Its ops refer to each other, so all pass through.
    return _read(Parser(source, allow_unregistered, opaque), verified, weights)


def _read(
    parser: Parser, verified: bool, weights: Mapping[str, bytes | memoryview] | None
) -> Operation:
    parser.weights = weights or {}
    try:
        module = parser.file()
        if verified:
            _verify_or_repair(module)
    except RecursionError:
        raise parser.error("the program is nested too deeply") from None
    return module


def _verify_or_repair(module: Operation) -> None:
    try:
        verify(module)
    except CompileError:
        from ..ir.rewrite import rewrite
        from .legacy.repairs import REPAIRS

        if not rewrite(module, REPAIRS):
            raise
        verify(module)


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
