"""Small random programs, with every loop on threads that may be, give the interpreter's results."""

import numpy as np
import pytest
from support import networks, programs, structured_ops
from support.differential import assert_same, reference
from support.schedules import payload, schedule_at_random
from support.settings import compile_under, random_setting

from insitu import interpret
from insitu.backend.codegen import pool
from insitu.syntax import parse_module, print_module

# In place of the pool, so that a dependence shows in every run: the last trip comes first.
BACKWARDS = """define internal i32 @insitu_parallel(ptr %task, ptr %context, i64 %trips, i64 %least, i64 %most) nounwind {
start:
  br label %test
test:
  %end = phi i64 [%trips, %start], [%begin, %run]
  %is.over = icmp eq i64 %end, 0
  br i1 %is.over, label %done, label %run
run:
  %begin = sub i64 %end, 1
  %thread = urem i64 %begin, %most
  %status = call i32 %task(ptr %context, i64 %thread, i64 %begin, i64 %end)
  %is.fine = icmp eq i32 %status, 0
  br i1 %is.fine, label %test, label %done
done:
  %result = phi i32 [0, %test], [%status, %run]
  ret i32 %result
}"""


def scheduled(seed):
    text, inputs = payload(seed)
    shapes = [array.shape for array in (*inputs, *reference(text, inputs))]
    module = parse_module(text)
    schedule_at_random(module, seed, max([1, *(n for shape in shapes for n in shape)]) + 12, [])
    return print_module(module), inputs


GENERATORS = [programs.generate, networks.generate, structured_ops.generate, scheduled]


def check(generate, seed):
    """Returns whether any loop was on threads."""
    text, inputs = generate(seed)
    ours, theirs = ([np.array(array) for array in inputs] for _ in range(2))
    expected = interpret.run(parse_module(text), "main", theirs)
    program = compile_under(random_setting(seed)._replace(threads=3, least_share=2), text)
    assert_same([*program(*ours), *ours], [*expected, *theirs], text, tolerance=1e-5)
    return "insitu_parallel" in program.llvm_ir


@pytest.mark.parametrize("generate", GENERATORS)
def test_trips_may_run_backwards(generate, monkeypatch):
    monkeypatch.setattr(pool, "DECLARATION", BACKWARDS)
    assert sum(check(generate, seed) for seed in range(4))
