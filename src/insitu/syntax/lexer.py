"""Tokens, read on demand. A token is its own text, and "" is the end of the input."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from ..errors import CompileError, Location, Source

T = TypeVar("T")

_TOKEN = re.compile(
    r"""[ \t\r\n\0]*+ (?: //[^\n\r]*+ [ \t\r\n\0]*+ )*+
    ( [:,()\[\]<>=}] | [%^](?:\d++|[\w$.-]++) | [A-Za-z_][\w$.]*+ | -> | \{-\# | \#-\}
    | 0x[0-9a-fA-F]+ | \d+(?:\.\d*(?:[eE][-+]?\d+)?)?
    | [#!](?:\d+|[\w$.-]+) | @[A-Za-z_][\w$.]* | @?"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"
    | \.\.\. | . | \Z )""",
    re.VERBOSE | re.ASCII,
)
# Some alternative matches at every offset.
_next_token = cast("Callable[[str, int], re.Match[str]]", _TOKEN.match)
_code = cast("Callable[[str], re.Match[str]]", re.compile(r'(?:[^"/]++|"[^"]*+"|/(?!/))*+').match)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_SIMPLE_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_BRACKET_OR_STRING = re.compile(r'->|[<>()\[\]{}]|"(?:[^"\\\n]|\\.)*+"')
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_LONGEST_INTEGER = 4000  # Python refuses to convert much longer ones.
DIGITS = frozenset("0123456789")
_KEYWORD_START = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_")


class Lexer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.weights: Mapping[str, bytes | memoryview] = {}  # What the text only names.
        self.token = ""
        self.start = self.end = 0
        self.advance()

    def advance(self) -> str:
        """Return the current token and move to the next."""
        token = self.token
        match = _next_token(self.text, self.end)
        self.token = match[1]
        self.start, self.end = match.span(1)
        return token

    def seek(self, offset: int) -> None:
        match = _next_token(self.text, offset)
        self.token = match[1]
        self.start, self.end = match.span(1)

    def peek(self) -> str:
        """The token after the current one."""
        return _next_token(self.text, self.end)[1]

    def error(self, message: str, offset: int | None = None) -> CompileError:
        location = Location(self.source, self.start if offset is None else offset)
        return CompileError(message, location)

    def expected(self, what: str, may_begin_line: bool = False) -> CompileError:
        if self.token == '"':
            return self.error("this string has no closing quote on its line")
        found = repr(self.token[:40]) if self.token else "the end of the input"
        offset = None if may_begin_line else self._gap()
        return self.error(f"expected {what}, but found {found}", offset)

    def _gap(self) -> int:
        """Where something is missing: if this token begins a line, at the end of an earlier one."""
        end = self.start
        while True:
            start = self.text.rfind("\n", 0, end) + 1
            line = self.text[start:end]
            code = line[: _code(line).end()].rstrip()
            if code or not start:
                return start + len(code) if code and end != self.start else self.start
            end = start - 1

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.expected(f"'{token}'" if token else "the end of the input")
        match = _next_token(self.text, self.end)
        self.token = match[1]
        self.start, self.end = match.span(1)

    def expect_each(self, *tokens: str) -> None:
        for token in tokens:
            self.expect(token)

    def at_keyword(self) -> bool:
        return self.token[:1] in _KEYWORD_START

    def at_string(self) -> bool:
        return len(self.token) > 1 and self.token[0] == '"'

    def at_number(self) -> bool:
        return self.token[:1] in DIGITS or self.token == "-"

    def keyword(self) -> str:
        if not self.at_keyword():
            raise self.expected("a keyword")
        return self.advance()

    def string(self) -> str:
        if not self.at_string():
            raise self.expected("a string")
        value = self._unescape(self.token[1:-1])
        self.advance()
        return value

    def keyword_or_string(self) -> str:
        return self.string() if self.at_string() else self.keyword()

    def symbol_name(self) -> str:
        token = self.token
        if len(token) < 2 or token[0] != "@":
            raise self.expected("a symbol name such as '@name'")
        name = self._unescape(token[2:-1]) if token[1] == '"' else token[1:]
        self.advance()
        return name

    def _unescape(self, text: str) -> str:
        def replace(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 2:
                return bytes.fromhex(match[1].decode())
            if match[1] not in _SIMPLE_ESCAPES:
                raise self.error("unknown escape in string literal")
            return _SIMPLE_ESCAPES[match[1]]

        if "\\" not in text:
            return text
        data = _ESCAPE.sub(replace, text.encode(errors="surrogateescape"))
        return data.decode(errors="surrogateescape")

    def integer(self, width: int | None = None) -> int:
        """With `width`, one that fits a signed integer of so many bits."""
        negative = self.token == "-" and self.accept("-")
        token = self.token
        if token[:1] not in DIGITS or "." in token:
            raise self.expected("an integer")
        value = self.to_integer(token, self.start)
        if width is not None and (value - negative) >> (width - 1) > 0:
            raise self.error("integer value too large")
        self.advance()
        return -value if negative else value

    def to_integer(self, literal: str, offset: int) -> int:
        if len(literal) > _LONGEST_INTEGER:
            raise self.error("integer constant out of range", offset)
        return int(literal, 16 if "x" in literal else 10)

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items between commas."""
        items = [item()]
        while self.token == ",":
            self.advance()
            items.append(item())
        return items

    def delimited(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Any number of items between commas, in the brackets that `opener` begins."""
        self.expect(opener)
        closer = _CLOSERS[opener]
        items = [] if self.token == closer else self.separated(item)
        self.expect(closer)
        return items

    def enclosed(self, opener: str, item: Callable[[], T]) -> T:
        """One item, in the brackets that `opener` begins."""
        self.expect(opener)
        found = item()
        self.expect(_CLOSERS[opener])
        return found

    def balanced(self) -> str:
        """The raw text from the current opening bracket through its partner."""
        start, open_brackets = self.start, []
        for match in _BRACKET_OR_STRING.finditer(self.text, start):
            piece = match[0]
            if piece in _CLOSERS:
                open_brackets.append(_CLOSERS[piece])
            elif len(piece) == 1:
                if not open_brackets or open_brackets.pop() != piece:
                    raise self.error(f"unbalanced '{piece}'", match.start())
                if not open_brackets:
                    self.seek(match.end())
                    return self.text[start : match.end()]
        raise self.error(f"unbalanced '{self.token}'")
