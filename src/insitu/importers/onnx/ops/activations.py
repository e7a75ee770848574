"""Activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

from .... import ir
from ....dialects.stablehlo.elementwise import kind_of
from ... import arrays as xp
from ...arrays import Array
from ...layers.activations import elu, gelu, leaky_relu, softplus
from ..site import Site, rule


@rule("Relu")
def _relu(_: Site, x: Array) -> Array:
    return xp.maximum(x, 0)


@rule("PRelu")
def _prelu(_: Site, x: Array, slope: Array) -> Array:
    return leaky_relu(x, slope)


def _activation(*names: str) -> Callable[[Callable[..., Array]], None]:
    """A formula of several steps, which half-precision floats take in f32."""

    def enter(formula: Callable[..., Array]) -> None:
        @wraps(formula)
        def widened(site: Site, x: Array, **attributes: float) -> Array:
            return formula(site, x.widened(), **attributes).astype(x.element)

        rule(*names)(widened)

    return enter


@_activation("Gelu")
def _gelu(site: Site, x: Array, *, approximate: str = "none") -> Array:
    site.one_of(approximate, "approximation", "none", "tanh")
    return gelu(x, approximate == "tanh")


@_activation("Celu")
def _celu(site: Site, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.maximum(x, 0) + xp.minimum(
        alpha * site.builder.apply("exponential_minus_one", x / alpha), 0
    )


@_activation("Elu")
def _elu(_: Site, x: Array, *, alpha: float = 1.0) -> Array:
    return elu(x, alpha)


@_activation("Selu")
def _selu(_: Site, x: Array, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Array:
    return gamma * elu(x, alpha)


@_activation("HardSigmoid")
def _hard_sigmoid(_: Site, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xp.maximum(xp.minimum(alpha * x + beta, 1), 0)


@_activation("HardSwish")
def _hard_swish(_: Site, x: Array) -> Array:
    return x * xp.maximum(xp.minimum(x * (1 / 6) + 0.5, 1), 0)


@_activation("LeakyRelu")
def _leaky_relu(_: Site, x: Array, *, alpha: float = 0.01) -> Array:
    return leaky_relu(x, alpha)


@_activation("Mish")
def _mish(site: Site, x: Array) -> Array:
    return x * site.builder.apply("tanh", softplus(x))


@_activation("Shrink")
def _shrink(_: Site, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    x = x if kind_of(x.element) == "f" else x.astype(ir.F64)
    return xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0))


@_activation("Softplus")
def _softplus(_: Site, x: Array) -> Array:
    return softplus(x)


@_activation("Softsign")
def _softsign(_: Site, x: Array) -> Array:
    return x / (1 + abs(x))


@_activation("Swish")
def _swish(site: Site, x: Array, *, alpha: float = 1.0) -> Array:
    return x * site.builder.apply("logistic", x if alpha == 1 else alpha * x)


@_activation("ThresholdedRelu")
def _thresholded_relu(_: Site, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0)
