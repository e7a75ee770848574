"""The table of rules, and what a rule can ask of its op.

    @rule("LEAKY_RELU")
    def _leaky_relu(site: Site, x: Scaled, *, alpha: float = 0.0) -> Array:
        ...

A rule takes the op's inputs by position, with None for an omitted one. One that it declares as
`Scaled` comes with its scale and zero point. It takes options by keyword, under the schema's names.
It returns an array, or a sequence with one for each output.
A new file of rules needs a line in `ops/__init__.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ... import ir
from ...analysis.indices import Size
from ...interpret.values import Array as NumPy
from ...interpret.values import dtype_of
from ...ir import Type
from .. import arrays as xp
from ..arrays import Array
from ..arrays.folding import Folding
from ..layers import fixed_point
from ..layers.convolution import per_channel
from ..layers.fixed_point import WORD, Factor, Range, clamp, round_half_away
from ..layers.quantization import centered, dequantize
from ..nodes import NodeSite
from ..tables import Table
from .constants import element_of
from .schema import Operator, Tensor
from .variables import Handle

if TYPE_CHECKING:
    from .graphs import Emitter

Item: TypeAlias = Array | Handle

RULES = Table()
rule = RULES.rule

I8, U8, I16 = ir.IntegerType(8), ir.IntegerType(8, "u"), ir.IntegerType(16)
BYTES, QUANTIZED = (I8, U8), (I8, U8, I16)
# By the schema's codes, the fused activations that clamp.
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
_CLAMPS = {NONE: (-np.inf, np.inf), RELU: (0, np.inf), RELU_N1_TO_1: (-1, 1), RELU6: (0, 6)}


class Encoding:
    """What the elements of a tensor stand for: floats themselves, or `(q - zero) * scale`."""

    def __init__(self, site: Site, tensor: Tensor) -> None:
        self.site, self.tensor = site, tensor

    @property
    def element(self) -> Type:
        return element_of(self.tensor)

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    @property
    def is_quantized(self) -> bool:
        """The scale of an i32 matters only to the ops that ask for it."""
        return self.element in QUANTIZED and len(self.tensor.scales) > 0

    @property
    def range(self) -> tuple[int, int]:
        lowest, highest = xp.value_range(self.element)
        return int(lowest), int(highest)

    def _require(self, condition: object, what: str) -> None:
        self.site.require(condition, f"needs {what} for the tensor {self.tensor.name!r}")

    def scales(self, channels: Size, axis: int) -> NumPy:
        """One for all, or one for each of the channels along `axis`."""
        found, rank = self.tensor.scales.astype(np.float64), len(self.tensor.shape)
        # Some files give a vector the axis that it has in a convolution's result.
        is_along = len(found) == channels and (rank == 1 or self.tensor.axis == axis % rank)
        self._require(len(found) == 1 or is_along, "one scale, or one for each channel")
        self._require(np.all(np.isfinite(found) & (found >= 0)), "scales that are not negative")
        return found

    @property
    def scale(self) -> np.float64:
        found = self.tensor.scales
        self._require(len(found) == 1 and 0 < found[0] < np.inf, "one positive scale")
        return np.float64(found[0])

    @property
    def zero(self) -> int:
        zeros, (lowest, highest) = self.tensor.zeros, self.range
        found = int(zeros[0]) if len(zeros) else 0
        self._require(len(zeros) or not self.is_quantized, "a zero point beside the scale")
        self._require(np.all(zeros == found), "one zero point")
        self._require(lowest <= found <= highest, "a zero point within its type")
        return found

    @property
    def centered_range(self) -> tuple[int, int]:
        return self.range[0] - self.zero, self.range[1] - self.zero

    @property
    def largest(self) -> int:
        return max(map(abs, self.centered_range))

    def limits(self, activation: int = NONE) -> tuple[Any, Any]:
        """The least and the most element after a fused activation."""
        self.site.require(activation in _CLAMPS, f"cannot fuse the activation {activation}")
        if not self.is_quantized or activation == NONE:
            lowest, highest = xp.value_range(self.element)
            return max(_CLAMPS[activation][0], lowest), min(_CLAMPS[activation][1], highest)
        steps = round_half_away(np.array(_CLAMPS[activation], np.float32) / np.float32(self.scale))
        lowest, highest = np.clip(steps + self.zero, *self.range).tolist()
        return lowest, highest

    def clamped(self, x: Array, activation: int = NONE) -> Array:
        return clamp(x, *self.limits(activation)).astype(self.element)

    def rescaled(self, x: Array, real: Any, within: Range = WORD, activation: int = NONE) -> Array:
        """Its elements from `x * real`. Sums of 64 bits are multiplied by only 16 of `real`'s."""
        self.site.require(np.all(np.isfinite(real)), "has scales whose ratio is not finite")
        factor, limits = Factor.of(real), self.limits(activation)
        if x.element is not ir.I64:
            return fixed_point.rescale(x, factor, self.zero, limits, within).astype(self.element)
        self.site.require(np.all(factor.shift < 15), "has scales whose ratio is too large")
        found = fixed_point.rescale_once(x, factor.short_multiplier, 15 - factor.shift)
        return self.clamped(found + self.zero if self.zero else found, activation)


class Scaled(Encoding):
    """An input, with what its elements stand for."""

    def __init__(self, site: Site, tensor: Tensor, values: Array) -> None:
        super().__init__(site, tensor)
        self.values, self.shape = values, values.shape

    def holding(self, values: Array) -> Scaled:
        """Other elements that have the same scale."""
        return Scaled(self.site, self.tensor, values)

    def plain(self) -> Array:
        """For an op that has no quantized form."""
        self.site.require(
            not self.is_quantized, f"is not supported on quantized {self.tensor.type}"
        )
        return self.values

    def signed(self) -> Array:
        """The weights of a hybrid op. They are signed, even where an old file says uint8."""
        self.site.require_types(BYTES, self)
        self._require(self.element is U8 or not self.zero, "the zero point 0")
        return self.values.view(I8)

    def real(self) -> Array:
        """In f32."""
        if self.is_float:
            return self.values.widened()
        builder, zeros, axis = self.site.builder, self.tensor.zeros, self.tensor.axis
        if len(self.tensor.scales) < 2:
            return self.centered().astype(ir.F32) * float(self.scale)
        axis = axis if len(self.shape) > 1 else 0
        scales = builder.constant(self.scales(self.shape[axis], axis), ir.F32)
        spread = (
            per_channel(builder.constant(zeros, ir.I32), self.values, axis) if zeros.any() else None
        )
        return dequantize(self.values, per_channel(scales, self.values, axis), spread)

    def centered(self) -> Array:
        zero = self.site.builder.array(self.zero, self.element) if self.zero else None
        return centered(self.values, zero)

    def tabulated(self, function: Callable[[NumPy], NumPy]) -> Array:
        """Of bytes: the result, from a table of what `function` makes of each centered value."""
        out, (least, most) = self.site.result, self.centered_range
        with np.errstate(all="ignore"):
            table = np.clip(function(np.arange(least, most + 1)), *out.range)
        return fixed_point.look_up(self.values, table.astype(dtype_of(out.element)))


class Site(NodeSite):
    """One op of a subgraph."""

    def __init__(self, emitter: Emitter, builder: Folding, op: Operator, graph: int) -> None:
        super().__init__(builder, op.name)
        self.emitter, self.op, self._graph = emitter, op, graph
        self.tensors = emitter.file.subgraphs[graph].tensors

    @property
    def result(self) -> Encoding:
        return Encoding(self, self.tensors[self.op.outputs[0]])

    def stored_shape(self, count: Size) -> tuple[int, ...] | None:
        """The result's shape in the file, if it holds that many elements whatever the sizes are."""
        tensor = self.result.tensor
        is_example = self.emitter.is_open and tensor.open_axes
        return tensor.shape if math.prod(tensor.shape) == count and not is_example else None

    def require_types(self, allowed: Sequence[Type], *given: Encoding) -> None:
        """They all have one element type, which is among these."""
        elements = dict.fromkeys(each.element for each in given)
        listed = " and ".join(dict.fromkeys(each.tensor.type for each in given))
        self.require(
            len(elements) == 1 and given[0].element in allowed, f"is not supported on {listed}"
        )

    def store(self, position: int, x: Array) -> None:
        """Into the variable tensor that is this input."""
        index = self.op.inputs[position]
        self.require(self.tensors[index].is_variable, f"needs a variable as its input {position}")
        self.require(not self.emitter.is_initializing, "cannot run to give variables their values")
        self.emitter.variables.store(self.builder, (self._graph, index), x)
