"""Calls under QEMU behave as those of the JIT do."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from support.emulated import compile_for, matmul_text, require_emulator

import insitu
from insitu import CompileError, ExecutionError, workers
from insitu.backend.codegen.function import RULES
from insitu.cli.main import main
from insitu.runtime import qemu

ARGUMENTS = """memref.global "private" @calls : memref<i32> = dense<0>
func.func @main(%a: memref<4xf32, strided<[?], offset: 3>>, %b: memref<4xf32, strided<[?], offset: ?>>, %n: index) -> (tensor<?xf64>, i32) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %one = arith.constant 1 : i32
  %fits = arith.cmpi sge, %n, %c0 : index
  cf.assert %fits, "too few"
  %x = memref.load %a[%c0] : memref<4xf32, strided<[?], offset: 3>>
  %y = arith.addf %x, %x : f32
  memref.store %y, %b[%c0] : memref<4xf32, strided<[?], offset: ?>>
  %z = memref.load %a[%c3] : memref<4xf32, strided<[?], offset: 3>>
  %wide = arith.extf %z : f32 to f64
  %e = math.exp %wide : f64
  %r = tensor.splat %e[%n] : tensor<?xf64>
  %g = memref.get_global @calls : memref<i32>
  %old = memref.load %g[] : memref<i32>
  %new = arith.addi %old, %one : i32
  memref.store %new, %g[] : memref<i32>
  return %r, %new : tensor<?xf64>, i32
}"""


@pytest.mark.parametrize("target", ["neon", "rvv"])
def test_aliasing_dynamic_results_globals_and_failures(target):
    program = compile_for(target, ARGUMENTS)
    for count in (1, 2):
        data = np.arange(1, 9, dtype="f4")
        result, calls = program(data[::2], data[6::-2], 3)
        np.testing.assert_allclose(result, np.exp([2.0] * 3))
        assert (data.tolist(), calls) == ([1, 2, 3, 4, 5, 6, 2, 8], count)
        with pytest.raises(ExecutionError, match=r":7:.*too few"):
            program(data[:4], data[4:], -1)


PRINTING = """func.func private @printMemrefI32(tensor<*xi32>)
func.func private @rtclock() -> f64
func.func @main() {
  %t = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %u = tensor.cast %t : tensor<2x2xi32> to tensor<*xi32>
  call @printMemrefI32(%u) : (tensor<*xi32>) -> ()
  %s = vector.step : vector<[3]xindex>
  %b = vector.broadcast %s : vector<[3]xindex> to vector<2x[3]xindex>
  vector.print %b : vector<2x[3]xindex>
  %now = call @rtclock() : () -> f64
  %one = arith.constant 1.0 : f64
  %late = arith.cmpf ogt, %now, %one : f64
  vector.print %late : i1
  return
}"""


def test_printing(capsys):
    outputs = []
    for program in (
        insitu.compile(PRINTING, vector_bits=256),
        compile_for("sve", PRINTING).emulated(256),
    ):
        program()
        outputs.append(re.sub("0x[0-9a-f]+", "", capsys.readouterr().out))
    assert outputs[0] == outputs[1] and "4, 5 ) )\n1\n" in outputs[1]


LENGTH = """func.func @main() -> index ATTRIBUTES {
  %v = vector.vscale
  return %v : index
}"""


@pytest.mark.parametrize("target", ["sve", "sme", "rvv"])
def test_specialized_code_checks_the_length(target):
    asked = compile_for(target, LENGTH.replace("ATTRIBUTES", ""), vector_bits=512)
    recorded = compile_for(target, LENGTH.replace("ATTRIBUTES", "attributes {insitu.vscale = 4}"))
    for program in (asked, recorded):
        assert program() == [4]
        with pytest.raises(ExecutionError, match="specialized for vectors of 512 bits"):
            program.emulated(256)()


SETTING = """func.func private @SETTER(i32)
func.func private @length() -> index {
  %v = vector.vscale
  return %v : index
}
func.func @main(%bits: i32) -> (index, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %before = vector.vscale
  %sum, %_ = scf.for %i = %c0 to %c3 step %c1 iter_args(%total = %c0, %n = %bits) -> (index, i32) {
    func.call @SETTER(%n) : (i32) -> ()
    %v = vector.vscale
    %next = arith.addi %total, %v : index
    %twice = arith.addi %n, %n : i32
    scf.yield %next, %twice : index, i32
  }
  %after = call @length() : () -> index
  return %before, %sum, %after : index, index, index
}"""


@pytest.mark.parametrize(("target", "setter"), [("sve", "setArmVLBits"), ("sme", "setArmSVLBits")])
def test_nothing_moves_across_a_change_of_length(target, setter):
    program = compile_for(target, SETTING.replace("SETTER", setter))
    assert program(256) == [4 if target == "sme" else 1, 2 + 4 + 8, 8]
    with pytest.raises(ExecutionError, match="does not support this vector length"):
        program(200)


def test_the_length_may_change_in_an_indirect_call():
    text = """func.func private @setArmVLBits(i32)
    func.func private @set(%bits: i32) {
      call @setArmVLBits(%bits) : (i32) -> ()
      return
    }
    func.func private @keep(%bits: i32) { return }
    func.func @main(%sets: i1, %bits: i32) -> (index, index) {
      %set = func.constant @set : (i32) -> ()
      %keep = func.constant @keep : (i32) -> ()
      %f = arith.select %sets, %set, %keep : (i32) -> ()
      %before = vector.vscale
      func.call_indirect %f(%bits) : (i32) -> ()
      %after = vector.vscale
      return %before, %after : index, index
    }"""
    assert compile_for("sve", text)(True, 512) == [1, 4]


def test_a_vector_cannot_live_across_a_change_of_length():
    text = """func.func private @setArmVLBits(i32)
    func.func @main(%bits: i32) {
      %s = vector.step : vector<[2]xindex>
      call @setArmVLBits(%bits) : (i32) -> ()
      vector.print %s : vector<[2]xindex>
      return
    }"""
    with pytest.raises(CompileError, match=r":3:.*lives across a change"):
        insitu.compile(text, target="sve")


def test_bench_counts_instructions(tmp_path, capsys):
    require_emulator("sve")
    (path := tmp_path / "m.mlir").write_text(LENGTH.replace("ATTRIBUTES", ""))
    assert main(["bench", str(path), "--target", "sve"]) == 0
    assert 3 <= int(re.search(r"ran +(\d+) instructions", capsys.readouterr().out)[1]) < 30


def fake_qemu(folder, version):
    path = folder / "qemu-aarch64"
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo "qemu-aarch64 version {version}" || kill -ILL $$\n'
    )
    path.chmod(0o755)
    return str(path)


def test_missing_tools_are_named(tmp_path, monkeypatch):
    program = compile_for("neon", LENGTH.replace("ATTRIBUTES", ""))
    emulator = shutil.which("qemu-aarch64")
    monkeypatch.delenv("INSITU_QEMU_AARCH64", raising=False)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        with pytest.raises(ExecutionError, match="package qemu-user"):
            program()
        os.symlink(emulator, tmp_path / "qemu-execve-aarch64")
        with pytest.raises(ExecutionError, match="package lld"):
            program()
    with monkeypatch.context() as patch:
        patch.setenv("INSITU_LIBC_AARCH64", str(tmp_path))
        with pytest.raises(ExecutionError, match=r"INSITU_LIBC_AARCH64 is .*libc6-arm64-cross"):
            program()
    with monkeypatch.context() as patch:
        patch.setenv("INSITU_QEMU_AARCH64", fake_qemu(tmp_path, "9.2.0"))
        with pytest.raises(ExecutionError, match="ended by SIGILL"):
            program()
    assert program() == [1]


def test_a_qemu_with_a_known_fault_is_refused(tmp_path, monkeypatch):
    generated = insitu.compile(LENGTH.replace("ATTRIBUTES", ""), target="sme")._generated
    monkeypatch.setenv("INSITU_QEMU_AARCH64", fake_qemu(tmp_path, "7.2.22"))
    assert "sme_fa64=off" in qemu.command(generated, 128)[-1]
    text = matmul_text((32, 32, 32), "i8", "i32")
    generated = insitu.compile(text, target="sme")._generated
    with pytest.raises(ExecutionError, match=r"QEMU 7\.2 computes .* 8-bit integers wrongly"):
        qemu.command(generated, 128)


def test_an_abort_inside_llvm_is_a_located_error(monkeypatch):
    text = """func.func @main(%a: memref<?xf32>) {
      call @inner(%a) : (memref<?xf32>) -> ()
      return
    }
    func.func private @inner(%a: memref<?xf32>) attributes {no_inline} {
      %i = arith.constant 0 : index
      %v = vector.load %a[%i] : memref<?xf32>, vector<[4]xf32>
      %e = math.exp %v : vector<[4]xf32>
      vector.store %e, %a[%i] : memref<?xf32>, vector<[4]xf32>
      return
    }"""

    def without_instruction(fn, op):
        return [fn.intrinsic("sinh", *fn.rows(op.operands[0]))]

    with monkeypatch.context() as patch:
        patch.setitem(RULES, "math.exp", without_instruction)
        program = insitu.compile(text, target="sve")
    with pytest.raises(CompileError, match=r":5:.*LLVM cannot compile .* for 'sve': \w"):
        _ = program.assembly
    assert "ptrue" in insitu.compile(text, target="sve").assembly


def test_llvm_runs_here_if_no_worker_can_start(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_workers", {})
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    assert "vlenb" in insitu.compile(LENGTH.replace("ATTRIBUTES", ""), target="rvv").assembly
