"""The `{-# ... #-}` section that ends a file and holds its blobs."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..ir.attributes import Resource, quote_if_needed
from ..ir.blobs import shared
from .hex_weights import ALIGNMENT_DIGITS
from .literals import cut_out, unhex
from .values import ValueParser


def parse_section(parser: ValueParser) -> None:
    """External resources, such as a reproducer's pipeline, are no part of the program."""

    def dictionary(entry: Callable[[str], None]) -> None:
        def item() -> None:
            name = parser.keyword_or_string()
            parser.expect(":")
            entry(name)

        parser.delimited("{", item)

    def blob(name: str) -> None:
        start, text, resource = parser.start, parser.string(), parser.resource(name)
        cut = cut_out(parser, text)
        data = unhex(parser, text[: len("0x") + ALIGNMENT_DIGITS] if cut else text, start)
        alignment = int.from_bytes(data[:4], "little")
        if len(data) < 4 or alignment & (alignment - 1):
            message = "a resource starts with its alignment, a power of two, in four bytes"
            raise parser.error(message, start)
        resource.alignment, resource.data = alignment, cut or shared(memoryview(data)[4:])

    def dialect(name: str) -> None:
        if name != "builtin":
            raise parser.error(f"resources of the dialect '{name}' are not supported")
        dictionary(blob)

    def external_value(_: str) -> None:
        if not parser.at_string() and parser.token not in ("true", "false"):
            raise parser.expected("a string or a bool")
        parser.advance()

    def section() -> None:
        if parser.token not in ("dialect_resources", "external_resources"):
            raise parser.expected("'dialect_resources' or 'external_resources'")
        is_external = parser.advance() == "external_resources"
        parser.expect(":")
        dictionary((lambda _: dictionary(external_value)) if is_external else dialect)

    parser.expect("{-#")
    if parser.token != "#-}":
        parser.separated(section)
    parser.expect("#-}")


def show_section(resources: Iterable[Resource]) -> str:
    entries = ",\n".join(
        f'      {quote_if_needed(resource.name)}: "0x'
        f'{(resource.alignment.to_bytes(4, "little") + resource.data).hex().upper()}"'
        for resource in dict.fromkeys(resources)
        if resource.data is not None
    )
    section = f"  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}"
    return f"\n{{-#\n{section}\n#-}}\n" if entries else ""
