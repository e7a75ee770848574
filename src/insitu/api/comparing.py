"""How a result differs from the expected one. Errors count against its largest finite magnitude."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.memory import Array

_TOLERANCES = {64: 1e-9, 32: 1e-4}  # By the bits of a float.
_NARROW_TOLERANCE = 2e-2
QUANTIZED_TOLERANCES = {"int8": 0.05, "int4": 0.5}  # Several times what one layer loses.


def _float_bits(dtype: np.dtype[Any]) -> int | None:
    if dtype.kind == "c":
        return 4 * dtype.itemsize
    return 8 * dtype.itemsize if "float" in dtype.name else None


def _errors(got: Array, wanted: Array) -> Array:
    """For each element. A wrong integer, NaN or infinity is infinitely wrong."""
    if _float_bits(got.dtype) is None:
        return np.where(got == wanted, 0, np.inf)
    wide = np.complex128 if got.dtype.kind == "c" else np.float64
    got, wanted = got.astype(wide), wanted.astype(wide)
    with np.errstate(all="ignore"):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        errors = np.nan_to_num(np.abs(got - wanted) / largest, nan=np.inf, posinf=np.inf)
    return np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, errors)


def largest_error(got: Array, wanted: Any) -> float:
    return float(_errors(got, np.asarray(wanted)).max(initial=0))


def mean_error(got: Array, wanted: Any) -> float:
    """The root mean square of the errors, over that of the expected elements that are finite."""
    wanted = np.asarray(wanted)
    sizes = np.abs(wanted.astype(np.complex128))
    sizes = sizes[np.isfinite(sizes)]
    if not sizes.any():
        return largest_error(got, wanted)
    return float(np.linalg.norm(_errors(got, wanted).ravel()) / np.linalg.norm(sizes / sizes.max()))


def first_difference(got: Array, wanted: Any, tolerance: float | None, peer: str) -> str | None:
    """The end of a sentence about the result, or None if the two agree."""
    wanted = np.asarray(wanted)
    for what, ours, theirs in (
        ("dtype", got.dtype, wanted.dtype),
        ("shape", got.shape, wanted.shape),
    ):
        if ours != theirs:
            return f"has the {what} {ours}, but {peer} gives {theirs}"
    if tolerance is None:
        tolerance = _TOLERANCES.get(_float_bits(got.dtype) or 0, _NARROW_TOLERANCE)
    errors = _errors(got, wanted)
    if not (wrong := (errors > tolerance) | np.isinf(errors)).any():
        return None
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    place = f" at {list(index)}" if index else ""
    count = f"{wrong.sum():,} of {wrong.size:,} elements differ"
    return f"is {got[index]}{place}, but {peer} gives {wanted[index]}; {count}"
