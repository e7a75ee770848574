"""Random numbers, from a generator that is part of the program's state."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from ... import ir
from ...analysis.indices import Size
from ...dialects import ml_program
from ...ir import Builder, DenseAttr, IntegerType, Operation, TensorType, Type
from ...ir.symbols import lookup
from .. import arrays as xp
from ..arrays import Array, Arrays
from ..arrays.array import static

_NAME = re.compile(r"generator(\d{1,9})")
_STATE = TensorType([2], ir.I64)  # Threefry's key and counter.


class Generator:
    """A global of `module`, so each call goes on where the last one stopped.

    With no seed, it has one that no other generator of the module has.
    """

    def __init__(self, builder: Arrays, module: Operation, seed: int | None) -> None:
        newest = module.body.first
        assert newest is not None
        last = newest.name == ml_program.GLOBAL and _NAME.fullmatch(newest.props["sym_name"])
        number = int(last[1]) + 1 if last else 0
        while lookup(module, f"generator{number}"):
            number += 1
        self._builder, self._name = builder, f"generator{number}"
        start = DenseAttr.from_values([(1 << 62) + number if seed is None else seed, 0], _STATE)
        Builder(module.body, newest, builder.loc).op(
            ml_program.GLOBAL,
            sym_name=self._name,
            type=_STATE,
            is_mutable=True,
            value=start,
            sym_visibility="private",
        )

    def _bits(self, shape: Sequence[Size], width: int) -> Array:
        builder, symbol = self._builder, {"global": self._name}
        state = builder.wrap(builder.value(ml_program.LOAD, [], _STATE, **symbol))
        operands = [state.view(IntegerType(64, "u")).value]
        types = [operands[0].type, TensorType(static(shape), IntegerType(width, "u"))]
        name = "stablehlo.rng_bit_generator"
        if None in static(shape):
            name, operands = (
                "stablehlo.dynamic_rng_bit_generator",
                [*operands, builder.listed(shape)],
            )
        after, bits = builder.op(name, operands, types, rng_algorithm="THREE_FRY").results
        builder.op(ml_program.STORE, [builder.wrap(after).signless().value], **symbol)
        return Array(builder, bits, shape)

    def uniform(self, shape: Sequence[Size], element: Type) -> Array:
        """Strictly between 0 and 1, in f64 if `element` is, and else in f32."""
        element, width, digits = (ir.F64, 64, 52) if element is ir.F64 else (ir.F32, 32, 23)
        return ((self._bits(shape, width) >> width - digits).astype(element) + 0.5) * 2.0**-digits

    def between(self, shape: Sequence[Size], low: Array, end: Array) -> Array:
        """Uniform from `low` up to, but never at, `end`; in their type."""
        if isinstance(low.element, ir.FloatType):
            part = self.uniform(shape, low.element)
            found = (part * end + (1 - part) * low).astype(low.element)
            return xp.where((found >= end) | (found < low), low, found)
        word = IntegerType(64, "u")
        start, span = low.astype(word), xp.maximum(end.astype(word) - low.astype(word), 1)
        return (start + self._bits(shape, 64) % span).astype(low.element)

    def normal(self, shape: Sequence[Size], element: Type) -> Array:
        centered = 2 * self.uniform(shape, element) - 1
        return self._builder.apply("chlo.erf_inv", centered) * math.sqrt(2)

    def categorical(self, logits: Array, count: Size) -> Array:
        """For each row, that many classes. With Gumbel's noise, the largest has the right odds."""
        rows, classes = logits.shape
        noise = -(-self.uniform([rows, count, classes], logits.element).log()).log()
        return xp.argmax(logits[:, None] + noise, -1)
