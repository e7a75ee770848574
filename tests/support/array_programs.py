"""Random StableHLO in the style of array code, with its results from NumPy: elementwise chains
between slices, rolls, padding, reshapes, gathers and reductions. Values are small whole numbers,
so that no order of evaluation changes them."""

import math
import random
from typing import NamedTuple

import numpy as np

from .stablehlo import type_of

_MOST_ELEMENTS = 60_000
_SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 19, 24, 33, 40, 64, 70]


class Array(NamedTuple):
    name: str
    data: np.ndarray


class Case(NamedTuple):
    text: str
    inputs: list
    results: list


def _listed(numbers):
    return ", ".join(map(str, numbers))


class Writer:
    def __init__(self, seed=0):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.arguments, self.lines = [], []

    def argument(self, shape, low=-4, high=5, dtype=np.float32):
        data = self.numbers.integers(low, high, shape).astype(dtype)
        self.arguments.append(Array(f"%a{len(self.arguments)}", data))
        return self.arguments[-1]

    def emit(self, head, operands, data):
        """In `head`, `$` stands for the operands."""
        name, names = f"%v{len(self.lines)}", _listed(x.name for x in operands)
        types = f"({_listed(type_of(x.data) for x in operands)}) -> {type_of(data)}"
        self.lines.append(f"{name} = {head.replace('$', names)} : {types}")
        return Array(name, np.asarray(data))

    def scalar(self, number):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = stablehlo.constant dense<{number:.1f}> : tensor<f32>")
        return Array(name, np.array(number, np.float32))

    def binary(self, name, x, y):
        return self.emit(f"stablehlo.{name} $", [x, y], getattr(np, name)(x.data, y.data))

    def broadcast(self, x, axes, shape):
        spread = x.data.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])
        head = f"stablehlo.broadcast_in_dim $, dims = [{_listed(axes)}]"
        return self.emit(head, [x], np.broadcast_to(spread, shape))

    def slice(self, x, axis, start, stop):
        box = [(start, stop) if i == axis else (0, n) for i, n in enumerate(x.data.shape)]
        head = f"stablehlo.slice $ [{_listed(f'{a}:{b}' for a, b in box)}]"
        return self.emit(head, [x], x.data[tuple(slice(*pair) for pair in box)])

    def concatenate(self, parts, axis):
        data = np.concatenate([part.data for part in parts], axis)
        return self.emit(f"stablehlo.concatenate $, dim = {axis}", parts, data)

    def roll(self, x, axis, point):
        size = x.data.shape[axis]
        return self.concatenate(
            [self.slice(x, axis, point, size), self.slice(x, axis, 0, point)], axis
        )

    def pad(self, x, amounts, number):
        low, high = map(_listed, zip(*amounts))
        head = f"stablehlo.pad $, low = [{low}], high = [{high}], interior = [{_listed([0] * len(amounts))}]"
        data = np.pad(x.data, amounts, constant_values=number)
        return self.emit(head, [x, self.scalar(number)], data)

    def reshape(self, x, shape):
        return self.emit("stablehlo.reshape $", [x], x.data.reshape(shape))

    def transpose(self, x, order):
        return self.emit(
            f"stablehlo.transpose $, dims = [{_listed(order)}]", [x], x.data.transpose(order)
        )

    def reverse(self, x, axes):
        return self.emit(
            f"stablehlo.reverse $, dims = [{_listed(axes)}]", [x], np.flip(x.data, axes)
        )

    def reduce(self, name, x, axes):
        head = f"stablehlo.reduce({x.name} init: {(start := self.scalar(0)).name})"
        head += f" applies stablehlo.{name} across dimensions = [{_listed(axes)}]"
        return self.emit(head, [x, start], getattr(np, name).reduce(x.data, tuple(axes), initial=0))

    def take(self, x, axis, count):
        """Some indices are out of bounds, and so clamped."""
        shape = x.data.shape
        indices = self.argument([count, 1], -1, shape[axis] + 1, np.int32)
        kept = _listed(i for i in range(len(shape)) if i != axis)
        sizes = _listed(1 if i == axis else size for i, size in enumerate(shape))
        numbers = (
            f"offset_dims = [{kept}], collapsed_slice_dims = [{axis}], start_index_map = [{axis}]"
        )
        head = (
            f'"stablehlo.gather"($) {{dimension_numbers = #stablehlo.gather<{numbers}, '
            f"index_vector_dim = 1>, slice_sizes = array<i64: {sizes}>}}"
        )
        return self.emit(head, [x, indices], x.data.take(indices.data[:, 0], axis, mode="clip"))

    def loop(self, x, trips, step):
        """`step` may use only its argument, and arrays from before the loop."""
        tag, type, outer = f"%l{len(self.lines)}", type_of(x.data), self.lines
        count = "tensor<i32>"
        outer += [f"{tag}c{n} = stablehlo.constant dense<{n}> : {count}" for n in {0, 1, trips}]
        outer.append(
            f"{tag}:2 = stablehlo.while({tag}i = {tag}c0, {tag}x = {x.name}) : {count}, {type} cond {{"
            f"\n{tag}m = stablehlo.compare LT, {tag}i, {tag}c{trips} : ({count}, {count}) -> tensor<i1>"
            f"\nstablehlo.return {tag}m : tensor<i1>\n}} do {{"
            f"\n{tag}n = stablehlo.add {tag}i, {tag}c1 : {count}"
        )
        result = step(Array(f"{tag}x", x.data))
        outer.append(f"stablehlo.return {tag}n, {result.name} : {count}, {type}\n}}")
        self.lines = []  # The other trips only compute.
        for _ in range(trips - 1):
            result = step(result)
        self.lines = outer
        return Array(f"{tag}#1", result.data)

    def finish(self, *results):
        declared = _listed(f"{x.name}: {type_of(x.data)}" for x in self.arguments)
        types, body = _listed(type_of(x.data) for x in results), "\n".join(self.lines)
        text = (
            f"func.func @main({declared}) -> ({types}) {{\n{body}\n"
            f"return {_listed(x.name for x in results)} : {types}\n}}"
        )
        return Case(text, [x.data for x in self.arguments], [x.data for x in results])


def _some_axes(w, x):
    return sorted(w.random.sample(range(x.data.ndim), w.random.randint(1, x.data.ndim)))


def _combine(w, x, y):
    return w.binary(w.random.choice(["add", "subtract", "maximum", "minimum"]), x, y)


def _with_another(w, x, axis, earlier):
    alike = [y for y in earlier if y.data.shape == x.data.shape]
    axes = _some_axes(w, x)
    fresh = w.broadcast(w.argument([x.data.shape[i] for i in axes]), axes, x.data.shape)
    return _combine(w, x, w.random.choice([*alike, fresh]))


def _differences(w, x, axis, _):
    size = x.data.shape[axis]
    gap = w.random.choice([1, 2, size // 2]) % size
    return _combine(w, w.slice(x, axis, gap, size), w.slice(x, axis, 0, size - gap))


def _rolled(w, x, axis, _):
    size = x.data.shape[axis]
    point = w.random.choice([1, size - 1, size // 2]) % size
    return _combine(w, x, w.roll(x, axis, point)) if point else x


def _stencil(w, x, axis, earlier):
    amounts = [(w.random.randrange(3), w.random.randrange(2)) for _ in x.data.shape]
    return _differences(w, w.pad(x, amounts, w.random.randrange(3)), axis, earlier)


def _joined(w, x, axis, earlier):
    parts = [x, _with_another(w, x, axis, earlier), x][: w.random.randint(2, 3)]
    return w.concatenate(parts[:: w.random.choice([1, -1])], axis)


def _regrouped(w, x, axis, _):
    shape = list(x.data.shape)
    if len(shape) > 3 or (axis and w.random.random() < 0.5):
        axis = max(axis, 1)
        shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
    else:
        part = w.random.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
        shape[axis : axis + 1] = [part, shape[axis] // part]
    return w.reshape(x, shape)


def _reduced(w, x, *_):
    axes = _some_axes(w, x)
    total = w.reduce(w.random.choice(["add", "maximum"]), x, axes)
    kept = [axis for axis in range(x.data.ndim) if axis not in axes]
    if kept and w.random.random() < 0.3:
        return total
    return w.binary("subtract", x, w.broadcast(total, kept, x.data.shape))


def _iterated(w, x, axis, _):
    rolls = x.data.shape[axis] > 1 and w.random.random() < 0.6

    def step(y):
        return w.binary("subtract", w.binary("maximum", y, x), w.roll(y, axis, 1) if rolls else x)

    return w.loop(x, w.random.choice([2, 3, 9]), step)


_STEPS = [
    *[_with_another] * 4,
    *[_regrouped, _reduced] * 2,
    _differences,
    _rolled,
    _stencil,
    _joined,
    _iterated,
    lambda w, x, *_: w.transpose(x, w.random.sample(range(x.data.ndim), x.data.ndim)),
    lambda w, x, *_: w.reverse(x, _some_axes(w, x)),
    lambda w, x, axis, _: w.take(x, axis, w.random.choice(_SIZES)),
]


def generate(seed):
    w, shape = Writer(seed), []
    while not (500 if seed % 5 else 2) <= math.prod(shape) <= _MOST_ELEMENTS // 3:
        shape = w.random.choices(_SIZES, k=w.random.randint(1, 4))
    made = [w.argument(shape)]
    for _ in range(w.random.randint(2, 7)):
        x = made[-1]
        y = w.random.choice(_STEPS)(w, x, w.random.randrange(x.data.ndim), made)
        # Sums of all elements have to stay exact too.
        if y.data.size <= _MOST_ELEMENTS and np.abs(y.data).sum() < 2**23:
            made.append(y)
    return w.finish(made[-1], *w.random.sample(made, seed % 3 == 0))
