"""Random networks on i32 images whose batch, height or width is open: windows with and without
padding, stencils, products, skip links, sums over rows and concatenations."""

import random

import numpy as np

_LOOPS = "n, i, j, k"
_MULTIPLY_ADD = "%p = arith.muli %x0, %x1 : i32 %r = arith.addi %acc, %p : i32"


def _type(shape):
    """A size is a number, or the name of a value."""
    return f"tensor<{''.join('?x' if isinstance(n, str) else f'{n}x' for n in shape)}i32>"


class _Network:
    def __init__(self, seed):
        self.rng, self.lines, self.shapes, self.arguments = random.Random(seed), [], {}, []
        self.activations = []

    def op(self, text, shape=None):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.shapes[name] = shape and tuple(shape)
        return name

    def argument(self, *shape):
        self.arguments.append(name := f"%a{len(self.arguments)}")
        self.shapes[name] = shape
        return name

    def size(self, size, plus, divisor=1):
        if isinstance(size, int):
            return max((size + plus) // divisor, 0)
        return self.op(
            f"affine.max affine_map<(d) -> ((d + {plus}) floordiv {divisor}, 0)>({size})"
        )

    def typed(self, *names):
        return f"{', '.join(names)} : {', '.join(_type(self.shapes[name]) for name in names)}"

    def generic(self, reads, shape, body, reductions="", written=_LOOPS):
        sizes = ", ".join(size for size in shape if isinstance(size, str))
        dest = self.op(f"tensor.empty({sizes}) : {_type(shape)}", shape)
        if reductions:
            fill = f"linalg.fill ins(%seven : i32) outs({self.typed(dest)}) -> {_type(shape)}"
            dest = self.op(fill, shape)
        loops = [*written.split(", "), *reductions]
        places = [*(at for _, at in reads), written]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({at})>" for at in places)
        kinds = ", ".join('"reduction"' if loop in reductions else '"parallel"' for loop in loops)
        arguments = "".join(f"%x{i}: i32, " for i in range(len(reads)))
        return self.op(
            f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
            ins({self.typed(*(name for name, _ in reads))}) outs({self.typed(dest)}) {{
            ^bb0({arguments}%acc: i32): {body} linalg.yield %r : i32 }} -> {_type(shape)}""",
            shape,
        )

    def pad(self, x, low, high):
        n, h, w, c = self.shapes[x]
        shape = n, self.size(h, low + high), self.size(w, low + high), c
        return self.op(
            f"""tensor.pad {x} low[0, {low}, {low}, 0] high[0, {high}, {high}, 0] {{
            ^bb0(%n: index, %i: index, %j: index, %k: index): tensor.yield %seven : i32
            }} : {_type(self.shapes[x])} to {_type(shape)}""",
            shape,
        )

    def slice(self, x, offsets, shape):
        box = f"{list(offsets)} [{', '.join(map(str, shape))}] [1, 1, 1, 1]"
        types = f"{_type(self.shapes[x])} to {_type(shape)}"
        return self.op(f"tensor.extract_slice {x}{box} : {types}", shape)

    def window(self, x):
        n, h, w, c = self.shapes[x]
        low, high, stride = self.rng.choice([(1, 1, 1), (1, 1, 1), (0, 0, 1), (2, 2, 1), (0, 1, 2)])
        if (low, high) != (1, 1):
            h, w = (self.size(size, low + high - 3 + stride, stride) for size in (h, w))
        x, at = self.pad(x, low, high) if high else x, f"n, i * {stride} + u, j * {stride} + v"
        if self.rng.random() < 0.5:
            reads = [(x, f"{at}, k"), (self.argument(3, 3, c), "u, v, k")]
            return self.generic(reads, (n, h, w, c), _MULTIPLY_ADD, "uv")
        reads = [(x, f"{at}, c"), (self.argument(3, 3, c, 16), "u, v, c, k")]
        return self.generic(reads, (n, h, w, 16), _MULTIPLY_ADD, "uvc")

    def stencil(self, x):
        padded = self.pad(x, 1, 1)
        corners = self.rng.sample([(0, i, j, 0) for i in range(3) for j in range(3)], 2)
        return self.subtract(*(self.slice(padded, at, self.shapes[x]) for at in corners))

    def subtract(self, x, y, at=_LOOPS):
        body = "%r = arith.subi %x0, %x1 : i32"
        return self.generic([(x, _LOOPS), (y, at)], self.shapes[x], body)

    def dense(self, x):
        *image, channels = self.shapes[x]
        weights = self.argument(channels, made := self.rng.choice([8, 32]))
        reads = [(x, "n, i, j, c"), (weights, "c, k")]
        return self.generic(reads, (*image, made), _MULTIPLY_ADD, "c")

    def skip(self, x):
        return self.subtract(
            x, next(y for y in self.activations if self.shapes[y] == self.shapes[x])
        )

    def centre(self, x):
        kept, summed = self.rng.choice([("nij", "k"), ("ni", "jk"), ("nk", "ij")])
        shape, at = [self.shapes[x]["nijk".index(loop)] for loop in kept], ", ".join(kept)
        sums = self.generic([(x, _LOOPS)], shape, "%r = arith.addi %acc, %x0 : i32", summed, at)
        return self.subtract(x, sums, at)

    def rotate(self, x):
        *image, channels = shape = self.shapes[x]
        half = (*image, channels // 2)
        halves = [self.slice(x, (0, 0, 0, start), half) for start in (channels // 2, 0)]
        types = f"({_type(half)}, {_type(half)}) -> {_type(shape)}"
        return self.subtract(
            x, self.op(f"tensor.concat dim(3) {', '.join(halves)} : {types}", shape)
        )


def generate(seed):
    """The text, and a function from a batch, a height and a width to arguments."""
    net = _Network(seed)
    shape = net.rng.choice([("%b", "%h", "%w"), (1, "%h", "%w"), ("%b", 23, 19), (2, "%h", 19)])
    x = net.argument(*shape, 16)
    for axis, size in enumerate(shape):
        if isinstance(size, str):
            place = net.op(f"arith.constant {axis} : index")
            net.lines.append(f"{size} = tensor.dim {x}, {place} : {_type(net.shapes[x])}")
    steps = [net.window] * 3 + [net.dense, net.stencil, net.skip, net.centre, net.rotate]
    for _ in range(net.rng.randint(1, 4)):
        net.activations.append(x)
        x = net.rng.choice(steps)(x)

    def arguments(*sizes):
        known, numbers = dict(zip(("%b", "%h", "%w"), sizes)), np.random.default_rng(seed)
        shapes = ([known.get(n, n) for n in net.shapes[name]] for name in net.arguments)
        return [numbers.integers(-3, 4, shape).astype(np.int32) for shape in shapes]

    parameters, type = ", ".join(map(net.typed, net.arguments)), _type(net.shapes[x])
    body = "\n".join(["%seven = arith.constant 7 : i32", *net.lines, f"return {x} : {type}"])
    return f"func.func @main({parameters}) -> {type} {{\n{body}\n}}", arguments
