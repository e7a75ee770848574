"""Small random networks of sliding windows. Their sums are exact in any order."""

import random

import numpy as np


class Network:
    """Values are (name, height, width, channels), laid out in the `order` of "nhwc"."""

    def __init__(self, seed, element="i32", order="nhwc", batch=1):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.element, self.order, self.batch, self.lines = element, order, batch, []
        self.suffix = "f" if element == "f32" else "i"

    def laid_out(self, *nhwc):
        return [str(nhwc["nhwc".index(axis)]) for axis in self.order]

    def type(self, *hwc):
        return f"tensor<{'x'.join(self.laid_out(self.batch, *hwc))}x{self.element}>"

    def add(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def scalar(self, number):
        return self.add(f"arith.constant {number}{'.0' * (self.suffix == 'f')} : {self.element}")

    def generic(self, inputs, dest, type, reductions, body, written="nhwc"):
        """An input is its name, its type and its indices."""
        loops = ", ".join(["n", "h", "w", "c", *reductions])
        indices = [*(each[2] for each in inputs), self.laid_out(*written)]
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in indices)
        kinds = ["parallel" if loop in written else "reduction" for loop in loops.split(", ")]
        names, types = (", ".join(each[i] for each in inputs) for i in (0, 1))
        arguments = ", ".join(f"%{name}: {self.element}" for name in [*"ab"[: len(inputs)], "o"])
        body = " ".join(f"{line} : {self.element}" for line in [*body, "linalg.yield %r"])
        return self.add(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = {kinds}}}".replace(
                "'", '"'
            )
            + f" ins({names} : {types}) outs({dest} : {type}) {{ ^bb0({arguments}): {body} }} -> {type}"
        )

    def filled(self, type):
        zero, blank = self.scalar(0), self.add(f"tensor.empty() : {type}")
        return self.add(
            f"linalg.fill ins({zero} : {self.element}) outs({blank} : {type}) -> {type}"
        )

    def padded(self, x, rows, columns, filler):
        name, height, width, channels = x
        if not any((*rows, *columns)):
            return x
        shape = height + sum(rows), width + sum(columns), channels
        low, high = (", ".join(self.laid_out(0, rows[i], columns[i], 0)) for i in (0, 1))
        body = "^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield"
        body = f"{body} {self.scalar(filler)} : {self.element}"
        types = f"{self.type(*x[1:])} to {self.type(*shape)}"
        return self.add(f"tensor.pad {name} low[{low}] high[{high}] {{ {body} }} : {types}"), *shape

    def window(self, x, size, stride=1, channels=None, padding=None, dilation=1, filler=0):
        """A convolution, which is depthwise unless it has `channels`. The padding is "same"."""
        reach = (size - 1) * dilation
        if padding is None:
            total = max(reach + 1 - stride, 0)
            padding = total // 2, total - total // 2
        name, height, width, depth = x = self.padded(x, padding, padding, filler)
        shape = [(n - reach - 1) // stride + 1 for n in (height, width)] + [channels or depth]
        sizes = [size, size, shape[2]] + [depth] * bool(channels)
        weights = self.numbers.integers(-1, 2, sizes).astype(self.dtype)
        type = f"tensor<{'x'.join(map(str, sizes))}x{self.element}>"
        constant = self.add(f"arith.constant dense<{weights.tolist()}> : {type}")
        moves = (f"{a} * {stride} + {b} * {dilation}" for a, b in ("hy", "wx"))
        inner = ["y", "x"] + ["k"] * bool(channels)
        inputs = [
            (name, self.type(*x[1:]), self.laid_out("n", *moves, "k" if channels else "c")),
            (constant, type, [*inner[:2], "c", *inner[2:]]),
        ]
        body = [f"%p = arith.mul{self.suffix} %a, %b", f"%r = arith.add{self.suffix} %o, %p"]
        result = self.type(*shape)
        return self.generic(inputs, self.filled(result), result, inner, body), *shape

    def clamped(self, x, *other):
        """With another tensor, their sum."""
        type, (low, high) = self.type(*x[1:]), map(self.scalar, (-9, 9))
        most, least = ("maximumf", "minimumf") if self.suffix == "f" else ("maxsi", "minsi")
        body = [f"%s = arith.add{self.suffix} %a, {'%b' if other else high}"]
        body += [f"%m = arith.{most} %s, {low}", f"%r = arith.{least} %m, {high}"]
        inputs = [(each[0], type, self.laid_out(*"nhwc")) for each in (x, *other)]
        return self.generic(inputs, self.add(f"tensor.empty() : {type}"), type, [], body), *x[1:]

    def summed(self, x):
        type, body = self.type(1, 1, x[3]), [f"%r = arith.add{self.suffix} %o, %a"]
        inputs = [(x[0], self.type(*x[1:]), self.laid_out(*"nhwc"))]
        return self.generic(inputs, self.filled(type), type, [], body, "n00c"), 1, 1, x[3]

    def block(self, x):
        pick = self.random.choice
        kind, channels, filler = pick("wwwpr"), pick([None, 1, 2, 3, 5]), pick([0, 0, 3])
        stride = pick([1, 1, 2, 3]) if min(x[1:3]) > 5 else 1
        if kind == "p":
            return self.clamped(self.window(x, 1, 1, channels or 4))
        if kind == "w":
            size, dilation = pick([1, 2, 3, 3]), pick([1, 1, 2])
            padding = pick([None, None, (0, 0), (2, 0), (0, 3)]) if min(x[1:3]) > 5 else None
            y = self.window(x, size, stride, channels, padding, dilation, filler)
            return pick([self.clamped] * 3 + [lambda y: y])(y)
        stride = stride if x[1] % stride == x[2] % stride == 0 else 1
        y = self.clamped(self.window(x, 3, stride, channels, filler=filler))
        y = self.window(y, 3, 1, x[3])
        is_plain = stride == 1 and pick([True, False])
        return self.clamped(y, x if is_plain else self.window(x, pick([1, 3]), stride, x[3]))

    @property
    def dtype(self):
        return {"f32": np.float32, "i32": np.int32, "i8": np.int8}[self.element]

    def program(self, x, y):
        """The text, and its arguments."""
        given, made, body = self.type(*x[1:]), self.type(*y[1:]), "\n  ".join(self.lines)
        text = (
            f"func.func @main({x[0]}: {given}) -> {made} {{\n  {body}\n  return {y[0]} : {made}\n}}"
        )
        shape = tuple(map(int, self.laid_out(self.batch, *x[1:])))
        return text, [self.numbers.integers(-5, 6, shape).astype(self.dtype)]


def generate(seed):
    pick = random.Random(-seed).choice
    net = Network(
        seed, pick(["i32", "f32", "i8"]), pick(["nhwc"] * 3 + ["nchw"]), pick([1, 1, 1, 2])
    )
    x = y = "%x", pick([8, 12, 12, 13, 24]), pick([6, 7, 12]), pick([1, 2, 4])
    for _ in range(pick([1, 2, 3, 4])):
        y = net.block(y)
    return net.program(x, net.summed(y) if pick([True, False, False]) else y)
