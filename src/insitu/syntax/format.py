"""Turns an op's format into its parser and printer. See `docs/internals/op-declarations.md`."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..ir import OpDef, Operation, Region, Type, Value
from ..ir.definition import group_sizes, split_groups

if TYPE_CHECKING:
    from .parser import Parser
    from .printer import Printer
    from .state import OpState

Parse = Callable[["Parser", "OpState"], object]
Show = Callable[["Printer", Operation], str]

FLAG_DESCRIPTION = "unit attribute"

_WORD = re.compile(r"\[\[|\]\]|\|\||->|(?:type|signature)\([^)]*\)|'\w+'|\$?\w[\w.]*|\S")


class Directive(NamedTuple):
    """A piece of syntax that the format language cannot say."""

    parse: Parse
    show: Show
    binds: Sequence[str] = ()  # The properties that it spells, which `attrs` then leaves out.
    starts: Callable[[Parser], bool] | None = None  # Needed to open an optional group.
    present: Callable[[Operation], bool] | None = None  # Needed to anchor one.
    spaced: bool = True  # False if `show` writes its own leading space.


class CompiledFormat(NamedTuple):
    """A string is a token to expect, or text to print."""

    parse: list[str | Parse]
    show: list[str | Show]


def compiled_format(definition: OpDef) -> CompiledFormat:
    if definition.syntax is None:
        definition.syntax = _Compiler(definition).sequence()[0]
    syntax: CompiledFormat = definition.syntax
    return syntax


def render(pieces: Sequence[str | Show], printer: Printer, op: Operation) -> str:
    text = ""
    for piece in pieces:
        text += piece if isinstance(piece, str) else piece(printer, op)
    return text


def _literal(word: str | Directive) -> str | None:
    if isinstance(word, Directive) or word in ("[[", "attrs", "keyword_attrs"):
        return None
    return None if word.startswith(("$", "type(", "signature(")) else word.strip("'")


def _joined(pieces: list[str | Show]) -> list[str | Show]:
    joined: list[str | Show] = []
    for piece in pieces:
        if isinstance(piece, str) and joined and isinstance(joined[-1], str):
            joined[-1] += piece
        elif piece:
            joined.append(piece)
    return joined


class _Compiler:
    def __init__(self, definition: OpDef) -> None:
        self.definition = definition
        items = [definition.format] if isinstance(definition.format, str) else definition.format
        self.words: deque[str | Directive] = deque()
        for item in items or ():
            self.words += _WORD.findall(item) if isinstance(item, str) else [item]
        self.bound: set[str] = set()
        # MLIR's spacing rules, so that printed text matches to the character.
        self.wants_space, self.after_punctuation = True, False

    def sequence(self) -> tuple[CompiledFormat, list[Directive], Directive | None]:
        """Compile up to the end of a group. Also returns its elements and its anchor."""
        compiled, anchor = CompiledFormat([], []), None
        elements: list[Directive] = []
        while self.words and self.words[0] not in ("]]", "||"):
            word = self.words.popleft()
            if word == "^":
                anchor = elements[-1]
            elif word in ("~", "_"):
                compiled.show.append(" " * (word == "_"))
                self.wants_space, self.after_punctuation = False, True
            else:
                element = self.element(word, compiled.show)
                self.bound.update(element.binds)
                compiled.parse.append(_literal(word) or element.parse)
                elements.append(element)
        return compiled._replace(show=_joined(compiled.show)), elements, anchor

    def element(self, word: str | Directive, pieces: list[str | Show]) -> Directive:
        if isinstance(word, Directive):
            element = word
        elif text := _literal(word):
            pieces.append(self.space_before_literal(text) + text)
            return Directive(
                lambda p, _: p.expect(text), lambda *_: "", starts=lambda p: p.token == text
            )
        elif word == "[[":
            element = self.optional_group()
        elif word in ("attrs", "keyword_attrs"):
            element = self.attributes(keyword=word != "attrs")
        elif word.startswith("$"):
            element = self.variable(word[1:])
        else:
            sides = [re.findall(r"\$(\w+)", side) for side in word.split("->")]
            element = self.signature(*sides) if len(sides) == 2 else self.types(sides[0])
        if element.spaced:
            pieces.append(" " * (self.wants_space or not self.after_punctuation))
            self.wants_space, self.after_punctuation = True, False
        pieces.append(element.show)
        return element

    def space_before_literal(self, text: str) -> str:
        tight = ">)}]," if self.after_punctuation else "<>(){}[],"
        space = self.wants_space and (len(text) > 1 or text not in tight)
        self.wants_space = text not in ("<", "(", "{", "[")
        self.after_punctuation = not (text[0].isalpha() or text[0] == "_")
        return " " * space

    def optional_group(self) -> Directive:
        taken, elements, anchor = self.sequence()
        other = CompiledFormat([], [])
        if self.words.popleft() == "||":
            other = self.sequence()[0]
            self.words.popleft()
        starts, present = elements[0].starts, anchor and anchor.present
        assert starts and present, f"{self.definition.name}: a group needs an opener and an anchor"

        def parse(parser: Parser, state: OpState) -> None:
            for step in (taken if starts(parser) else other).parse:
                if isinstance(step, str):
                    parser.expect(step)
                else:
                    step(parser, state)

        def show(printer: Printer, op: Operation) -> str:
            return render((taken if present(op) else other).show, printer, op)

        return Directive(parse, show, (), starts, present, spaced=False)

    def attributes(self, keyword: bool) -> Directive:
        bound = self.bound  # Complete by the time anything is printed.
        self.after_punctuation = False
        return Directive(
            lambda parser, state: parser.attr_dict(state, keyword),
            lambda printer, op: printer.attr_dict(op, bound, keyword),
            spaced=False,
        )

    def variable(self, name: str) -> Directive:
        definition = self.definition
        if name in definition.operands:
            return _operand_group(definition, name)
        if name in definition.props:
            return _property(definition, name)
        if name in definition.regions:
            return _region(definition, name)
        return _successor(definition, name)

    def types(self, names: list[str]) -> Directive:
        (name,) = names
        group = self.definition.operands.get(name) or self.definition.results[name]
        values = _values_of(self.definition, name)

        def parse(parser: Parser, state: OpState) -> None:
            if group.arity == "variadic":
                state.types[name] = parser.types()
            elif group.arity == "one" or parser.at_type():
                state.types[name] = [parser.type()]
            else:
                state.types[name] = []

        def show(printer: Printer, op: Operation) -> str:
            if group.arity == "one":
                return printer.show(values(op)[0].type)
            return printer.types_of(values(op))

        return Directive(
            parse,
            show,
            starts=lambda parser: parser.at_type(),
            present=lambda op: bool(values(op)),
        )

    def signature(self, inputs: list[str], outputs: list[str]) -> Directive:
        getters = [
            [_values_of(self.definition, name) for name in side] for side in (inputs, outputs)
        ]

        def parse(parser: Parser, state: OpState) -> None:
            type = parser.function_type()
            distribute_types(state, inputs, type.inputs)
            distribute_types(state, outputs, type.results)

        def show(printer: Printer, op: Operation) -> str:
            taken, given = ([value for values in side for value in values(op)] for side in getters)
            results = printer.result_types([value.type for value in given])
            return f"({printer.types_of(taken)}) -> {results}"

        return Directive(parse, show, starts=lambda parser: parser.token == "(")


def distribute_types(state: OpState, names: Sequence[str], types: Sequence[Type]) -> None:
    """Divide one list of types among groups of operands, or among groups of results."""
    definition = state.definition
    if len(names) == 1 and names[0] in definition.operands:
        state.types[names[0]] = list(types)  # Their count is checked when the op is made.
        return
    if names and names[0] in definition.operands:
        sizes = [len(state.operands.get(name, ())) for name in names]
    else:
        flexible = [i for i, name in enumerate(names) if definition.results[name].arity != "one"]
        sizes = group_sizes(len(types), len(names), tuple(flexible))
    if sum(sizes) != len(types) or min(sizes, default=0) < 0:
        raise state.error(f"has {len(types)} types for {', '.join(names) or 'nothing'}")
    state.types.update(zip(names, split_groups(types, sizes)))


def _values_of(definition: OpDef, name: str) -> Callable[[Operation], list[Value]]:
    if name in definition.operands:
        position, flexible = definition.operand_positions[name], definition.flexible_operands
        if not flexible or position < flexible[0]:
            return lambda op: op.operands[position : position + 1]
        if flexible == (len(definition.operands) - 1,):
            return lambda op: op.operands[position:]
        return lambda op: op.group(name)
    if len(definition.results) == 1:
        return lambda op: op.results
    return lambda op: op.groups()[name]


def _operand_group(definition: OpDef, name: str) -> Directive:
    arity, values = definition.operands[name].arity, _values_of(definition, name)

    def parse(parser: Parser, state: OpState) -> None:
        if arity == "variadic":
            state.operands[name] = parser.operands()
        elif arity == "one" or parser.at_operand():
            state.operands[name] = (parser.operand(),)

    def show_one(printer: Printer, op: Operation) -> str:
        return printer.name(op.operands[position])

    position, flexible = definition.operand_positions[name], definition.flexible_operands
    is_fixed = not flexible or position < flexible[0]
    return Directive(
        parse,
        show_one if is_fixed else lambda printer, op: printer.names(values(op)),
        starts=lambda parser: parser.at_operand(),
        present=lambda op: bool(values(op)),
    )


def _property(definition: OpDef, name: str) -> Directive:
    prop = definition.props[name]
    return Directive(
        lambda parser, state: parser.prop(state, name),
        lambda printer, op: printer.prop(op, name),
        (name,),
        prop.starts,
        lambda op: op.props[name] != prop.default,
        spaced=prop.description != FLAG_DESCRIPTION,
    )


def _region(definition: OpDef, name: str) -> Directive:
    position, spec = list(definition.regions).index(name), definition.regions[name]

    def parse(parser: Parser, state: OpState) -> None:
        if not spec.variadic:
            state.regions[name] = [parser.region(state)]
        elif parser.token == "{":
            state.regions[name] = parser.separated(lambda: parser.region(state))

    def regions(op: Operation) -> Sequence[Region]:
        return op.regions[position : None if spec.variadic else position + 1]

    return Directive(
        parse,
        lambda printer, op: ", ".join(printer.region(region) for region in regions(op)),
        starts=lambda parser: parser.token == "{",
        present=lambda op: any(region.blocks for region in regions(op)),
    )


def _successor(definition: OpDef, name: str) -> Directive:
    position = definition.successors.index(name)

    def parse(parser: Parser, state: OpState) -> None:
        state.successors[name] = [parser.successor()]

    return Directive(parse, lambda printer, op: printer.label(op.successors[position]))
