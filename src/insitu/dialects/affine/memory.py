"""Affine loads, stores and transfers."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import AffineMap, MemoryEffects, Operation, Value, define
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Ref
from ..common import props
from ..common.constraints import INDICES, RANKED_MEMREF, VALUES, VECTOR
from ..common.shapes import element_of
from ..memref.transfers import PREFETCH_HINTS, PREFETCH_PROPS
from .scopes import verify_inputs
from .syntax import can_show_inline, parse_subscripts, show_subscripts


def _parse_access(parser: Parser, state: OpState) -> None:
    state.operands["memref"] = [parser.operand()]
    state.props["map"], state.operands["indices"] = parse_subscripts(parser)


def _show_access(printer: Printer, op: Operation) -> str:
    subscripts = show_subscripts(printer, op.props["map"], op.group("indices"))
    return printer.name(op.operand("memref")) + subscripts


def _fits_format(op: Operation) -> bool:
    return can_show_inline(op.props["map"], op.group("indices"))


def _verify_access(op: Operation) -> None:
    if len(op.props["map"].results) != op.operand("memref").type.rank:
        raise op.error("affine map num results must equal memref rank")
    verify_inputs(op, op.props["map"], op.group("indices"))


def _verify_vector_access(op: Operation) -> None:
    _verify_access(op)
    vector = (op.results or op.operands)[0].type
    if not vector.rank or vector.element is not op.operand("memref").type.element:
        raise op.error("requires a vector that has dimensions and the memref's element type")


_ACCESS = Directive(_parse_access, _show_access, ("map",))
_PLACE = {"memref": RANKED_MEMREF, "indices": INDICES}
for _prefix, _value, _verify in (
    ("", element_of("memref"), _verify_access),
    ("vector_", VECTOR, _verify_vector_access),
):
    _shared = {"props": {"map": props.AFFINE_MAP}, "fits_format": _fits_format, "verify": _verify}
    define(
        f"affine.{_prefix}load",
        operands=_PLACE,
        results={"result": _value},
        traits=[] if _prefix else [ir.LOAD],
        effects=MemoryEffects(reads=("memref",)),
        format=[_ACCESS, "attrs : type($memref)", ", type($result)" if _prefix else ""],
        **_shared,
    )
    define(
        f"affine.{_prefix}store",
        operands={"value": _value, **_PLACE},
        traits=[] if _prefix else [ir.STORE],
        effects=MemoryEffects(writes=("memref",)),
        format=["$value ,", _ACCESS, "attrs : type($memref)", ", type($value)" if _prefix else ""],
        **_shared,
    )
define(
    "affine.prefetch",
    operands=_PLACE,
    props=PREFETCH_PROPS | {"map": props.AFFINE_MAP},
    format=[_ACCESS, PREFETCH_HINTS],
    fits_format=_fits_format,
    verify=_verify_access,
)


_DMA_MAPS = {"affine.dma_start": ("src_map", "dst_map", "tag_map"), "affine.dma_wait": ("tag_map",)}


def dma_places(op: Operation) -> tuple[list[tuple[Value, AffineMap, list[Value]]], list[Value]]:
    """Each memref with its map and that map's inputs, and then the other operands."""
    places, rest = [], op.operands
    for key in _DMA_MAPS[op.name]:
        map = op.attrs.get(key)
        if not isinstance(map, AffineMap) or not rest:
            raise op.error(f"requires the affine map '{key}' and its memref")
        places.append((rest[0], map, rest[1 : 1 + map.input_count]))
        rest = rest[1 + map.input_count :]
    return places, rest


def _define_transfer(name: str, counts: Sequence[int]) -> None:
    """After the places come the size and any strides: one of `counts` many."""

    def parse(parser: Parser, state: OpState) -> None:
        places: list[list[Ref]] = []
        for key in _DMA_MAPS[name]:
            memref = parser.operand()
            state.attrs[key], indices = parse_subscripts(parser)
            places.append([memref, *indices])
            parser.expect(",")
        sizes = parser.operands()
        parser.expect(":")
        memrefs = parser.types()
        if len(memrefs) != len(places):
            raise state.error(f"expected {len(places)} types")
        types = [
            t for refs, type in zip(places, memrefs) for t in (type, *[ir.INDEX] * len(refs[1:]))
        ]
        state.operands["operands"] = [ref for refs in (*places, sizes) for ref in refs]
        state.types["operands"] = types + [ir.INDEX] * len(sizes)

    def show(printer: Printer, op: Operation) -> str:
        places, sizes = dma_places(op)
        texts = (
            printer.name(memref) + show_subscripts(printer, map, indices)
            for memref, map, indices in places
        )
        types = printer.types_of(memref for memref, _, _ in places)
        return f"{', '.join(texts)}, {printer.names(sizes)} : {types}"

    def verify(op: Operation) -> None:
        places, sizes = dma_places(op)
        op.require(len(sizes) in counts, "incorrect number of operands")
        for memref, map, indices in places:
            if not isinstance(memref.type, ir.MemRefType):
                raise op.error(f"expected a memref, but got '{memref.type}'")
            verify_inputs(op, AffineMap.identity(map.input_count), indices)

    define(
        name,
        operands={"operands": VALUES},
        format=[Directive(parse, show)],
        fits_format=lambda op: all(
            can_show_inline(map, indices) for _, map, indices in dma_places(op)[0]
        ),
        verify=verify,
    )


_define_transfer("affine.dma_start", (1, 3))
_define_transfer("affine.dma_wait", (1,))
