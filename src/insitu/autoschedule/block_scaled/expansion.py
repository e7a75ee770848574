"""Expands one panel of a packed weight to floats, for a product with many rows.

    c[m, n] += a[m, k] * expand(words[...])    =>    panel[k, n] = expand(words[...])
                                                     c[m, n] += a[m, k] * panel[k, n]

Each register tile would otherwise expand every code again.
"""

from __future__ import annotations

from ...dialects import affine, linalg, tensor, vector
from ...dialects.common.slices import index_value
from ...ir import F32, AffineMap, Builder, Operation, Value
from ...provenance import PACKING
from ...schedule.nest import Nest
from ...schedule.shaped import marked, replace, take, unit_slice
from .readers import Product, as_float
from .tiles import WITHIN, Point, Tile


def can_expand(nest: Nest, product: Product) -> bool:
    """Whether the weight is one matrix."""
    is_matrix = nest.maps[product.words].dims() == {product.along, product.step}
    return is_matrix and nest.reductions == [product.step]


class Expansion(Tile):
    """It walks through the codes as a tile does. What it carries is the panel."""

    def plain_product(self) -> Operation:
        """Returns what stands for the op."""
        nest, product, builder = self.nest, self.product, Builder.before(self.nest.op)
        blank = marked(tensor.empty(builder, [self.length, self.layout.width], F32), PACKING)
        panel, columns = self._sums(builder, blank), nest.sizes[product.along] or 1
        if columns < self.layout.width:
            panel = take(builder, panel, unit_slice([0, 0], [self.length, columns]))

        def body(inside: Builder, arguments: list[Value]) -> list[Value]:
            operand, weight, total = arguments
            term = inside.value("arith.mulf", [as_float(inside, operand), weight])
            return [inside.value("arith.addf", [total, term])]

        read = AffineMap.projection(len(nest.sizes), [product.step, product.along])
        maps = [nest.maps[product.operand], read, nest.maps[-1]]
        inputs = [nest.inputs[product.operand], panel]
        op = linalg.build_generic(builder, inputs, nest.outputs, maps, nest.iterators, body)
        replace(nest.op, op.results)
        return op

    def _term(self, builder: Builder, at: Point, sums: Value, weights: Value) -> Value:
        row = affine.add(builder, at[self.product.step], at.get(WITHIN, 0))
        point = [index_value(builder, row), index_value(builder, 0)]
        return vector.transfer_write(builder, weights, sums, point, None, [True]).result
