"""The pool: in this process, after a fork, and in an object."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.tools import require

import insitu
from insitu.runtime import cores

T = "tensor<256x256xf32>"
SQUARE = f"""func.func @main(%a: {T}) -> {T} {{
  %r = linalg.matmul ins(%a, %a : {T}, {T}) outs(%a : {T}) -> {T}
  return %r : {T}
}}"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


def test_several_callers_share_the_pool():
    programs = [insitu.compile(SQUARE, threads=n) for n in (2, 4)]
    inputs = np.random.default_rng(0).integers(-3, 4, (6, 256, 256)).astype(np.float32)

    def is_right(number):
        a, program = inputs[number], programs[number % 2]
        expected = a @ a + a
        return all(np.array_equal(program(a)[0], expected) for _ in range(40))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(is_right, range(6)))


@pytest.mark.parametrize("step", [1, -1], ids=["the quick way", "the careful way"])
def test_calls_that_share_a_global_take_turns(step):
    program = insitu.compile("""memref.global "private" @count : memref<i64> = dense<0>
    func.func private @bump(%by: i64) -> i64 attributes {no_inline} {
      %count = memref.get_global @count : memref<i64>
      %old = memref.load %count[] : memref<i64>
      %new = arith.addi %old, %by : i64
      memref.store %new, %count[] : memref<i64>
      return %new : i64
    }
    func.func @main(%steps: tensor<1000000xi64>) -> i64 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = arith.constant 1000000 : index
      %zero = arith.constant 0 : i64
      %last = scf.for %i = %c0 to %n step %c1 iter_args(%_ = %zero) -> i64 {
        %by = tensor.extract %steps[%i] : tensor<1000000xi64>
        %new = func.call @bump(%by) : (i64) -> i64
        scf.yield %new : i64
      }
      return %last : i64
    }""")
    steps = np.ones(1_000_000, np.int64)[::step]
    with ThreadPoolExecutor(4) as callers:
        totals = sorted(int(total) for (total,) in callers.map(program, [steps] * 40))
    assert totals == [1_000_000 * calls for calls in range(1, 41)]


@on_linux
def test_the_default_is_the_cores_available(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 2, 4, 6, 8})
    assert insitu.compile(SQUARE).threads == 5


@pytest.mark.parametrize("threads", [0, -1, 257, 1.0, "2", True])
def test_a_bad_number_of_threads(threads):
    with pytest.raises(insitu.InputError, match="threads must be a number from 1 to 256"):
        insitu.compile(SQUARE, threads=threads)


def test_an_emulator_has_one_thread():
    with pytest.raises(insitu.InputError, match="emulated here, on one thread"):
        insitu.compile(SQUARE, target="rvv", vector_bits=256, threads=2)


FORKING = """
import os, sys, time, numpy as np, insitu
def tasks():
    return set(os.listdir("/proc/self/task"))
def check():
    before = tasks()
    for _ in range(5):
        assert (program(a)[0] == 257).all()
    return tasks() - before
program, a = insitu.compile(sys.argv[1], threads=3), np.ones((256, 256), np.float32)
workers = check()
assert len(workers) == 2 and not check()
for worker in workers:  # They fall asleep.
    while open(f"/proc/self/task/{worker}/stat").read().rpartition(")")[2].split()[0] != "S":
        time.sleep(0.01)
for _ in range(2):
    if not os.fork():
        os._exit(len(check()))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
    assert not check()
"""


@on_linux
def test_workers_start_once_sleep_and_start_again_after_a_fork():
    subprocess.run([sys.executable, "-c", FORKING, SQUARE], check=True, timeout=120)


FORKING_WHILE_COMPILING = """
import gc, os, signal, sys, threading, time, insitu, llvmlite.binding as llvm
entered, forked = threading.Event(), threading.Event()
def linger():
    if threading.current_thread() is compiler and not gc.isenabled() and not entered.is_set():
        entered.set()
        time.sleep(0.2)
def finish():
    insitu.compile(sys.argv[1], cache=False)
    forked.wait()
insitu.compile(sys.argv[1], cache=False)
compiler = threading.Thread(target=finish)
llvm.ffi.register_lock_callback(linger, lambda: None)
compiler.start()
entered.wait()
if not os.fork():
    signal.alarm(60)
    insitu.compile(sys.argv[1], cache=False)
    os._exit(not gc.isenabled())
forked.set()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_child_compiles_though_another_thread_was_in_llvm_at_the_fork():
    text = SQUARE.replace("256", "4")
    subprocess.run([sys.executable, "-c", FORKING_WHILE_COMPILING, text], check=True, timeout=120)


CALLER = """
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "one.h"
#include "two.h"
static float a[256 * 256], r[256 * 256];
static int is_wrong(void) {
  void *arena = aligned_alloc(64, ONE_ARENA_BYTES + TWO_ARENA_BYTES + 64);
  for (int turn = 0; turn < 2; turn++) {
    for (int i = 0; i < 256 * 256; i++) a[i] = 1, r[i] = 0;
    if ((turn ? one : two)(a, r, arena)) return 1;
    for (int i = 0; i < 256 * 256; i++) if (r[i] != 257) return 1;
  }
  return 0;
}
int main(void) {
  int status;
  if (is_wrong()) return 1;
  if (!fork()) _exit(is_wrong());
  wait(&status);
  return status || is_wrong();
}
"""


def test_an_object_has_threads_only_if_asked(tmp_path):
    compiler = require("cc")
    insitu.compile(SQUARE).save(tmp_path / "plain.o")
    assert "pthread" not in (tmp_path / "plain.h").read_text()
    for name, threads in (("one", 2), ("two", 3)):
        insitu.compile(SQUARE, threads=threads).save(tmp_path / f"{name}.o")
    assert "-pthread" in (tmp_path / "one.h").read_text()
    (tmp_path / "main.c").write_text(CALLER)
    command = [compiler, "-Wall", "-Werror", "main.c", "one.o", "two.o", "-pthread", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True, timeout=60)
