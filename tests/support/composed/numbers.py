"""A model's values in f64, and how far the roundings that insitu may make can move them.

That is measured, by evaluating the model again with an error of the allowed size in each op. So a
well-conditioned result is held to a few parts in a million, and no result raises a false alarm.
"""

import numpy as np

from .graphs import HALVES, Writer

_ROUNDING = 4e-7  # Of a result's largest magnitude.
_CONVOLUTION = 3e-6  # Winograd's method may lose 1e-5.
_NEAR_A_TIE = 1e-3  # Of a step between two integers.
_DRIFT = 1e-5  # Of the largest magnitude: what may carry a value past a tie in 16 bits.
_MARGIN = 5
_UNARY = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "rsqrt": lambda x: np.abs(x) ** -0.5,
    "tanh": np.tanh,
    "abs": np.abs,
    "exp": np.exp,
}
_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


class Exact(Writer):
    def run(self, entry, arguments, state):
        """`state` has the variables that have been stored to."""
        self.values = {**state, **dict(zip(entry.inputs, arguments))}
        results = list(map(self.value, entry.results))
        state.update({variable: self.value(new) for variable, new in entry.stores.items()})
        return results

    def apply(self, node, *operands):
        operands = [x.astype(float) if x.dtype.kind == "f" else x for x in operands]
        return self.finish(node, super().apply(node, *operands))

    def finish(self, node, result):
        node.range = min(node.range[0], result.min()), max(node.range[1], result.max())
        return result

    def constant(self, _, data):
        return data

    def variable(self, _, name, initial):
        return initial

    def unary(self, _, x, kind):
        return _UNARY[kind](x)

    def binary(self, _, x, y, kind):
        return _BINARY.get(kind, np.maximum)(x, y)

    def reduce(self, _, x, kind, axes):
        return getattr(np, kind)(x, axes, keepdims=True)

    def reshape(self, node, x, kept):
        return x.reshape(*x.shape[:kept], *node.shape[kept:])

    def transpose(self, _, x, order):
        return x.transpose(order)

    def slice(self, _, x, axis, start, stop):
        return x.take(range(start, stop), axis)

    def concatenate(self, _, x, y, axis):
        return np.concatenate([x, y], axis)

    def take(self, _, x, indices, axis):
        return x.take(indices, axis)

    def update(self, _, x, row, at):
        return np.concatenate([x[: at[0]], row, x[at[0] + 1 :]])

    def causal(self, _, x):
        return np.where(np.tri(*x.shape[-2:], dtype=bool), x, -np.inf)

    def round(self, _, x, scale, zero, nudge=0):
        ends = np.iinfo(zero.dtype)
        return (np.clip(np.rint(x / scale + nudge) + zero, ends.min, ends.max) - zero) * scale

    def half(self, _, x, element, squares):
        x = x.astype(HALVES[element]).astype(float)
        return (x * x).astype(HALVES[element]).astype(float) if squares else x

    def matmul(self, _, x, y, transposed):
        return x @ (y.swapaxes(-1, -2) if transposed else y)

    def convolution(self, _, x, weight, windows):
        return np.tensordot(_patches(x, windows, 0), weight, [(4, 5, 3), (0, 1, 2)])

    def depthwise(self, _, x, weight, windows):
        return np.einsum("nhwcij,ijc->nhwc", _patches(x, windows, 0), weight[:, :, 0])

    def pool(self, _, x, kind, windows):
        return getattr(np, kind)(_patches(x, windows, -np.inf), (4, 5))


def _patches(x, windows, padding):
    x = np.pad(x, [(0, 0), *((w.pad, w.pad) for w in windows), (0, 0)], constant_values=padding)
    spans, (a, b) = [(w.size - 1) * w.dilation + 1 for w in windows], windows
    view = np.lib.stride_tricks.sliding_window_view(x, spans, (1, 2))
    return view[:, :: a.stride, :: b.stride, :, :: a.dilation, :: b.dilation]


class Disturbed(Exact):
    """Ties go the way of `sign`. A weight's other operand is rounded to `operand_bits`, if any."""

    def __init__(self, sign, operand_bits):
        super().__init__()
        self.sign, self.operand_bits = sign, operand_bits
        self.random = np.random.default_rng(sign + 1)

    def noisy(self, x, amount):
        return x + amount * self.random.choice([-1, 1], x.shape)

    def finish(self, node, result):
        if node.op in ("constant", "variable"):
            return result
        share = _CONVOLUTION if node.op == "convolution" else _ROUNDING
        return self.noisy(result, share * np.abs(result[np.isfinite(result)]).max())

    def operand(self, x, weight):
        if not self.operand_bits or weight.op not in ("constant", "codes", "halves"):
            return x
        return self.noisy(x, np.abs(x).max(-1, keepdims=True) / (2 << self.operand_bits))

    def matmul(self, node, x, y, transposed):
        return super().matmul(node, self.operand(x, node.operands[1]), y, transposed)

    def convolution(self, node, x, weight, windows):
        x = self.operand(x, node.operands[1]) if weight.shape[:2] == (1, 1) else x
        return super().convolution(node, x, weight, windows)

    def half(self, node, x, element, squares):
        return super().half(node, x + self.sign * _DRIFT * np.abs(x).max(), element, squares)

    def round(self, node, x, scale, zero):
        return super().round(node, x, scale, zero, self.sign * _NEAR_A_TIE)


def assert_near(got, wanted, errors, what):
    """`errors` are samples of the allowed error. The largest and the mean square both count."""
    assert got.shape == wanted.shape, f"{what} has the shape {got.shape}, not {wanted.shape}"
    difference, errors = np.abs(got.astype(float) - wanted), np.abs(errors)
    # A few elements are a poor sample.
    margin = _MARGIN * (1 + 16 / got.size)
    floor = 2e-6 * max(np.abs(wanted).max(), 0.5)
    for measure in (np.max, lambda x: np.sqrt(np.mean(x * x))):
        found, allowed = measure(difference), margin * measure(errors) + floor
        at = tuple(map(int, np.unravel_index(difference.argmax(), got.shape)))
        assert found <= allowed, (
            f"{what} is off by {found:.2g}, where {allowed:.2g} is allowed: "
            f"{got[at]} for {wanted[at]} at {at} of {got.shape}"
        )
