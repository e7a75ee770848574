"""The complex dialect. Functions are computed in complex128, and then rounded."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Operation
from .lanes import elementwise
from .rules import computes
from .values import dtype_of, signed


def _create(real: Any, imaginary: Any) -> Any:
    """`real + 1j * imaginary` would lose infinities, and the signs of zeros."""
    pairs = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return np.ascontiguousarray(pairs).view(np.result_type(real, np.complex64))[..., 0][()]


def _multiply(z: Any, w: Any) -> Any:
    return _create(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _log1p(z: Any) -> Any:
    """NumPy's rounds `1 + z` first."""
    x, y = z.real, z.imag
    far = np.log(_create(1 + x, y))
    return _create(np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, far.real), far.imag)


def _power(z: Any, w: Any) -> Any:
    """As in MLIR's lowering, only real powers of zero are defined."""
    is_undefined = (z == 0) & ((w.imag != 0) | (w.real < 0))
    return np.where(is_undefined, complex(np.nan, np.nan), np.power(z, w))


def _rsqrt(z: Any) -> Any:
    return np.where(np.isinf(z), 0, 1 / np.sqrt(z))


_SAME_NAME = ("abs", "angle", "cos", "exp", "expm1", "log", "sign", "sin", "sqrt", "tan", "tanh")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    "atan2": lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
    "div": np.divide,
    "log1p": _log1p,
    "pow": _power,
    "rsqrt": _rsqrt,
}
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "neg", "eq")},
    "conj": np.conj,
    "im": np.imag,
    "mul": _multiply,
    "neq": operator.ne,
    "re": np.real,
}


def _rounded(op: Operation, result: Any) -> Any:
    return np.asarray(result).astype(dtype_of(op.result.type))[()]


def _register(name: str, function: Callable[..., Any], precision: Any = None) -> None:
    def apply(op: Operation, *operands: Any) -> Any:
        return _rounded(op, function(*(np.asarray(x, precision) for x in operands)))

    elementwise(f"complex.{name}", apply)


for _name, _function in _FUNCTIONS.items():
    _register(_name, _function, np.complex128)
for _name, _function in (_EXACT | {"create": _create}).items():
    _register(_name, _function)


@computes("complex.powi", lanewise=True)
def _integer_power(op: Operation, base: Any, exponent: Any) -> Any:
    power = signed(exponent, op.operands[1].type)
    return _rounded(op, _power(np.asarray(base, np.complex128), power))


@computes("complex.constant", lanewise=True)
def _constant(op: Operation) -> Any:
    return _rounded(op, complex(*(part.value for part in op.props["value"].values)))


@computes("complex.bitcast", lanewise=True)
def _bitcast(op: Operation, operand: Any) -> Any:
    return np.asarray(operand).view(dtype_of(op.result.type))[()]
