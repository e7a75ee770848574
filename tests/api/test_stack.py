"""Running out of stack is an error on whichever thread calls. A crash would end the test's child."""

import subprocess
import sys

import numpy as np
import pytest
from support.tools import require

import insitu

TOUCH = """func.func private @touch(%m: memref<?xi8>, %n: index) -> index attributes {no_inline} {
  %c0 = arith.constant 0 : index
  %byte = arith.index_cast %n : index to i8
  memref.store %byte, %m[%c0] : memref<?xi8>
  %back = memref.load %m[%c0] : memref<?xi8>
  %r = arith.index_cast %back : i8 to index
  return %r : index
}"""


def allocas(count, size):
    """Lines that pass %n through that many buffers, to %r."""
    lines = ["%zero = arith.constant 0 : index", "%n0 = arith.addi %n, %zero : index"]
    for i in range(count):
        lines += [
            f"%a{i} = memref.alloca() : memref<{size}xi8>",
            f"%m{i} = memref.cast %a{i} : memref<{size}xi8> to memref<?xi8>",
            f"%n{i + 1} = func.call @touch(%m{i}, %n{i}) : (memref<?xi8>, index) -> index",
        ]
    return "\n".join([*lines, f"%r = arith.addi %n{count}, %zero : index"])


def function(name, body, result="%r"):
    return f"""func.func @{name}(%n: index) -> index attributes {{no_inline}} {{
      {body}
      return {result} : index }}"""


def recursion(depth, body):
    return f"""func.func @down(%n: index, %left: index) -> index {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %more = arith.cmpi sgt, %left, %c0 : index
      %s = scf.if %more -> index {{
        %less = arith.subi %left, %c1 : index
        %inner = func.call @down(%n, %less) : (index, index) -> index
        %most = arith.maxsi %inner, %c1 : index
        scf.yield %most : index
      }} else {{ scf.yield %n : index }}
      {body}
      %t = arith.minsi %s, %r : index
      return %t : index }}""" + function(
        "main",
        f"""%depth = arith.constant {depth} : index
        %r = func.call @down(%n, %depth) : (index, index) -> index""",
    )


def chain(length, size):
    calls = [f"%s = func.call @f{i}(%r) : (index) -> index" for i in range(length)]
    names = ["main", *(f"f{i}" for i in range(length))]
    links = [function(n, f"{allocas(1, size)}\n{call}", "%s") for n, call in zip(names, calls)]
    return "\n".join([*links, function(names[-1], allocas(1, size))])


THROUGH_A_POINTER = """%f = func.constant @large : (index) -> index
  %unused = func.constant @main : (index) -> index
  %r = func.call_indirect %f(%n) : (index) -> index"""
# Each takes more than 256 KiB, and less than 4 MiB. Each returns its argument.
PROGRAMS = {
    "one large buffer": function("main", allocas(1, 2_000_000)),
    "many small buffers": function("main", allocas(40, 16_000)),
    "deep recursion": recursion(20_000, allocas(1, 16)),
    "recursion with large frames": recursion(3, allocas(20, 16_000)),
    "a short chain of calls": chain(25, 16_000),
    "a long chain of calls": chain(300, 2_000),
    "a pointer": function("main", THROUGH_A_POINTER) + function("large", allocas(40, 16_000)),
}
CALLING = """
import resource, sys, threading
import insitu
from support.native import compile_as_written

program = compile_as_written(sys.stdin.read())

def call():
    try:
        print(program(7)[0])
    except insitu.ExecutionError as error:
        print("error" if error.message.endswith("for the stack") else error)

def on_a_thread(size):
    threading.stack_size(size)
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()
"""


def printed(script, text):
    command = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}\n{CALLING}{script}"]
    return subprocess.check_output(command, input=text, text=True).split()


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_allowance_is_that_of_the_calling_thread(name):
    # The first call takes the careful way, and the others the quick one.
    script = "for size in (256 << 10, 8 << 20, 256 << 10): on_a_thread(size)"
    assert printed(script, TOUCH + PROGRAMS[name]) == ["error", "7", "error"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the limit is fixed at the start")
def test_the_main_thread_follows_its_limit():
    script = """
for size in (1 << 20, 8 << 20, 1 << 20):
    resource.setrlimit(resource.RLIMIT_STACK, (size, 8 << 20))
    call()"""
    assert printed(script, TOUCH + PROGRAMS["one large buffer"]) == ["error", "7", "error"]


def test_vectors_that_no_registers_hold_count_too():
    type = "vector<512x128xindex>"
    body = f"""%v = vector.broadcast %n : index to {type}
      %w = func.call @same(%v) : ({type}) -> {type}
      %r = vector.extract %w[511, 127] : index from {type}"""
    same = (
        f"func.func @same(%v: {type}) -> {type} attributes {{no_inline}} {{ return %v : {type} }}"
    )
    script = "for size in (256 << 10, 64 << 20): on_a_thread(size)"
    assert printed(script, same + function("main", body)) == ["error", "7"]


def test_an_emulated_call_has_the_stack_of_its_guest():
    require("qemu-aarch64")
    shallow, deep = (
        insitu.compile(TOUCH + recursion(depth, allocas(1, 16)), target="neon")
        for depth in (20_000, 10**8)
    )
    assert shallow(7) == [7]
    with pytest.raises(insitu.ExecutionError, match="too deep for the stack"):
        deep(7)


def test_a_loop_whose_calls_check_the_stack_stays_on_the_callers_thread():
    links = [
        function(f"f{i}", f"%r = func.call @f{i + 1}(%n) : (index) -> index") for i in range(40)
    ]
    type = "memref<100000xindex>"
    text = f"""{"".join(links)} {function("f40", "", "%n")}
    func.func @main(%out: {type}) {{
      scf.forall (%i) in (100000) {{
        %r = func.call @f0(%i) : (index) -> index
        memref.store %r, %out[%i] : {type}
      }}
      return }}"""
    program, out = insitu.compile(text, threads=4), np.zeros(100_000, np.int64)
    assert ".threads = private constant i64 1\n" in program.llvm_ir
    program(out)
    assert np.array_equal(out, np.arange(100_000))


FROM_C = """#include <pthread.h>
#include "model.h"
static void *call(void *status) {
    int64_t result;
    *(int *)status = model(7, &result, NULL);
    return NULL;
}
int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    int status = -1;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MODEL_STACK_BYTES + (32 << 10));
    pthread_create(&thread, &attributes, call, &status);
    pthread_join(thread, NULL);
    return status;
}"""


@pytest.mark.parametrize(
    ("text", "fails"),
    [(function("main", allocas(100, 1000)), False), (recursion(10**8, allocas(50, 1000)), True)],
    ids=["static frames", "recursion"],
)
def test_a_c_thread_needs_no_more_than_the_header_says(text, fails, tmp_path):
    insitu.compile(TOUCH + text).save(tmp_path / "model.o")
    (tmp_path / "main.c").write_text(FROM_C)
    subprocess.run([require("cc"), "main.c", "model.o", "-pthread"], cwd=tmp_path, check=True)
    status = subprocess.run([tmp_path / "a.out"], check=False).returncode
    assert status > 0 if fails else status == 0
