"""Weights in a file of their own, and objects whose weights are beyond the usual reach."""

import ctypes
import json
import mmap
import subprocess
import sys

import numpy as np
import pytest
from support.tools import require

import insitu
from insitu import limits, targets

SIDE = 256
ROW, SQUARE = f"tensor<64x{SIDE}xf32>", f"tensor<{SIDE}x{SIDE}xf32>"
A = np.random.default_rng(0).integers(-2, 3, (SIDE, SIDE)).astype(np.float32)
X = A[:64].copy()


def text_of(a):
    """Adds a product to its state, which starts as rows of the weight."""
    return f"""
ml_program.global private mutable @sum(dense<"0x{a[:64].tobytes().hex()}"> : {ROW}) : {ROW}
func.func @main(%x: {ROW}) -> {ROW} {{
  %w = arith.constant dense<"0x{a.tobytes().hex()}"> : {SQUARE}
  %old = ml_program.global_load @sum : {ROW}
  %new = linalg.matmul ins(%x, %w : {ROW}, {SQUARE}) outs(%old : {ROW}) -> {ROW}
  ml_program.global_store @sum = %new : {ROW}
  return %new : {ROW}
}}"""


def call(path, *weights):
    """The status and the result."""
    library, result = ctypes.CDLL(str(path)), np.zeros_like(X)
    state, arena = (np.frombuffer(mmap.mmap(-1, 1 << 20), np.uint8) for _ in range(2))
    library.net_reset(ctypes.c_void_p(state.ctypes.data))
    buffers = (*weights, state, X, result, arena)
    return library.net(
        *(ctypes.c_void_p(b if b is None else b.ctypes.data) for b in buffers)
    ), result


@pytest.mark.parametrize("threads", [1, 2])
def test_the_entry_takes_its_own_file_and_no_other(tmp_path, threads):
    require("cc")
    other = A.copy()
    other[200, 200] += 1
    for name, a in (("net", A), ("other", other)):
        program = insitu.compile(text_of(a), threads=threads)
        program.save(tmp_path / f"{name}.so", weights=tmp_path / f"{name}.bin")
    own, foreign = (np.memmap(tmp_path / f"{name}.bin", mode="r") for name in ("net", "other"))
    header = (tmp_path / "net.h").read_text()
    assert f"#define NET_WEIGHTS_BYTES {len(own)} " in header and len(own) == A.nbytes + 64
    assert "const void *weights,\n    void *state," in header
    assert (tmp_path / "net.so").stat().st_size < A.nbytes
    status, result = call(tmp_path / "net.so", own)
    assert status == 0 and np.array_equal(result, X + X @ A)
    for wrong, meaning in ((foreign, "another model"), (own[4:], "aligned"), (None, "null")):
        status, result = call(tmp_path / "net.so", wrong)
        (line,) = (line for line in header.splitlines() if line.startswith(f" * {status} "))
        assert meaning in line and not result.any()
    check = ctypes.CDLL(str(tmp_path / "net.so")).net_check_weights
    check.argtypes = ctypes.c_void_p, ctypes.c_size_t
    copy = np.memmap(tmp_path / "net.bin", mode="c")
    assert check(copy.ctypes.data, len(copy)) == 0
    assert all(check(copy.ctypes.data, size) for size in (0, 64, len(copy) - 1, len(copy) + 4))
    assert check(foreign.ctypes.data, len(foreign)) and check(None, len(copy))
    for at in (*range(70), *range(70, len(copy), 997), -1):
        copy[at] ^= 1 << at % 8
        assert check(copy.ctypes.data, len(copy))
        copy[at] = own[at]
    copy[64:128], copy[128:192] = own[128:192], own[64:128]
    assert f" * {check(copy.ctypes.data, len(copy))}  the weights are damaged" in header


def test_a_caller_that_does_not_check_gets_no_wrong_values(tmp_path):
    require("cc")
    path = tmp_path / "net.so"
    insitu.compile(text_of(A), threads=1).save(path, weights=tmp_path / "net.bin")
    whole, flipped, cut = (np.memmap(tmp_path / "net.bin", mode="c") for _ in range(3))
    flipped[-1] ^= 1
    cut[len(cut) // 2 :] = 0
    for weights in (flipped, whole, cut, cut, whole, flipped, whole):
        status, result = call(path, weights)
        assert (status == 0) == (weights is whole)
        assert np.array_equal(result, (X + X @ A) * (weights is whole))
    whole[-1] ^= 1
    assert call(path, whole)[0] == 0  # The file is not read at each call.
    given = ctypes.c_void_p(whole.ctypes.data), ctypes.c_size_t(len(whole))
    assert ctypes.CDLL(str(path)).net_check_weights(*given) != 0 and call(path, whole)[0] != 0
    assert "Threads may call it at once" in (tmp_path / "net.h").read_text()


def test_a_header_links_only_with_an_object_that_takes_its_buffers(tmp_path):
    def links(header, object):
        warnings = "-std=c99", "-pedantic", "-Wall", "-Wredundant-decls", "-Werror"
        command = [require("cc"), "-O2", *warnings, "-Wl,--gc-sections", "-I", header]
        done = subprocess.run([*command, "main.c", object], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0 or b"net_for_header_" in done.stderr, done.stderr
        return done.returncode == 0

    text = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      %w = arith.constant dense<2.0> : tensor<8xf32>
      %y = arith.mulf %x, %w : tensor<8xf32>
      return %y : tensor<8xf32>
    }"""
    (tmp_path / "main.c").write_text('#include "net.h"\nint main(void) { return net(0, 0, 0); }')
    texts = {"own": text, "retrained": text.replace("2.0", "3.0"), "wider": text.replace("8", "9")}
    for name, each in texts.items():
        (tmp_path / name).mkdir()
        insitu.compile(each, threads=1).save(tmp_path / name / "net.o")
    insitu.compile(text, threads=1).save(tmp_path / "net.s")
    objects = [*(f"{name}/net.o" for name in texts), "net.s"]
    assert [links("own", each) for each in objects] == [True, True, False, True]


def test_a_file_of_an_odd_number_of_bytes(tmp_path):
    require("cc")
    text = f"""func.func @main(%i: index) -> i8 {{
      %w = arith.constant dense<"0x{(bytes(range(255)) * 3).hex()}"> : tensor<765xi8>
      %x = tensor.extract %w[%i] : tensor<765xi8>
      return %x : i8
    }}"""
    insitu.compile(text, target="cortex-m0plus").save(tmp_path / "m.o", weights=tmp_path / "m.bin")
    assert "needs no other symbol" in (tmp_path / "m.h").read_text()
    insitu.compile(text).save(tmp_path / "odd.so", weights=tmp_path / "odd.bin")
    check, file = ctypes.CDLL(str(tmp_path / "odd.so")).odd_check_weights, tmp_path / "odd.bin"
    weights = np.memmap(file, mode="c")
    given = ctypes.c_void_p(weights.ctypes.data), ctypes.c_size_t(len(weights))
    assert check(*given) == 0
    weights[64 + 764] += 1
    assert check(*given) != 0


def test_the_commands_write_and_explain_them(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "insitu", *arguments, "--target=neon", "net.mlir"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    (tmp_path / "net.mlir").write_text(text_of(A))
    assert run("compile", "-o", "net.o", "--weights", "net.bin").returncode == 0
    assert (tmp_path / "net.o").stat().st_size < A.nbytes < (tmp_path / "net.bin").stat().st_size
    assert "replace the input" in run("compile", "-o", "net.o", "--weights", "net.mlir").stderr
    report = json.loads(run("explain", "--json", "--no-remedies").stdout)
    (weight,) = report["weights"]
    assert (report["weight_bytes"], weight["site"]["line"]) == (A.nbytes, 4)


@pytest.mark.parametrize(
    ("path", "weights", "message"),
    [("a.o", "a.o", "a file of their own"), ("a.o", "a.h", "their own"), ("a.mlir", "w", "'mlir'")],
)
def test_a_place_that_cannot_take_them_is_refused(tmp_path, path, weights, message):
    with pytest.raises(insitu.InputError, match=message):
        insitu.compile(text_of(A)).save(tmp_path / path, weights=tmp_path / weights)
    assert not list(tmp_path.iterdir())


def test_data_beyond_the_usual_reach(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NEAR_DATA_BYTES", A.nbytes - 1)
    for target, name in (("neon", "net.o"), ("x86-64-v3", "net.s")):
        program = insitu.compile(text_of(A), target=target)
        with pytest.raises(insitu.CompileError, match="--weights"):
            program.save(tmp_path / name)
        program.save(tmp_path / name, weights=tmp_path / "net.bin")
    if targets.host().architecture.has_far_data:
        require("cc")
        insitu.compile(text_of(A)).save(tmp_path / "net.so")
        assert b".lrodata" in (tmp_path / "net.so").read_bytes()
        assert np.array_equal(call(tmp_path / "net.so")[1], X + X @ A)
