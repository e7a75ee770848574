"""LLVM IR as MLIR's LLVM dialect.

LLVM reads and prints the IR first, which checks it, declares the intrinsics under their full
names, and leaves one spelling of each thing. Then constants become ops at the start of their
function, and phis become the arguments of blocks.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import llvmlite.binding as llvm

from ...errors import InsituError
from ..codegen.output import Generated, as_module
from .instructions import dictionary, names, parameter_attributes, spell_instruction, types
from .reading import Line, Operand, symbol

_LINKAGES = ("private", "internal", "external")
_LABEL = re.compile(r"([\w.$-]+):")


def as_llvm_dialect(
    output: Generated, definitions: Sequence[str], attributes: Mapping[str, Sequence[str]]
) -> str:
    """`attributes` has those of each function, by name, that LLVM IR has no place for."""
    entities = dict.fromkeys(text for texts in output.entities.values() for text in texts)
    try:
        text = as_module(output.target, [*entities, *definitions])
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:  # A program may have taken the name of a library's function.
        raise InsituError(f"cannot be converted to LLVM: {str(error)[:400]}") from None
    lines, found = iter(str(module).split("\n")), ["module {"]
    for text in lines:
        if text.startswith("@") and not text.startswith("@llvm."):
            found += _global(Line(text, {}))
        elif text.startswith(("define ", "declare ")) and " @llvm." not in text:
            header = _header(Line(text, {}), attributes)
            found += [f"{header} {{", *_Body(lines).lines(), "  }"] if text[-1] == "{" else [header]
    return "\n".join([*found, "}\n\n"])


def _global(line: Line) -> list[str]:
    name = symbol(line.take())
    line.expect("=")
    linkage = "".join(line.words(_LINKAGES)) or "external"
    line.words(["unnamed_addr"])
    head = f"  llvm.mlir.global {linkage}{' constant' * (line.take() == 'constant')} {name}"
    type, value = line.type(), ""
    is_zero = line.accept("zeroinitializer")
    if line.token.startswith('c"'):
        value = line.take()[1:]
    elif line.token not in (",", ""):
        value = line.attribute(type)
    head += f"({value}){dictionary(line.trailing_alignment())} : {type}"
    if not is_zero:
        return [head]
    return [
        f"{head} {{",
        f"    %0 = llvm.mlir.zero : {type}",
        f"    llvm.return %0 : {type}",
        "  }",
    ]


def _header(line: Line, attributes: Mapping[str, Sequence[str]]) -> str:
    def parameter() -> str:
        text = f"{line.type()}{parameter_attributes(line)}"
        return f"{line.take()}: {text}" if line.token[0] == "%" else text

    line.take()
    linkage = "".join(f"{word} " for word in line.words(_LINKAGES))
    result, name = line.type(), symbol(line.take())
    line.expect("(")
    text = f"  llvm.func {linkage}{name}({', '.join(line.until(')', parameter))})"
    text += f" -> {result}" * (result.text != "void")
    extra = attributes.get(name[1:].strip('"'), ())
    return f"{text} attributes{dictionary(extra)}" if extra else text


class _Body:
    def __init__(self, lines: Iterator[str]) -> None:
        self._constants: dict[str, str] = {}
        self._arguments: dict[str, list[str]] = {}
        self._passed: dict[tuple[str, str], list[Operand]] = {}  # By source and target.
        self._blocks: dict[str, list[tuple[str, Line]]] = {}
        label = ""
        for text in takewhile("}".__ne__, lines):
            if match := _LABEL.match(text):
                label = match[1]
            elif text:
                if text.startswith("  switch "):
                    text += "".join(takewhile("  ]".__ne__, lines))
                self._add(label, Line(text, self._constants))

    def _add(self, label: str, line: Line) -> None:
        result = f"{line.take()} {line.take()} " if line.token[0] == "%" else ""
        if not line.accept("phi"):
            self._blocks.setdefault(label, []).append((result, line))
            return
        type, incoming = line.type(), {}
        self._arguments.setdefault(label, []).append(f"{result.split()[0]}: {type}")
        while line.accept("["):
            value = line.operand(type)
            incoming[line.take()[1:]] = value
            line.expect("]")
            line.accept(",")
        for source, value in incoming.items():
            self._passed.setdefault((source, label), []).append(value)

    def lines(self) -> list[str]:
        found: list[str] = []
        for label, instructions in self._blocks.items():
            if found:
                arguments = ", ".join(self._arguments.get(label, ()))
                found.append(f"  ^{label}({arguments}):" if arguments else f"  ^{label}:")
            found += [f"    {result}{self._spell(label, line)}" for result, line in instructions]
        return [*(f"    {name} = {op}" for op, name in self._constants.items()), *found]

    def _spell(self, label: str, line: Line) -> str:
        def successor() -> str:
            line.expect("label")
            target = line.take()[1:]
            passed = self._passed.get((label, target))
            return f"^{target}({names(passed)} : {types(passed)})" if passed else f"^{target}"

        def case() -> str:
            line.type()
            number = line.take()
            line.expect(",")
            return f"{ {'true': '1', 'false': '0'}.get(number, number) }: {successor()}"

        if line.accept("switch"):
            flag, default = line.operand(), successor()
            line.expect("[")
            return (
                f"llvm.switch {flag} : {flag.type}, {default} [{', '.join(line.until('', case))}]"
            )
        if not line.accept("br"):
            return spell_instruction(line)
        if line.token == "label":
            return f"llvm.br {successor()}"
        return f"llvm.cond_br {line.operand()}, {', '.join(line.until('', successor))}"
