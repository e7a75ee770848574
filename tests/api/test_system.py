"""The process around the compiler: its float mode, and its operating system."""

import os
import platform
import subprocess
import sys

import pytest
from support.tools import require

import insitu
from insitu import targets

# It flushes subnormal numbers, as torch.set_flush_denormal does, or rounds upwards.
MODES = """#include <fenv.h>
void upward(void) { fesetround(FE_UPWARD); }
void flush(void) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);
#endif
}
void plain(void) {}
"""
FOLDED = """func.func @main(%x: f32) -> (f32, f64, f32, f32, bf16, tensor<2xf32>, f32) {
  %small = arith.constant 1.0e-20 : f32
  %product = arith.mulf %small, %small : f32
  %parsed = arith.constant 0.3 : f64
  %subnormal = arith.constant 1.0e-40 : f32
  %one = arith.constant 1.0 : f32
  %sum = arith.addf %one, %small : f32
  %narrow = arith.truncf %subnormal : f32 to bf16
  %table = arith.constant dense<[1.0e-20, 0.7]> : tensor<2xf32>
  %squares = arith.mulf %table, %table : tensor<2xf32>
  %scaled = arith.mulf %x, %subnormal : f32
  return %product, %parsed, %subnormal, %sum, %narrow, %squares, %scaled
    : f32, f64, f32, f32, bf16, tensor<2xf32>, f32
}"""
COMPILING = """
import ctypes, struct, sys
from pathlib import Path
one, tiny, small = 1.0, 5e-324, 1e-30
def mode():
    return struct.pack("2d", tiny * one, one + small)
default = mode()
ctypes.CDLL(sys.argv[1])[sys.argv[2]]()
chosen = mode()
assert (chosen == default) == (sys.argv[2] == "plain")

import insitu
program = insitu.compile("in.mlir")
program.save("saved.o")
print(program.llvm_ir, program.assembly, program.report, Path("saved.o").read_bytes(), flush=True)
from insitu.cli import main, opt
assert opt.run(["in.mlir", "--canonicalize"]) == 0
assert main.main(["compile", "in.mlir", "--emit=llvm", "-o", "-"]) == 0
try:
    insitu.compile("func.func @broken() {")
except insitu.CompileError:
    print("refused")
assert mode() == chosen
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="cannot flush")
def test_what_is_compiled_does_not_depend_on_the_float_mode(tmp_path):
    library = tmp_path / "modes.so"
    build = [require("cc"), "-shared", "-fPIC", "-xc", "-", "-lm", "-o", library]
    subprocess.run(build, input=MODES, text=True, check=True)
    (tmp_path / "in.mlir").write_text(FOLDED)
    # Python would store the constants of a module as it has read them, in whichever mode.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", COMPILING, library]
    plain, flushed, upward = (
        subprocess.check_output([*command, mode], cwd=tmp_path, env=environment, text=True)
        for mode in ("plain", "flush", "upward")
    )
    assert flushed == plain
    assert upward == plain


ON_WINDOWS = """import os, signal, sys
sys.platform, sys.modules["resource"] = "win32", None
del os.register_at_fork, signal.SIGHUP
import insitu
"""
SUPPORTED = (
    "insitu runs on 64-bit Linux and macOS, but this is win32; on Windows, use it under WSL 2"
)


@pytest.mark.parametrize(
    "use",
    [
        "try: insitu.compile\nexcept insitu.InsituError as error: sys.exit(str(error))",
        "from insitu.cli.main import main",
        "from insitu.cli.opt import main",
    ],
)
def test_another_system_is_told_which_are_supported(use):
    done = subprocess.run([sys.executable, "-c", ON_WINDOWS + use], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"error: {SUPPORTED}\n")


def test_another_architecture_has_to_name_a_target(monkeypatch):
    other = targets.host()._replace(triple="powerpc64le-unknown-linux-gnu")
    monkeypatch.setattr(targets, "host", lambda: other)
    with pytest.raises(insitu.InputError, match="aarch64, riscv64, x86_64, but this machine is p"):
        insitu.compile(FOLDED)
    assert insitu.compile(FOLDED, target="neon").is_emulated
