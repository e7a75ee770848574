"""A random model of a few steps, whose values stay near 1."""

import math

import numpy as np

from . import graphs as g
from .graphs import Entry, Node, Window, is_open

_CHANNELS = [1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 17, 24, 32, 32, 40, 64]
_WIDE_CHANNELS = [24, 32, 33, 48, 64, 72, 96]  # Narrower weights are not worth quantizing.
_BLOCK = 32
_MOST_ELEMENTS = 12_000


class Builder:
    """`sizes` has the most of each open size. `lacks` names the steps that a format cannot say.

    With `bits`, rounding the weights to so many loses nothing. With `is_qdq`, weights are stored
    as bytes, and each step's result is rounded to bytes.
    """

    def __init__(self, rng, sizes, has_state, bits, is_qdq, lacks):
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.sizes, self.has_state, self.bits = sizes, has_state, bits
        self.is_qdq, self.lacks = is_qdq, lacks
        self.widths = rng.choices(_WIDE_CHANNELS if bits else _CHANNELS, k=2)
        self.rank = rng.choice([2, 3, 3, 4, 4, 4] if "length" not in sizes else [3, 4])
        self.shared, self.steps = {}, set()
        self.stored_as = None  # The 16-bit type of the weights, if any.
        if not is_qdq and "half" not in lacks and rng.random() < 0.12:
            self.stored_as = "f16" if bits else rng.choice(list(g.HALVES))  # bf16 would lose codes.

    def entry(self, name, count, repeats=1):
        """`count` steps, `repeats` times over with other weights."""
        rng, self.inputs, self.stores = self.rng, [], {}
        lengths = [1, 2, 3, 4, 5, 7, 8, 9, 12, 14] + [16, 19, 33] * (self.rank < 4)
        shape = [rng.choice([1, 1, 2, 3] if self.rank > 2 else lengths)]
        shape += rng.choices(lengths, k=self.rank - 2)
        for axis, size in enumerate(["batch", "length"]):
            if size in self.sizes and (name == "main" or rng.random() < 0.7):
                shape[axis] = size
        if self.rank < 4 and rng.random() < 0.12:
            x = self.lookup(shape)
        else:
            x = self.rounded(self.input([*shape, self.widths[0]]))
        self.earlier = [x]
        steps = [self.pick() for _ in range(count)]
        if self.bits and count:
            steps[rng.randrange(count)] = Builder.dense
        if self.has_state and (name == "main" or not count or rng.random() < 0.8):
            steps.insert(rng.randint(0, count), Builder.remember)
        choices = rng.getstate()
        for _ in range(repeats):
            rng.setstate(choices)
            for step in steps:
                while (y := step(self, x)) is None:
                    step = self.pick()
                self.steps.add(step.__name__)
                self.earlier.append(x := self.rounded(y))
            steps = [step for step in steps if step is not Builder.remember]
        others = self.earlier[1:-1]
        results = [x, *rng.sample(others, bool(others) and rng.random() < 0.25)]
        return Entry(name, self.inputs, results, self.stores)

    def pick(self):
        return self.rng.choice([step for step in _STEPS if step.__name__ not in self.lacks])

    def input(self, shape, **attributes):
        self.inputs.append(Node("input", shape, **attributes))
        return self.inputs[-1]

    def elements(self, shape):
        most = max(self.sizes.values(), default=1)
        return math.prod(self.sizes.get(n, most) if is_open(n) else n for n in shape)

    def rounded(self, x):
        if not self.is_qdq or self.rng.random() < 0.1:
            return x
        if self.rng.random() < 0.5 and "bytes" in self.shared:
            return Node("round", x.shape, x, **self.shared["bytes"])
        dtype = self.rng.choice([np.int8, np.uint8])
        zero = dtype(self.rng.choice([0, 0, -9, 20, -128]) + 128 * (dtype is np.uint8))
        self.shared["bytes"] = {"scale": np.float32(self.rng.uniform(0.01, 0.04)), "zero": zero}
        return Node("round", x.shape, x, **self.shared["bytes"])

    def vector(self, size):
        return g.constant(self.numbers.uniform(-1, 1, size))

    def weight(self, shape, summed, terms, columns):
        """Each block along the axis `summed` has a scale of its own, and the lowest code."""
        key = *shape, summed
        if key in self.shared and self.numbers.random() < 0.4:
            return self.shared[key]
        half = 1 << (self.bits or 8) - 1
        *others, length = np.moveaxis(np.empty(shape), summed, -1).shape
        codes = self.numbers.integers(1 - half, half, [*others, length])
        codes[..., ::_BLOCK] = -half
        unit = 2.0 ** -round(math.log2(half * math.sqrt(terms)))
        if self.is_qdq:
            scales = self.numbers.uniform(1, 2, self.rng.choice([(), shape[columns]])) * unit
            codes = np.moveaxis(codes // self.rng.choice([1, 2]), -1, summed).astype(np.int8)
            axes = [axis for axis in range(len(shape)) if axis != columns and np.ndim(scales)]
            scales = np.expand_dims(np.float32(scales), axes)
            made = Node("codes", shape, expansion=g.constant(codes * scales), codes=codes)
            made.attributes |= {"scales": scales, "axis": columns}
        else:
            scales = self.numbers.choice([-2, -1.25, 1, 1.5], [*others, -(-length // _BLOCK)])
            data = codes * scales.repeat(_BLOCK, -1)[..., :length] * unit
            data = data if self.bits else data + self.numbers.normal(0, unit, data.shape)
            data = np.moveaxis(data, -1, summed)
            made = g.stored_as(self.stored_as, data) if self.stored_as else g.constant(data)
            self.steps |= {"half"} if self.stored_as else set()
        self.shared[key] = made
        return made

    def product(self, x, width):
        size = x.shape[-1]
        if self.rng.random() < 0.5:
            return g.matmul(x, self.weight([width, size], 1, size, 0), transposed=True)
        return g.matmul(x, self.weight([size, width], 0, size, 1))

    def epilogue(self, x):
        x = g.binary("add", x, self.vector(x.shape[-1])) if self.rng.random() < 0.5 else x
        return g.unary("relu", x) if self.rng.random() < 0.4 else x

    def windows(self, x, may_pad=True, may_dilate=True):
        size, stride = self.rng.choice([1, 2, 3, 3, 3, 3, 5]), self.rng.choice([1, 1, 2])
        dilation = 2 if may_dilate and self.rng.random() < 0.1 else 1
        pad = size // 2 * dilation * (may_pad and size % 2 and self.rng.random() < 0.75)
        window, found = Window(size, stride, pad, dilation), []
        for length in x.shape[1:3]:
            fits = window.shrinkage == 0 if is_open(length) else window.count(length) > 0
            fits &= stride == 1 or not (is_open(length) and "open strides" in self.lacks)
            found.append(window if fits and self.rng.random() < 0.95 else Window(1, 1, 0))
        return found, [x.shape[0], *(w.count(n) for w, n in zip(found, x.shape[1:3]))]

    def lookup(self, shape):
        self.steps.add("lookup")
        width, rows = self.widths
        table = self.weight([rows, width], 1, width, 0)  # A product may read it too.
        return Node("take", [*shape, width], table, self.input(shape, limits=rows), axis=0)

    # Each step gives None if it does not suit its operand.

    def dense(self, x):
        return self.epilogue(self.product(x, self.rng.choice(self.widths)))

    def convolution(self, x):
        if len(x.shape) < 4:
            return None
        (windows, shape), width = self.windows(x), self.rng.choice(self.widths)
        taps = [window.size for window in windows] + [x.shape[-1]]
        if math.prod(taps) * width > 3 * _MOST_ELEMENTS:
            return None
        weight = self.weight([*taps, width], 2, math.prod(taps), 3)
        return self.epilogue(Node("convolution", [*shape, width], x, weight, windows=windows))

    def depthwise(self, x):
        if len(x.shape) < 4:
            return None
        (windows, shape), width = self.windows(x), x.shape[-1]
        taps = [window.size for window in windows]
        weight = self.weight([*taps, 1, width], 0, math.prod(taps), 3)
        return self.epilogue(Node("depthwise", [*shape, width], x, weight, windows=windows))

    def pooling(self, x):
        if len(x.shape) < 4:
            return None
        kind = self.rng.choice(["max", "mean"])
        windows, shape = self.windows(x, may_pad=kind == "max", may_dilate=False)
        is_same = all(w.stride == 1 and w.shrinkage == 0 for w in windows)
        if "padded strides" in self.lacks and any(w.pad for w in windows) and not is_same:
            return None
        return Node("pool", [*shape, x.shape[-1]], x, kind=kind, windows=windows)

    def norm(self, x):
        return g.layer_norm(x, self.vector(x.shape[-1]), 2.0**-6)

    def softmax(self, x):
        return g.softmax(x)

    def attention(self, x):
        if len(x.shape) != 3 or self.elements([*x.shape[:2], x.shape[1]]) > _MOST_ELEMENTS:
            return None
        width, is_causal = x.shape[-1], "causal" not in self.lacks and self.rng.random() < 0.4
        self.steps |= {"causal"} if is_causal else set()
        parts = [x, self.rng.choice(self.alike(x)), self.rng.choice([x, g.unary("abs", x)])]
        if self.rng.random() < 0.3:
            parts[self.rng.randrange(3)] = self.product(x, width)
        heads = self.rng.choice([n for n in (1, 2, 3, 4) if width % n == 0])
        if self.rng.random() < 0.5:
            return g.attention(*parts, is_causal)
        order = 0, 2, 1, 3
        parts = [g.transpose(g.reshape(part, 2, [heads, width // heads]), order) for part in parts]
        return g.reshape(g.transpose(g.attention(*parts, is_causal), order), 2, [width])

    def alike(self, x):
        return [y for y in self.earlier if y.shape == x.shape] or [x]

    def activation(self, x):
        y = g.unary(self.rng.choice(["relu", "tanh", "sigmoid", "abs"]), x)
        return g.binary("mul", x, y) if self.rng.random() < 0.3 else y

    def half(self, x):
        """Rounds to 16 bits, and may square the result in that type."""
        element, squares = self.rng.choice(list(g.HALVES)), self.rng.random() < 0.5
        x = g.unary("tanh", x) if squares else x
        return Node("half", x.shape, x, element=element, squares=squares)

    def elementwise(self, x):
        kind, other = self.rng.choice(["add", "add", "sub", "mul", "max"]), self.rng.random()
        if other < 0.3 and x.shape[:-1] == self.earlier[0].shape[:-1]:
            return g.binary(kind, x, self.rounded(self.input(x.shape)))
        return g.binary(kind, x, self.alike(x)[0] if other < 0.8 else self.vector(x.shape[-1]))

    def reduction(self, x):
        rank = len(x.shape)
        axes = sorted(self.rng.sample(range(rank), self.rng.randint(1, rank - 1)))
        kind = self.rng.choice(["mean", "mean", "max", "sum"])
        total = g.reduce(kind, x, axes)
        total = g.binary("mul", total, 0.125) if kind == "sum" else total
        return g.binary("sub", x, total) if self.rng.random() < 0.5 else total

    def gather(self, x):
        axis = self.rng.choice([i for i, size in enumerate(x.shape) if not is_open(size)])
        shape = list(x.shape)
        shape[axis] = self.rng.randint(1, x.shape[axis] + 1)
        return Node("take", shape, x, self.input([shape[axis]], limits=x.shape[axis]), axis=axis)

    def concatenation(self, x):
        if self.elements(x.shape) > _MOST_ELEMENTS // 2:
            return None
        axis = self.rng.choice([len(x.shape) - 1, self.rng.randrange(len(x.shape))])
        parts = [x, self.rng.choice([*self.alike(x), g.unary("relu", x)])]
        return g.concatenate(*self.rng.sample(parts, 2), axis)

    def move(self, x):
        rank, kind = len(x.shape), self.rng.randrange(3)
        static = [axis for axis, size in enumerate(x.shape) if not is_open(size)]
        if kind == 0:
            axis = self.rng.choice(static)
            return g.sliced(x, axis, *sorted(self.rng.sample(range(x.shape[axis] + 1), 2)))
        if kind == 1 and rank > 2 and rank - 2 in static and math.prod(x.shape[-2:]) <= 256:
            return g.reshape(x, rank - 2, [math.prod(x.shape[-2:])])
        order = self.rng.sample(range(rank), rank)
        fits = order[-1] in static and (rank < 4 or order[0] == 0)
        return g.transpose(x, order) if fits else None

    def loop(self, x):
        parameter, kind = Node("parameter", x.shape), self.rng.random()
        if kind < 0.6:
            body = g.unary("tanh", self.product(parameter, x.shape[-1]))
        else:
            body = g.binary("mul", g.binary("max", parameter, self.vector(x.shape[-1])), 0.75)
        body = g.binary("sub", parameter, body) if kind < 0.3 or kind > 0.8 else body
        trips = self.rng.choice([1, 2, 3, 5])
        return Node("loop", x.shape, x, parameter=parameter, body=body, trips=trips)

    def remember(self, x):
        """A delay, a running value, a history that shifts, or a cache that is written by row."""
        rank, width = len(x.shape), x.shape[-1]
        kinds = ["running", "history", "cache"] + ["delay"] * (not any(map(is_open, x.shape)))
        kind = self.shared.setdefault("memory", self.rng.choice(kinds))
        kind = kind if kind in kinds else "running"
        rows = 1 if kind == "running" else self.shared.setdefault("rows", self.rng.randint(2, 9))
        shape = x.shape if kind == "delay" else (rows, width)
        initial = self.numbers.uniform(-1, 1, shape).astype(np.float32) * self.rng.randrange(2)
        old = Node("variable", shape, name=f"kept{len(self.shared)}", initial=initial + 0)
        old = self.shared.setdefault(("variable", shape), old)
        if kind == "delay":
            self.stores[old] = g.binary("max", x, g.binary("mul", old, 0.5))
            self.stores[old] = self.rng.choice([x, self.stores[old]])
            return g.binary("sub", x, old)
        row = g.reshape(g.reduce("max", x, range(rank - 1)), 0, [1, width])
        if kind == "running":
            new = g.binary("add", g.binary("mul", old, 0.5), row)
        elif kind == "history":
            new = g.concatenate(g.sliced(old, 0, 1, rows), row, 0)
        else:
            new = Node("update", shape, old, row, self.input([2], limits=[rows, 1]))
        self.stores[old], read = new, self.rng.choice([new, new, old])
        if self.rng.random() < 0.3:
            return g.matmul(g.softmax(g.matmul(x, read, transposed=True)), read)
        return g.binary("add", x, g.reduce("mean", read, [0]))


_STEPS = [
    *[Builder.convolution] * 5,
    *[Builder.depthwise, Builder.pooling] * 3,
    *[Builder.dense, Builder.attention, Builder.elementwise, Builder.move] * 2,
    Builder.norm,
    Builder.softmax,
    Builder.activation,
    Builder.reduction,
    Builder.gather,
    Builder.concatenation,
    Builder.loop,
    Builder.half,
]
