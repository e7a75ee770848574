"""Sums of integer products as importers leave them, on values at the ends of their ranges."""

import itertools
from typing import NamedTuple

import numpy as np

# The loops of the input, the weights and the result. `{s}` is the stride and `{d}` the dilation.
FORMS = {
    "product": ("m,k", "k,f", "m,f"),
    "transposed": ("m,k", "f,k", "m,f"),
    "columns": ("k,m", "f,k", "f,m"),
    "batch": ("g,m,k", "g,f,k", "g,m,f"),
    "nhwc": ("y*{s}+i*{d},m*{s}+j*{d},k", "f,i,j,k", "y,m,f"),
    "nchw": ("k,y*{s}+i*{d},m*{s}+j*{d}", "f,k,i,j", "f,y,m"),
    "grouped": ("y*{s}+i*{d},m*{s}+j*{d},g,k", "g,f,i,j,k", "y,m,g,f"),
    "joined": ("y*{s}+i*{d},m*{s}+j*{d},g*{k}+k", "g*{f}+f,i,j,k", "y,m,g,f"),
    "depthwise": ("y*{s}+i*{d},m*{s}+j*{d},f", "i,j,f", "y,m,f"),
}
# The stored type, the least and the greatest value.
VALUES = {
    "s8": (np.int8, -128, 127),
    "u8": (np.uint8, 0, 255),
    "s7": (np.int8, -64, 64),
    "bell": (np.int8, -64, 64),  # Few are large.
    "s4": (np.int8, -8, 7),
    "s16": (np.int16, -32768, 32767),
}
_REQUANTIZE = """
    %float = arith.sitofp %sum : {total} to f32
    %scaled = arith.mulf %float, %scale : f32
    %whole = math.roundeven %scaled : f32
    %zero = arith.constant 3.0 : f32
    %least = arith.constant {least}.0 : f32
    %most = arith.constant {most}.0 : f32
    %moved = arith.addf %whole, %zero : f32
    %above = arith.maximumf %moved, %least : f32
    %within = arith.minimumf %above, %most : f32
    %byte = arith.fpto{sign}i %within : f32 to i8
    linalg.yield %byte : i8"""


def _type(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def _constant(array, element):
    return f'arith.constant dense<"0x{array.tobytes().hex()}"> : {_type(array.shape, element)}'


class Layer(NamedTuple):
    form: str
    inputs: str = "u8"
    weights: str = "s8"
    m: int = 7
    k: int = 22
    f: int = 35
    stride: int = 1
    dilation: int = 1
    is_constant: bool = True
    requantizes: bool = False
    total: str = "i32"
    open: str = ""  # The loops whose sizes are dynamic.

    def build(self, seed=0):
        """The text, its arguments and its result."""
        rng = np.random.default_rng(seed)
        sizes = {"g": 2, "y": 3, "m": self.m, "f": self.f, "i": 2, "j": 3, "k": self.k}
        maps = [
            map.format(s=self.stride, d=self.dilation, **sizes).split(",")
            for map in FORMS[self.form]
        ]
        sizes = {loop: n for loop, n in sizes.items() if loop in "".join(itertools.chain(*maps))}
        last = {loop: n - 1 for loop, n in sizes.items()}
        shapes = [[eval(expr, {}, last) + 1 for expr in map] for map in maps]
        x, w = (_extremes(rng, *pair) for pair in zip((self.inputs, self.weights), shapes))
        grid = dict(zip(sizes, np.indices(sizes.values(), sparse=True)))
        left, right = (
            array.astype(np.int64)[tuple(eval(expr, {}, grid) for expr in map)]
            for array, map in zip((x, w), maps)
        )
        loops = "".join(sizes)
        sums = np.einsum(f"{loops}->{''.join(maps[2])}", left * right).astype(
            f"int{self.total[1:]}"
        )
        scale = (rng.random(self.f) * 200 / max(np.abs(sums).max(), 1) * 2).astype(np.float32)
        arguments = [array.view(f"i{array.itemsize}") for array in (x, w)]
        text = self._text(maps, sizes, shapes, arguments, scale)
        if self.requantizes:
            spread = scale.reshape([-1 if loop == "f" else 1 for loop in maps[2]])
            type, least, most = VALUES["u8" if self.inputs == "u8" else "s8"]
            whole = np.rint(sums.astype(np.float32) * spread) + 3
            sums = np.clip(whole, least, most).astype(type).view(np.int8)
        return text, arguments[: 2 - self.is_constant], sums

    def _text(self, maps, sizes, shapes, arrays, scale):
        total, loops = self.total, ",".join(sizes)
        left, right = (f"i{8 * array.itemsize}" for array in arrays)
        shapes = [
            ["?" if expr in self.open else n for expr, n in zip(*pair)]
            for pair in zip(maps, shapes)
        ]
        x, w, sums = map(_type, shapes, (left, right, total))
        result = _type(shapes[2], "i8") if self.requantizes else sums
        extents = []
        for loop in (loop for loop in maps[2] if loop in self.open):
            name, type, axes = ("x", x, maps[0]) if loop in maps[0] else ("w", w, maps[1])
            extents.append((loop, f"tensor.dim %{name}, %c{axes.index(loop)} : {type}"))
        blank = f"tensor.empty({', '.join(f'%{loop}' for loop, _ in extents)})"
        listed = ", ".join(f"affine_map<({loops}) -> ({','.join(map)})>" for map in maps)
        kinds = ", ".join('"parallel"' if loop in maps[2] else '"reduction"' for loop in sizes)
        signs = ["u" if kind[0] == "u" else "s" for kind in (self.inputs, self.weights)]
        lines = [
            f"func.func @main(%x: {x}{'' if self.is_constant else f', %w: {w}'}) -> {result} {{",
            f"%w = {_constant(arrays[1], right)}" if self.is_constant else "",
            *(f"%c{axis} = arith.constant {axis} : index" for axis in range(3)),
            *(f"%{loop} = {size}" for loop, size in extents),
            f"""%none = arith.constant 0 : {total}
            %blank = {blank} : {sums}
            %zeros = linalg.fill ins(%none : {total}) outs(%blank : {sums}) -> {sums}
            %sums = linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}}
                ins(%x, %w : {x}, {w}) outs(%zeros : {sums}) {{
              ^bb0(%a: {left}, %b: {right}, %sum: {total}):
                %left = arith.ext{signs[0]}i %a : {left} to {total}
                %right = arith.ext{signs[1]}i %b : {right} to {total}
                %term = arith.muli %left, %right : {total}
                %next = arith.addi %sum, %term : {total}
                linalg.yield %next : {total}
            }} -> {sums}""",
        ]
        if self.requantizes:
            axes = ",".join(maps[2])
            listed = ", ".join(f"affine_map<({axes}) -> ({each})>" for each in (axes, "f", axes))
            kinds = ", ".join(['"parallel"'] * len(maps[2]))
            _, least, most = VALUES[f"{signs[0]}8"]
            lines.append(f"""%scales = {_constant(scale, "f32")}
            %empty = {blank} : {result}
            %bytes = linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}}
                ins(%sums, %scales : {sums}, {_type(scale.shape, "f32")}) outs(%empty : {result}) {{
              ^bb0(%sum: {total}, %scale: f32, %old: i8):
              {_REQUANTIZE.format(total=total, least=least, most=most, sign=signs[0])}
            }} -> {result}""")
        lines.append(f"return %{'bytes' if self.requantizes else 'sums'} : {result}\n}}")
        return "\n".join(lines)


def _extremes(rng, kind, shape):
    """Most are the least or the greatest, so that neighbouring products are both large."""
    type, least, most = VALUES[kind]
    if kind == "bell":
        weights = rng.normal(0, 19, shape).clip(least, most).astype(type)
        weights.reshape(-1)[:24] = most
        return weights
    if kind == "u8" and rng.random() < 0.5:
        return np.where(rng.random(shape) < 0.9, most, least).astype(type)
    ends = rng.choice([least, most], shape)
    return np.where(rng.random(shape) < 0.7, ends, rng.integers(least, most, shape)).astype(type)


def random_layer(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    form, inputs, is_constant = pick(*FORMS), pick("u8", "u8", "s8", "s8", "s16"), pick(1, 1, 0)
    requantizes = pick(False, True)
    may_open = "m" + "k" * (not is_constant) + "f" * (not is_constant and not requantizes)
    is_product = "*" not in FORMS[form][0]
    return Layer(
        form,
        inputs,
        pick("s8", "s8", "s7", "s7", "bell", "bell", "s4", "u8", "s16"),
        pick(1, 2, 3, 7, 13, 24),
        pick(1, 2, 3, 4, 5, 16, 23, 70, 129),
        pick(1, 3, 8, 17, 32, 50, 96),
        pick(1, 2),
        pick(1, 1, 2),
        bool(is_constant),
        requantizes,
        pick("i32", "i64") if inputs == "s16" else "i32",
        "".join(loop for loop in may_open if is_product and pick(0, 0, 1)),
    )
