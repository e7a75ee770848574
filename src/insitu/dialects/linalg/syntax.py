"""The custom forms of structured ops."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ... import ir
from ...ir import Block, Operation, Type, Value
from ...ir.definition import find_definition
from ...syntax import Directive, OpState, Parser, Printer
from ..common.control import parse_arrow, parse_indexing, show_arrow
from .bodies import element_type, named_body
from .structured import identity_maps

_GROUPS = {"ins": "inputs", "outs": "outputs"}
_GENERIC_PROPS = ("doc", "indexing_maps", "iterator_types", "library_call")
# MLIR's cache of a named op's maps, which shows in its generic form.
_MEMOIZED_MAPS = "linalg.memoized_indexing_maps"
# A file repeats a few dictionaries of maps and iterators many times, so each text is read once.
_FLAT_DICTIONARY = re.compile(r'\{(?:[^{}"/]++|"\w*")*+\}')
_traits: WeakKeyDictionary[Parser, dict[str, dict[str, Any]]] = WeakKeyDictionary()


# Pieces that all forms have.


def _parse_operands(parser: Parser, state: OpState) -> None:
    if parser.accept("<"):
        state.add_attributes(parser.dictionary())
        parser.expect(">")
    parser.attr_dict(state)
    for keyword, group in _GROUPS.items():
        state.types[group] = []
        if parser.accept(keyword):
            parser.expect("(")
            state.operands[group] = parser.operands()
            parser.expect(":")
            state.types[group] = parser.separated(parser.type)
            parser.expect(")")


def _show_operands(printer: Printer, op: Operation) -> str:
    text = ""
    for keyword, group in _GROUPS.items():
        if values := op.group(group):
            text += f" {keyword}({printer.names(values)} : {printer.types_of(values)})"
    return text


def _operand_types(state: OpState) -> list[Type]:
    return state.types["inputs"] + state.types["outputs"]


def _set_body(state: OpState, region: ir.Region) -> None:
    (name,) = state.definition.regions
    state.regions[name] = [region]


def _add_named_body(state: OpState) -> None:
    try:
        body = named_body(state.definition.name, state.props, _operand_types(state), state.loc)
    except ValueError as error:
        raise state.error(str(error)) from None
    _set_body(state, body)


# linalg.generic {indexing_maps = [...], iterator_types = [...]} ins(...) outs(...) {...} -> ...


def _parse_generic(parser: Parser, state: OpState) -> None:
    match = _FLAT_DICTIONARY.match(parser.text, parser.start)
    known = _traits.setdefault(parser, {})
    if match and match[0] in known:
        state.props.update(known[match[0]])
        parser.seek(match.end())
    else:
        parse_indexing(parser, state)
        if match and not state.attrs:
            known[match[0]] = state.props.copy()
    _parse_operands(parser, state)
    if parser.accept("attrs"):
        parser.expect("=")
        parser.attr_dict(state)
    _set_body(state, parser.region(state))
    state.types["result_tensors"] = parse_arrow(parser)


def _show_generic(printer: Printer, op: Operation) -> str:
    entries = []
    for name in _GENERIC_PROPS:
        if name == "iterator_types":
            quoted = ", ".join(f'"{kind}"' for kind in op.props[name])
            entries.append(f"{name} = [{quoted}]")
        elif op.props[name] is not None:
            entries.append(f"{name} = {printer.prop(op, name)}")
    text = f" {{{', '.join(entries)}}}{_show_operands(printer, op)}"
    if op.attrs:
        text += f" attrs =  {printer.dictionary(op.attrs)}"
    return f"{text} {printer.region(op.regions[0])}{show_arrow(printer, op)}"


GENERIC = Directive(_parse_generic, _show_generic, spaced=False)


# linalg.matmul indexing_maps = [...] {...} ins(...) outs(...) -> ...


def _parse_named(parser: Parser, state: OpState) -> None:
    declared = state.definition.props
    if "kind" in declared and state.props["kind"] is None:
        parser.expect("kind")
        parser.expect("=")
        parser.prop(state, "kind")
    if "indexing_maps" in declared and parser.accept("indexing_maps"):
        parser.expect("=")
        parser.prop(state, "indexing_maps")
    _parse_operands(parser, state)
    parser.attr_dict(state)
    state.types["result_tensors"] = parse_arrow(parser)
    _add_named_body(state)
    if "kind" in declared and state.props["indexing_maps"] is None:
        state.props["indexing_maps"] = identity_maps(_operand_types(state))


def _show_named(printer: Printer, op: Operation) -> str:
    text, declared = "", op.definition.props
    if "indexing_maps" in declared:
        usual = declared["indexing_maps"].default
        if "kind" in declared:
            text += f" kind={printer.show(declared['kind'].encode(op.props['kind']))}"
            usual = identity_maps([value.type for value in op.operands])
        if op.props["indexing_maps"] not in (None, usual):
            text += f" indexing_maps = {printer.prop(op, 'indexing_maps')}"
    entries = {key: value for key, value in op.attrs.items() if key != _MEMOIZED_MAPS}
    for name, prop in declared.items():
        if name not in ("kind", "indexing_maps") and op.props[name] is not None:
            entries[name] = prop.encode(op.props[name])
    if entries:
        text += f" {printer.dictionary(entries)}"
    return text + _show_operands(printer, op) + show_arrow(printer, op)


NAMED = Directive(_parse_named, _show_named, spaced=False)


# linalg.reduce { arith.addf } ins(...) outs(...) dimensions = [1], and map, transpose, broadcast.


def _parse_primitive(parser: Parser, state: OpState) -> None:
    """The operands and the one list that these ops may have. Each tensor output is a result."""
    _parse_operands(parser, state)
    (results,) = state.definition.results
    state.types[results] = [
        type for type in state.types["outputs"] if isinstance(type, ir.TensorType)
    ]
    for name in state.definition.props:
        parser.expect(name)
        parser.expect("=")
        parser.prop(state, name)
    parser.attr_dict(state)
    for group, constraint in state.definition.operands.items():
        if constraint.arity == "one" and len(state.types[group]) != 1:
            raise state.error(f"expects exactly one of its '{group}'")


def _show_primitive(printer: Printer, op: Operation) -> str:
    lists = "".join(f" {name} = {printer.prop(op, name)} " for name in op.props)
    return _show_operands(printer, op) + lists + printer.attr_dict(op, op.props)


def _parse_movement(parser: Parser, state: OpState) -> None:
    _parse_primitive(parser, state)
    _add_named_body(state)


MOVEMENT = Directive(_parse_movement, _show_primitive, spaced=False)


def _payload_operands(name: str, args: Sequence[Value]) -> list[Value]:
    """What the short form passes to its one op: a map's inputs, or the accumulator first."""
    return [*args[-1:], *args[:-1]] if name == "linalg.reduce" else list(args[:-1])


def _parse_payload(parser: Parser, state: OpState) -> OpState:
    start, name = parser.start, parser.keyword()
    definition = find_definition(name)
    if definition is None or definition.is_segmented:
        raise parser.error(f"'{name}' cannot be the body of a short form", start)
    payload = OpState(definition, state.loc)
    parser.attr_dict(payload)
    parser.expect("}")
    return payload


def _short_body(state: OpState, payload: OpState) -> ir.Region:
    if not state.types["outputs"]:
        raise state.error("expects an output")
    block = Block(map(element_type, _operand_types(state)))
    operands = _payload_operands(state.definition.name, block.args)
    op = Operation(payload.definition, operands, [block.args[-1].type], payload.props, state.loc)
    op.attrs = payload.attrs
    block.insert(op)
    block.insert(ir.create("linalg.yield", op.results, loc=state.loc))
    return ir.Region([block])


def _parse_with_body(parser: Parser, state: OpState) -> None:
    payload = _parse_payload(parser, state) if parser.accept("{") else None
    _parse_primitive(parser, state)
    if payload:
        _set_body(state, _short_body(state, payload))
    else:
        _set_body(state, parser.region(state, parser.delimited("(", parser.argument)))


def _short_payload(op: Operation) -> Operation | None:
    payload, end = op.body.first, op.body.terminator
    if payload is None or payload.next is not end or payload.regions or payload.segments:
        return None
    is_short = (
        len(payload.results) == 1
        and payload.definition.registered
        and end.operands == payload.results
        and payload.operands == _payload_operands(op.name, op.body.args) != []
    )
    return payload if is_short else None


def _show_with_body(printer: Printer, op: Operation) -> str:
    if payload := _short_payload(op):
        entries = dict(payload.attrs)
        for name, value in payload.props.items():
            if value is not None and (name != "fastmath" or value):
                entries[name] = payload.definition.props[name].encode(value)
        attributes = f" {printer.dictionary(entries)}" if entries else ""
        return f" {{ {payload.name}{attributes} }}{_show_primitive(printer, op)}"
    text, outer = _show_primitive(printer, op), printer.indent
    printer.indent += "  "
    arguments = ", ".join(map(printer.argument, op.body.args))
    text += f"\n{printer.indent}({arguments}) {printer.region(op.regions[0], arguments=False)}"
    printer.indent = outer
    return text


WITH_BODY = Directive(_parse_with_body, _show_with_body, spaced=False)
