"""The state of the program generator: the text so far, the values in scope, and their sizes."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_DEPTH = 3


class Slot(NamedTuple):
    """What a tensor is like. Each size is an int, which the type shows if `static` says so, or
    the name of an index that is at least 1, or None where a block or a result takes any size."""

    sizes: tuple
    static: tuple


@dataclass(eq=False)
class Tensor:
    name: str
    slot: Slot
    type: str
    uses: int = 0

    @property
    def sizes(self):
        return self.slot.sizes

    @property
    def rank(self):
        return len(self.sizes)

    @property
    def is_known(self):
        return all(isinstance(size, int) for size in self.sizes)

    @property
    def typed(self):
        return f"{self} : {self.type}"

    def __str__(self):
        self.uses += 1
        return self.name


class Box(NamedTuple):
    """A slice as it is written, and what it selects, less the dimensions that it drops."""

    text: str
    slot: Slot


@dataclass
class Module:
    rng: object
    element: str
    steps: list
    without: frozenset
    budget: int
    functions: list = field(default_factory=list)
    callable: list = field(default_factory=list)
    numbers: object = field(default_factory=itertools.count)


def least(size):
    return size if isinstance(size, int) else 1


def count(sizes):
    return math.prod(map(least, sizes))


def join(items):
    return ", ".join(map(str, items))


def listed(values):
    """`%a, %b : t, u`"""
    return f"{join(values)} : {join(value.type for value in values)}"


class Writer:
    """Writes one function."""

    def __init__(self, module, depth=0):
        self.module, self.rng, self.element = module, module.rng, module.element
        self.is_float = self.element == "f32"
        self.depth = depth
        self.lines, self.constants, self.indent = [], {}, 1
        self.may_branch = True
        # In scope. Blanks are tensors with undefined contents, fit only to be overwritten.
        self.tensors, self.blanks, self.scalars = [], [], []
        self.indices, self.conditions = [], []

    # Choices.

    def chance(self, percent):
        return self.rng.randrange(100) >= 100 - percent

    def allows(self, feature):
        without = self.module.without
        return feature not in without and not (feature == "varying" and "dynamic" in without)

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.rng.randrange(len(items))) for _ in range(len(items))]

    def prefer_unused(self, tensors):
        """Mostly a recent value that nothing has seen, so that little of the program is dead."""
        unused = [tensor for tensor in tensors if not tensor.uses]
        return self.rng.choice(unused[-2:] if unused and self.chance(65) else tensors)

    def new_shape(self):
        rank = self.rng.choice([1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 0])
        if rank == 2 and self.chance(50):
            return (self.rng.choice([2, 3, 4]),) * 2
        return tuple(self.rng.choice([4, 2, 3, 6, 8, 1][: 7 - rank]) for _ in range(rank))

    def slot_for(self, sizes):
        hidden = self.allows("dynamic") and self.chance(20)
        shown = (isinstance(n, int) and not (hidden and self.chance(70)) for n in sizes)
        return Slot(tuple(sizes), tuple(shown))

    # Text.

    def fresh(self, stem="v", sigil="%"):
        return f"{sigil}{stem}{next(self.module.numbers)}"

    def line(self, text):
        self.lines.append("  " * self.indent + text)

    def let(self, text, stem="v"):
        name = self.fresh(stem)
        self.line(f"{name} = {text}")
        self.module.budget -= 1
        return name

    def type(self, slot, element=None):
        sizes = "".join(f"{n}x" if shown else "?x" for n, shown in zip(*slot))
        return f"tensor<{sizes}{element or self.element}>"

    def define(self, text, slot, pool=None):
        """Write an op whose result is like `slot`. `{type}` in the text stands for its type."""
        name = self.let(text.replace("{type}", self.type(slot)), "t")
        return self.add(name, slot, pool)

    def add(self, name, slot, pool=None):
        sizes = tuple(
            self.let(f"tensor.dim {name}, {self.index(axis)} : {self.type(slot)}", "size")
            if size is None
            else size
            for axis, size in enumerate(slot.sizes)
        )
        tensor = Tensor(name, Slot(sizes, slot.static), self.type(slot))
        (self.tensors if pool is None else pool).append(tensor)
        return tensor

    def parameters(self, slots):
        names = [self.fresh("a") for _ in slots]
        return names, [f"{name}: {self.type(slot)}" for name, slot in zip(names, slots)]

    def receive(self, names, slots):
        return [self.add(name, slot) for name, slot in zip(names, slots)]

    @contextlib.contextmanager
    def scope(self, indent=1, may_branch=False):
        """What is defined inside is not visible afterwards."""
        pools = (self.tensors, self.blanks, self.scalars, self.indices, self.conditions)
        lengths, could_branch = list(map(len, pools)), self.may_branch
        self.indent, self.depth, self.may_branch = self.indent + indent, self.depth + 1, may_branch
        yield
        self.indent, self.depth = self.indent - indent, self.depth - 1
        self.may_branch = could_branch
        for pool, length in zip(pools, lengths):
            del pool[length:]

    def steps(self, most):
        for _ in range(most):
            if self.module.budget > 0:
                self.rng.choice(self.module.steps)(self)

    def body(self):
        """A few steps. A region gets one even when the budget is spent, though no more regions."""
        if self.module.budget <= 0 and self.chance(60):
            self.rng.choice(self.module.steps)(self)
        self.steps(self.rng.randint(0, 3))

    @property
    def may_nest(self):
        return self.depth < MAX_DEPTH and self.module.budget > 0

    def results(self, wanted):
        unused = [tensor for tensor in self.tensors if not tensor.uses][-wanted - 1 :]
        others = [self.rng.choice(self.tensors) for _ in range(wanted - len(unused))]
        results = self.shuffled(unused + others)
        return [*results, results[0]] if self.chance(10) else results

    def finish(self, name, parameters, results):
        self.line(f"return {listed(results)}")
        header = f"func.func {name}({join(parameters)}) -> ({join(r.type for r in results)}) {{"
        constants = [f"  {name} = arith.constant {text}" for text, name in self.constants.items()]
        self.module.functions.append("\n".join([header, *constants, *self.lines, "}\n"]))

    # Scalars and indices.

    def constant(self, text, name=None):
        return self.constants.setdefault(text, name or self.fresh("k"))

    def index(self, value):
        return self.constant(f"{value} : index", f"%c{value}") if isinstance(value, int) else value

    def literal(self, value=None):
        value = self.rng.randint(-9, 30) if value is None else value
        return f"{value}.0" if self.is_float else str(value)

    def number(self, value=None):
        return self.constant(f"{self.literal(value)} : {self.element}")

    def scalar(self):
        if self.scalars and self.chance(75):
            return self.rng.choice(self.scalars[-3:])
        return self.element_of(self.tensor()) if self.chance(40) else self.number()

    def point(self, tensor):
        return f"[{join(self.index(self.below(size)) for size in tensor.sizes)}]"

    def element_of(self, tensor):
        return self.let(f"tensor.extract {tensor}{self.point(tensor)} : {tensor.type}", "s")

    def arith(self, name, a, b, type=None):
        suffix = "f" if self.is_float else "i"
        return self.let(f"arith.{name}{suffix} {a}, {b} : {type or self.element}", "s")

    def small(self, value):
        """Floats are brought back to a range in which products and their sums are exact."""
        return self.arith("rem", value, self.number(61)) if self.is_float else value

    def mix(self, values):
        """A scalar that depends on each of `values`, and on their order."""
        total, *rest = values
        for value in rest or [self.number()]:
            if self.chance(40):
                total = self.arith("mul", total, self.number(3))
            total = self.arith(self.rng.choice(["sub", "add"]), total, value)
        return self.small(total)

    def from_index(self, index):
        if not self.is_float:
            return self.let(f"arith.index_cast {index} : index to {self.element}", "s")
        integer = self.let(f"arith.index_cast {index} : index to i32", "s")
        return self.small(self.let(f"arith.sitofp {integer} : i32 to f32", "s"))

    def any_index(self):
        """An index that the compiler cannot know."""
        if self.indices and self.chance(85):
            return self.rng.choice(self.indices[-2:])
        value = self.element_of(self.tensor())
        if self.is_float:
            value = self.let(f"arith.fptosi {value} : f32 to i32", "s")
        source = "i32" if self.is_float else self.element
        value = self.let(f"arith.index_cast {value} : {source} to index", "i")
        return self.let(f"arith.andi {value}, {self.index(15)} : index", "i")

    def below(self, size):
        """An int, or the name of an index, from 0 up to `size`."""
        if size == 1 or not self.indices or self.chance(60):
            return self.rng.randrange(least(size))
        return self.let(f"arith.remui {self.any_index()}, {self.index(size)} : index", "i")

    def condition(self):
        if self.conditions and self.chance(35):
            return self.rng.choice(self.conditions)
        bit = self.let(f"arith.remui {self.any_index()}, {self.index(2)} : index", "i")
        expected = self.index(self.rng.randrange(2))
        self.conditions.append(self.let(f"arith.cmpi eq, {bit}, {expected} : index", "p"))
        return self.conditions[-1]

    def size_value(self, size):
        """An index that holds `size`, read from a tensor that hides it if there is one."""
        for tensor in self.tensors if isinstance(size, int) else ():
            for axis, (own, shown) in enumerate(zip(*tensor.slot)):
                if own == size and not shown and self.chance(60):
                    return self.let(f"tensor.dim {tensor.name}, {self.index(axis)} : {tensor.type}")
        return self.index(size)

    def dynamic_sizes(self, slot):
        return join(self.size_value(size) for size, shown in zip(*slot) if not shown)

    # Tensors.

    def tensor(self, accept=lambda tensor: True):
        """A tensor in scope that passes the test, or None."""
        found = [tensor for tensor in self.tensors if accept(tensor)]
        return self.prefer_unused(found) if found else None

    def sized(self, sizes):
        """A tensor of these sizes: one in scope, a slice of one, or a new one."""
        found = self.tensor(lambda tensor: tensor.sizes == sizes)
        if found and self.chance(90):
            return found
        larger = self.tensor(lambda tensor: tensor.rank and self.can_hold(tensor, sizes))
        if larger and self.chance(80):
            return self.extract(larger, self.box_of(larger, sizes))
        return self.filled(self.blank(sizes))

    def filled(self, tensor):
        fill = f"linalg.fill ins({self.scalar()} : {self.element}) outs({tensor.typed})"
        return self.define(fill + " -> {type}", tensor.slot)

    def blank(self, sizes):
        found = [blank for blank in self.blanks if blank.sizes == sizes]
        if found and self.chance(75):
            return self.rng.choice(found)
        slot = self.slot_for(sizes)
        allocates = self.allows("alloc_tensor") and self.chance(15)
        name = "bufferization.alloc_tensor" if allocates else "tensor.empty"
        return self.define(f"{name}({self.dynamic_sizes(slot)}) : {{type}}", slot, self.blanks)

    def destination(self, sizes):
        """Somewhere to write every element."""
        return self.blank(sizes) if self.chance(40) else self.sized(sizes)

    def cast(self, tensor, slot):
        slot = Slot(tensor.sizes, slot.static)
        if slot == tensor.slot:
            return tensor
        return self.define(f"tensor.cast {tensor.typed} to {{type}}", slot)

    def supply(self, slot):
        """A tensor of exactly the slot's type."""
        if None not in slot.sizes:
            return self.cast(self.sized(slot.sizes), slot)

        def fits(tensor):
            same = (wanted in (None, size) for wanted, size in zip(slot.sizes, tensor.sizes))
            return tensor.rank == len(slot.sizes) and all(same)

        sizes = tuple(size or self.rng.randint(1, 4) for size in slot.sizes)
        return self.cast(self.tensor(fits) or self.sized(sizes), slot)

    # Slices.

    def can_hold(self, tensor, sizes):
        extra = tensor.rank - len(sizes)
        return extra >= 0 and all(
            size == own or (isinstance(size, int) and size <= least(own))
            for size, own in zip(sizes, tensor.sizes[extra:])
        )

    def box_of(self, tensor, sizes):
        """A slice of these sizes, somewhere in `tensor`, that drops leading dimensions."""
        extra = tensor.rank - len(sizes)
        return self._box(tensor, [1] * extra + list(sizes), range(extra))

    def any_box(self, tensor):
        sizes = [
            size if self.chance(30) else self.rng.randint(1, max(least(size) - 1, 1))
            for size in tensor.sizes
        ]
        if (
            self.allows("varying")
            and isinstance(sizes[0], int)
            and sizes[0] > 1
            and self.chance(12)
        ):
            return self._varying_box(tensor, sizes)
        dropped = [axis for axis, size in enumerate(sizes) if size == 1 and self.chance(50)]
        return self._box(tensor, sizes, dropped)

    def _varying_box(self, tensor, sizes):
        """All rows from one that is chosen at run time."""
        start = self.let(f"arith.remui {self.any_index()}, {self.index(sizes[0])} : index", "i")
        rows = self.let(f"arith.subi {self.index(sizes[0])}, {start} : index", "size")
        return self.rows(tensor, 0, start, rows)

    def rows(self, tensor, axis, start, size):
        """The slice that is whole along every other axis."""
        sizes = [size if n == axis else own for n, own in enumerate(tensor.sizes)]
        offsets = [start if n == axis else 0 for n in range(tensor.rank)]
        slot = Slot(tuple(sizes), tuple(isinstance(size, int) for size in sizes))
        return Box(f"[{join(offsets)}] [{join(sizes)}] [{join([1] * tensor.rank)}]", slot)

    def _box(self, tensor, sizes, dropped):
        static = [
            shown or axis in dropped for axis, shown in enumerate(self.slot_for(sizes).static)
        ]
        offsets, strides = [], []
        for size, own in zip(sizes, tensor.sizes):
            room = 0 if size == own else least(own) - size
            stride = 1 + self.rng.randint(0, room // (size - 1)) if room and size > 1 else 1
            offsets.append(self.below(1 + room - (least(size) - 1) * (stride - 1)))
            strides.append(self.index(stride) if self.chance(4) else stride)
        spelled = [size if shown else self.size_value(size) for size, shown in zip(sizes, static)]
        kept = [axis for axis in range(tensor.rank) if axis not in dropped]
        slot = Slot(tuple(sizes[axis] for axis in kept), tuple(static[axis] for axis in kept))
        return Box(f"[{join(offsets)}] [{join(spelled)}] [{join(strides)}]", slot)

    def extract(self, tensor, box, pool=None):
        text = f"tensor.extract_slice {tensor}{box.text} : {tensor.type} to {{type}}"
        return self.define(text, box.slot, pool)

    def insertion(self, source, destination, box):
        source = self.cast(source, box.slot)
        return f"{source} into {destination}{box.text} : {source.type} into {destination.type}"

    def insert(self, source, destination, box, pool=None):
        text = f"tensor.insert_slice {self.insertion(source, destination, box)}"
        return self.define(text, destination.slot, pool)
