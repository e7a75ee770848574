"""Scalar expressions over the elements of tensors, and the linalg ops that compute them.

A term lives in a space of loops: the axes of a tensor, or the loops of a structured op.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import Index, index_value
from ...ir import AffineMap, Block, Builder, TensorType, Type, Value
from ...ir.affine import AffineExpr, constant, dim

if TYPE_CHECKING:
    from ..precompute.knowledge import Array

Sizes = Sequence[Index] | Mapping[int, Index]  # By loop.


class Load(NamedTuple):
    """An element of a tensor, or a scalar."""

    value: Value
    at: tuple[AffineExpr, ...] = ()

    @property
    def type(self) -> Type:
        return self.value.type.element


@dataclass(frozen=True, eq=False)
class Call:
    """An elementwise op."""

    name: str
    operands: tuple[Term, ...]
    type: Type
    props: Mapping[str, Any] = field(default_factory=dict)


Term = Load | Call


def whole(value: Value) -> Load:
    return Load(value, tuple(map(dim, range(value.type.rank))))


def call(stem: str, *operands: Term, type: Type | None = None) -> Call:
    return Call(f"arith.{stem}", operands, type or operands[0].type)


def number(value: float, type: Type) -> Call:
    attribute = arith.constant_attr(arith.constant(Builder(Block()), value, type))
    return Call("arith.constant", (), type, {"value": attribute})


def operands_of(term: Term, *stems: str) -> tuple[Term, ...]:
    """None, unless it is one of these ops of arith."""
    is_match = isinstance(term, Call) and term.name.removeprefix("arith.") in stems
    return term.operands if isinstance(term, Call) and is_match else ()


def parts(term: Term) -> list[Term]:
    """Each once, after its operands."""
    found: dict[Term, None] = {}

    def visit(part: Term) -> None:
        if part not in found:
            for operand in part.operands if isinstance(part, Call) else ():
                visit(operand)
            found[part] = None

    visit(term)
    return list(found)


def loads(term: Term) -> list[Load]:
    return [part for part in parts(term) if isinstance(part, Load)]


def pinned(load: Load) -> Load:
    """With 0 as the index along each axis of size 1."""
    pairs = zip(load.at, load.value.type.shape)
    return Load(load.value, tuple(constant(0) if size == 1 else expr for expr, size in pairs))


def loops_of(term: Term) -> set[int]:
    """Those along which it may change."""
    return {loop for load in loads(term) for expr in pinned(load).at for loop in expr.dims()}


def with_loads(term: Term, change: Callable[[Load], Term]) -> Term:
    new: dict[Term, Term] = {}
    for part in parts(term):
        if isinstance(part, Load):
            new[part] = change(part)
        else:
            new[part] = Call(part.name, tuple(new[x] for x in part.operands), part.type, part.props)
    return new[term]


def moved(term: Term, exprs: Sequence[AffineExpr]) -> Term:
    """In another space of loops, in which each of its own is one of `exprs`."""
    if all(expr is dim(loop) for loop, expr in enumerate(exprs)):
        return term
    return with_loads(term, lambda x: Load(x.value, tuple(e.substitute(exprs) for e in x.at)))


def renumbered(term: Term, loops: Sequence[int]) -> Term:
    """In the space of these loops alone. The others stand at 0."""
    places = {loop: dim(place) for place, loop in enumerate(loops)}
    used = [loop for load in loads(term) for expr in load.at for loop in expr.dims()]
    return moved(term, [places.get(i, constant(0)) for i in range(max(used, default=-1) + 1)])


def evaluate(term: Term, given: Mapping[Load, Array] = {}) -> Array | None:
    """Its values, if all that it loads is `given`, or one constant tensor: in that one's shape."""
    from ... import interpret
    from ...errors import InsituError

    arrays: dict[Term, Array] = dict(given.items())
    others = [load for load in loads(term) if load not in given]
    if len(others) + bool(given) > 1:
        return None
    for load in others:
        if (attribute := arith.constant_attr(load.value)) is None:
            return None
        arrays[load] = interpret.from_attribute(attribute)
    builder = Builder(Block())
    try:
        for part in parts(term):
            if isinstance(part, Call) and part.operands:
                lanes = [Value(operand.type, None) for operand in part.operands]
                op = builder.op(part.name, lanes, [part.type], **part.props)
                (arrays[part],) = interpret.evaluate(op, [arrays[x] for x in part.operands])
            elif isinstance(part, Call):
                arrays[part] = interpret.from_attribute(part.props["value"])
    except InsituError:
        return None
    return arrays[term]


def emit_scalar(builder: Builder, term: Term, elements: Iterable[tuple[Load, Value]] = ()) -> Value:
    """A load that is not among `elements` may not change along any loop."""
    values: dict[Term, Value] = dict(elements)
    for part in parts(term):
        if isinstance(part, Call):
            operands = [values[operand] for operand in part.operands]
            values[part] = builder.value(part.name, operands, part.type, **part.props)
        elif part not in values and isinstance(part.value.type, TensorType):
            point = [index_value(builder, e.value if e.is_constant else 0) for e in part.at]
            values[part] = builder.value("tensor.extract", [part.value, point], part.type)
        elif part not in values:
            values[part] = part.value
    return values[term]


def tensor_loads(term: Term) -> list[Load]:
    return [load for load in loads(term) if isinstance(load.value.type, TensorType)]


def emit(builder: Builder, term: Term, sizes: Sequence[Index]) -> Value:
    """The tensor that has an axis for each loop."""
    shape = tuple(size if isinstance(size, int) else None for size in sizes)
    read, rank = tensor_loads(term), len(sizes)
    if read == [term] and read[0] == whole(read[0].value) and read[0].value.type.shape == shape:
        return read[0].value
    return linalg.build_generic(
        builder,
        [load.value for load in read],
        [tensor.empty(builder, sizes, term.type)],
        [*(AffineMap(rank, 0, load.at) for load in read), AffineMap.identity(rank)],
        ["parallel"] * rank,
        lambda inner, elements: [emit_scalar(inner, term, zip(read, elements))],
    ).result


def stored(builder: Builder, term: Term, sizes: Sizes) -> Term:
    """Computed apart, once for each value that it has, unless those outnumber what it reads."""
    loops = sorted(loops_of(term))
    if not loops:
        return Load(emit_scalar(builder, term))
    if isinstance(term, Load) or all(len(loops_of(load)) < len(loops) for load in loads(term)):
        return term
    value = emit(builder, renumbered(term, loops), [sizes[loop] for loop in loops])
    return Load(value, tuple(map(dim, loops)))
