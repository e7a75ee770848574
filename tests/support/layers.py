"""Random StableHLO graphs of kernels in any layout and type, with NumPy's answers.

Every value is a whole number that its type holds exactly, in any order of summation.
"""

import itertools
import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

_DTYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
_DTYPES |= {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}
_EXACT_BITS = {"f16": 11, "bf16": 8, "f32": 24, "f64": 30, "i8": 7, "i16": 15, "i32": 30, "i64": 30}
_SIZES = (1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 24, 31, 32, 33, 48, 64, 67, 100, 128, 257, 520)
_MOST_ELEMENTS = 30_000
_FOLDS = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}
_BINARY = {**_FOLDS, "subtract": np.subtract, "multiply": np.multiply}


class Case(NamedTuple):
    text: str
    inputs: list
    expected: list


class Value(NamedTuple):
    name: str
    element: str
    array: np.ndarray  # Of int64, whatever the element.

    @property
    def shape(self):
        return list(self.array.shape)

    @property
    def type(self):
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element}>"

    def typed_array(self):
        return self.array.astype(_DTYPES[self.element])


def _wide(element):
    return element if _EXACT_BITS[element] > 20 else "i32" if element[0] == "i" else "f32"


def _i64s(**lists):
    return ", ".join(
        f"{name} = array<i64{':' * bool(len(values))} {', '.join(map(str, values))}>"
        for name, values in lists.items()
    )


def _padded(array, padding, filler=0):
    return np.pad(array, padding, constant_values=filler) if padding else array


def _windows(array, sides, strides, dilations):
    """For each place in the window, that place and what every output sees there."""
    spans = [n - (side - 1) * d for n, side, d in zip(array.shape, sides, dilations)]
    for place in itertools.product(*map(range, sides)):
        cuts = zip(place, dilations, spans, strides)
        yield place, array[tuple(slice(i * d, i * d + span, step) for i, d, span, step in cuts)]


class Graph:
    """Writes single ops."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.arguments, self.values = [], [], []

    def sizes(self, count, most=_MOST_ELEMENTS):
        sizes = [self.rng.choice(_SIZES) for _ in range(count)]
        while math.prod(sizes) > max(most, 1):
            sizes[self.rng.randrange(count)] = self.rng.choice(_SIZES[:12])
        return sizes

    def shuffled(self, items):
        items = list(items)
        return self.rng.sample(items, len(items)) if self.rng.random() < 0.4 else items

    def axes(self, x):
        return sorted(self.rng.sample(range(len(x.shape)), self.rng.randint(0, len(x.shape))))

    def op(self, name, operands, array, attributes="", element=None, region=""):
        value = Value(f"%v{len(self.lines)}", element or operands[0].element, np.asarray(array))
        names, types = ", ".join(x.name for x in operands), ", ".join(x.type for x in operands)
        self.lines.append(
            f'{value.name} = "stablehlo.{name}"({names}) {region} {{{attributes}}}'
            f" : ({types}) -> {value.type}"
        )
        return value

    def argument(self, shape, element, low=-3, high=3):
        array = np.asarray(self.numbers.integers(low, high + 1, shape))
        self.arguments.append(Value(f"%a{len(self.arguments)}", element, array))
        return self.arguments[-1]

    def constant(self, array, element):
        value = Value("", element, np.asarray(array))
        data = value.typed_array()
        data = data.ravel()[:1] if np.all(data == data.ravel()[0]) else data
        text = f'value = dense<"0x{data.tobytes().hex()}"> : {value.type}'
        return self.op("constant", [], array, text, element)

    def weights(self, shape, element):
        if self.rng.random() < 0.3:
            return self.constant(self.numbers.integers(-3, 4, shape), element)
        return self.argument(shape, element)

    def convert(self, x, element):
        return x if x.element == element else self.op("convert", [x], x.array, element=element)

    def broadcast(self, x, shape, axes):
        array = np.broadcast_to(
            x.array.reshape([n if i in axes else 1 for i, n in enumerate(shape)]), shape
        )
        return self.op("broadcast_in_dim", [x], array, _i64s(broadcast_dimensions=axes))

    def splat(self, number, like):
        return self.constant(np.full(like.shape, number), like.element)

    def permuted(self, x, order):
        if order == sorted(order):
            return x
        return self.op("transpose", [x], x.array.transpose(order), _i64s(permutation=order))

    def reshaped(self, x, shape):
        return self.op("reshape", [x], x.array.reshape(shape))

    def fitted(self, x, growth, widens=True):
        """`x` or its low bits, in a type that holds that many times each element."""

        def fits(x):
            element = x.element if widens else _wide(x.element)
            return (np.abs(x.array).max() + 1) * growth < 2 ** _EXACT_BITS[element]

        if not fits(x) and np.abs(x.array).max() > 7:
            whole = self.convert(x, "i32")
            low = self.op("and", [whole, self.splat(7, whole)], x.array & 7)
            x = self.convert(low, x.element)
        return x if fits(x) else self.convert(x, _wide(x.element))

    def binary(self, name, x, y):
        x, y = (self.fitted(v, 8 if name == "multiply" else 2) for v in (x, y))
        if x.element != y.element:
            x, y = self.convert(x, "f64"), self.convert(y, "f64")
        result = _BINARY[name](x.array, y.array)
        if np.abs(result).max() >= 2 ** _EXACT_BITS[x.element]:
            return self.binary("add", x, y)
        return self.op(name, [x, y], result)

    def folding(self, x, count):
        """For a fold of that many elements: `x`, the initial value, the function and the region."""
        name = self.rng.choice(["add", *_FOLDS])
        x = self.fitted(x, count + 1 if name == "add" else 1)
        start = self.constant({"add": 0, "maximum": -127, "minimum": 127}[name], x.element)
        region = f"""({{ ^bb0(%p: {start.type}, %q: {start.type}):
          %r = stablehlo.{name} %p, %q : {start.type} stablehlo.return %r : {start.type} }})"""
        return x, start, _FOLDS[name], region


class Layers(Graph):
    """Each method makes a value from `x`, which has at least one axis."""

    def product(self, x):
        rng, axes = self.rng, self.shuffled(range(len(x.shape)))
        summed = axes[-rng.choice([1, 1, 1, 2]) :]
        batch = [axis for axis in axes if axis not in summed and rng.random() < 0.2]
        free = sorted({*axes} - {*summed, *batch})
        depth = math.prod(x.shape[axis] for axis in summed)
        shared = math.prod(x.shape[axis] for axis in batch) * depth
        room = _MOST_ELEMENTS // max(x.array.size // depth, shared // 4)
        made = self.sizes(rng.choice([0, 1, 1, 1, 1, 2][: 5 + (len(free + batch) < 3)]), room)
        sizes = [*x.shape, *made]
        is_mixed = rng.random() < 0.7
        x = self.fitted(x, 3 * depth, widens=not is_mixed)
        theirs = self.shuffled([*batch, *summed, *range(len(axes), len(sizes))])
        if rng.random() < 0.5:
            y = self.weights([sizes[axis] for axis in theirs], x.element)
        else:
            stored = self.shuffled(theirs)
            y = self.weights([sizes[a] for a in stored], rng.choice([x.element, x.element, "i8"]))
            y = self.permuted(self.convert(y, x.element), [stored.index(a) for a in theirs])
        sides = [(x, sorted(axes)), (y, theirs)][:: rng.choice([1, 1, -1])]
        kept = batch + [a for _, side in sides for a in side if a not in batch + summed]
        array = np.einsum(*(part for v, side in sides for part in (v.array, side)), kept)
        numbers = ", ".join(
            f"{hand}_{role}_dimensions = {[side.index(axis) for axis in chosen]}"
            for role, chosen in (("batching", batch), ("contracting", summed))
            for hand, (_, side) in zip(("lhs", "rhs"), sides)
        )
        attributes = f"dot_dimension_numbers = #stablehlo.dot<{numbers}>"
        element = _wide(x.element) if is_mixed else x.element
        return self.op("dot_general", [v for v, _ in sides], array, attributes, element)

    def _window(self, extents, chance=1):
        """Padding, sides, strides and dilations."""
        rng, columns = self.rng, []
        for extent in extents:
            if rng.random() > chance:
                columns.append(([0, 0], 1, 1, 1))
                continue
            padding, dilation = (
                [rng.choice([0, 0, 1, 1, 2]) for _ in "ab"],
                rng.choice([1, 1, 1, 2]),
            )
            side = min(rng.choice([1, 2, 3, 3, 5]), (extent + sum(padding) - 1) // dilation + 1)
            columns.append((padding, side, rng.choice([1, 1, 1, 2, 3]), dilation))
        return map(list, zip(*columns))

    def convolution(self, x):
        if len(x.shape) < 4 and (len(x.shape) < 3 or self.rng.random() < 0.7):
            return self.convolution(self.reshaped(x, [1, *x.shape]))
        rng, space = self.rng, list(map(str, range(len(x.shape) - 2)))
        layout = rng.choice(
            [["b", *space, "f"], ["b", "f", *space], self.shuffled(["b", *space, "f"])]
        )
        image = [layout.index(axis) for axis in (*space, "b", "f")]
        *extents, _, channels = (x.shape[axis] for axis in image)
        padding, sides, strides, dilations = self._window(extents)
        groups = rng.choice([1, 1, 1, channels, math.gcd(channels, 2)])
        room = _MOST_ELEMENTS // (groups * max(x.array.size // channels, channels))
        (made,) = [1] if groups > 2 and rng.random() < 0.7 else self.sizes(1, room)
        x = self.fitted(x, 3 * math.prod(sides) * channels // groups)
        kernel = rng.choice([[*space, "i", "o"], ["o", "i", *space], ["o", *space, "i"]])
        sizes = {**dict(zip(space, sides)), "i": channels // groups, "o": groups * made}
        w = self.weights([sizes[axis] for axis in kernel], x.element)
        taps = w.array.transpose([kernel.index(axis) for axis in sizes])
        taps = taps.reshape(*sides, -1, groups, made)
        padded = _padded(x.array.transpose(image), [*padding, [0, 0], [0, 0]])
        total = sum(
            np.einsum("...gi,igo->...go", seen.reshape(*seen.shape[:-1], groups, -1), taps[place])
            for place, seen in _windows(padded, sides, strides, dilations)
        )
        array = total.reshape(*total.shape[:-2], -1).transpose(np.argsort(image))
        ours, theirs = (f"[{', '.join(axes)}]" for axes in (layout, kernel))
        attributes = f"""dimension_numbers = #stablehlo.conv<{ours}x{theirs}->{ours}>,
          padding = dense<{padding}> : tensor<{len(space)}x2xi64>, batch_group_count = 1,
          feature_group_count = {groups}, {_i64s(window_strides=strides, rhs_dilation=dilations)}"""
        return self.op("convolution", [x, w], array, attributes)

    def pool(self, x):
        padding, sides, strides, dilations = self._window(x.shape, min(2 / len(x.shape), 0.7))
        x, start, fold, region = self.folding(x, math.prod(sides))
        seen = _windows(_padded(x.array, padding, start.array), sides, strides, dilations)
        array = fold.reduce([view for _, view in seen], initial=start.array)
        attributes = _i64s(
            window_dimensions=sides, window_strides=strides, window_dilations=dilations
        )
        attributes += f", padding = dense<{padding}> : tensor<{len(sides)}x2xi64>"
        return self.op("reduce_window", [x, start], array, attributes, region=region)

    def reduce(self, x, axes=None):
        axes = axes or self.axes(x) or [len(x.shape) - 1]
        x, start, fold, region = self.folding(x, math.prod(x.shape[axis] for axis in axes))
        array = fold.reduce(x.array, tuple(axes), initial=start.array)
        return self.op("reduce", [x, start], array, _i64s(dimensions=axes), region=region)

    def normalize(self, x):
        axes = self.rng.choice([self.axes(x), None]) or [len(x.shape) - 1]
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        return self.binary("subtract", x, self.broadcast(self.reduce(x, axes), x.shape, kept))

    def hard_attention(self, x):
        """The floor of the exponential of a whole number up to 0 is exact."""
        x = self.convert(self.fitted(self.product(x), 512), "f32")
        x = self.normalize(x) if x.shape else x
        x = self.binary("minimum", x, self.splat(0, x))
        x = self.convert(x, "f32")
        x = self.op("floor", [self.op("exponential", [x], x.array)], (x.array == 0) * 1)
        return self.product(self.normalize(x)) if x.shape else x

    def position(self, x):
        axis = self.rng.randrange(len(x.shape))
        attributes = f"iota_dimension = {axis}"
        iota = self.op("iota", [], np.indices(x.shape)[axis], attributes, "i32")
        name, test = self.rng.choice([("GT", np.greater), ("EQ", np.equal), ("NE", np.not_equal)])
        direction = f"comparison_direction = #stablehlo<comparison_direction {name}>"
        axes = [other for other in self.axes(x) if other != axis]
        limit = self.argument([x.shape[other] for other in axes], "i32", -1, x.shape[axis])
        limit = self.broadcast(limit, x.shape, axes)
        mask = self.op("compare", [iota, limit], test(iota.array, limit.array), direction, "i1")
        array = np.where(mask.array, x.array, -2)
        return self.op("select", [mask, x, self.splat(-2, x)], array, element=x.element)

    def pairwise(self, x):
        """Combines each row with each of some others, by broadcasts and a reduction."""
        rank, (count,) = len(x.shape), self.sizes(1, 2 * _MOST_ELEMENTS // x.array.size)
        shape = [*x.shape[:-1], count, x.shape[-1]]
        ours = self.broadcast(x, shape, [*range(rank - 1), rank])
        theirs = self.broadcast(self.weights(shape[-2:], x.element), shape, [rank - 1, rank])
        pairs = self.binary(self.rng.choice(list(_BINARY)), ours, theirs)
        return self.reduce(self.rng.choice([pairs, self.binary("multiply", pairs, pairs)]), [rank])

    def scatter(self, x):
        """Folds the rows of `x` into a table, at places that may repeat or lie outside."""
        x, _, fold, region = self.folding(x, x.shape[0] + 3)
        table = self.weights([*self.sizes(1, 40), *x.shape[1:]], x.element)
        at, array = self.argument([x.shape[0], 1], "i32", -1, table.shape[0]), table.array.copy()
        for (place,), row in zip(at.array, x.array):
            if 0 <= place < len(array):
                array[place] = fold(array[place], row)
        attributes = f"""scatter_dimension_numbers = #stablehlo.scatter<
          update_window_dims = {[*range(1, array.ndim)]}, inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"""
        return self.op("scatter", [table, at, x], array, attributes, region=region)

    def bias(self, x):
        axes = self.axes(x)
        y = self.broadcast(self.weights([x.shape[axis] for axis in axes], x.element), x.shape, axes)
        return self.binary(self.rng.choice(list(_BINARY)), x, y)

    def activate(self, x):
        return self.binary(self.rng.choice(["maximum", "multiply"]), x, self.splat(2, x))

    def skip(self, x):
        other = self.rng.choice([v for v in [x, *self.values] if v.shape == x.shape])
        return self.binary(self.rng.choice(["add", "multiply"]), x, other)

    def retype(self, x):
        element, largest = self.rng.choice(list(_DTYPES)), np.abs(x.array).max()
        return self.convert(x, element if largest < 2 ** _EXACT_BITS[element] else "i32")

    def transpose(self, x):
        return self.permuted(x, self.rng.sample(range(len(x.shape)), len(x.shape)))

    def reshape(self, x):
        shape, left = [], x.array.size
        for _ in range(self.rng.randint(0, 3)):
            divisors = [n for n in (*x.shape, *_SIZES) if left % n == 0]
            shape.append(self.rng.choice(divisors))
            left //= shape[-1]
        return self.reshaped(x, self.shuffled([*shape, left]))

    def reverse(self, x):
        axes = self.axes(x)
        return self.op("reverse", [x], np.flip(x.array, axes), _i64s(dimensions=axes))

    def slice(self, x):
        rng = self.rng
        starts = [rng.choice([0, 0, min(1, n - 1), n // 2]) for n in x.shape]
        limits = [rng.choice([n, n, rng.randint(at + 1, n)]) for at, n in zip(starts, x.shape)]
        strides = [rng.choice([1, 1, 1, 2, 3]) for _ in starts]
        attributes = _i64s(start_indices=starts, limit_indices=limits, strides=strides)
        return self.op(
            "slice", [x], x.array[tuple(map(slice, starts, limits, strides))], attributes
        )

    def pad(self, x):
        low, high = ([self.rng.choice([0, 0, 1, 3]) for _ in x.shape] for _ in "ab")
        gaps = [int(self.rng.random() < 0.1) for _ in x.shape]
        filler = self.weights([], x.element)
        spread = np.full([n + (n - 1) * gap for n, gap in zip(x.shape, gaps)], filler.array)
        spread[tuple(slice(None, None, gap + 1) for gap in gaps)] = x.array
        attributes = _i64s(edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)
        return self.op(
            "pad", [x, filler], _padded(spread, [*zip(low, high)], filler.array), attributes
        )

    def concatenate(self, x):
        axis, shape = self.rng.randrange(len(x.shape)), x.shape
        shape[axis] = self.rng.choice([1, 3, shape[axis]])
        parts = [x, self.weights(shape, x.element), self.reverse(x)][: self.rng.randint(2, 3)]
        parts = self.shuffled(parts)
        array = np.concatenate([part.array for part in parts], axis)
        return self.op("concatenate", parts, array, f"dimension = {axis}")

    def gather(self, x):
        rank, axis = len(x.shape), self.rng.randrange(len(x.shape))
        room = _MOST_ELEMENTS * x.shape[axis] // x.array.size
        shape = self.sizes(self.rng.randint(1, 1 + (rank < 4)), room)
        at = self.argument([*shape, 1], self.rng.choice(["i32", "i64"]), -2, x.shape[axis] + 1)
        array = np.take(x.array, at.array[..., 0], axis, mode="clip")
        offsets = [i for i in range(array.ndim) if not axis <= i < axis + len(shape)]
        sizes = [1 if i == axis else n for i, n in enumerate(x.shape)]
        attributes = f"""dimension_numbers = #stablehlo.gather<offset_dims = {offsets},
          collapsed_slice_dims = [{axis}], start_index_map = [{axis}],
          index_vector_dim = {len(shape)}>, {_i64s(slice_sizes=sizes)}"""
        return self.op("gather", [x, at], array, attributes)

    def update(self, x):
        """Reads a part at a run-time place, and writes what it computes from that to another."""
        sizes = [self.rng.choice([1, n, n, self.rng.randint(1, n)]) for n in x.shape]

        def place():
            starts = [self.argument([], "i32", -1, n) for n in x.shape]
            held = [np.clip(s.array, 0, n - size) for s, n, size in zip(starts, x.shape, sizes)]
            return starts, tuple(slice(start, start + size) for start, size in zip(held, sizes))

        starts, cut = place()
        part = self.op("dynamic_slice", [x, *starts], x.array[cut], _i64s(slice_sizes=sizes))
        part = self.rng.choice([self.bias, self.reverse, self.normalize])(part)
        if part.element != x.element or self.rng.random() < 0.3:
            return part
        (starts, cut), array = place(), x.array.copy()
        array[cut] = part.array
        return self.op("dynamic_update_slice", [x, part, *starts], array)


_LAYERS = {Layers.product: 6, Layers.convolution: 4, Layers.bias: 3, Layers.activate: 2}
_LAYERS |= dict.fromkeys([Layers.transpose, Layers.reshape, Layers.normalize, Layers.skip], 2)
_LAYERS |= dict.fromkeys([Layers.pool, Layers.reduce, Layers.hard_attention, Layers.position], 1)
_LAYERS |= dict.fromkeys([Layers.retype, Layers.reverse, Layers.slice, Layers.pad], 1)
_LAYERS |= dict.fromkeys([Layers.concatenate, Layers.gather, Layers.update], 1)
_LAYERS |= dict.fromkeys([Layers.pairwise, Layers.scatter], 1)


def generate(seed):
    graph = Layers(seed)
    rng = graph.rng
    x = graph.argument(
        graph.sizes(rng.choice([1, 2, 2, 3, 3, 4])), rng.choice([*_DTYPES, *["f32"] * 8])
    )
    graph.values.append(x)
    for layer in rng.choices(list(_LAYERS), _LAYERS.values(), k=rng.randint(1, 5)):
        if x.shape and x.array.size <= 2 * _MOST_ELEMENTS:
            graph.values.append(x := layer(graph, x))
    results = [*(value for value in graph.values[1:-1] if rng.random() < 0.1), x]
    parameters = ", ".join(f"{value.name}: {value.type}" for value in graph.arguments)
    names, types = ", ".join(v.name for v in results), ", ".join(v.type for v in results)
    header = f"func.func @main({parameters}) -> ({types}) {{"
    text = "\n".join([header, *graph.lines, f"return {names} : {types}", "}"])
    return Case(text, *([v.typed_array() for v in values] for values in (graph.arguments, results)))
