"""Constants and elementwise ops. Each becomes one linalg.generic; the schedule fuses them."""

from __future__ import annotations

from ... import ir
from ...dialects import arith, complex, tensor
from ...dialects.stablehlo.declaring import short_name
from ...ir import Builder, DenseAttr, IntegerType, Value
from ...ir.types import signless
from . import emitting
from .arithmetic import FUNCTIONS
from .conversion import Site, rule
from .emitting import accumulate, cast_elements, compute, dims, filled, is_scalar, loop_index, whole
from .scalars import Scalar, typed


def _scalar(builder: Builder, splat: DenseAttr, element: ir.Type) -> Value:
    (bits,) = splat.stored_bits()
    if isinstance(element, ir.ComplexType):
        return complex.constant(builder, ir.attributes.from_bits(bits, element), element)
    return arith.constant(builder, ir.attributes.scalar_from_bits(bits, element))


@rule("constant")
def _constant(site: Site) -> Value:
    value, type, builder = site.props["value"], signless(site.type), site.builder
    if isinstance(value, DenseAttr) and value.is_splat:
        return filled(builder, type.static_shape, _scalar(builder, value, type.element))
    if type is not value.type:
        is_dense = isinstance(value, DenseAttr)
        value = (
            DenseAttr(value.data, type) if is_dense else ir.DenseResourceAttr(value.resource, type)
        )
    return arith.constant(builder, value)


@rule("constant_like", dynamic=True)
def _constant_like(site: Site) -> Value:
    builder, value, element = site.builder, site.props["value"], signless(site.type.element)
    if isinstance(element, ir.ComplexType):
        parts = ir.ArrayAttr(complex.number_in(value))
        scalar = builder.value("complex.constant", (), element, value=parts)
    else:
        scalar = arith.constant(builder, value.value, element)
    return filled(site.builder, tensor.sizes(site.builder, site.operands[0]), scalar)


@rule(*FUNCTIONS, "map", dynamic=True)
def _elementwise(site: Site) -> Value:
    def body(builder: Builder, elements: list[Value]) -> Value:
        if site.op.regions:
            return site.apply(builder, elements)[0]
        function = FUNCTIONS[short_name(site.op)]
        return function(*typed(builder, elements, site.op.operands), **site.props).value

    model = min(site.operands, key=lambda value: (is_scalar(value), value.type.shape.count(None)))
    sizes, reads = tensor.sizes(site.builder, model), list(map(whole, site.operands))
    return compute(site.builder, sizes, site.type.element, reads, body)


@rule("convert", dynamic=True)
def _convert(site: Site) -> Value:
    source = site.op.operands[0].type.element
    return cast_elements(site.builder, site.operands[0], source, site.type.element)


@rule("bitcast_convert", dynamic=True)
def _bitcast(site: Site) -> Value:
    """The last axis of the narrower side lists the parts of a wide element, lowest first."""
    builder, (source,), element = site.builder, site.operands, signless(site.type.element)
    sizes, rank = tensor.sizes(builder, source), source.type.rank
    if element is source.type.element:
        return source
    if ir.INDEX in (element, source.type.element):
        raise site.op.error("is not supported on 'index', whose width is not fixed")
    before, after = ir.bit_width(source.type.element), ir.bit_width(element)
    bits = IntegerType(after)

    def same_width(inner: Builder, elements: list[Value]) -> Value:
        return Scalar(inner, elements[0]).bitcast(element).value

    def part(inner: Builder, elements: list[Value]) -> Value:
        wide = Scalar(inner, elements[0]).unsigned()
        shifted = wide >> loop_index(inner, rank).to(wide.type) * after
        return (shifted & 1 if after == 1 else shifted).to(bits).bitcast(element).value

    def join(inner: Builder, elements: list[Value]) -> list[Value]:
        narrow, total = Scalar(inner, elements[0]), Scalar(inner, elements[1])
        piece = (narrow if before == 1 else narrow.unsigned()).to(bits)
        return [(total | piece << loop_index(inner, rank - 1).to(bits) * before).value]

    if after < before:
        return compute(builder, [*sizes, before // after], element, [whole(source)], part)
    if after > before:
        sizes, reads = sizes[:-1], [(source, dims(range(rank)))]
        start = emitting.zeros(builder, sizes, bits)
        (source,) = accumulate(builder, rank, reads, [start], range(rank - 1), join)
    if element is source.type.element:
        return source
    return compute(builder, sizes, element, [whole(source)], same_width)
