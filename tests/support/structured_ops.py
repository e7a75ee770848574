"""Random chains of structured ops with ragged, empty and dynamic sizes, for testing schedules.

Inputs are small whole numbers, so only the largest sums depend on the order of evaluation.
"""

import random
from typing import NamedTuple

import numpy as np

_DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i64": np.int64, "i8": np.int8}
_SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32, 33, 40, 64, 67)
_MOST_ITERATIONS = 40_000


class Case(NamedTuple):
    text: str
    inputs: list


class Tensor(NamedTuple):
    name: str
    shape: tuple
    type: str


class Chain:
    """Writes a function, op by op. Each op's loops are `d0`, `d1`, ... with the given sizes."""

    def __init__(self, seed, dynamic, memrefs, most=_MOST_ITERATIONS):
        self.most = most
        self.rng = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.element = self.rng.choice(["f32", "f32", "f32", "f64", "i32", "i64", "i8"])
        self.dynamic = dynamic
        self.memrefs = memrefs
        self.lines, self.parameters, self.inputs = [], [], []

    def sizes(self, count):
        sizes = [self.rng.choice(_SIZES) for _ in range(count)]
        while np.prod(sizes) > self.most:
            sizes[self.rng.randrange(count)] = self.rng.choice(_SIZES[:8])
        if count and self.rng.random() < 0.03:
            sizes[self.rng.randrange(count)] = 0
        return sizes

    def arith(self, stem):
        floats = {"add": "addf", "mul": "mulf", "sub": "subf", "max": "maximumf", "min": "minnumf"}
        integers = {"add": "addi", "mul": "muli", "sub": "subi", "max": "maxsi", "min": "minsi"}
        return f"arith.{(floats if self.element[0] == 'f' else integers)[stem]}"

    def type(self, shape):
        sizes = ("?" if self.rng.random() < self.dynamic else str(size) for size in shape)
        return f"{'memref' if self.memrefs else 'tensor'}<{'x'.join([*sizes, self.element])}>"

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def argument(self, shape):
        value = Tensor(f"%a{len(self.inputs)}", tuple(shape), self.type(shape))
        is_exclusive = self.memrefs and self.rng.random() < 0.7
        self.parameters.append(f"{value.name}: {value.type}{' {llvm.noalias}' * is_exclusive}")
        self.inputs.append(np.asarray(self.numbers.integers(-3, 4, shape), _DTYPES[self.element]))
        return value

    def empty(self, shape):
        if self.memrefs:
            return self.argument(shape)
        type = self.type(shape)
        unknown = (size for size, text in zip(shape, type[7:].split("x")) if text == "?")
        sizes = [self.emit(f"arith.constant {size} : index") for size in unknown]
        return Tensor(self.emit(f"tensor.empty({', '.join(sizes)}) : {type}"), tuple(shape), type)

    def generic(self, kinds, inputs, output, body):
        """`inputs` and `output` pair tensors with index expressions. The body ends in `%r`."""
        operands = [*inputs, output]
        loops = ", ".join(f"d{i}" for i in range(len(kinds)))
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(e)})>" for _, e in operands)
        iterators = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in kinds)
        names, types = (", ".join(value[i] for value, _ in inputs) for i in (0, 2))
        arguments = [f"%x{i}" for i in range(len(inputs))] + ["%out"]
        dest = output[0]
        text = (
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}} "
            + (f"ins({names} : {types}) " if inputs else "")
            + f"outs({dest.name} : {dest.type}) {{\n"
            + f"^bb0({', '.join(f'{name}: {self.element}' for name in arguments)}):\n"
            + "".join(f"  {line}\n" for line in body)
            + f"  linalg.yield %r : {self.element}\n}}"
        )
        if self.memrefs:
            self.lines.append(text)
            return dest
        return dest._replace(name=self.emit(f"{text} -> {dest.type}"))

    def operand(self, sizes, loops, shuffle=0.3):
        loops = list(loops)
        if self.rng.random() < shuffle:
            self.rng.shuffle(loops)
        return [sizes[loop] for loop in loops], [f"d{loop}" for loop in loops]

    def source(self, shape):
        value = self.argument(shape)
        return self.elementwise(value, keep_shape=True) if self.rng.random() < 0.15 else value

    def initial(self, shape):
        if self.rng.random() < 0.3:
            return self.argument(shape)
        dest, loops = self.empty(shape), [f"d{i}" for i in range(len(shape))]
        if self.rng.random() < 0.6:
            one = "1.0" if self.element[0] == "f" else "1"
            body = [f"%r = arith.constant {one} : {self.element}"]
            return self.generic("p" * len(shape), [], (dest, loops), body)
        bias = self.operand(shape, (i for i in range(len(shape)) if self.rng.random() < 0.5))
        value = self.generic(
            "p" * len(shape), [(self.argument(bias[0]), bias[1])], (dest, loops), []
        )
        self.lines[-1] = self.lines[-1].replace("yield %r", "yield %x0")
        return value

    def elementwise(self, value, other=None, keep_shape=False):
        rng, sizes, element = self.rng, value.shape, self.element
        loops = range(len(sizes))
        if other is None:
            shape, exprs = self.operand(sizes, (i for i in loops if rng.random() < 0.7))
            if len(shape) > 1 and 0 not in shape and rng.random() < 0.15:
                step = rng.randint(1, 4)
                shape[:2] = [shape[0] * step + shape[1] + 1]
                exprs[:2] = [f"{exprs[0]} * {step} + {exprs[1]} + 1"]
            other = self.argument(shape), exprs
        shape, exprs = self.operand(sizes, loops, 0 if keep_shape else 0.2)
        body = [f"%t = {self.arith(rng.choice(['add', 'sub', 'max', 'min']))} %x0, %x1 : {element}"]
        dest, last = self.empty(shape), "%x0"
        if sizes and rng.random() < 0.25:
            body.append(f"%i = linalg.index {rng.choice(loops)} : index")
            if element[0] == "f":
                body.append("%j = arith.index_cast %i : index to i32")
                body.append(f"%n = arith.sitofp %j : i32 to {element}")
            else:
                body.append(f"%n = arith.index_cast %i : index to {element}")
            last = "%n"
        elif rng.random() < 0.15:
            dest, last = self.argument(shape), "%out"
        if tuple(shape) == sizes and not self.memrefs and rng.random() < 0.15:
            dest = value
        body.append(f"%r = {self.arith('add')} %t, {last} : {element}")
        inputs = [(value, [f"d{i}" for i in loops]), other]
        return self.generic("p" * len(sizes), inputs, (dest, exprs), body)

    def fold(self, term):
        """Mostly an associative op; sometimes one whose order matters."""
        stem = self.rng.choice(["add", "add", "add", "max", "min", "sub"])
        operands = f"{term}, %out" if stem == "sub" or self.rng.random() < 0.3 else f"%out, {term}"
        return f"%r = {self.arith(stem)} {operands} : {self.element}"

    def reduce(self, value):
        sizes = value.shape
        kinds = [self.rng.choice("pr") for _ in sizes[1:]] + ["r"] * bool(sizes)
        if self.rng.random() < 0.4:
            self.rng.shuffle(kinds)
        shape, exprs = self.operand(sizes, (i for i, kind in enumerate(kinds) if kind == "p"), 0.1)
        read = value, [f"d{i}" for i in range(len(sizes))]
        return self.generic(kinds, [read], (self.initial(shape), exprs), [self.fold("%x0")]), exprs

    def normalize(self, value):
        return self.elementwise(value, self.reduce(value))

    def contraction(self):
        roles = self.rng.choice(
            ["mnk", "mnk", "mnk", "bmnk", "mk", "nk", "k", "mmnk", "mnkk", "bk"]
        )
        sizes = self.sizes(len(roles))
        left, right, result = (
            self.operand(
                sizes, (i for wanted in part for i, role in enumerate(roles) if role == wanted)
            )
            for part in ("bmk", "bkn", "bmn")
        )
        inputs = [(self.source(shape), exprs) for shape, exprs in (left, right)]
        kinds = ["r" if role == "k" else "p" for role in roles]
        return self.products(kinds, inputs, result)

    def products(self, kinds, inputs, result):
        body = [f"%t = {self.arith('mul')} %x0, %x1 : {self.element}", self.fold("%t")]
        return self.generic(kinds, inputs, (self.initial(result[0]), result[1]), body)

    def convolution(self):
        """Loops: height, width, filters, the window's two, and channels unless it is depthwise."""
        rng = self.rng
        height, width, filters = (max(size, 1) for size in self.sizes(3))
        sizes = [min(height, 3), width, filters, rng.randint(1, 3), rng.randint(1, 3)]
        is_depthwise, stride, dilation = rng.random() < 0.4, rng.randint(1, 3), rng.randint(1, 2)
        sizes += [] if is_depthwise else [rng.choice([1, 3, 8])]
        channel = 2 if is_depthwise else 5
        image = [
            ((sizes[i] - 1) * stride + (sizes[i + 3] - 1) * dilation + rng.randint(1, 2), e)
            for i in (0, 1)
            for e in [f"d{i} * {stride} + d{i + 3} * {dilation}"]
        ]
        channels_last = rng.random() < 0.5
        image.insert(2 * channels_last, (sizes[channel], f"d{channel}"))
        weights = [3, 4, *{channel: 0, 2: 0}] if channels_last else [*{2: 0, channel: 0}, 3, 4]
        shape, exprs = self.operand(sizes, weights, 0.1)
        inputs = [
            (self.source([size for size, _ in image]), [expr for _, expr in image]),
            (self.argument(shape), exprs),
        ]
        result = self.operand(sizes, [0, 1, 2] if channels_last else [2, 0, 1], 0)
        return self.products("ppprrr"[: len(sizes)], inputs, result)

    def finish(self, results):
        results = [] if self.memrefs else results
        names, types = (", ".join(value[i] for value in results) for i in (0, 2))
        end = f"return {names} : {types}" if results else "return"
        header = f"func.func @main({', '.join(self.parameters)}) -> ({types}) {{"
        return Case("\n".join([header, *self.lines, end, "}"]), self.inputs)


def generate(seed, dynamic=0.0, memrefs=False, most=_MOST_ITERATIONS):
    """`dynamic` is the chance that a size is left out of a type. `most` limits the iterations."""
    chain = Chain(seed, dynamic, memrefs, most)
    rng = chain.rng
    kind = rng.choice(["contraction", "contraction", "convolution", "plain", "plain"])
    if kind == "plain":
        values = [chain.normalize(chain.argument(chain.sizes(rng.randint(0, 3))))]
    else:
        values = [getattr(chain, kind)()]
    for _ in range(rng.randint(0, 2)):
        step = rng.choice([chain.elementwise, chain.elementwise, chain.normalize])
        values.append(step(values[-1]))
    if rng.random() < 0.2:
        values.append(chain.reduce(values[-1])[0])
    return chain.finish([value for value in values[:-1] if rng.random() < 0.15] + values[-1:])
