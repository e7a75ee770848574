"""A model as an export of JAX."""

import jax
import jax.numpy as jnp
from jax import lax

from .graphs import HALVES, Writer

_UNARY = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid}
_BINARY = {"add": jnp.add, "sub": jnp.subtract, "mul": jnp.multiply, "max": jnp.maximum}


class _Jax(Writer):
    def constant(self, _, data):
        return data

    def halves(self, _, data, element):
        return jnp.asarray(data).astype(jnp.float32)

    def half(self, _, x, element, squares):
        x = x.astype(HALVES[element])
        return (x * x if squares else x).astype(jnp.float32)

    def unary(self, _, x, kind):
        return (_UNARY.get(kind) or getattr(lax, kind))(x)

    def binary(self, _, x, y, kind):
        return _BINARY[kind](x, y)

    def reduce(self, _, x, kind, axes):
        return getattr(jnp, kind)(x, axes, keepdims=True)

    def softmax(self, _, x):
        return jax.nn.softmax(x)

    def layer_norm(self, _, x, gain, epsilon):
        return jax.nn.standardize(x, epsilon=epsilon, algorithm="stable") * gain

    def causal(self, _, x):
        return jnp.where(jnp.tri(*x.shape[-2:], dtype=bool), x, -jnp.inf)

    def reshape(self, node, x, kept):
        return x.reshape(*x.shape[:kept], *node.shape[kept:])

    def transpose(self, _, x, order):
        return x.transpose(order)

    def slice(self, _, x, axis, start, stop):
        return lax.slice_in_dim(x, start, stop, axis=axis)

    def concatenate(self, _, x, y, axis):
        return jnp.concatenate([x, y], axis)

    def take(self, _, x, indices, axis):
        return jnp.take(x, indices, axis)

    def matmul(self, _, x, y, transposed):
        return jnp.matmul(x, jnp.swapaxes(y, -1, -2) if transposed else y)

    def convolution(self, _, x, weight, windows, groups=1):
        _, strides, pads, dilations = zip(*windows)
        pads, layouts = [(n, n) for n in pads], ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, weight, strides, pads, None, dilations, layouts, groups)

    def depthwise(self, node, x, weight, windows):
        return self.convolution(node, x, weight, windows, node.shape[-1])

    def pool(self, _, x, kind, windows):
        sizes, strides, pads, _ = zip((1, 1, 0, 1), *windows, (1, 1, 0, 1))
        pads = [(n, n) for n in pads]
        if kind == "max":
            return lax.reduce_window(x, -jnp.inf, lax.max, sizes, strides, pads)
        return lax.reduce_window(x, 0.0, lax.add, sizes, strides, pads) / (sizes[1] * sizes[2])

    def loop(self, _, x, parameter, body, trips):
        return lax.fori_loop(0, trips, lambda _, y: self.within(parameter, y, body), x)


def write(case, _):
    (entry,), scope = case.entries, jax.export.SymbolicScope()

    def main(*arguments):
        return tuple(map(_Jax(zip(entry.inputs, arguments)).value, entry.results))

    def described(node):
        shape = jax.export.symbolic_shape(", ".join(map(str, node.shape)), scope=scope)
        return jax.ShapeDtypeStruct(shape, jnp.int32 if node.is_index else jnp.float32)

    return jax.export.export(jax.jit(main))(*map(described, entry.inputs))
