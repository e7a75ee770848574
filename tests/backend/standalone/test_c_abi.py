"""What C and its tools rely on, on each architecture: unwind tables, and whole registers."""

import platform
import subprocess
import sys

import pytest
from support.tools import require

import insitu

# For each target, its architecture and QEMU's processor.
MACHINES = {
    "host": None,
    "neon": ("aarch64", "cortex-a72"),
    "sve": ("aarch64", "max"),
    "sme": ("aarch64", "max"),
    "rvv": ("riscv64", "rv64,v=true,vlen=256,vext_spec=v1.0"),
}
# On SME, @middle changes modes around its call.
NESTED = """func.func private @look(i32) -> i32
func.func private @inner(%x: i32) -> i32 attributes {no_inline} {
  %r = call @look(%x) : (i32) -> i32
  %s = arith.addi %r, %x : i32
  return %s : i32
}
func.func private @middle(%x: i32) -> i32 attributes {no_inline} {
  %steps = vector.step : vector<[4]xindex>
  %lanes = arith.index_cast %steps : vector<[4]xindex> to vector<[4]xi32>
  %xs = vector.broadcast %x : i32 to vector<[4]xi32>
  %before = arith.addi %lanes, %xs : vector<[4]xi32>
  %r = call @inner(%x) : (i32) -> i32
  %rs = vector.broadcast %r : i32 to vector<[4]xi32>
  %after = arith.addi %before, %rs : vector<[4]xi32>
  %s = vector.reduction <minsi>, %after : vector<[4]xi32> into i32
  return %s : i32
}
func.func @main(%x: i32) -> i32 {
  %r = call @middle(%x) : (i32) -> i32
  %s = arith.addi %r, %x : i32
  return %s : i32
}"""
LOOK = """#include <execinfo.h>
#include <stdint.h>
static void *frames[200];
/* The outermost frame is the same from wherever an unwinder gets through. */
void *outermost(void) { return frames[backtrace(frames, 200) - 1]; }
void *expected;
int32_t look(int32_t x) { return outermost() == expected; }
"""
MAIN = """#include "model.h"
int main(void) {
    int32_t result;
    expected = outermost();
    return model(10, &result, NULL) || result != 31;
}"""


def run_from_c(folder, target, source, model="model.o"):
    compiler, run = "cc", ["./a.out"]
    if MACHINES[target]:
        arch, cpu = MACHINES[target]
        compiler = f"{arch}-linux-gnu-gcc"
        run = [require(f"qemu-{arch}"), "-L", f"/usr/{arch}-linux-gnu", "-cpu", cpu, *run]
    (folder / "main.c").write_text(source)
    build = [
        require(compiler),
        "-O2",
        "-fno-builtin",
        "-fasynchronous-unwind-tables",
        "main.c",
        model,
    ]
    subprocess.run(build, cwd=folder, check=True)
    return subprocess.run(run, cwd=folder, check=False).returncode


@pytest.mark.parametrize("model", ["model.o", "model.s"])
@pytest.mark.parametrize("target", MACHINES)
def test_a_backtrace_gets_through_an_object(target, model, tmp_path):
    # A program for the host is loaded at once, so the name has to be one that this process has.
    program = insitu.compile(NESTED.replace("@look", "@abs"), target=target, extern="abs")
    for name in {"model.o", model}:
        program.save(tmp_path / name)
    assert ("bl\t__arm_get_current_vg" in program.assembly) == (target == "sme")
    source = f"#include <stddef.h>\n{LOOK.replace('look', 'abs')}{MAIN}"
    assert run_from_c(tmp_path, target, source, model) == 0


IN_PYTHON = """import ctypes, gc, sys, insitu
library = ctypes.CDLL(sys.argv[1])
library.outermost.restype = ctypes.c_void_p
ctypes.c_void_p.in_dll(library, "expected").value = library.outermost()
program = insitu.compile(sys.stdin.read(), extern="look", link=sys.argv[1])
print(*program(10), *program(10))
del program  # Its tables have to go with its code.
gc.collect()
library.outermost()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs its backtrace")
def test_a_backtrace_gets_through_code_in_this_process(tmp_path):
    library = tmp_path / "look.so"
    build = [require("cc"), "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=LOOK, text=True, check=True)
    command = [sys.executable, "-c", IN_PYTHON, library]
    assert subprocess.check_output(command, input=NESTED, text=True).split() == ["31", "31"]


def test_a_status_fills_its_register_on_risc_v(tmp_path):
    """GCC compares whole registers there."""
    insitu.compile("func.func @main() { return }", target="rvv").save(tmp_path / "model.ll")
    assert "define signext i32 @model(" in (tmp_path / "model.ll").read_text()


@pytest.mark.parametrize("target", ["host", "neon", "rvv"])
def test_narrow_integers_cross_to_c_and_back(target, tmp_path):
    types = "i1, i8, i16, i32"
    text = f"""func.func private @toascii({types}) -> i8
    func.func @main(%wide: i64, %byte: i8) -> i64 {{
      %a = arith.trunci %wide : i64 to i1
      %b = arith.trunci %wide : i64 to i8
      %c = arith.trunci %wide : i64 to i16
      %d = arith.trunci %wide : i64 to i32
      %r = call @toascii(%a, %b, %c, %d) : ({types}) -> i8
      %s = arith.addi %r, %byte : i8
      %t = arith.extui %s : i8 to i64
      return %t : i64 }}"""
    insitu.compile(text, target=target, extern="toascii").save(tmp_path / "model.o")
    source = """#include "model.h"
    int8_t toascii(bool a, int8_t b, int16_t c, int32_t d) { return -((int64_t)a + b + c + d == -8); }
    int main(void) {
        int64_t result;
        return model(0x12345678FFFFFFFD, -2, &result, NULL) || result != 253;
    }"""
    assert run_from_c(tmp_path, target, source) == 0
