"""Padded layers with integer epilogues, as microcontrollers run them, on extreme values."""

from typing import NamedTuple

import numpy as np

from insitu import interpret
from insitu.syntax import parse_module

from .emulated import compile_for
from .integer_layers import _constant, _extremes, _type

# The loops of the input's channel and of the weights, and the body.
_PRODUCT = """%w = arith.extsi %b : i8 to i32
    %term = arith.muli %x, %w : i32
    %next = arith.addi %sum, %term : i32"""
_FORMS = {
    "conv": ("k", "f,i,j,k", _PRODUCT),
    "depthwise": ("f", "i,j,f", _PRODUCT),
    "sum": ("f", "i,j", "%next = arith.addi %sum, %x : i32"),
    "max": ("f", "i,j", "%next = arith.maxsi %sum, %x : i32"),
}
_REQUANTIZE = """%biased = arith.addi %sum, %bias : i32
    %left = arith.extsi %biased : i32 to i64
    %right = arith.extsi {multiplier} : i32 to i64
    %product = arith.muli %left, %right : i64
    %high = arith.shrsi %product, %c32 : i64
    %word = arith.trunci %high : i64 to i32
    %scaled = arith.shrsi %word, {shift} : i32
    %above = arith.maxsi %scaled, %least : i32
    %within = arith.minsi %above, %most : i32
    %byte = arith.trunci %within : i32 to i8"""
_EPILOGUES = {
    "channels": _REQUANTIZE.format(multiplier="%multiplier", shift="%shift"),
    "uniform": _REQUANTIZE.format(multiplier="%uniform", shift="%nine"),
    "residual": """%low = arith.trunci %sum : i32 to i8
    %byte = arith.addi %low, %other : i8""",
    "index": """%column = linalg.index 1 : index
    %number = arith.index_cast %column : index to i32
    %moved = arith.addi %sum, %number : i32
    %byte = arith.trunci %moved : i32 to i8""",
}


class Layer(NamedTuple):
    form: str
    image: tuple[int, int, int]
    channels: int = 0  # Of a convolution's result.
    window: tuple[int, int] = (1, 1)
    low: tuple[int, int] = (0, 0)
    high: tuple[int, int] = (0, 0)
    stride: int = 1
    dilation: int = 1
    inputs: str = "s8"
    epilogue: str | None = "channels"
    is_late: bool = False  # Whether the amounts of padding are known only at run time.
    bits: int = 8  # That the weights need.

    def build(self, name, rng):
        """A function, and its arguments."""
        s, d, (channel, taps, body) = self.stride, self.dilation, _FORMS[self.form]
        padded = [n + a + b for n, a, b in zip(self.image, (*self.low, 0), (*self.high, 0))]
        sizes = dict(zip("ijk", (*self.window, self.image[2])), f=self.channels or self.image[2])
        shape = [(n - d * (k - 1) - 1) // s + 1 for n, k in zip(padded, self.window)] + [sizes["f"]]
        weights = _extremes(rng, "s8", [sizes[loop] for loop in taps.split(",")])
        weights >>= 8 - self.bits
        image, sums, result = _type(self.image, "i8"), _type(shape, "i32"), _type(shape, "i8")
        loops = "y,x,f,i,j" + ",k" * (channel == "k")
        maps = (f"y*{s}+i*{d},x*{s}+j*{d},{channel}", taps, "y,x,f")
        amounts = [
            ", ".join(f"%{side}{axis}" if self.is_late else str(n) for axis, n in enumerate(ends))
            for side, ends in (("low", self.low), ("high", self.high))
        ]
        text = f"""%weights = {_constant(weights, "i8")}
          %filling = arith.constant {rng.choice([-128, 127, 5])} : i8
          %start = arith.constant {rng.choice([0, -77])} : i32
          %padded = tensor.pad %image low[{amounts[0]}, 0] high[{amounts[1]}, 0] {{
            ^bb0(%i: index, %j: index, %k: index): tensor.yield %filling : i8
          }} : {image} to {_type(padded, "i8")}
          %blank = tensor.empty() : {sums}
          %first = linalg.fill ins(%start : i32) outs(%blank : {sums}) -> {sums}
          %sums = linalg.generic {_traits(loops, maps)} ins(%padded, %weights :
              {_type(padded, "i8")}, {_type(weights.shape, "i8")}) outs(%first : {sums}) {{
            ^bb0(%a: i8, %b: i8, %sum: i32):
              %x = arith.ext{self.inputs[0]}i %a : i8 to i32
              {body}
              linalg.yield %next : i32
          }} -> {sums}
          """
        text += self._epilogue(shape, rng) if self.epilogue else f"return %sums : {sums}"
        arguments = [_extremes(rng, self.inputs, self.image), _extremes(rng, "s8", shape)]
        late = "%low0: index, %low1: index, %high0: index, %high1: index"
        head = f"@{name}(%image: {image}, %beside: {result}, {late})"
        function = f"func.func private {head} -> {result if self.epilogue else sums} {{ {text} }}"
        return function, [*(a.view(np.int8) for a in arguments), *self.low, *self.high]

    def _epilogue(self, shape, rng):
        sums, result, row = _type(shape, "i32"), _type(shape, "i8"), _type(shape[2:], "i32")
        ranges = {"biases": (-9000, 9000), "multipliers": (1 << 30, 1 << 31), "shifts": (0, 11)}
        tables = [
            f"%{name} = {_constant(rng.integers(*ends, shape[2], np.int32), 'i32')}"
            for name, ends in ranges.items()
        ]
        maps = ("y,x,f", "f", "f", "f", "y,x,f", "y,x,f")
        return f"""{" ".join(tables)}
          %c32 = arith.constant 32 : i64
          %uniform = arith.constant 2147483647 : i32
          %nine = arith.constant 9 : i32
          %least = arith.constant -128 : i32
          %most = arith.constant 127 : i32
          %empty = tensor.empty() : {result}
          %bytes = linalg.generic {_traits("y,x,f", maps)}
              ins(%sums, %biases, %multipliers, %shifts, %beside :
              {sums}, {row}, {row}, {row}, {result}) outs(%empty : {result}) {{
            ^bb0(%sum: i32, %bias: i32, %multiplier: i32, %shift: i32, %other: i8, %old: i8):
              {_EPILOGUES[self.epilogue]}
              linalg.yield %byte : i8
          }} -> {result}
          return %bytes : {result}"""


def _traits(loops, maps):
    listed = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in maps)
    kinds = ('"parallel"' if loop in "yxf" else '"reduction"' for loop in loops.split(","))
    return f"{{indexing_maps = [{listed}], iterator_types = [{', '.join(kinds)}]}}"


def program_of(layers, seed=0):
    """One `main` that runs them all, and its arguments."""
    rng = np.random.default_rng(seed)
    functions, calls, parameters, results, arguments = ([] for _ in range(5))
    for number, layer in enumerate(layers):
        function, own = layer.build(f"layer{number}", rng)
        types = [_type(a.shape, "i8") if isinstance(a, np.ndarray) else "index" for a in own]
        names = [f"%a{number}_{position}" for position in range(len(own))]
        result = function.split(" -> ", 1)[1].split()[0]
        call = f"call @layer{number}({', '.join(names)}) : ({', '.join(types)}) -> {result}"
        functions.append(function)
        calls.append(f"%r{number} = {call}")
        results.append(result)
        parameters += map(": ".join, zip(names, types))
        arguments += own
    types, names = ", ".join(results), ", ".join(f"%r{n}" for n in range(len(layers)))
    main = [f"func.func @main({', '.join(parameters)}) -> ({types}) {{", *calls]
    return "\n".join([*functions, *main, f"return {names} : {types} }}"]), arguments


def check_layers(layers, target, seed=0, **options):
    text, arguments = program_of(layers, seed)
    wanted = interpret.run(parse_module(text), "main", arguments)
    results = compile_for(target, text, **options)(*arguments)
    for layer, got, want in zip(layers, results, wanted, strict=True):
        np.testing.assert_array_equal(got, want, err_msg=f"{layer} on {target}")


def random_layer(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    form, dilation = pick("conv", "conv", "conv", *_FORMS), pick(1, 1, 1, 2)
    window = pick((1, 1), (1, 1), (3, 3), (3, 3), (2, 4), (1, 5), (2, 1), (1, 9))
    reach = [dilation * (size - 1) for size in window]
    low, high = (tuple(pick(0, n // 2, n // 2, n + 1) for n in reach) for _ in range(2))
    if rng.random() < 0.3:
        low = high = (0, 0)
    least = [max(n + 1 - a - b, 1) for n, a, b in zip(reach, low, high)]
    image = least[0] + pick(0, 1, 2), least[1] + pick(0, 1, 4, 10), pick(1, 3, 4, 8, 16, 21, 32)
    rest = pick(1, 1, 2), dilation, pick("s8", "s8", "u8"), pick(None, "channels", *_EPILOGUES)
    channels = pick(1, 2, 5, 8, 11) * (form == "conv")
    return Layer(form, image, channels, window, low, high, *rest, pick(False, False, False, True))
