"""Batch normalization."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ... import ir
from ...ir import Builder, Value
from ...ir.affine import dim
from .building import Read, accumulate, cast_elements, compute, whole, zeros
from .conversion import Site, rule
from .scalars import Scalar


class _Features:
    """Formulas over whole tensors and lists with an entry for each feature, in f32 or f64."""

    def __init__(self, site: Site) -> None:
        self.builder, self.axis = site.builder, site.props["feature_index"]
        self.shape, self.element = site.type.static_shape, site.type.element
        self.wide = ir.F64 if self.element is ir.F64 else ir.F32
        self.epsilon = site.props["epsilon"].value
        self.count = site.type.element_count // max(self.shape[self.axis], 1)

    def _reads(self, values: Sequence[Value]) -> list[Read]:
        return [whole(v) if v.type.rank > 1 else (v, [dim(self.axis)]) for v in values]

    def _scalars(self, builder: Builder, elements: Sequence[Value]) -> list[Scalar]:
        return [Scalar(builder, element).to(self.wide) for element in elements]

    def each(self, formula: Callable[..., Scalar], *values: Value) -> Value:
        def body(inner: Builder, elements: list[Value]) -> Value:
            return formula(*self._scalars(inner, elements)).to(self.element).value

        return compute(self.builder, self.shape, self.element, self._reads(values), body)

    def per_feature(self, formula: Callable[..., Scalar], *values: Value) -> Value:
        def body(inner: Builder, elements: list[Value]) -> Value:
            return formula(*self._scalars(inner, elements)).value

        sizes = [self.shape[self.axis]]
        return compute(self.builder, sizes, self.wide, list(map(whole, values)), body)

    def total(self, formula: Callable[..., Scalar], *values: Value) -> Value:
        def body(inner: Builder, elements: list[Value]) -> list[Value]:
            *terms, total = self._scalars(inner, elements)
            return [(total + formula(*terms)).value]

        start, reads = zeros(self.builder, [self.shape[self.axis]], self.wide), self._reads(values)
        return accumulate(self.builder, len(self.shape), reads, [start], [self.axis], body)[0]

    def mean(self, formula: Callable[..., Scalar], *values: Value) -> Value:
        return self.per_feature(lambda total: total / self.count, self.total(formula, *values))

    def inverse_deviation(self, variance: Value) -> Value:
        return self.per_feature(lambda v: (v + self.epsilon).op("math.rsqrt"), variance)

    def normalized(self, x: Value, scale: Value, offset: Value, mean: Value, var: Value) -> Value:
        factor = self.per_feature(lambda s, r: s * r, scale, self.inverse_deviation(var))
        return self.each(lambda x, m, f, o: (x - m) * f + o, x, mean, factor, offset)

    def narrowed(self, *values: Value) -> list[Value]:
        return [cast_elements(self.builder, value, self.wide, self.element) for value in values]


@rule("batch_norm_inference")
def _inference(site: Site) -> Value:
    return _Features(site).normalized(*site.operands)


@rule("batch_norm_training")
def _training(site: Site) -> list[Value]:
    features, (x, scale, offset) = _Features(site), site.operands
    mean = features.mean(lambda x: x, x)
    variance = features.mean(lambda x, m: (x - m) * (x - m), x, mean)
    output = features.normalized(x, scale, offset, mean, variance)
    return [output, *features.narrowed(mean, variance)]


@rule("batch_norm_grad")
def _gradient(site: Site) -> list[Value]:
    features, (x, scale, mean, variance, gradient) = _Features(site), site.operands
    inverse = features.inverse_deviation(variance)
    of_offset = features.total(lambda g: g, gradient)
    of_scale = features.total(lambda g, x, m, r: g * (x - m) * r, gradient, x, mean, inverse)
    of_operand = features.each(
        lambda g, x, m, r, s, do, ds: s * r * (g - (do + (x - m) * r * ds) / features.count),
        *(gradient, x, mean, inverse, scale, of_offset, of_scale),
    )
    return [of_operand, *features.narrowed(of_scale, of_offset)]
