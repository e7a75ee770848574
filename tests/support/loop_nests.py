"""Random nests of loops over memrefs, with dependences, conditions and reductions.

All arithmetic is exact in any order: on integers it wraps, and floats stay small whole numbers.
"""

import itertools
import random
from typing import NamedTuple

import numpy as np

import insitu
from insitu import interpret
from insitu.syntax import parse_module

ELEMENTS = {"i32": np.int32, "i64": np.int64, "i16": np.int16, "f64": np.float64}
SIDE = 48  # Of each array. Counters stay in [2, 22), so that `2 * i + 2` and `SIDE - 1 - i` fit.


class Case(NamedTuple):
    text: str
    ranks: list[int]
    element: str
    count: int  # The last argument: a bound that the compiler does not know.

    def arguments(self, seed, overlap):
        """Views of one pool, which is returned too."""
        rng, sizes = np.random.default_rng(seed), [SIDE**rank for rank in self.ranks]
        pool = rng.integers(-3, 4, sum(sizes) + 8).astype(ELEMENTS[self.element])
        starts = rng.integers(0, 3, len(sizes)) if overlap else np.cumsum([0, *sizes[:-1]])
        views = zip(starts, sizes, self.ranks)
        arrays = [pool[at : at + size].reshape([SIDE] * rank) for at, size, rank in views]
        return pool, [*arrays, self.count]


def generate(seed):
    return _Writer(random.Random(seed)).case()


def check(seed, **options):
    """Native code against the interpreter, with the arrays apart and on top of each other."""
    case = generate(seed)
    options = {"threads": 1, "strict_fp": seed % 5 == 0, "check": seed % 7 == 0} | options
    program, module = insitu.compile(case.text, **options), parse_module(case.text)
    for overlap in (False, True):
        (ours, given), (theirs, reference) = (case.arguments(seed, overlap) for _ in range(2))
        interpret.run(module, "main", reference)
        program(*given)
        assert np.array_equal(ours, theirs), f"seed {seed}, overlap {overlap}\n{case.text}"


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.numbers = rng, [], itertools.count()
        self.element = rng.choice(list(ELEMENTS))
        self.is_float = self.element == "f64"
        self.ranks = [rng.choice([1, 2, 2]) for _ in range(rng.randint(2, 4))]
        side = rng.choice([f"{SIDE}x", f"{SIDE}x", "?x"])
        self.types = [f"memref<{side * rank}{self.element}>" for rank in self.ranks]
        self.wildness = rng.choice([0, 0.1, 0.4])

    def emit(self, text):
        self.lines.append(f"{(name := f'%v{next(self.numbers)}')} = {text}")
        return name

    def constant(self, number, type="index"):
        return self.emit(f"arith.constant {number}{'.0' * (type == 'f64')} : {type}")

    def arith(self, name, left, right):
        return self.emit(
            f"arith.{name}{'f' if self.is_float else 'i'} {left}, {right} : {self.element}"
        )

    def apply(self, expr, *counters):
        dims = ", ".join("ij"[: len(counters)])
        return self.emit(f"affine.apply affine_map<({dims}) -> ({expr})>({', '.join(counters)})")

    def index(self, counter, counters):
        rng = self.rng
        if counter is None:
            return self.constant(rng.randrange(24))
        if rng.random() >= self.wildness:
            return counter
        shift = rng.randint(-2, 2)
        forms = [f"i + {shift}"] * 4 + [f"2 * i + {shift}", f"{SIDE - 1} - i", "i + j", "i + 5"]
        forms += ["i floordiv 2", "i + 20", "21 - i"]
        return self.apply(rng.choice(forms), counter, rng.choice(counters))

    def place(self, counters, array=None):
        rng = self.rng
        array = rng.randrange(len(self.ranks)) if array is None else array
        rank = self.ranks[array]
        chosen = [*[None] * rank, *counters][-rank:]
        if rng.random() < 0.4:
            chosen = rng.sample(
                [*counters, *counters[-1:], *[None] * (rank - (len(counters) > 1))], rank
            )
        indices = [self.index(counter, counters) for counter in chosen]
        return f"%a{array}[{', '.join(indices)}] : {self.types[array]}"

    def value(self, counters, depth=2):
        rng, roll = self.rng, self.rng.random()
        if depth and roll < 0.55:
            name = rng.choice(["add", "sub", "mul"])
            return self.arith(
                name, self.value(counters, depth - 1), self.value(counters, depth - 1)
            )
        if roll > 0.93 and not self.is_float:
            return self.emit(f"arith.index_cast {rng.choice(counters)} : index to {self.element}")
        array = rng.randrange(rng.random() > self.wildness + 0.1, len(self.ranks))
        loaded = self.emit(f"memref.load {self.place(counters, array)}")
        if self.is_float:
            low, high = (self.constant(n, "f64") for n in (-3, 3))
            loaded = self.arith("minimum", self.arith("maximum", loaded, low), high)
        return loaded

    def condition(self, counters):
        if self.rng.random() < 0.3:
            limit = self.rng.choice([*counters, self.constant(9)])
            return self.emit(f"arith.cmpi slt, {self.rng.choice(counters)}, {limit} : index")
        compare = "cmpf olt" if self.is_float else "cmpi slt"
        left, right = self.value(counters, 0), self.constant(0, self.element)
        return self.emit(f"arith.{compare}, {left}, {right} : {self.element}")

    def bounds(self, counters):
        rng = self.rng
        lower, upper = self.constant(rng.randint(2, 3)), self.constant(rng.choice([8, 13, 19, 22]))
        upper = "%n" if rng.random() < 0.3 else upper
        if counters and rng.random() < 0.3:
            edge = self.apply(rng.choice(["i", "i + 1"]), rng.choice(counters))
            lower, upper = rng.choice([(edge, upper), (lower, edge)])
        return lower, upper, self.constant(rng.choice([1, 1, 1, 1, 1, 2, 3]))

    def store(self, counters, value=None):
        rng, array = self.rng, None if self.rng.random() < self.wildness + 0.1 else 0
        place, value = self.place(counters, array), value or self.value(counters)
        if rng.random() < 0.5:
            value = self.arith(
                rng.choice(["add", "add", "sub"]), self.emit(f"memref.load {place}"), value
            )
        self.lines.append(f"memref.store {value}, {place}")

    def reduction(self, counters):
        (lower, upper, step), number, type = self.bounds(counters), next(self.numbers), self.element
        inner, first, total = [*counters, f"%i{number}"], self.value(counters, 0), f"%s{number}"
        result = self.emit(
            f"scf.for %i{number} = {lower} to {upper} step {step} iter_args({total} = {first}) -> {type} {{"
        )
        term = self.value(inner, 1)
        operands = self.rng.choice([(total, term)] * 3 + [(term, total), (term, term)])
        new = self.arith(
            self.rng.choice(["add", "add", "sub", "maximum" if self.is_float else "maxs"]),
            *operands,
        )
        if self.rng.random() < 0.3:
            new = self.emit(f"arith.select {self.condition(inner)}, {new}, {total} : {type}")
        self.lines.append(f"scf.yield {new} : {type} }}")
        self.store(counters, result)

    def loop(self, counters, depth):
        (lower, upper, step), counter = self.bounds(counters), f"%i{next(self.numbers)}"
        if self.rng.random() < 0.15:
            ends = [self.emit(f"arith.index_cast {n} : index to i32") for n in (lower, upper, step)]
            self.lines.append("scf.for {} = {} to {} step {} : i32 {{".format(counter, *ends))
            counter = self.emit(f"arith.index_cast {counter} : i32 to index")
        else:
            self.lines.append(f"scf.for {counter} = {lower} to {upper} step {step} {{")
        count = self.rng.choice([1, 1, 1, 2, 2, 3])
        deep = self.rng.randrange(count)
        for position in range(count):
            if depth and position == deep:
                self.loop([*counters, counter], depth - 1)
            else:
                self.statement([*counters, counter])
        self.lines.append("}")

    def statement(self, counters, nesting=2):
        roll = self.rng.random()
        if roll < 0.15 and nesting:
            self.lines.append(f"scf.if {self.condition(counters)} {{")
            self.statement(counters, nesting - 1)
            if self.rng.random() < 0.5:
                self.lines.append("} else {")
                self.statement(counters, nesting - 1)
            self.lines.append("}")
        elif roll < 0.3 and len(counters) < 3:
            self.reduction(counters)
        else:
            self.store(counters)

    def case(self):
        self.loop([], self.rng.choice([0, 1, 1, 1, 2, 2]))
        arguments = ", ".join(f"%a{i}: {type}" for i, type in enumerate(self.types))
        lines = [f"func.func @main({arguments}, %n: index) {{", *self.lines, "return }"]
        return Case("\n".join(lines), self.ranks, self.element, self.rng.choice([0, 5, 19, 22, 22]))
