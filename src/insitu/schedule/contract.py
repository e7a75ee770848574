"""Sums of products whose factors each come from one input, and their form as a `vector.contract`.

    c[m, n] += extui(a[m, k]) * extsi(b[k, n])
becomes
    vector.contract extui(%a), extsi(%b), %c : <6x4xi32>, <16x4xi32> into <6x16xi32>
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from ..dialects import arith, linalg
from ..dialects.vector.building import reshape
from ..dialects.vector.lengths import FALLIBLE
from ..ir import ELEMENTWISE, AffineMap, Builder, FloatType, Operation, Value
from ..ir.affine import dim
from .combiners import summed_product
from .lanes import Lanes
from .nest import Nest, Refusal, body_ops, plain_axes
from .shaped import erase_unused, replace
from .vectorize import read_lanes, vector_dimensions


class Factor(NamedTuple):
    position: int  # Of its input.
    ops: Sequence[Operation]  # Those of the body that make it.
    value: Value

    def computed(self, builder: Builder, nest: Nest, element: Value) -> Value:
        mapping = {nest.op.body.args[self.position]: element}
        for op in self.ops:
            builder.insert(op.clone(mapping))
        return mapping[self.value]


def factors_of(nest: Nest) -> list[Factor]:
    """Both, if the body does nothing but add their product to the only output. Otherwise none."""
    product = summed_product(nest) if "reduction" in nest.iterators else None
    if product is None or product.parent is not nest.op.body:
        return []
    factors = [_factor(nest, value) for value in product.operands]
    return [factor for factor in factors if factor] if all(factors) else []


def _factor(nest: Nest, value: Value) -> Factor | None:
    needed, ops = {value}, list[Operation]()
    for op in reversed(body_ops(nest.op)):
        if not needed.isdisjoint(op.results):
            if (not op.has(ELEMENTWISE) or op.name in FALLIBLE) and op.name != "arith.constant":
                return None
            needed.update(op.operands)
            ops.insert(0, op)
    inputs = [argument.index for argument in nest.op.body.args if argument in needed]
    return Factor(inputs[0], ops, value) if len(inputs) == 1 else None


def with_factor(
    nest: Nest, side: int, source: Value, map: AffineMap, make: Callable[[Builder, Value], Value]
) -> Operation:
    """A new sum of integers, in front of this one, with a factor made from `source` instead."""
    factors, builder = factors_of(nest), Builder.before(nest.op)
    inputs, maps, position = nest.inputs, list(nest.maps), factors[side].position
    assert factors[1 - side].position != position
    inputs[position], maps[position] = source, map

    def body(inside: Builder, elements: list[Value]) -> list[Value]:
        other = factors[1 - side].computed(inside, nest, elements[factors[1 - side].position])
        values = [make(inside, elements[position]), other][:: -1 if side else 1]
        return [inside.value("arith.addi", [elements[-1], inside.value("arith.muli", values)])]

    return linalg.build_generic(builder, inputs, nest.outputs, maps, nest.iterators, body)


def vectorize_as_contraction(
    op: Operation,
    sizes: Mapping[int, int],
    loop: int,
    ways: int,
    scalable: Container[int] = (),
    in_lanes: bool = False,
) -> Operation:
    """`sizes` bounds the parallel loops. The only reduction left is `loop`, of a static size. Its
    terms are taken in steps of `ways`, as panels hold them. `in_lanes`, each step has a sum of its
    own, and those are added last. Returns the contraction."""
    nest = Nest.given_to("vectorize", op)
    terms = nest.sizes[loop]
    if not (factors := factors_of(nest)) or set(nest.reductions) - {loop}:
        raise Refusal("vectorize", op, f"it is no sum of products along loop {loop} alone")
    if terms is None or (terms > ways and terms % ways):
        raise Refusal("vectorize", op, f"loop {loop} is not a whole number of steps")
    builder, step = Builder.before(op), len(nest.sizes)
    dims = vector_dimensions(nest, sizes, scalable)
    kept = {other: size for other, size in dims.items() if other != loop}
    ragged = {other for other, size in kept.items() if size != (nest.sizes[other], False)}
    steps = {step: (terms // ways, False)} if terms > ways or in_lanes else {}
    space = kept | steps | {loop: (min(terms, ways), False)}

    def vector(factor: Factor) -> tuple[Value, AffineMap]:
        map = nest.maps[factor.position]
        own = {i: size for i, size in space.items() if i in map.dims() or i == step}
        lanes = Lanes(builder, nest, own, ragged & own.keys())
        element = _read(lanes, factor.position, loop, ways)
        lanes.values[op.body.args[factor.position]] = element
        is_float = isinstance(factor.value.type, FloatType)  # The contraction widens those.
        for inner in () if is_float else factor.ops:
            lanes.compute(inner)
        iterators = AffineMap.projection(len(space), [list(space).index(i) for i in own])
        return element if is_float else lanes.spread(lanes.get(factor.value)), iterators

    values, maps = zip(*map(vector, factors))
    sums, (output,) = Lanes(builder, nest, kept, ragged), nest.outputs
    axes = {i: axis for i, axis in plain_axes(nest.maps[-1]).items() if i in kept}
    origin = [sums.index(0)] * output.type.rank
    start = sums.load(output, origin, axes, list(kept))
    count = len(kept) + in_lanes
    partial = Lanes(builder, nest, kept | steps, ragged).type(output.type.element)
    contraction = builder.op(
        "vector.contract",
        [*values, arith.constant(builder, 0, partial) if in_lanes else start],
        indexing_maps=(*maps, AffineMap.projection(len(space), range(count))),
        iterator_types=(*["parallel"] * count, *["reduction"] * (len(space) - count)),
        kind="add",
    )
    total = contraction.result
    if in_lanes:
        fold = {"kind": "add", "reduction_dims": (len(kept),)}
        total = builder.value("vector.multi_reduction", [total, start], **fold)
    replace(op, sums.store(total, output, origin, axes, list(kept)).results)
    erase_unused(origin)
    return contraction


def _read(lanes: Lanes, position: int, loop: int, ways: int) -> Value:
    """The last dimensions of the lanes are the steps, if there are several, and then `loop`."""
    nest, builder, dims = lanes.nest, lanes.builder, dict(lanes.dims)
    map, step, terms = nest.maps[position], len(nest.sizes), nest.sizes[loop] or 1
    if loop in plain_axes(map):
        flat = {i: size for i, size in dims.items() if i != step} | {loop: (terms, False)}
        value = read_lanes(Lanes(builder, nest, flat, lanes.ragged), position, map)
        return reshape(builder, value, list(dims.values()))
    renamed = {dim(loop) // ways: dim(step), dim(loop) % ways: dim(loop)}
    map = AffineMap(step + 1, 0, [renamed.get(expr, expr) for expr in map.results])
    if terms >= ways or lanes.ragged:
        return read_lanes(lanes, position, map)
    # A panel has room for a whole step, which is quicker to load than a part of it.
    whole = read_lanes(Lanes(builder, nest, dims | {loop: (ways, False)}, set()), position, map)
    type = lanes.type(whole.type.element)
    box = {"offsets": (0,) * type.rank, "sizes": type.static_shape, "strides": (1,) * type.rank}
    return builder.value("vector.extract_strided_slice", [whole], type, **box)
