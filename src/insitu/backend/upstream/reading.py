"""Reads the types and values of one line, as LLVM prints it, and spells them as MLIR does."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from ...errors import InsituError

T = TypeVar("T")

_TOKEN = re.compile(r'[@%c]?"[^"]*"|[@%#!]?[-+\w.$]+|\S')
_BARE_SYMBOL = re.compile(r'@([A-Za-z_][\w.$]*|".*")')
_SCALARS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64", "ptr": "!llvm.ptr"}
_SPECIAL = {"zeroinitializer": "zero", "null": "zero", "poison": "poison", "undef": "undef"}


class Type(NamedTuple):
    text: str
    element: Type | None = None  # Of a vector or an array.
    size: str = ""  # As in a shape.

    def __str__(self) -> str:
        return self.text

    @property
    def nested(self) -> str:
        return self.text.removeprefix("!llvm.")


class Operand(NamedTuple):
    name: str
    type: Type

    def __str__(self) -> str:
        return self.name


def symbol(token: str) -> str:
    return token if _BARE_SYMBOL.fullmatch(token) else f'@"{token[1:]}"'


class Line:
    """`constants` gets the op that makes each constant, with the name of its result."""

    def __init__(self, text: str, constants: dict[str, str]) -> None:
        self._text = text
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._constants = constants

    def unknown(self) -> InsituError:
        return InsituError(f"cannot be written in the LLVM dialect: {self._text.strip()[:200]}")

    @property
    def token(self) -> str:
        return self._tokens[-1]

    def take(self) -> str:
        if not self.token:
            raise self.unknown()
        return self._tokens.pop()

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.take())

    def expect(self, *tokens: str) -> None:
        if not all(map(self.accept, tokens)):
            raise self.unknown()

    def words(self, known: Collection[str]) -> list[str]:
        found = []
        while self.token in known:
            found.append(self.take())
        return found

    def until(self, closer: str, item: Callable[[], T]) -> list[T]:
        items = []
        while not (self.accept(closer) if closer else not self.token):
            items.append(item())
            self.accept(",")
        return items

    def type(self) -> Type:
        token = self.take()
        if token == "{":
            members = ", ".join(member.nested for member in self.until("}", self.type))
            return Type(f"!llvm.struct<({members})>")
        if token not in "<[":
            return Type(_SCALARS.get(token, token))
        is_scalable = self.accept("vscale") and self.accept("x")
        count = f"[{self.take()}]" if is_scalable else self.take()
        self.expect("x")
        element = self.type()
        if self.take() == ">":
            return Type(f"vector<{count}x{element}>", element, count)
        return Type(f"!llvm.array<{count} x {element.nested}>", element, count)

    def operand(self, type: Type | None = None) -> Operand:
        """A value, after its type unless that is given. A comma after it is skipped."""
        type = type or self.type()
        if self.token[:1] == "%":
            name = self.take()
        else:
            name = self._constants.setdefault(self.constant(type), f"%c_{len(self._constants)}")
        self.accept(",")
        return Operand(name, type)

    def constant(self, type: Type) -> str:
        if self.token in _SPECIAL:
            return f"llvm.mlir.{_SPECIAL[self.take()]} : {type}"
        if self.token[:1] == "@":
            return f"llvm.mlir.addressof {symbol(self.take())} : {type}"
        return f"llvm.mlir.constant({self.attribute(type)}) : {type}"

    def attribute(self, type: Type) -> str:
        if type.element is None:
            return self.number(type) + f" : {type}" * (type.text != "i1")
        is_splat = self.accept("splat")
        closer = {"(": ")", "<": ">", "[": "]"}.get(self.take())
        if closer is None or type.element.element is not None:
            raise self.unknown()
        numbers = ", ".join(self.until(closer, lambda: self.number(self.type())))
        shaped = f"tensor<{type.size}x{type.element}>" if closer == "]" else type
        return f"dense<{numbers if is_splat else f'[{numbers}]'}> : {shaped}"

    def number(self, type: Type) -> str:
        token = self.take()
        if token in _SPECIAL:
            return "false" if type.text == "i1" else "0" if type.text[0] == "i" else "0.0"
        if token.startswith(("0xH", "0xR")):
            return f"0x{token[3:]}"
        if not token.startswith("0x"):
            return token
        bits = int(token, 16)  # Those of a double, also for a float.
        (value,) = struct.unpack(">d", bits.to_bytes(8, "big"))
        if value - value == 0:
            return f"{value:.{8 if type.text == 'f32' else 16}e}"
        if type.text == "f32":
            bits = bits >> 63 << 31 | 0xFF << 23 | (bits >> 29) % (1 << 23)
        return f"0x{bits:X}"

    def lanes(self) -> list[int]:
        """The mask of a shuffle, with -1 for a lane that may be anything."""

        def lane() -> int:
            self.type()
            return -1 if (token := self.take()) in ("poison", "undef") else int(token)

        count, token = int(self.type().size.strip("[]")), self.take()
        if token == "<":
            return self.until(">", lane)
        if token == "splat":
            self.expect("(")
            return [lane()] * count
        return [0 if token == "zeroinitializer" else -1] * count

    def trailing_alignment(self) -> list[str]:
        self.accept(",")
        return [f"alignment = {self.take()} : i64"] if self.accept("align") else []

    def one(self) -> Operand:
        return Line("i64 1", self._constants).operand()
