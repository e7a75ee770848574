"""The loops of a structured op, and how they index its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ...ir import AffineMap, MemRefType, Operation, Shape, TensorType, Type, Value
from ...ir.loops import Bound, Counter, Extent
from .named import MATMULS, NAMED, Maps, subscript_maps

Iterators = tuple[str, ...]
Loops = tuple[Maps, Iterators]


def inputs(op: Operation) -> list[Value]:
    return op.group("inputs")


def outputs(op: Operation) -> list[Value]:
    return op.group("outputs")


def operand_shape(type: Type) -> Shape:
    """A vector counts as a scalar."""
    return type.shape if isinstance(type, TensorType | MemRefType) else ()


@lru_cache(maxsize=1024)
def _projection(rank: int, without: tuple[int, ...] = ()) -> AffineMap:
    return AffineMap.projection(rank, (axis for axis in range(rank) if axis not in without))


def _iterators(count: int, reductions: Iterable[int]) -> Iterators:
    reduced = set(reductions)
    return tuple("reduction" if loop in reduced else "parallel" for loop in range(count))


def identity_maps(types: Sequence[Type]) -> Maps:
    """One for each operand, at the rank of the last."""
    return (_projection(len(operand_shape(types[-1]))),) * len(types)


def _pointwise(op: Operation) -> Loops:
    rank = op.operands[-1].type.rank
    maps = op.props.get("indexing_maps") or (_projection(rank),) * len(op.operands)
    return maps, ("parallel",) * rank


@lru_cache(maxsize=1024)
def _broadcasting(rank: int, added: tuple[int, ...]) -> Loops:
    return (_projection(rank, added), _projection(rank)), ("parallel",) * rank


def _spreading(op: Operation) -> Loops:
    """Pointwise, with each operand of rank 0 spread over the output."""
    return _spreading_at(*[len(operand_shape(value.type)) for value in op.operands])


@lru_cache(maxsize=1024)
def _spreading_at(*ranks: int) -> Loops:
    count = ranks[-1]
    maps = tuple(_projection(count) if rank else AffineMap(count, 0, ()) for rank in ranks)
    return maps, ("parallel",) * count


@lru_cache(maxsize=1024)
def _transposing(permutation: tuple[int, ...]) -> Loops:
    rank = len(permutation)
    source = AffineMap.projection(rank, map(permutation.index, range(rank)))
    return (source, _projection(rank)), ("parallel",) * rank


def _reduce(op: Operation) -> Loops:
    rank, count, reduced = op.operands[0].type.rank, len(op.operands) // 2, op.props["dimensions"]
    maps = (_projection(rank),) * count + (_projection(rank, reduced),) * count
    return maps, _iterators(rank, reduced)


def _contract(op: Operation) -> Loops:
    maps = op.props["indexing_maps"]
    count = maps[-1].dim_count
    return maps, _iterators(count, set(range(count)) - maps[-1].dims())


def _from_table(name: str) -> Callable[[Operation], Loops]:
    if NAMED[name].subscripts is None:
        return _spreading
    iterators = NAMED[name].iterators
    if name in MATMULS:
        return lambda op: (op.props["indexing_maps"], iterators)
    return lambda op: (
        subscript_maps(name, op.props.get("strides"), op.props.get("dilations")),
        iterators,
    )


_LOOPS: dict[str, Callable[[Operation], Loops]] = {
    **{name: _from_table(name) for name in NAMED},
    "linalg.generic": lambda op: (op.props["indexing_maps"], op.props["iterator_types"]),
    "linalg.elementwise": _pointwise,
    "linalg.map": _pointwise,
    "linalg.broadcast": lambda op: _broadcasting(op.operands[1].type.rank, op.props["dimensions"]),
    "linalg.transpose": lambda op: _transposing(op.props["permutation"]),
    "linalg.reduce": _reduce,
    "linalg.contract": _contract,
}
STRUCTURED = frozenset(_LOOPS)


def is_structured(op: Operation) -> bool:
    return op.name in STRUCTURED


def indexing_maps(op: Operation) -> Maps:
    """One for each operand, from the loops to its indices."""
    return _LOOPS[op.name](op)[0]


def iterator_types(op: Operation) -> Iterators:
    return _LOOPS[op.name](op)[1]


def loop_ranges(op: Operation) -> Shape:
    """The trip count of each loop, wherever some operand's type gives it."""
    maps, iterators = _LOOPS[op.name](op)
    ranges: list[int | None] = [None] * len(iterators)
    for operand, indexing in zip(op.operands, maps):
        for index, size in zip(indexing.results, operand.type.shape):
            if index.kind == "dim" and ranges[index.value] is None:
                ranges[index.value] = size
    return tuple(ranges)


def counters(op: Operation) -> list[Counter]:
    ranges = loop_ranges(op)
    uppers: dict[int, Bound] = {loop: n for loop, n in enumerate(ranges) if n is not None}
    for operand, map in zip(op.operands, indexing_maps(op)):
        for axis, index in enumerate(map.results):
            if index.kind == "dim":
                uppers.setdefault(index.value, Extent(operand, axis))
    values: list[list[Value]] = [[] for _ in ranges]
    for inner in op.body.ops:
        if inner.name == "linalg.index":
            values[inner.props["dim"]].append(inner.result)
    return [Counter(values[loop], 0, uppers[loop], 1) for loop in range(len(ranges))]
