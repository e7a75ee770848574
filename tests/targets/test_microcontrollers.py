"""Objects for microcontrollers, on emulated boards."""

import json
import re
import shlex
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from support.differential import reference
from support.emulated import BOARDS, check_cases, require_board
from support.native import assert_same
from support.tools import require, require_module

import insitu
from insitu import interpret
from insitu.cli.main import main
from insitu.syntax import parse_module

EXAMPLE = Path(__file__).parents[2] / "examples/firmware"
COMMAND = [sys.executable, "-m", "insitu"]

# Its rows have an odd number of bytes, and it sums its results in its state.
INTEGERS = f"""
ml_program.global private mutable @total(dense<0> : tensor<5x7xi32>) : tensor<5x7xi32>
func.func @main(%x: tensor<5x83xi8>) -> tensor<5x7xi32> {{
  %w = arith.constant dense<{np.random.default_rng(0).integers(-128, 128, (83, 7)).tolist()}> : tensor<83x7xi8>
  %old = ml_program.global_load @total : tensor<5x7xi32>
  %new = linalg.matmul ins(%x, %w : tensor<5x83xi8>, tensor<83x7xi8>) outs(%old : tensor<5x7xi32>) -> tensor<5x7xi32>
  ml_program.global_store @total = %new : tensor<5x7xi32>
  return %new : tensor<5x7xi32>
}}"""


def compiled(text, target, **options):
    require_board(target)
    return insitu.compile(text, target=target, **options)


@pytest.mark.parametrize("target", [*BOARDS, "cortex-m33+nodsp"])
def test_an_integer_model_needs_only_flash_and_its_own_memory(target, tmp_path):
    program = compiled(INTEGERS, target)
    x = np.random.default_rng(1).integers(-128, 128, 1 + 5 * 83, np.int8)[1:].reshape(5, 83)
    (once,) = reference(INTEGERS, [x])
    for calls in (1, 2):  # At an odd address, which would fault an M0 that read a word there.
        assert_same(program(x)[0], calls * once)
    program.save(tmp_path / "net.o")
    with (tmp_path / "net.o").open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        needs = {each.name for each in symbols if each["st_shndx"] == "SHN_UNDEF"}
        loaded = [each for each in elf.iter_sections() if each["sh_flags"] & 2 and each["sh_size"]]
    assert needs <= {"", "memcpy", "memmove", "memset"}
    assert all(re.match(r"\.(text|rodata|ARM\.exidx)", each.name) for each in loaded)
    assert max(each["sh_addralign"] for each in loaded) <= 16


def elementwise(ops, type, count, arguments=2):
    tensor = f"tensor<{count}x{type}>"
    lines = "\n".join(f"%r{i} = {op} : {tensor}" for i, op in enumerate(ops))
    parameters = ", ".join(f"%{name}: {tensor}" for name in "abc"[:arguments])
    results, types = ", ".join(f"%r{i}" for i in range(len(ops))), ", ".join([tensor] * len(ops))
    return f"func.func @main({parameters}) -> ({types}) {{ {lines}\nreturn {results} : {types} }}"


@pytest.mark.parametrize(
    ("target", "abi", "type"),
    [
        ("cortex-m0plus", None, "f32"),
        ("cortex-m4", None, "f64"),
        ("cortex-m4", "soft", "f32"),
        ("cortex-m7+fp64", None, "f64"),
        ("cortex-m55", None, "f32"),
        ("rv32imc", None, "f32"),
    ],
)
def test_floats_keep_subnormals_nan_and_the_sign_of_zero(target, abi, type):
    info = np.finfo(f"float{type[1:]}")
    sizes = [0, 3 * info.smallest_subnormal, info.tiny, 0.5, 2.5, 3.5, info.max, np.inf]
    values = np.array([*sizes, *(-float(size) for size in sizes), np.nan], info.dtype)
    inputs = [each.ravel() for each in np.meshgrid(values, values)]
    ops = [f"arith.{name}f %a, %b" for name in ("add", "mul", "div", "maximum", "minimum")]
    ops += [f"math.{name} %a" for name in ("roundeven", "floor", "sqrt", "tanh", "log")]
    text = elementwise(ops, type, len(inputs[0]))
    results = compiled(text, target, float_abi=abi)(*inputs)
    for op, got, wanted in zip(ops, results, reference(text, inputs)):
        assert_same(got, wanted, 4 * info.eps if op[5:8] in ("tan", "log") else 0)


@pytest.mark.parametrize(("target", "dtype"), [("rv32imc", np.float32), ("cortex-m4", np.float64)])
def test_fma_rounds_once_without_an_instruction(target, dtype):
    random, info, count = np.random.default_rng(0), np.finfo(dtype), 1500
    # Products of any size, with addends that cancel them, vanish beside them or outweigh them.
    powers = random.integers(info.minexp // 2 - 20, info.maxexp // 2 - 20, (2, count))
    a, b = np.ldexp(random.normal(size=(2, count)), powers).astype(dtype)
    a[::7], b[:100] = np.ldexp(dtype(1.5), powers[0, ::7]), info.tiny / 8  # Ties, and subnormals.
    c = np.ldexp(-a * b, random.choice([0, 0, 1, -1, -20, -60, -120, 30], count)).astype(dtype)
    text = elementwise(["math.fma %a, %b, %c"], f"f{info.bits}", count, 3)
    program = compiled(text, target)
    for got, *row in zip(program(a, b, c)[0], a, b, c):
        x, y, z = (Fraction(float(each)) for each in row)
        around = (got, np.nextafter(got, dtype(np.inf)), np.nextafter(got, dtype(-np.inf)))
        own, *others = (abs(Fraction(float(each)) - x * y - z) for each in around)
        assert own < min(others) or (own == min(others) and not got.tobytes()[0] & 1), row
    edges = [(info.max, 2, -np.inf), (info.max, 2, 0), (0, np.inf, 1), (-0.0, 1, -0.0)]
    got = program(*(np.resize(np.array(column, dtype), count) for column in zip(*edges)))[0]
    assert_same(got[:4], np.array([-np.inf, np.inf, np.nan, -0.0], dtype))


def test_an_atomic_update_needs_no_library():
    text = """func.func @main(%m: memref<i64>, %x: i64) -> i64 {
      %old = memref.atomic_rmw addi %x, %m[] : (i64, memref<i64>) -> i64
      return %old : i64
    }"""
    total = np.array(5)
    assert compiled(text, "cortex-m0plus")(total, 1 << 40) == [5] and total == 5 + (1 << 40)


def test_gathers_and_scatters_on_helium():
    """The counter of the loop is in each address, where LLVM's own lowering would change it."""
    types = {"i1": bool, "i8": "i1", "f16": "f2", "i32": "i4", "f32": "f4", "f64": "f8"}
    moves = "\n".join(
        f"""%z{t} = arith.constant dense<{"1.0" if t[0] == "f" else 1}> : vector<7x{t}>
        %g{t} = vector.gather %{t}[%at] [%offsets], %mask, %z{t}
          : memref<40x{t}>, vector<7xi32>, vector<7xi1>, vector<7x{t}> into vector<7x{t}>
        vector.scatter %to{t}[%at] [%offsets], %others, %g{t}
          : memref<40x{t}>, vector<7xi32>, vector<7xi1>, vector<7x{t}>"""
        for t in types
    )
    parameters = ", ".join(f"%{t}: memref<40x{t}>, %to{t}: memref<40x{t}>" for t in types)
    text = f"""func.func @main(%first: index, %count: index, %given: memref<7xi32>, {parameters}) {{
      %c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index
      %offsets = vector.load %given[%c0] : memref<7xi32>, vector<7xi32>
      %mask = arith.constant dense<[1, 1, 0, 1, 1, 0, 1]> : vector<7xi1>
      %others = arith.constant dense<[1, 0, 1, 1, 1, 1, 1]> : vector<7xi1>
      scf.for %i = %c0 to %count step %c1 {{
        %at = arith.addi %i, %first : index
        {moves}
      }}
      return
    }}"""
    program, random = compiled(text, "cortex-m55", trust_indices=True), np.random.default_rng(0)
    assert "llvm.masked" not in program.llvm_ir
    offsets = np.int32([0, 9, -4, 17, -8, 5, 17])
    sources = [random.integers(-3, 4, 40).astype(dtype) for dtype in types.values()]
    got, wanted = ([y for x in sources for y in (x, np.zeros_like(x))] for _ in range(2))
    program(12, 3, offsets, *got)
    interpret.run(parse_module(text), "main", [12, 3, offsets, *wanted])
    for ours, theirs in zip(got, wanted):
        assert theirs.any()
        assert_same(ours, theirs)


@pytest.mark.parametrize(("lanes", "type", "dtype"), [(1, "f16", "f2"), (5, "i8", "i1")])
def test_a_masked_lane_that_is_left_over_on_helium(lanes, type, dtype):
    buffer, mask, row = f"memref<8x{type}>", f"vector<{lanes}xi1>", f"vector<{lanes}x{type}>"
    text = f"""func.func @main(%at: index, %m: {mask}, %k: {mask}, %a: {buffer}, %b: {buffer}) {{
      %other = vector.load %b[%at] : {buffer}, {row}
      %v = vector.maskedload %a[%at], %m, %other : {buffer}, {mask}, {row} into {row}
      vector.maskedstore %b[%at], %k, %v : {buffer}, {mask}, {row}
      return
    }}"""
    program, a = compiled(text, "cortex-m55"), np.arange(1, 9, dtype=dtype)
    for reads, writes in [(True, True), (True, False), (False, True)]:
        program(2, np.full(lanes, reads), np.full(lanes, writes), a, b := -a)
        is_moved = reads & writes & (a > 2) & (a <= 2 + lanes)
        assert_same(b, np.where(is_moved, a, -a))


def test_a_mask_crosses_a_call_on_helium():
    cases = [("<4xi1>", "arith.uitofp %a : <4xi1> to <4xf64>", "<4xf64>")]
    check_cases(cases, "cortex-m55", [128])


def test_the_commands(tmp_path, capsys):
    require_board("cortex-m55")
    (model := tmp_path / "net.mlir").write_text(INTEGERS)

    def printed(command, *flags):
        assert main([command, str(model), "--target=cortex-m55", "--io-in-arena", *flags]) == 0
        return capsys.readouterr().out

    assert "2 results agree" in printed("verify")
    count = int(re.search(r"([\d,]+) instructions", printed("bench"))[1].replace(",", ""))
    assert 5 * 83 * 7 / 16 < count < 5 * 83 * 7 * 16
    assert "instructions" in printed("profile")
    told = printed("compile", "-o", str(tmp_path / "net.o"))
    found = json.loads(printed("explain", "--json", "--no-remedies"))["footprint"]
    assert f"(arena {found['arena']:,}, state 144, stack {found['stack']:,})\nflash" in told
    assert f"(code {found['code']:,}, weights {found['weights']:,})" in told
    assert found["weights"] >= 83 * 7 and found["code"] and not found["globals"]
    assert f"#define NET_STACK_BYTES {found['stack']}\n" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cortex-m0plus", "float_abi": "hard"}, "has only the soft float ABI"),
        ({"target": "neon", "float_abi": "soft"}, "has only the hard float ABI"),
        ({"target": "cortex-m4", "float_abi": "softfp"}, "must be 'hard' or 'soft'"),
        ({"target": "rv32imc", "threads": 2}, "no threads"),
    ],
)
def test_options_that_a_target_cannot_have(options, message):
    with pytest.raises(insitu.InputError, match=message):
        insitu.compile(INTEGERS, **options)


# It calls a function with a frame, and libm on a huge angle. `%n` says how deep it recurses.
DEEP = """
func.func private @leaf(%x: f64, %at: index) -> f64 attributes {no_inline} {
  %m = memref.alloca() {alignment = 64} : memref<100xf64>
  linalg.fill ins(%x : f64) outs(%m : memref<100xf64>)
  %y = memref.load %m[%at] : memref<100xf64>
  %r = math.sin %y : f64
  return %r : f64
}
func.func private @down(%x: f64, %n: index) -> f64 attributes {no_inline} {
  %one = arith.constant 1 : index
  %is_last = arith.cmpi eq, %n, %one : index
  %y = func.call @leaf(%x, %one) : (f64, index) -> f64
  %r = scf.if %is_last -> f64 {
    scf.yield %y : f64
  } else {
    %less = arith.subi %n, %one : index
    %z = func.call @NEXT(%x, %less) : (f64, index) -> f64
    %sum = arith.addf %y, %z : f64
    scf.yield %sum : f64
  }
  return %r : f64
}
func.func @main(%x: f64, %n: index) -> f64 {
  %r = call @down(%x, %n) : (f64, index) -> f64
  return %r : f64
}"""
PAINTER = """
#include "net.h"
int main(void) {
    double result;
    volatile unsigned char *top, *deepest;
#ifdef __arm__
    __asm__ volatile("mov %0, sp" : "=r"(top));
#else
    __asm__ volatile("mv %0, sp" : "=r"(top));
#endif
    for (deepest = top; deepest > top - 40000;) *--deepest = 0xA5;
    if ((net(1e300, DEPTH, &result, 0) != 0) != (DEPTH > 100)) return 1;
    while (*deepest == 0xA5) deepest++;
    return top - deepest > NET_STACK_BYTES ? 2 : top - deepest < NET_STACK_BYTES / 3 ? 4 : 0;
}"""


@pytest.mark.parametrize(
    ("target", "callee", "depth"),
    [("cortex-m4", "leaf", 3), ("rv32imc", "leaf", 3), ("cortex-m0plus", "down", 100_000)],
)
def test_the_header_bounds_the_stack_closely(target, callee, depth, tmp_path):
    """Through the example's Makefile, with another program in the place of its own."""
    for name in ("Makefile", "board.c", "board.h", "board.ld"):
        (tmp_path / name).write_bytes((EXAMPLE / name).read_bytes())
    (tmp_path / "main.c").write_text(PAINTER.replace("DEPTH", str(depth)))
    (folder := tmp_path / "build" / target).mkdir(parents=True)
    compiled(DEEP.replace("NEXT", callee), target).save(folder / "net.o")
    unit = (folder / "net.o").rename(folder / "spotter.o").relative_to(tmp_path)
    make = [require("make"), f"TARGET={target}", "--assume-old", unit]
    done = subprocess.run(make, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr


def test_the_example_hears_what_tflite_micro_does(tmp_path):
    require_board("cortex-m4")
    require_module("tflite")
    micro = require_module("tflite_micro").runtime
    settings = f"INSITU={shlex.join(COMMAND)}", f"PYTHON={sys.executable}", f"BUILD={tmp_path}"
    make = [require("make"), "-C", EXAMPLE, *settings]
    printed = subprocess.check_output(make, stderr=subprocess.STDOUT, text=True)
    assert "every word was heard" in printed
    interpreter = micro.Interpreter.from_file(str(tmp_path / "spotter.tflite"))
    rows = re.findall(r"(?m)^    \{(.*)\}", (tmp_path / "samples.h").read_text())
    for row, line in zip(rows, re.findall(r"(?m)^(?:\d+ ){4}", printed), strict=True):
        interpreter.set_input(np.array(row.split(","), np.int8).reshape(1, 49, 10, 1), 0)
        interpreter.invoke()
        assert [int(n) - 128 for n in line.split()] == interpreter.get_output(0).ravel().tolist()


def test_the_example_builds_with_cmake(tmp_path):
    require_board("cortex-m4")
    require_module("tflite")
    cmake, tools = (
        require("cmake"),
        [f"-DINSITU:STRING={';'.join(COMMAND)}", f"-DPYTHON={sys.executable}"],
    )
    subprocess.run([cmake, "-S", EXAMPLE, "-B", tmp_path, *tools], check=True)
    build = [cmake, "--build", tmp_path, "--target", "run"]
    assert b"every word was heard" in subprocess.check_output(build, stderr=subprocess.STDOUT)
