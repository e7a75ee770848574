"""The shape dialect, in tensor, arith and scf ops.

A shape becomes a tensor of extents, a size an index, and a witness an `i1`. What would be an
error value fails an assertion at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from .. import ir, limits
from ..dialects import arith, func, scf, tensor
from ..dialects.arith import combine, compare
from ..dialects.common.slices import Index, Slice, index_value
from ..dialects.scf.nests import build_nest
from ..dialects.shape import SHAPE, SIZE, VALUE_SHAPE, WITNESS
from ..ir import CAST, I1, INDEX, Block, Builder, FunctionType, Operation, TensorType, Type, Value
from ..ir.bodies import defined_values, move_body
from ..ir.rewrite import Rule, rewrite
from ..ir.views import cast, dialect_of, view_source

_PLAIN_TYPES: dict[Type, Type] = {SHAPE: TensorType([None], INDEX), SIZE: INDEX, WITNESS: I1}
LOWERINGS: dict[str, Rule] = {}

_Extent = Callable[[Builder, Value], Value]
_Rule = Callable[[Builder, Operation], Index | Sequence[Value]]


def lower_shapes(module: Operation) -> None:
    ops = module.walk()
    if not any(op.name.startswith("shape.") for op in ops):
        return
    for op in ops:
        for value in defined_values(op):
            if value.type is VALUE_SHAPE and op.name != "shape.with_shape":
                raise op.error(f"cannot be compiled: only shape.with_shape may make a {value.type}")
            value.type = _plain(value.type)
        if op.name == "func.func":
            op.props["function_type"] = _plain(func.signature(op))
    rewrite(module, LOWERINGS)


def _plain(type: Type) -> Type:
    if isinstance(type, FunctionType):
        return FunctionType(map(_plain, type.inputs), map(_plain, type.results))
    return _PLAIN_TYPES.get(type, type)


def _on(*names: str) -> Callable[[_Rule], _Rule]:
    """A rule may give a bare number or value, and tensors of any static shape that fits."""

    def register(rule: _Rule) -> _Rule:
        def lowering(builder: Builder, op: Operation) -> list[Value]:
            found = rule(builder, op)
            values = [index_value(builder, found)] if isinstance(found, int | Value) else found
            return [
                value if result.type is VALUE_SHAPE else cast(builder, value, result.type)
                for value, result in zip(values, op.results)
            ]

        LOWERINGS.update((f"shape.{name}", lowering) for name in names)
        return rule

    return register


def _choose(builder: Builder, condition: Value, *branches: Callable[[Builder], Index]) -> Value:
    choice = scf.build_if(builder, condition, [INDEX])
    for region, branch in zip(choice.regions, branches):
        inner = builder.inside(region.blocks[0])
        inner.op("scf.yield", [index_value(inner, branch(inner))])
    return choice.result


def _length(builder: Builder, shape: Value) -> Index:
    source = view_source(shape, CAST)
    length = tensor.sizes(builder, source if source and source.type.is_static else shape)[0]
    # A known length is unrolled.
    is_long = isinstance(length, int) and length > limits.RANK
    return index_value(builder, length) if is_long else length


def _at(builder: Builder, shape: Value, axis: Index) -> Value:
    return builder.value("tensor.extract", [shape, index_value(builder, axis)])


def _shape(builder: Builder, length: Index, extent: _Extent) -> Value:
    if isinstance(length, int):
        return _listed(builder, [extent(builder, index_value(builder, i)) for i in range(length)])
    block = Block([INDEX])
    inner = builder.inside(block)
    inner.op("tensor.yield", [extent(inner, block.args[0])])
    return builder.value(
        "tensor.generate", [length], _PLAIN_TYPES[SHAPE], regions=[ir.Region([block])]
    )


def _listed(builder: Builder, extents: Sequence[Index]) -> Value:
    values = [index_value(builder, extent) for extent in extents]
    return builder.value("tensor.from_elements", [values], TensorType([len(values)], INDEX))


def _accumulate(builder: Builder, name: str, start: Value, length: Index, term: _Extent) -> Value:
    def step(inner: Builder, point: list[Value], totals: list[Value]) -> list[Value]:
        return [combine(inner, name, totals[0], term(inner, point[0]))]

    if isinstance(length, Value):
        return build_nest(builder, [0], [length], [1], [start], step)[0]
    for axis in range(length):
        (start,) = step(builder, [index_value(builder, axis)], [start])
    return start


def _combine_lengths(builder: Builder, name: str, lengths: Sequence[Index]) -> Index:
    known = [length for length in lengths if isinstance(length, int)]
    if len(known) == len(lengths):
        return sum(known) if name == "addi" else (max if name == "maxsi" else min)(known, default=0)
    return combine(builder, name, *lengths)


def _require(builder: Builder, holds: Value, message: str) -> Value:
    builder.op("cf.assert", [holds], msg=message)
    return arith.constant(builder, 1, I1)


def _equal(builder: Builder, left: Value, right: Value) -> Value:
    if left.type is INDEX:
        return compare(builder, "eq", left, right)

    def agree(inner: Builder, axis: Value) -> Value:
        return compare(inner, "eq", _at(inner, left, axis), _at(inner, right, axis))

    ours, theirs = _length(builder, left), _length(builder, right)
    shared = _combine_lengths(builder, "minsi", [ours, theirs])
    return _accumulate(builder, "andi", compare(builder, "eq", ours, theirs), shared, agree)


def _all(builder: Builder, conditions: Sequence[Value]) -> Value:
    return combine(builder, "andi", arith.constant(builder, 1, I1), *conditions)


def _broadcast(builder: Builder, shapes: Sequence[Value]) -> tuple[Value, Value]:
    """The shape, and whether there is one."""
    lengths = [_length(builder, shape) for shape in shapes]
    length = _combine_lengths(builder, "maxsi", lengths)

    def aligned(inner: Builder, axis: Value, shape: Value, own: Index) -> Value:
        position = combine(inner, "subi", axis, combine(inner, "subi", length, own))
        exists = compare(inner, "sge", position, 0)
        return _choose(inner, exists, lambda b: _at(b, shape, position), lambda b: 1)

    def column(inner: Builder, axis: Value) -> list[Value]:
        return [aligned(inner, axis, shape, own) for shape, own in zip(shapes, lengths)]

    def extent(inner: Builder, axis: Value) -> Value:
        return reduce(
            lambda a, b: inner.value("arith.select", [compare(inner, "eq", b, 1), a, b]),
            column(inner, axis),
        )

    def fits(inner: Builder, axis: Value) -> Value:
        tests = [
            [compare(inner, "eq", size, other) for other in (1, _at(inner, result, axis))]
            for size in column(inner, axis)
        ]
        return _all(inner, [combine(inner, "ori", *pair) for pair in tests])

    result = _shape(builder, length, extent)
    return result, _accumulate(builder, "andi", arith.constant(builder, 1, I1), length, fits)


@_on("broadcast", "is_broadcastable", "cstr_broadcastable")
def _broadcasting(builder: Builder, op: Operation) -> Value:
    shape, exists = _broadcast(builder, op.operands)
    if op.name == "shape.is_broadcastable":
        return exists
    message = op.props.get("error") or "the shapes cannot be broadcast"
    witness = _require(builder, exists, message)
    return shape if op.name == "shape.broadcast" else witness


@_on("shape_eq", "cstr_eq", "meet")
def _equality(builder: Builder, op: Operation) -> Value:
    holds = _all(builder, [_equal(builder, op.operands[0], other) for other in op.operands[1:]])
    if op.name == "shape.shape_eq":
        return holds
    witness = _require(builder, holds, op.props.get("error") or "the shapes differ")
    return op.operands[0] if op.name == "shape.meet" else witness


@_on("add", "mul", "div", "max", "min")
def _arithmetic(builder: Builder, op: Operation) -> Value:
    names = {"add": "addi", "mul": "muli", "div": "floordivsi", "max": "maxsi", "min": "minsi"}
    name, (left, right) = names[op.name.removeprefix("shape.")], op.operands
    if left.type is INDEX:
        return combine(builder, name, left, right)
    length = _length(builder, left)
    _require(builder, compare(builder, "eq", length, _length(builder, right)), "the ranks differ")
    return _shape(builder, length, lambda b, i: combine(b, name, _at(b, left, i), _at(b, right, i)))


def _dim(builder: Builder, shaped: Value, axis: Value) -> Value:
    if isinstance(shaped.type, ir.VectorType):
        return _at(builder, _listed(builder, shaped.type.shape), axis)
    return builder.value(f"{dialect_of(shaped.type)}.dim", [shaped, axis])


@_on("shape_of")
def _shape_of(builder: Builder, op: Operation) -> Value:
    (shaped,) = op.operands
    dialect = dialect_of(shaped.type)
    rank = (
        builder.value(f"{dialect}.rank", [shaped])
        if ir.is_unranked(shaped.type)
        else shaped.type.rank
    )
    return _shape(builder, rank, lambda inner, axis: _dim(inner, shaped, axis))


@_on("concat")
def _concat(builder: Builder, op: Operation) -> Value:
    left, right = op.operands
    lengths = [_length(builder, shape) for shape in op.operands]

    def extent(inner: Builder, axis: Value) -> Value:
        return _choose(
            inner,
            compare(inner, "slt", axis, lengths[0]),
            lambda b: _at(b, left, axis),
            lambda b: _at(b, right, combine(b, "subi", axis, lengths[0])),
        )

    return _shape(builder, _combine_lengths(builder, "addi", lengths), extent)


@_on("split_at")
def _split(builder: Builder, op: Operation) -> list[Value]:
    shape, at = op.operands
    length = _length(builder, shape)
    from_end = combine(builder, "addi", at, length)
    cut = builder.value("arith.select", [compare(builder, "slt", at, 0), from_end, at])
    _require(builder, compare(builder, "ule", cut, length), "the shape is split out of bounds")
    parts = Slice([0], [cut], [1]), Slice([cut], [combine(builder, "subi", length, cut)], [1])
    return [tensor.extract_slice(builder, shape, part) for part in parts]


@_on("num_elements")
def _count(builder: Builder, op: Operation) -> Value:
    (shape,), one = op.operands, index_value(builder, 1)
    return _accumulate(builder, "muli", one, _length(builder, shape), lambda b, i: _at(b, shape, i))


@_on("reduce")
def _reduce(builder: Builder, op: Operation) -> Sequence[Value]:
    shape, *inits = op.operands

    def body(inner: Builder, point: list[Value], totals: list[Value]) -> list[Value]:
        return move_body(inner, op.body, [*point, _at(inner, shape, point[0]), *totals])

    return build_nest(builder, [0], [_length(builder, shape)], [1], inits, body)


@_on("value_as_shape")
def _value_as_shape(builder: Builder, op: Operation) -> Value:
    (values,) = op.operands
    if values.type.element is INDEX:
        return values
    return builder.value("arith.index_cast", [values], values.type.with_element(INDEX))


@_on("assuming")
def _assuming(builder: Builder, op: Operation) -> list[Value]:
    _require(builder, op.operands[0], "an assumption about shapes does not hold")
    return move_body(builder, op.body, [])


_SIMPLE: dict[str, _Rule] = {
    "rank": lambda b, op: _length(b, op.operands[0]),
    "get_extent": lambda b, op: _at(b, *op.operands),
    "dim": lambda b, op: _dim(b, *op.operands),
    "from_extents": lambda b, op: _listed(b, op.operands),
    "const_shape": lambda b, op: _listed(b, op.props["shape"]),
    "const_size": lambda b, op: index_value(b, op.props["value"]),
    "const_witness": lambda b, op: arith.constant(b, op.props["passing"], I1),
    "assuming_all": lambda b, op: _all(b, op.operands),
    "cstr_require": lambda b, op: _require(b, op.operands[0], op.props["msg"]),
    "any": lambda b, op: op.operands[0] if op.operands else _listed(b, []),
}
for _name, _rule in _SIMPLE.items():
    _on(_name)(_rule)


@_on("from_extent_tensor", "to_extent_tensor", "index_to_size", "size_to_index")
@_on("with_shape", "value_of")
def _unchanged(builder: Builder, op: Operation) -> Value:
    return op.operands[0]
