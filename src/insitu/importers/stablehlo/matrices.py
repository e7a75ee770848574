"""`cholesky` and `triangular_solve`, by substitution, one element after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from ...dialects import arith, scf, tensor
from ...dialects.common.slices import Index
from ...ir import I1, Builder, Value
from .conversion import Site, rule
from .emitting import element_at, only_if, repeat, with_element, zeros
from .requirements import require_equal
from .scalars import Scalar, index_scalar


def _less_products(
    builder: Builder, start: Value, count: Value, factors: Callable[[Builder, Value], list[Value]]
) -> Scalar:
    """`start`, less the product of the two factors for each index below `count`."""
    loop = scf.build_for(builder, 0, count, 1, [start])
    inner, (index, rest) = builder.inside(loop.body), loop.body.args
    left, right = (Scalar(inner, factor) for factor in factors(inner, index))
    inner.op("scf.yield", [(Scalar(inner, rest) - left * right).value])
    return Scalar(builder, loop.result)


@rule("cholesky", dynamic=True)
def _cholesky(site: Site) -> Value:
    """Only one triangle is read. The other is zero in the result.

    A matrix with a pivot that is zero or negative gives NaN throughout, as in JAX.
    """
    (source,), shape = site.operands, tensor.sizes(site.builder, site.operands[0])
    size, element = shape[-1], site.type.element
    require_equal(site.builder, shape[-2:-1], [size], "the rows and the columns")

    def factor_row(
        batch: list[Value], outer: Builder, rows: list[Value], results: list[Value]
    ) -> list[Value]:
        (row,) = rows

        def at(i: Value, j: Value) -> list[Index]:
            return [*batch, i, j] if site.props["lower"] else [*batch, j, i]

        def remainder(builder: Builder, factor: Value, column: Value) -> Scalar:
            def factors(inner: Builder, k: Value) -> list[Value]:
                left, right = (element_at(inner, factor, at(i, k)) for i in (row, column))
                return [left, Scalar(inner, right).conjugate().value]

            start = element_at(builder, source, at(row, column))
            return _less_products(builder, start, column, factors)

        def entry(builder: Builder, counters: list[Value], carried: list[Value]) -> list[Value]:
            (column,), (factor,) = counters, carried
            diagonal = Scalar(builder, element_at(builder, factor, at(column, column)))
            found = remainder(builder, factor, column) / diagonal
            return [with_element(builder, factor, at(row, column), found.value)]

        (factor,) = repeat(outer, [row], results[:1], entry)
        pivot = remainder(outer, factor, row).parts[0]
        factor = with_element(outer, factor, at(row, row), pivot.op("math.sqrt").to(element).value)
        return [factor, (Scalar(outer, results[1]) | (pivot <= 0)).value]

    def factor_matrix(outer: Builder, batch: list[Value], results: list[Value]) -> Sequence[Value]:
        def spoil(builder: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
            nan = arith.constant(builder, math.nan, element)
            return [with_element(builder, carried[0], [*batch, *point], nan)]

        starts = [*results, arith.constant(outer, 0, I1)]
        factor, failed = repeat(outer, [size], starts, partial(factor_row, batch))
        tests = [Scalar(outer, failed)]
        return only_if(outer, tests, [factor], lambda b: repeat(b, [size, size], [factor], spoil))

    return repeat(site.builder, shape[:-2], [zeros(site.builder, shape, element)], factor_matrix)[0]


@rule("triangular_solve", dynamic=True)
def _triangular_solve(site: Site) -> Value:
    """`x a = b` is `a' x' = b'`, and an upper triangle is a lower one counted from the end."""
    (matrix, given), props = site.operands, site.props
    shape = tensor.sizes(site.builder, given)
    is_left = props["left_side"]
    is_transposed = (props["transpose_a"] != "NO_TRANSPOSE") == is_left
    is_forward = props["lower"] != is_transposed
    size, columns = shape[-2:] if is_left else shape[:-3:-1]
    square = [*shape[:-2], size, size]
    require_equal(site.builder, tensor.sizes(site.builder, matrix), square, "the two matrices")

    def solve(builder: Builder, place: list[Value], results: list[Value]) -> list[Value]:
        (*batch, column, row), (solution,) = place, results

        def position(inner: Builder, step: Value) -> Value:
            return (
                step if is_forward else (index_scalar(inner, size) - 1 - Scalar(inner, step)).value
            )

        def coefficient(inner: Builder, step: Value) -> Value:
            pair = [position(inner, row), position(inner, step)]
            found = element_at(inner, matrix, [*batch, *(pair[::-1] if is_transposed else pair)])
            is_adjoint = props["transpose_a"] == "ADJOINT"
            return Scalar(inner, found).conjugate().value if is_adjoint else found

        def unknown(inner: Builder, step: Value) -> list[Index]:
            pair = [position(inner, step), column]
            return [*batch, *(pair if is_left else pair[::-1])]

        def factors(inner: Builder, step: Value) -> list[Value]:
            return [coefficient(inner, step), element_at(inner, solution, unknown(inner, step))]

        start = element_at(builder, solution, unknown(builder, row))
        found = _less_products(builder, start, row, factors)
        if not props["unit_diagonal"]:
            found /= Scalar(builder, coefficient(builder, row))
        return [with_element(builder, solution, unknown(builder, row), found.value)]

    return repeat(site.builder, [*shape[:-2], columns, size], [given], solve)[0]
