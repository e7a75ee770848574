"""The memref ops that move data in the background: prefetches and DMA."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import MemoryEffects, MemRefType, Operation, Value, define
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Ref
from ..common import props
from ..common.constraints import INDEX, INDICES, RANKED_MEMREF, VALUES
from ..common.shapes import verify_indices

PREFETCH_PROPS = {
    "isWrite": props.either_keyword("read", "write"),
    "localityHint": props.restricted(props.I32, "from 0 to 3", range(4).__contains__),
    "isDataCache": props.either_keyword("instr", "data"),
}
PREFETCH_HINTS = ", $isWrite , locality < $localityHint > , $isDataCache attrs : type($memref)"

define(
    "memref.prefetch",
    operands={"memref": RANKED_MEMREF, "indices": INDICES},
    props=PREFETCH_PROPS,
    format=["$memref [ $indices ]", PREFETCH_HINTS],
    verify=lambda op: verify_indices(op, "memref"),
)


# memref.dma_start %source[%i], %dest[%j], %count, %tag[%k], %stride, %count_per_stride
# The operands are one list, which the ranks of the three memrefs divide.


def _parse_dma_start(parser: Parser, state: OpState) -> None:
    refs: list[Ref] = []
    index_counts: dict[int, int] = {}  # By the position of each memref.
    for part in ("source", "dest", "count", "tag"):
        if refs:
            parser.expect(",")
        refs.append(parser.operand())
        if part != "count":
            indices = parser.delimited("[", parser.operand)
            index_counts[len(refs) - 1] = len(indices)
            refs += indices
    if parser.accept(","):
        refs += parser.separated(parser.operand)
    parser.attr_dict(state)
    parser.expect(":")
    memrefs = parser.types()
    if len(memrefs) != 3:
        raise state.error("expects the types of the source, the destination and the tag")
    types: list[ir.Type] = [ir.INDEX] * len(refs)
    for (position, count), type in zip(index_counts.items(), memrefs):
        if isinstance(type, MemRefType) and count != type.rank:
            raise state.error(f"has {count} indices, but '{type}' has rank {type.rank}")
        types[position] = type
    state.operands["operands"], state.types["operands"] = refs, types


def dma_parts(op: Operation) -> list[Sequence[Value]]:
    """Each memref with its indices, and each other operand alone."""
    parts: list[Sequence[Value]] = []
    rest = op.operands
    while rest or len(parts) < 4:
        if len(parts) in (0, 1, 3):
            if not rest or not isinstance(rest[0].type, MemRefType):
                raise op.error("expected the source, the destination and the tag to be memrefs")
            length = 1 + rest[0].type.rank
            indices = rest[1:length]
        else:
            length, indices = 1, rest[:1]
        if len(rest) < length or any(value.type is not ir.INDEX for value in indices):
            raise op.error("expected an index for each dimension, count and stride")
        parts.append(rest[:length])
        rest = rest[length:]
    return parts


def _show_dma_start(printer: Printer, op: Operation) -> str:
    texts = [
        printer.name(first) + (f"[{printer.names(rest)}]" if first.type is not ir.INDEX else "")
        for first, *rest in dma_parts(op)
    ]
    memrefs = (value for value in op.operands if value.type is not ir.INDEX)
    return f"{', '.join(texts)}{printer.attr_dict(op)} : {printer.types_of(memrefs)}"


@define(
    "memref.dma_start",
    operands={"operands": VALUES},
    effects=MemoryEffects(reads=("operands",), writes=("operands",)),
    format=[Directive(_parse_dma_start, _show_dma_start)],
)
def _verify_dma_start(op: Operation) -> None:
    if len(dma_parts(op)) not in (4, 6):
        raise op.error("expected a stride and a count for each stride, or neither")


define(
    "memref.dma_wait",
    operands={"tagMemRef": RANKED_MEMREF, "tagIndices": INDICES, "numElements": INDEX},
    format="$tagMemRef [ $tagIndices ] , $numElements attrs : type($tagMemRef)",
    verify=lambda op: verify_indices(op, "tagMemRef", "tagIndices"),
)
