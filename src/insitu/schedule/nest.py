"""A structured linalg op as the primitives see it: loops, operands, indexing maps and a body."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

from ..dialects import linalg
from ..dialects.common.slices import Index
from ..errors import CompileError
from ..ir import (
    PURE,
    AffineExpr,
    AffineMap,
    Builder,
    MemRefType,
    Operation,
    ShapedType,
    TensorType,
    Value,
)
from ..ir.affine import constant
from ..ir.bodies import copy_body
from ..ir.loops import Extent
from ..ir.views import cast
from .shaped import size_of

ZERO = constant(0)
_EXACT_SHAPES = ("linalg.map", "linalg.reduce", "linalg.transpose", "linalg.broadcast")


class Refusal(CompileError):
    """A primitive does not apply to an op, and has left the program as it was."""

    def __init__(self, primitive: str, op: Operation, reason: str) -> None:
        super().__init__(f"cannot {primitive} '{op.name}': {reason}", op.loc)


class Nest:
    """A view of one structured op, valid until the op is edited."""

    __slots__ = ("input_count", "iterators", "maps", "op", "sizes")

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.input_count = len(op.span("inputs"))
        self.maps: Sequence[AffineMap] = linalg.indexing_maps(op)
        self.iterators: Sequence[str] = linalg.iterator_types(op)
        self.sizes: list[int | None] = [None] * len(self.iterators)
        for operand, map in zip(op.operands, self.maps):
            for expr, size in zip(map.results, operand.type.shape):
                if size is not None and expr.kind == "dim":
                    self.sizes[expr.value] = size

    @classmethod
    def given_to(cls, primitive: str, op: Operation) -> Nest:
        if not linalg.is_structured(op):
            raise Refusal(primitive, op, "it is not a structured linalg op")
        return cls(op)

    @property
    def inputs(self) -> list[Value]:
        return self.op.operands[: self.input_count]

    @property
    def outputs(self) -> list[Value]:
        return self.op.operands[self.input_count :]

    @property
    def output_maps(self) -> Sequence[AffineMap]:
        return self.maps[self.input_count :]

    @property
    def on_tensors(self) -> bool:
        return bool(self.op.results)

    @property
    def loops(self) -> list[int]:
        """The loops that may run other than once."""
        return [loop for loop, size in enumerate(self.sizes) if size != 1]

    @property
    def reductions(self) -> list[int]:
        return [loop for loop in self.loops if self.iterators[loop] == "reduction"]

    @property
    def parallels(self) -> list[int]:
        return [loop for loop in self.loops if self.iterators[loop] != "reduction"]

    @property
    def has_plain_operands(self) -> bool:
        """Whether its shaped operands are all dense tensors, or all memrefs."""
        kind = TensorType if self.on_tensors else MemRefType
        types = [value.type for value in self.op.operands if isinstance(value.type, ShapedType)]
        return all(isinstance(type, kind) and not getattr(type, "encoding", None) for type in types)

    def reads(self, position: int) -> bool:
        return bool(self.op.body.args[position].uses)

    def visits_once(self, map: AffineMap, loops: Iterable[int] | None = None) -> bool:
        """Whether `map` pairs the points of `loops` (all, by default) with whole axes."""
        if (found := axes(map)) is None:
            return False
        wanted = set(self.loops if loops is None else loops)
        return {loop for loop in found if self.sizes[loop] != 1} == wanted

    def covers(self, position: int) -> bool:
        """Whether the parallel loops reach each element of an operand exactly once."""
        map, shape = self.maps[position], self.op.operands[position].type.shape
        fixed = (size for expr, size in zip(map.results, shape) if expr is ZERO)
        return self.visits_once(map, self.parallels) and all(size == 1 for size in fixed)

    def overwrites(self, position: int) -> bool:
        """Whether no element that an output holds beforehand can reach the result."""
        is_skipped = any(not self.sizes[loop] for loop in self.reductions)
        return not self.reads(position) and self.covers(position) and not is_skipped

    def shape_seen(self, position: int) -> list[int | None]:
        """An operand's shape, with what the other operands tell of its loops."""
        pairs = zip(self.maps[position].results, self.op.operands[position].type.shape)
        return [self.sizes[expr.value] if expr.kind == "dim" else size for expr, size in pairs]

    def extent(self, loop: int) -> int | Extent:
        """A loop's size, or else an axis that has it."""
        if (size := self.sizes[loop]) is not None:
            return size
        return next(
            Extent(operand, found[loop])
            for operand, map in zip(self.op.operands, self.maps)
            if loop in (found := plain_axes(map))
        )

    def size(self, builder: Builder, loop: int) -> Index:
        extent = self.extent(loop)
        return extent if isinstance(extent, int) else size_of(builder, *extent)


@functools.lru_cache(maxsize=4096)
def plain_axes(map: AffineMap) -> Mapping[int, int]:
    """For each loop that is by itself a result of the map, that result's position."""
    return {expr.value: axis for axis, expr in enumerate(map.results) if expr.kind == "dim"}


@functools.lru_cache(maxsize=4096)
def axes(map: AffineMap) -> Mapping[int, int] | None:
    """As `plain_axes`, if each result is either a loop of its own or zero."""
    found = plain_axes(map)
    return found if len(found) + map.results.count(ZERO) == len(map.results) else None


@functools.lru_cache(maxsize=4096)
def linear(expr: AffineExpr) -> tuple[Mapping[int, int], int] | None:
    """The step for each loop and the start, if `expr` is linear and never runs backwards."""
    terms, start = expr.linear_terms()
    if start < 0 or any(term.kind != "dim" or step < 0 for term, step in terms.items()):
        return None
    return {term.value: step for term, step in terms.items()}, start


def panel(expr: AffineExpr) -> tuple[int, int] | None:
    """The loop and width of `loop floordiv width` or `loop mod width`, as packing makes them."""
    if expr.kind in ("floordiv", "mod") and expr.lhs.kind == "dim" and expr.rhs.value > 0:
        return (expr.lhs.value, expr.rhs.value) if expr.rhs.is_constant else None
    return None


def body_ops(op: Operation) -> list[Operation]:
    return op.body.ops[:-1]


def has_simple_body(op: Operation) -> bool:
    """Whether the body is straight-line code without effects."""
    return all(PURE in inner.definition.traits and not inner.regions for inner in body_ops(op))


def index_ops(op: Operation) -> list[Operation]:
    """The `linalg.index` ops that refer to the loops of `op`."""
    indices = (inner for inner in op.walk() if inner.name == "linalg.index")
    return [i for i in indices if next(filter(linalg.is_structured, i.ancestors())) is op]


def with_operands(builder: Builder, op: Operation, operands: Sequence[Value]) -> Operation:
    """A copy of a structured op on operands of other sizes."""
    copy = op.clone()
    copy.set_operands(operands)
    for result, output in zip(reversed(copy.results), reversed(operands)):
        result.type = output.type
    if op.name in _EXACT_SHAPES:
        _match_shapes(builder, copy)
    return builder.insert(copy)


def _match_shapes(builder: Builder, op: Operation) -> None:
    """Cast the inputs, so that each size is static in all operands or in none."""
    maps, sizes = linalg.indexing_maps(op), dict[AffineExpr, int | None]()
    for value, map in zip(op.operands, maps):
        sizes.update(zip(map.results, value.type.shape))
    for position in op.span("inputs"):
        value, shape = op.operands[position], tuple(sizes[e] for e in maps[position].results)
        if shape != value.type.shape:
            op.set_operand(position, cast(builder, value, value.type.with_shape(shape)))


def with_maps(
    builder: Builder,
    nest: Nest,
    operands: Sequence[Value],
    maps: Sequence[AffineMap],
    iterators: Sequence[str] | None = None,
) -> Operation:
    """A generic op that has the body of `nest`."""
    count, body = nest.input_count, nest.op.body
    return linalg.build_generic(
        builder,
        operands[:count],
        operands[count:],
        maps,
        nest.iterators if iterators is None else iterators,
        lambda inside, arguments: copy_body(inside, body, dict(zip(body.args, arguments))),
    )
