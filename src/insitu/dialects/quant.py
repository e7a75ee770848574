"""`!quant.uniform`: integers that stand for `(q - zero) * scale`. The type itself stays text."""

from __future__ import annotations

import math
import re
import struct
from functools import lru_cache
from typing import NamedTuple

from .. import ir
from ..ir import IntegerType, Type

_PAIR = r"[-+.\w]+(?::-?\d+)?"
_BODY = re.compile(
    r"<(?P<sign>i|si|u|ui)(?P<width>\d{1,2})(?:<(?P<lowest>-?\d+):(?P<highest>-?\d+)>)?"
    rf":(?P<real>\w+)(?:,(?P<one>{_PAIR})|:(?P<axis>\d+),\{{(?P<each>{_PAIR}(?:,{_PAIR})*)\}})>"
)
_REALS = {str(type): type for type in (ir.F16, ir.BF16, ir.F32, ir.F64)}


class Uniform(NamedTuple):
    storage: IntegerType
    limits: tuple[int, int]
    expressed: Type
    axis: int | None  # If there is a scale and a zero point for each index along one.
    scales: tuple[float, ...]
    zeros: tuple[int, ...]


def is_quantized(element: Type) -> bool:
    return isinstance(element, ir.DialectType) and element.name.startswith("quant.")


@lru_cache(maxsize=1024)
def uniform(element: Type) -> Uniform:
    """Raises a ValueError whose message follows the type."""
    is_uniform = isinstance(element, ir.DialectType) and element.name == "quant.uniform"
    found = is_uniform and _BODY.fullmatch("".join(getattr(element, "body", "").split()))
    if not found or found["real"] not in _REALS or not 2 <= int(found["width"]) <= 32:
        raise ValueError(
            "is no uniform type of up to 32 bits, for a whole tensor or along one axis"
        )
    width, is_signed = int(found["width"]), "u" not in found["sign"]
    lowest = -(1 << width - 1) if is_signed else 0
    highest = lowest + (1 << width) - 1
    limits = int(found["lowest"] or lowest), int(found["highest"] or highest)
    if not lowest <= limits[0] < limits[1] <= highest:
        raise ValueError("has limits that its integers do not reach")
    pairs = [pair.partition(":") for pair in (found["one"] or found["each"]).split(",")]
    scales, zeros = (
        tuple(_scale(scale) for scale, _, _ in pairs),
        tuple(int(zero or 0) for _, _, zero in pairs),
    )
    if not all(0 < scale < math.inf for scale in scales):
        raise ValueError("needs positive, finite scales")
    if not all(lowest <= zero <= highest for zero in zeros):
        raise ValueError("has a zero point that its integers do not reach")
    storage, axis = IntegerType(width, "" if is_signed else "u"), found["axis"]
    return Uniform(
        storage, limits, _REALS[found["real"]], int(axis) if axis else None, scales, zeros
    )


def _scale(text: str) -> float:
    """MLIR writes the bits of a double whose digits would not read back."""
    try:
        return struct.unpack(">d", bytes.fromhex(text[2:]))[0] if text[:2] == "0x" else float(text)
    except (ValueError, struct.error):
        return math.nan
