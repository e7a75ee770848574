"""Many calls, states, threads and forks: no update is lost, and nothing is kept."""

import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.emulated import require_emulator
from support.survival import in_a_child

import insitu
from insitu import workers
from insitu.backend.objects import isolation, llvm_calls

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

COUNTER = """
ml_program.global private mutable @total(dense<0> : tensor<4xi64>) : tensor<4xi64>
func.func @main(%step: tensor<4xi64>) -> tensor<4xi64> {
  %old = ml_program.global_load @total : tensor<4xi64>
  %new = arith.addi %old, %step : tensor<4xi64>
  ml_program.global_store @total = %new : tensor<4xi64>
  return %new : tensor<4xi64>
}"""
WITH_A_GLOBAL = """
memref.global "private" @last : memref<i64> = dense<0>
func.func @main(%new: i64) -> i64 {
  %last = memref.get_global @last : memref<i64>
  %old = memref.load %last[] : memref<i64>
  memref.store %new, %last[] : memref<i64>
  return %old : i64
}"""
ONES = np.ones(4, np.int64)


@pytest.fixture(scope="module")
def program():
    return insitu.compile(COUNTER, threads=1)


def count(program, state, calls=1, step=ONES):
    for _ in range(calls):
        (total,) = program(step, state=state)
    return total[0]


@pytest.mark.parametrize(("calls", "step"), [(50_000, ONES), (2000, np.ones(8, np.int64)[::2])])
def test_calls_keep_nothing(program, calls, step):
    count(program, state := program.new_state(), 100, step)
    gc.collect()
    blocks, references = sys.getallocatedblocks(), sys.getrefcount(step)
    assert count(program, state, calls, step) == calls + 100
    gc.collect()
    assert sys.getallocatedblocks() < blocks + 200 and sys.getrefcount(step) == references


def test_many_states_on_many_threads_with_forks_in_between(program):
    shared, idle, *states = (program.new_state() for _ in range(66))
    count(program, idle, 7)

    def stream(state):
        count(program, shared, 100)
        return count(program, state, 100)

    with ThreadPoolExecutor(8) as callers:
        totals = callers.map(stream, states)
        assert [in_a_child(lambda: count(program, idle, 3)) for _ in range(3)] == [10] * 3
        assert list(totals) == [100] * 64
    assert count(program, shared) == 6401 and count(program, idle) == 8
    kept = weakref.ref(states.pop(0))
    assert kept() is None


def test_a_state_that_was_forked_in_the_middle_of_a_call(program):
    state, is_inside, is_forked = program.new_state(), threading.Event(), threading.Event()

    def call_slowly():
        with state.call_lock:
            is_inside.set()
            is_forked.wait()

    (caller := threading.Thread(target=call_slowly)).start()
    is_inside.wait()
    try:
        assert "forked during a call on this state" in in_a_child(lambda: count(program, state))
        assert in_a_child(lambda: state.reset() or count(program, state)) == 1
    finally:
        is_forked.set()
        caller.join()
    assert count(program, state) == 1


def test_the_child_of_a_fork_has_an_emulator_of_its_own():
    require_emulator("neon")
    counter, keeper = (insitu.compile(text, target="neon") for text in (COUNTER, WITH_A_GLOBAL))
    assert count(counter, None) == 1 and keeper(5) == [0]
    if not (child := os.fork()):
        try:
            with pytest.raises(insitu.ExecutionError, match="emulator of the parent"):
                keeper(6)
            assert count(counter, None, 20) == 21
            del counter, keeper
            gc.collect()
            os._exit(0)
        finally:
            os._exit(1)
    assert count(counter, None, 20) == 21 and os.waitpid(child, 0)[1] == 0
    assert keeper(7) == [5] and count(counter, counter.new_state()) == 1


def test_what_llvmlite_leaks_is_bounded(monkeypatch):
    """In time it runs in workers only, and each of those serves for a while."""
    monkeypatch.setattr(isolation, "_MOST_CALLS_HERE", 0)
    monkeypatch.setattr(workers, "_MOST_CALLS", 2)
    monkeypatch.setattr(workers, "_workers", own := {})
    monkeypatch.setattr(llvm_calls, "_run_passes", None)
    processes = []
    for n in range(3):
        text = f"func.func @main() -> i32 {{ %n = arith.constant {n} : i32  return %n : i32 }}"
        assert insitu.compile(text, cache=False)()[0] == n
        (worker,) = own.values()
        processes.append(worker._process)
    assert processes[0] is processes[1] and processes[0].poll() is not None
    worker.stop()
