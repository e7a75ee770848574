"""Random static networks: padded, strided and dilated windows, products, views and skip links.

Elements are i32, so the order of evaluation cannot change a result.
"""

import random

import numpy as np

from .structured_ops import Case


def _type(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}i32>"


class _Network:
    """Every activation is rows x columns x channels."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.parameters, self.inputs, self.shapes = [], [], [], {}

    def argument(self, *shape):
        name = f"%a{len(self.inputs)}"
        self.parameters.append(f"{name}: {_type(shape)}")
        self.inputs.append(self.numbers.integers(-3, 4, shape).astype(np.int32))
        self.shapes[name] = shape
        return name

    def op(self, text, shape):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.shapes[name] = tuple(shape)
        return name

    def typed(self, *names):
        return f"{', '.join(names)} : {', '.join(_type(self.shapes[name]) for name in names)}"

    def empty(self, shape):
        return self.op(f"tensor.empty() : {_type(shape)}", shape)

    def filled(self, shape):
        dest = self.typed(self.empty(shape))
        return self.op(f"linalg.fill ins(%seven : i32) outs({dest}) -> {_type(shape)}", shape)

    def generic(self, reads, dest, body, reductions=""):
        loops = ["i", "j", "k", *reductions]
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({at})>" for _, at in [*reads, (dest, "i, j, k")]
        )
        kinds = ", ".join(['"parallel"'] * 3 + ['"reduction"'] * len(reductions))
        arguments = "".join(f"%x{i}: i32, " for i in range(len(reads)))
        return self.op(
            f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({self.typed(*(name for name, _ in reads))}) outs({self.typed(dest)}) {{
            ^bb0({arguments}%acc: i32): {body} linalg.yield %r : i32 }} -> {_type(self.shapes[dest])}""",
            self.shapes[dest],
        )

    def product(self, reads, shape, reductions):
        body = "%p = arith.muli %x0, %x1 : i32 %r = arith.addi %acc, %p : i32"
        return self.generic(reads, self.filled(shape), body, reductions)

    def pool(self, x):
        body = """%row = linalg.index 3 : index %n = arith.index_cast %row : index to i32
            %p = arith.xori %x0, %n : i32 %r = arith.addi %acc, %p : i32"""
        return self.generic([(x, "u, v, k")], self.filled((1, 1, self.shapes[x][2])), body, "uv")

    def pad(self, x):
        low, high = ([self.rng.choice([0, 1, 1, 2]) for _ in range(2)] + [0] for _ in range(2))
        shape = [a + size + b for a, size, b in zip(low, self.shapes[x], high)]
        return self.op(
            f"""tensor.pad {x} low{low} high{high} {{ ^bb0(%i: index, %j: index, %k: index):
            tensor.yield %seven : i32 }} : {_type(self.shapes[x])} to {_type(shape)}""",
            shape,
        )

    def window(self, x):
        rng, x = self.rng, self.pad(x) if self.rng.random() < 0.8 else x
        *extents, channels = self.shapes[x]
        stride, dilation = rng.choice([1, 1, 1, 2]), rng.choice([1, 1, 2])
        sides = [min(rng.choice([1, 2, 3, 3]), (n - 1) // dilation + 1) for n in extents]
        out = [(n - (side - 1) * dilation - 1) // stride + 1 for n, side in zip(extents, sides)]
        at = f"i * {stride} + u * {dilation}, j * {stride} + v * {dilation}"
        if rng.random() < 0.4:
            reads = [(x, f"{at}, k"), (self.argument(*sides, channels), "u, v, k")]
            return self.product(reads, [*out, channels], "uv")
        weights = self.argument(*sides, channels, made := rng.choice([2, 3, 5]))
        return self.product([(x, f"{at}, c"), (weights, "u, v, c, k")], [*out, made], "uvc")

    def dense(self, x):
        *extents, channels = self.shapes[x]
        weights = self.argument(channels, made := self.rng.choice([2, 4, 12]))
        return self.product([(x, "i, j, c"), (weights, "c, k")], [*extents, made], "c")

    def skip(self, x):
        other = self.rng.choice([n for n in self.activations if self.shapes[n] == self.shapes[x]])
        reads, body = [(x, "i, j, k"), (other, "i, j, k")], "%r = arith.subi %x0, %x1 : i32"
        return self.generic(reads, self.empty(self.shapes[x]), body)

    def same_window(self, x):
        """Keeps the shape, so that a skip link can go around it."""
        shape = self.shapes[x]
        padded = self.op(
            f"""tensor.pad {x} low[1, 0, 0] high[1, 0, 0] {{ ^bb0(%i: index, %j: index, %k: index):
            tensor.yield %seven : i32 }} : {_type(shape)} to {_type([shape[0] + 2, *shape[1:]])}""",
            [shape[0] + 2, *shape[1:]],
        )
        return self.skip(
            self.product([(padded, "i + u, j, k"), (self.argument(3), "u")], shape, "u")
        )

    def position(self, x):
        body = f"""%at = linalg.index {self.rng.randrange(3)} : index
            %n = arith.index_cast %at : index to i32 %r = arith.xori %x0, %n : i32"""
        return self.generic([(x, "i, j, k")], self.empty(self.shapes[x]), body)

    def transpose(self, x):
        rows, columns, channels = self.shapes[x]
        dest = self.empty([columns, rows, channels])
        return self.generic([(x, "j, i, k")], dest, "%r = arith.maxsi %x0, %seven : i32")

    def crop(self, x):
        shape = self.shapes[x]
        sizes = [max(size - self.rng.randrange(3), 1) for size in shape]
        offsets = [self.rng.randint(0, whole - size) for whole, size in zip(shape, sizes)]
        types = f"{_type(shape)} to {_type(sizes)}"
        return self.op(f"tensor.extract_slice {x}{offsets} {sizes} [1, 1, 1] : {types}", sizes)

    def reshape(self, x):
        a, b, c = self.shapes[x]
        groups, flat, shape = self.rng.choice(
            [([[0, 1], [2]], [a * b, c], [b, a, c]), ([[0], [1, 2]], [a, b * c], [a, c, b])]
        )
        x = self.op(
            f"tensor.collapse_shape {x} {groups} : {_type([a, b, c])} into {_type(flat)}", flat
        )
        types = f"{_type(flat)} into {_type(shape)}"
        return self.op(f"tensor.expand_shape {x} {groups} output_shape {shape} : {types}", shape)


def generate(seed, pooled=False):
    """If `pooled`, the last op sums over all rows and columns."""
    net = _Network(seed)
    x = net.argument(net.rng.randint(9, 30), net.rng.randint(5, 14), net.rng.choice([1, 3, 4]))
    net.activations = [x]
    layers = [net.window] * 3 + [net.same_window, net.dense, net.skip, net.position]
    layers += [net.transpose, net.crop, net.reshape]
    for _ in range(net.rng.randint(2, 7)):
        net.activations.append(x := net.rng.choice(layers)(x))
    last = net.pool(x) if pooled else net.position(x)
    results = [last, *net.rng.sample(net.activations[1:], net.rng.random() < 0.3)]
    types = ", ".join(_type(net.shapes[name]) for name in results)
    body = "\n".join(
        ["%seven = arith.constant 7 : i32", *net.lines, f"return {net.typed(*results)}"]
    )
    return Case(
        f"func.func @main({', '.join(net.parameters)}) -> ({types}) {{\n{body}\n}}", net.inputs
    )
