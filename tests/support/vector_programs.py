"""Random functions of a few vector ops, with masks, unit dimensions and scalable dimensions.

Inputs are small whole numbers, so no result depends on the order of evaluation. Vectors come and go
through tensors, which lets the same function run natively.
"""

import random
from typing import NamedTuple

import numpy as np

_DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i8": np.int8}
_NARROW = {"f32": "f16", "i32": "i8"}
_UNIT = (1, False)


class Vector(NamedTuple):
    name: str
    dims: tuple  # Pairs of a size and whether it is scalable. A scalar has none.
    element: str

    @property
    def type(self):
        return spell(self.dims, self.element)


def spell(dims, element):
    sizes = "".join(f"[{size}]x" if flag else f"{size}x" for size, flag in dims)
    return f"vector<{sizes}{element}>" if dims else element


def _map(count, results):
    names = ("0" if axis is None else f"d{axis}" for axis in results)
    return f"affine_map<({', '.join(f'd{i}' for i in range(count))}) -> ({', '.join(names)})>"


class Writer:
    def __init__(self, seed, vscale):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.vscale, self.element = vscale, self.rng.choice(["f32", "i32"])
        self.scalable = self.rng.choice([0, 0.3, 0.6])
        self.lines, self.parameters, self.inputs, self.results = [], [], [], []

    def emit(self, text, dims=(), element="index"):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return Vector(f"%v{len(self.lines) - 1}", tuple(dims), element)

    def argument(self, type, array):
        self.parameters.append(f"%a{len(self.inputs)}: {type}")
        self.inputs.append(array)
        return f"%a{len(self.inputs) - 1}"

    def dims(self, count):
        rng = self.rng
        return [(rng.choice([1, 1, 2, 3, 4]), rng.random() < self.scalable) for _ in range(count)]

    def lanes(self, dims):
        return [size * self.vscale if flag else size for size, flag in dims]

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def index(self, number):
        if self.rng.random() < 0.5:
            return self.argument("index", np.int64(number))
        return self.emit(f"arith.constant {number} : index").name

    def array(self, shape, element, kind="tensor", dynamic=0.0):
        sizes = ("?" if self.rng.random() < dynamic else str(size) for size in shape)
        type = f"{kind}<{'x'.join([*sizes, element])}>"
        values = np.asarray(self.numbers.integers(-3, 4, shape), _DTYPES[element])
        return self.argument(type, values), type

    def origin(self, dims):
        return ", ".join([self.emit("arith.constant 0 : index").name] * len(dims))

    def loaded(self, dims, element=None):
        element = element or self.element
        if not dims:
            scalar = _DTYPES[element](self.rng.randint(-3, 3))
            return Vector(self.argument(element, scalar), (), element)
        (base, type), padding = self.array(self.lanes(dims), element), self.loaded((), element)
        read = f"vector.transfer_read {base}[{self.origin(dims)}], {padding.name}"
        return self.emit(f"{read} : {type}, {spell(dims, element)}", dims, element)

    def keep(self, value):
        if not value.dims:
            self.results.append((value.name, value.type))
            return
        base, type = self.array(self.lanes(value.dims), value.element)
        write = f"vector.transfer_write {value.name}, {base}[{self.origin(value.dims)}]"
        self.results.append((self.emit(f"{write} : {value.type}, {type}").name, type))

    def mask(self, dims):
        type, rng = spell(dims, "i1"), self.rng
        if rng.random() < 0.2:
            sizes = [size if flag else rng.randint(1, size) for size, flag in dims]
            return self.emit(f"vector.constant_mask {sizes} : {type}", dims, "i1")
        if rng.random() < 0.3:
            left, right = (self.loaded(dims, "i32") for _ in range(2))
            return self.emit(f"arith.cmpi sle, {left.name}, {right.name} : {left.type}", dims, "i1")
        ends = [rng.choice([-1, 1, n - 1, n - 1, n, n, n + 1]) for n in self.lanes(dims)]
        return self.emit(
            f"vector.create_mask {', '.join(map(self.index, ends))} : {type}", dims, "i1"
        )

    def maskable(self, text, space, dims):
        if self.rng.random() < 0.5:
            mask = self.mask(space)
            types = f"{mask.type} -> {spell(dims, self.element)}"
            text = f"vector.mask {mask.name} {{ {text} }} : {types}"
        return self.emit(text, dims, self.element)

    def kind(self):
        others = ["maximumf", "minnumf"] if self.element == "f32" else ["maxsi", "minui", "xor"]
        return self.rng.choice(["add", "add", "add", *others])

    def arith(self, stem, left, right):
        text = f"arith.{stem}{self.element[0]} {left.name}, {right.name} : {left.type}"
        return self.emit(text, left.dims, left.element)

    def value(self, dims, depth=2):
        """A vector that is loaded, or rearranged or computed from others."""
        ways = [self._transposed, self._broadcast, self._reshaped, self._computed, self._extended]
        ways += [self._chosen, self._row, self.read]
        if not dims or not depth or self.rng.random() < 0.25:
            return self.loaded(dims)
        return self.rng.choice(ways)(list(dims), depth - 1)

    def _converted(self, name, source, dims, extra=""):
        types = f"{source.type} to {spell(dims, self.element)}"
        return self.emit(f"{name} {source.name}{extra} : {types}", dims, self.element)

    def _transposed(self, dims, depth):
        order = self.shuffled(range(len(dims)))
        source = self.value([dims[order.index(axis)] for axis in range(len(dims))], depth)
        return self._converted("vector.transpose", source, dims, f", {order}")

    def _broadcast(self, dims, depth):
        rest = dims[self.rng.randint(0, len(dims)) :]
        source = self.value([_UNIT if self.rng.random() < 0.2 else dim for dim in rest], depth)
        return self._converted("vector.broadcast", source, dims)

    def _reshaped(self, dims, depth):
        other = [dim for dim in dims if dim != _UNIT] or [_UNIT]
        if len(other) > 1 and not other[-2][1]:
            other[-2:] = [(other[-2][0] * other[-1][0], other[-1][1])]
        other.insert(self.rng.randint(0, len(other)), _UNIT)
        return self._converted("vector.shape_cast", self.value(other, depth), dims)

    def _computed(self, dims, depth):
        stem = self.rng.choice(["add", "mul", "sub"])
        return self.arith(stem, self.value(dims, depth), self.value(dims, depth))

    def _extended(self, dims, depth):
        name = "arith.extf" if self.element == "f32" else "arith.extsi"
        return self._converted(name, self.loaded(dims, _NARROW[self.element]), dims)

    def _chosen(self, dims, depth):
        mask, left, right = self.mask(dims), self.value(dims, depth), self.loaded(dims)
        text = f"arith.select {mask.name}, {left.name}, {right.name} : {mask.type}, {left.type}"
        return self.emit(text, dims, self.element)

    def _row(self, dims, depth):
        whole = self.value([(2, False), *dims], depth)
        types = f"{spell(dims, self.element)} from {whole.type}"
        return self.emit(f"vector.extract {whole.name}[1] : {types}", dims, self.element)

    def _place(self, dims, broadcasts):
        """The base of a transfer, its indices, its attributes, and the dimensions of its mask."""
        rng, rank = self.rng, len(dims) + self.rng.randint(0, 1)
        axes = list(range(rank - len(dims), rank))
        if rng.random() < 0.5:
            axes = self.shuffled(range(rank))[: len(dims)]
        axes = [None if broadcasts and rng.random() < 0.2 else axis for axis in axes]
        starts = [rng.choice([0, 0, 1]) for _ in range(rank)]
        shape, flags = [start + 1 for start in starts], []
        for axis, lanes in zip(axes, self.lanes(dims)):
            flags.append("true" if axis is None or rng.random() < 0.6 else "false")
            if axis is not None:
                shape[axis] += lanes - 1 + rng.randint(-(flags[-1] == "false"), 1)
        base, type = self.array(shape, self.element, rng.choice(["tensor", "memref"]), 0.3)
        attributes = f"{{in_bounds = [{', '.join(flags)}], permutation_map = {_map(rank, axes)}}}"
        space = [dims[axes.index(axis)] for axis in range(rank) if axis in axes]
        return f"{base}[{', '.join(map(self.index, starts))}]", type, attributes, space

    def read(self, dims, depth=0):
        (place, type, attributes, space), padding = self._place(dims, True), self.loaded(())
        is_operand = space and self.rng.random() < 0.3
        operands = f"{place}, {padding.name}" + (f", {self.mask(space).name}" if is_operand else "")
        text = f"vector.transfer_read {operands} {attributes} : {type}, {spell(dims, self.element)}"
        if is_operand or not space:
            return self.emit(text, dims, self.element)
        return self.maskable(text, space, dims)

    def write(self):
        value, choice = self.value(self.dims(self.rng.randint(1, 3))), self.rng.randrange(3)
        place, type, attributes, space = self._place(value.dims, False)
        mask, is_tensor = self.mask(space), type.startswith("tensor")
        operands = f"{value.name}, {place}" + f", {mask.name}" * (choice == 1)
        text = f"vector.transfer_write {operands} {attributes} : {value.type}, {type}"
        if choice == 2:
            text = f"vector.mask {mask.name} {{ {text} }} : {mask.type}" + f" -> {type}" * is_tensor
        if is_tensor:
            self.results.append((self.emit(text).name, type))
        else:
            self.lines.append(text)

    def contraction(self):
        roles = self.shuffled(
            self.rng.choice(["mnk", "mnk", "bmnk", "mk", "k", "mnkk", "mmnk", "bk"])
        )
        space = self.dims(len(roles))
        axes = [
            self.shuffled([i for i, role in enumerate(roles) if role in part])
            for part in ("bmk", "bkn", "bmn")
        ]
        left, right, acc = (self.value([space[i] for i in own]) for own in axes)
        maps = ", ".join(_map(len(roles), own) for own in axes)
        kinds = ", ".join('"reduction"' if role == "k" else '"parallel"' for role in roles)
        text = (
            f"vector.contract {{indexing_maps = [{maps}], iterator_types = [{kinds}], "
            f"kind = #vector.kind<{self.kind()}>}} {left.name}, {right.name}, {acc.name} "
            f": {left.type}, {right.type} into {acc.type}"
        )
        self.keep(self.maskable(text, space, acc.dims))

    def reduction(self):
        space = self.dims(self.rng.randint(1, 3))
        reduced = sorted(self.shuffled(range(len(space)))[: self.rng.randint(1, len(space))])
        terms = self.arith("mul", self.value(space), self.value(space))
        acc = self.loaded([dim for axis, dim in enumerate(space) if axis not in reduced])
        text = f"vector.multi_reduction <{self.kind()}>, {terms.name}, {acc.name} {reduced}"
        self.keep(self.maskable(f"{text} : {terms.type} to {acc.type}", space, acc.dims))

    def outer_product(self):
        space = sorted(self.dims(self.rng.randint(1, 2)), key=lambda dim: dim[1])
        left, right, acc = self.value(space[:1]), self.value(space[1:]), self.value(space)
        text = f"vector.outerproduct {left.name}, {right.name}, {acc.name}"
        text += f" {{kind = #vector.kind<{self.kind()}>}} : {left.type}, {right.type}"
        self.keep(self.maskable(text, space, space))

    def scan(self):
        rest = self.dims(self.rng.randint(1, 2))
        axis = self.rng.randint(0, len(rest))
        source = self.value([*rest[:axis], (self.rng.randint(1, 3), False), *rest[axis:]])
        first, inclusive = self.loaded(rest), self.rng.choice(["true", "false"])
        name = f"%v{len(self.lines)}"
        self.lines.append(
            f"{name}:2 = vector.scan <{self.kind()}>, {source.name}, {first.name} "
            f"{{inclusive = {inclusive}, reduction_dim = {axis}}} : {source.type}, {first.type}"
        )
        self.keep(source._replace(name=f"{name}#0"))
        self.keep(first._replace(name=f"{name}#1"))


def generate(seed, vscale):
    """The text of a function `main`, and its inputs at this `vscale`."""
    writer = Writer(seed, vscale)
    ways = [writer.contraction, writer.reduction, writer.write] * 2
    writer.rng.choice([*ways, writer.outer_product, writer.scan])()
    names, types = (", ".join(result[i] for result in writer.results) for i in (0, 1))
    header = f"func.func @main({', '.join(writer.parameters)}) -> ({types}) {{"
    end = f"return {names} : {types}" if names else "return"
    return "\n".join([header, *writer.lines, end, "}"]), writer.inputs
