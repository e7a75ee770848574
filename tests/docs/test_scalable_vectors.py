"""The snippets of the page on scalable vectors run, and do what it says."""

import numpy as np
import pytest
from support.differential import assert_same
from support.manual import ROOT, texts
from support.vector_schedules import SET_NAMES, named, outcome

import insitu
from insitu.pipeline.passes.transform import run_pass
from insitu.schedule.transform import Script, erase_schedule
from insitu.syntax import parse_module

PAGE = ROOT / "docs/mlir/scalable-vectors.md"
PROGRAM, *STEPS = texts(PAGE, "mlir")
DOUBLING = STEPS.pop(-2)
# For each snippet: whether each write of a vector is masked, the loops, and the outer products.
SHAPES = [
    ([True], 3, 0),
    ([False, True, True], 8, 0),
    ([False], 10, 0),
    ([False], 2, 0),
    ([False], 1, 0),
    ([True], 3, 1),
]


@pytest.mark.parametrize(
    ("steps", "shape"), [*zip(STEPS, SHAPES, strict=True)], ids=range(len(STEPS))
)
def test_schedules(steps, shape):
    text, rng = PROGRAM.replace("// More steps.", steps), np.random.default_rng(0)
    a, b, c = (rng.integers(-3, 4, s).astype(np.float32) for s in ((48, 5), (5, 16), (48, 16)))
    module = parse_module(text)
    Script(module, run_pass, [module]).run_next_part()
    erase_schedule(module)
    masked = [bool(op.optional("mask")) for op in named(module, "vector.transfer_write")]
    counts = [len(named(module, name)) for name in ("scf.for", "vector.outerproduct")]
    assert (masked, *counts) == shape
    assert_same(outcome(module, [a, b, c], 3)[:1], [a @ b + c])
    assert_same(insitu.compile(text, vector_bits=384)(a, b, c), [a @ b + c])


def test_the_active_length():
    data = np.arange(21, dtype=np.float32)
    insitu.compile(DOUBLING, vector_bits=256)(data)
    assert data.tolist() == list(range(0, 42, 2))


def test_every_set_is_described():
    assert [name for name in SET_NAMES if f"`{name}`" not in PAGE.read_text()] == []
