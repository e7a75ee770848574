"""The text that MLIR's runner prints. The native runtime prints through this module too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import FloatType, IndexType, IntegerType, Type
from ..ir.attributes import wrap_integer
from .rules import Unsupported

PUNCTUATION = {"printOpen": "( ", "printClose": " )", "printComma": ", ", "printNewline": "\n"}


def format_float(value: Any) -> str:
    """As C's `%g`."""
    number = float(value)
    if math.isnan(number):
        return "-nan" if math.copysign(1, number) < 0 else "nan"
    return f"{number:g}"


def format_scalar(value: Any, type: Type) -> str:
    """As `vector.print`, to which indices and booleans are unsigned."""
    if isinstance(type, FloatType):
        return format_float(value)
    if isinstance(type, IndexType):
        return str(int(value) % 2**64)
    assert isinstance(type, IntegerType)
    return str(int(value) & 1 if type.width == 1 else wrap_integer(int(value), type))


def format_as_c(format: str, value: Any) -> str:
    """As `printf`, for one conversion of a number."""
    from ..analysis.strings import CONVERSION

    if (match := CONVERSION.fullmatch(format)) is None or match[5] in "s%":
        raise Unsupported(f"has the format {format!r}, which is not that of one number")
    flags, width, precision, length, kind = match.groups("")
    padded = f"%{flags}{width}s"
    if kind in "fFeEgG":
        if math.isfinite(value):
            return f"%{flags}{width}{precision}{kind}" % float(value)
        text = f"%{flags}{kind}" % float(value)  # Python drops the sign of a NaN.
        return padded % (f"-{text.lstrip('+- ')}" if math.copysign(1, value) < 0 else text)
    if kind == "c":
        return padded % bytes([int(value) % 256]).decode(errors="surrogateescape")
    bits = {"hh": 8, "h": 16, "": 32}.get(length, 64)
    number = wrap_integer(int(value), IntegerType(bits, "s" if kind in "di" else "u"))
    # C has no sign for an unsigned number, and pads with zeros by the precision or by the width.
    unused = "+ " * (kind not in "di") + "0" * bool(precision)
    flags = "".join(flag for flag in flags if flag not in unused)
    if precision and not number and not int(precision[1:] or 0):
        return padded % (f"%{flags}d" % 0)[:-1]
    return f"%{flags}{width}{precision}{kind}" % number


def format_flops(flops: float) -> str:
    """What `printFlops` writes, to standard error."""
    return f"{flops / 1e9:f} GFLOPS\n"


def format_memref_header(
    address: int, offset: int, sizes: Sequence[int], strides: Sequence[int], ranked: bool = False
) -> str:
    """What `printMemrefShape*` prints, and how `printMemref*` starts."""
    return (
        f"{'' if ranked else 'Unranked '}Memref base@ = {address:#x} rank = {len(sizes)} "
        f"offset = {offset} sizes = {list(sizes)} strides = {list(strides)}"
    )


def format_memref(
    elements: np.ndarray[Any, Any],
    address: int,
    offset: int,
    strides: Sequence[int],
    ranked: bool = False,
) -> str:
    """What `printMemref*` prints. Pass indices as uint64; bytes are printed as characters."""
    header = format_memref_header(address, offset, elements.shape, strides, ranked)
    data = _nested(elements, 1) if elements.ndim else f"[{_element(elements)}]"
    return f"{header} data = \n{data}\n"


def _nested(elements: Any, depth: int) -> str:
    if not elements.ndim:
        return _element(elements)
    separator = ", " + ("\n" if elements.ndim > 1 else "") + " " * depth
    return f"[{separator.join(_nested(row, depth + 1) for row in elements)}]"


def _element(value: Any) -> str:
    if value.dtype.kind == "c":
        return f"({format_float(value.real)},{format_float(value.imag)})"
    if value.dtype == np.int8:
        return chr(int(value) % 256)
    return str(int(value)) if value.dtype.kind in "iub" else format_float(value)
