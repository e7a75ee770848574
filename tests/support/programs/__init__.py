"""Random valid tensor programs, made to break a bufferizer.

    program = generate(seed)            # or: @given(programs())
    interpret.run(parse_module(program.text), "main", program.inputs)

Every program terminates, stays in bounds, and never uses undefined contents. Its results are
exact in any order of evaluation: integers wrap, and floats stay small and whole.
"""

import random
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from . import control, linalg, tensors
from .writer import Module, Writer

_STEPS = {**tensors.STEPS, **linalg.STEPS, **control.STEPS}
_DTYPES = {"i32": np.int32, "i64": np.int64, "f32": np.float32}

FEATURES = frozenset({*_STEPS, "dynamic", "varying", "floats"})


class Program(NamedTuple):
    text: str
    inputs: list

    def __repr__(self):
        return "\n".join([self.text, *(f"// input: {array.tolist()}" for array in self.inputs)])


def generate(seed, *, without=(), ops=None):
    """A program with a public @main, from an integer or a `random.Random`.

    `without` names FEATURES to leave out: "dynamic" is any `?` in a type, and "varying" is sizes
    that depend on data or control flow. `ops` is roughly how many ops to write.
    """
    assert FEATURES.issuperset(without), set(without) - FEATURES
    rng = random.Random(seed) if isinstance(seed, int) else seed
    element = rng.choice(["i32", "i32", "i64", "i32" if "floats" in without else "f32"])
    # Each program favours a few kinds of step, so that rare ones meet each other.
    steps = [(step, weight) for name, (step, weight) in _STEPS.items() if name not in without]
    favoured = [rng.choice(steps)[0] for _ in range(3)]
    steps = [step for step, weight in steps for _ in range(weight)] + favoured * 8
    module = Module(rng, element, steps, frozenset(without), ops or rng.randint(5, 32))
    writer = Writer(module)

    shapes = [writer.new_shape() for _ in range(rng.randint(1, 2))]
    slots = [writer.slot_for(rng.choice(shapes)) for _ in range(rng.randint(1, 3))]
    names, parameters = writer.parameters(slots)
    writer.receive(names, slots)
    writer.indices.append("%n")
    writer.conditions.append("%flag")
    writer.steps(module.budget)
    results = writer.results(rng.randint(1, 4))
    writer.finish("@main", [*parameters, "%n: index", "%flag: i1"], results)

    values = np.random.default_rng(rng.randrange(2**16))
    inputs = [np.asarray(values.integers(-40, 41, s.sizes), _DTYPES[element]) for s in slots]
    inputs += [np.array(rng.randrange(12), np.int64), np.array(writer.chance(50))]
    return Program("\n".join(module.functions), inputs)


def programs(**options):
    """`generate` as a Hypothesis strategy, whose examples shrink."""
    return st.randoms(use_true_random=False).map(lambda rng: generate(rng, **options))
