"""Scales, f8E8M0FNU and signalling NaNs: interpreted, folded and native, beside MLIR's runner."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.emulated import compile_for
from support.native import assert_same, compile_as_written
from support.tools import require

import insitu
from insitu import interpret, targets
from insitu.syntax import parse_module, parse_type

POWER = "f8E8M0FNU"
SCALES = [0, -0.0, 1e-40, 2.0**-126, 1e-9, 0.3, 1, 1.5, 1.9999999999, 3, -3, 1e6, 3e38, 1e300]
SCALES += [np.inf, -np.inf, np.nan]


def array(values, type):
    with np.errstate(all="ignore"):
        return np.array(values, np.float64).astype(interpret.dtype_of(parse_type(type)))


def bits_of(values):
    return values.view(f"u{values.itemsize}")


def as_constants(op, types, columns, result):
    """A program that applies `op` to each row of bits, and returns the results as f64."""
    lines, count = [], len(columns[0])
    for n, row in enumerate(zip(*map(bits_of, columns))):
        for i, (type, bits) in enumerate(zip(types, row)):
            lines.append(f"%x{n}_{i} = arith.constant 0x{bits:X} : {type}")
        operands = ", ".join(f"%x{n}_{i}" for i in range(len(types)))
        lines.append(f"%y{n} = {op.format(operands)}")
        lines.append(f"%z{n} = arith.extf %y{n} : {result} to f64")
    listed, type = ", ".join(f"%z{n}" for n in range(count)), f"tensor<{count}xf64>"
    lines += [f"%r = tensor.from_elements {listed} : {type}", f"return %r : {type}"]
    return "\n".join([f"func.func @main() -> {type} {{", *lines, "}"])


def under_the_runner(op, types, columns, result):
    """Operands and results pass as integers, since LLVM has no 8-bit floats."""
    integers = [f"i{parse_type(type).width}" for type in (*types, result)]
    parameters = ", ".join(f"%a{i}: {integers[i]}" for i in range(len(types)))
    lines = [f"func.func @apply({parameters}) {{"]
    lines += [f"%x{i} = arith.bitcast %a{i} : {integers[i]} to {t}" for i, t in enumerate(types)]
    lines += [
        "%y = " + op.format(", ".join(f"%x{i}" for i in range(len(types)))),
        f"%b = arith.bitcast %y : {result} to {integers[-1]}",
        f"%w = arith.extui %b : {integers[-1]} to i64",
        "vector.print %w : i64 return } func.func @main() {",
    ]
    for n, row in enumerate(zip(*map(bits_of, columns))):
        lines += [f"%c{n}_{i} = arith.constant {b} : {integers[i]}" for i, b in enumerate(row)]
        operands = ", ".join(f"%c{n}_{i}" for i in range(len(types)))
        lines.append(f"call @apply({operands}) : ({', '.join(integers[:-1])}) -> ()")
    runner, text = Path(require("mlir-runner-22")), "\n".join([*lines, "return }"])
    library = runner.resolve().parent.parent / "lib/libmlir_c_runner_utils.so"
    expand = "--arith-expand=include-f8e8m0 include-bf16"
    for command in (
        [require("mlir-opt-22"), expand, "--canonicalize", "--convert-to-llvm"],
        [runner, "--entry-point-result=void", f"--shared-libs={library}"],
    ):
        text = subprocess.check_output(command, input=text, text=True)
    dtype = interpret.dtype_of(parse_type(result))
    return np.array(text.split(), f"u{dtype.itemsize}").view(dtype)


def check(op, types, columns, result, expected):
    """`op` is written for scalars, with {} for its operands."""
    shaped = [f"tensor<{len(expected)}x{type}>" for type in (*types, result)]
    head, _, signature = op.partition(" : ")
    for type, tensor in dict(zip((*types, result), shaped)).items():
        signature = " ".join(
            word.replace(type, tensor) if word.rstrip(",") == type else word
            for word in signature.split()
        )
    names = [f"%a{i}" for i in range(len(types))]
    text = f"""func.func @main({", ".join(map(": ".join, zip(names, shaped)))}) -> {shaped[-1]} {{
      %r = {head.format(", ".join(names))} : {signature}
      return %r : {shaped[-1]}
    }}"""
    assert_same(interpret.run(parse_module(text), "main", columns)[0], expected)
    assert_same(insitu.compile(text)(*columns)[0], expected)
    constants = as_constants(op, types, columns, result)
    with np.errstate(invalid="ignore"):
        assert_same(insitu.compile(constants)()[0], expected.astype(np.float64))


@pytest.mark.parametrize("source", ["bf16", "f16", "f32", "f64"])
def test_truncating_to_a_power_of_two_keeps_the_exponent(source):
    case = f"arith.truncf {{}} : {source} to {POWER}", [source], [array(SCALES, source)], POWER
    check(*case, under_the_runner(*case))


def test_every_power_of_two_has_its_documented_value():
    """MLIR's folder agrees. Its expansion makes 0 of the least, which the type does not have."""
    powers = np.arange(256, dtype=np.uint8).view(interpret.dtype_of(parse_type(POWER)))
    expected = np.float32([*2.0 ** np.arange(-127, 128), np.nan])
    check(f"arith.extf {{}} : {POWER} to f32", [POWER], [powers], "f32", expected)


def test_a_round_trip_through_a_shorter_range_is_not_folded():
    type = f"tensor<2x{POWER}>"
    text = f"""func.func @main(%a: {type}) -> {type} {{
      %half = arith.extf %a : {type} to tensor<2xf16>
      %r = arith.truncf %half : tensor<2xf16> to {type}
      return %r : {type}
    }}"""
    assert_same(insitu.compile(text)(array([4, 2.0**20], POWER))[0], array([4, np.nan], POWER))


@pytest.mark.parametrize(
    ("name", "source", "scale", "result"),
    [
        ("extf", "f16", "f32", "f32"),
        ("extf", "bf16", "f16", "f32"),
        ("extf", "f16", POWER, "f32"),
        ("truncf", "f32", "f64", "f16"),
        ("truncf", "f64", "bf16", "f32"),
        ("truncf", "f32", POWER, "f16"),
    ],
)
def test_scaling(name, source, scale, result):
    factors = [x for x in SCALES if scale != POWER or x != 1e-40]
    values, scales = zip(*itertools.product([0, 1.5, -6, np.inf], factors))
    op = f"arith.scaling_{name} {{}} : {source}, {scale} to {result}"
    case = op, [source, scale], [array(values, source), array(scales, scale)], result
    check(*case, under_the_runner(*case))


def test_a_scale_is_rounded_to_the_type_that_it_is_applied_in():
    columns = [array([0.5, 0, 0.5], "f8E5M2"), array([2.0**16, 2.0**16, 2.0**15], POWER)]
    op = f"arith.scaling_extf {{}} : f8E5M2, {POWER} to f16"
    check(op, ["f8E5M2", POWER], columns, "f16", array([np.inf, np.nan, 2**14], "f16"))


def signalling(type):
    infinity = array([np.inf], type)
    return (bits_of(infinity) + 1).view(infinity.dtype)


@pytest.mark.parametrize("name", ["maxnumf", "minnumf"])
@pytest.mark.parametrize("type", ["bf16", "f16", "f32"])
def test_extrema_of_numbers_pass_over_a_signalling_nan(name, type):
    numbers = array([2, -np.inf, np.inf, -0.0, np.nan], type)
    nans = np.repeat(signalling(type), len(numbers))
    columns = [np.concatenate(pair) for pair in ((nans, numbers), (numbers, nans))]
    check(f"arith.{name} {{}} : {type}", [type] * 2, columns, type, np.tile(numbers, 2))


@pytest.mark.parametrize("target", ["baseline", "host", "neon", "sve", "rvv"])
@pytest.mark.parametrize(("name", "type"), [("maxnumf", "f32"), ("minnumf", "f64")])
def test_signalling_nans_in_reductions_and_atomics(name, type, target):
    memory, nan = f"memref<64x{type}>", signalling(type)
    fixed, scalable = f"vector<8x{type}>", f"vector<[4]x{type}>"
    text = f"""func.func @main(%a: {memory}, %b: {memory}) -> ({", ".join([type] * 7)}) {{
      %0 = arith.constant 0 : index
      %1 = arith.constant 1 : index
      %nan = memref.load %a[%0] : {memory}
      %two = memref.load %a[%1] : {memory}
      %known_nan = arith.constant 0x{bits_of(nan)[0]:X} : {type}
      %known_two = arith.constant 2.0 : {type}
      %r0 = arith.{name} %nan, %two : {type}
      %r1 = arith.{name} %known_two, %nan : {type}
      %r2 = arith.{name} %two, %known_nan : {type}
      %v = vector.load %a[%0] : {memory}, {fixed}
      %r3 = vector.reduction <{name}>, %v, %nan : {fixed} into {type}
      %s = vector.load %a[%0] : {memory}, {scalable}
      %r4 = vector.reduction <{name}>, %s : {scalable} into {type}
      %t = vector.load %a[%1] : {memory}, {scalable}
      %u = arith.{name} %s, %t : {scalable}
      %r5 = vector.extract %u[1] : {type} from {scalable}
      %old = memref.atomic_rmw {name} %two, %b[%0] : ({type}, {memory}) -> {type}
      %r6 = memref.load %b[%0] : {memory}
      return %r0, %r1, %r2, %r3, %r4, %r5, %r6 : {", ".join([type] * 7)}
    }}"""
    given = np.repeat(nan, 64)
    given[1] = 2
    if target in ("baseline", "host"):
        plain = targets.host()._replace(cpu="", features="", vector_bits=128)
        program = compile_as_written(text, target=plain if target == "baseline" else None)
    else:
        program = compile_for(target, text)
    assert program(given, given.copy()) == [2] * 7
    assert interpret.run(parse_module(text), "main", [given, given.copy()]) == [2] * 7
