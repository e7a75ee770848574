"""Small programs written for one rewrite, and a check of what a transformation makes of them."""

import contextlib
from typing import NamedTuple

import numpy as np

from insitu import interpret
from insitu.dialects import func
from insitu.ir import I1, INDEX, verify
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module, print_module
from support.differential import assert_same
from support.single_ops import mlir_opt

_UNCOUNTED = ("builtin.module", "func.func", "arith.constant")
_PRELUDE = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4))


class Case(NamedTuple):
    """`body` may use %c0 to %c4, and ends in a return. `left` lists the ops that should remain."""

    arguments: str
    body: str
    left: str | None = None
    others: str = ""

    @property
    def text(self):
        types = self.body.rpartition("return")[2].partition(":")[2].strip()
        main = f"func.func @main({self.arguments}) -> ({types}) {{\n{_PRELUDE}\n{self.body}\n}}"
        return f"{self.others}\n{main}"


def op_names(op):
    """Without constants and terminators that only pass values on, and without dialect prefixes."""
    names = (inner.name for inner in op.walk() if inner.name not in _UNCOUNTED)
    stems = (name.partition(".")[2] for name in names)
    return " ".join(stem for stem in stems if stem not in ("yield", "return"))


def inputs_for(module, seed):
    """Dynamic sizes are 4, indices 0 to 3, and booleans alternate with the seed."""
    rng, arrays = np.random.default_rng(seed), []
    for type in func.signature(lookup(module, "main")).inputs:
        shape = [4 if size is None else size for size in getattr(type, "shape", (2, 3))]
        low, high = {I1: (0, 2), INDEX: (0, 4)}.get(type.element, (-100, 100))
        values = seed % 2 if type is I1 else rng.integers(low, high, shape)
        arrays.append(np.asarray(values).astype(interpret.dtype_of(type)))
    return arrays


def outcome(module, inputs):
    """The results, and then the arguments as the run leaves them."""
    arrays = [np.array(array) for array in inputs]
    return [*interpret.run(module, "main", arrays), *arrays]


def check(case, transform, tolerance=0.0):
    """The module after `transform`, which has to compute the same with the ops in `case.left`."""
    original, module = parse_module(case.text), parse_module(case.text)
    try:
        transform(module)
        verify(module)
        for seed in range(4):
            inputs = inputs_for(original, seed)
            assert_same(outcome(module, inputs), outcome(original, inputs), tolerance=tolerance)
        assert case.left in (None, op_names(module)), op_names(module)
    except Exception as error:
        with contextlib.suppress(Exception):
            error.add_note(f"After:\n{print_module(module)}")
        raise
    return module


def mlir_accepts(cases, transform):
    modules = [parse_module(case.text) for case in cases]
    for module in modules:
        transform(module)
    assert len(mlir_opt([print_module(module) for module in modules])) == len(modules)
