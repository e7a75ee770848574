"""The inline math functions, compiled with and without FMA, against float64."""

import ctypes
import functools
import math

import llvmlite.binding as llvm
import numpy as np
import pytest

import insitu
from insitu import targets
from insitu.backend.codegen.mathlib import BINARY, FUNCTIONS, inline_function
from insitu.backend.codegen.values import Scalable, spell_type

REFERENCES = {
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "cbrt": np.cbrt,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sinh": np.sinh,
    "tan": np.tan,
    "tanh": np.tanh,
}
LIMITS = np.finfo(np.float32)
MAGNITUDES = [
    0,
    LIMITS.smallest_subnormal,
    LIMITS.tiny,
    0.5,
    1,
    2,
    2.5,
    3,
    2**24 - 1,
    LIMITS.max,
    np.inf,
]
SPECIAL = np.array([*MAGNITUDES, *(-float(m) for m in MAGNITUDES), np.nan], np.float32)

either_way = pytest.mark.parametrize("fused", [True, False], ids=["fused", "unfused"])


def unfused(type):
    """A definition of what `llvm.fmuladd` is on a target without FMA."""
    return f"""define internal {type} @unfused({type} %a, {type} %b, {type} %c) {{
      %product = fmul {type} %a, %b
      %sum = fadd {type} %product, %c
      ret {type} %sum
    }}"""


def loop_module(name, lanes, fused=True, scalable=False):
    row, target = Scalable(lanes) if scalable else lanes or 0, targets.named("x86-64-v3")
    symbol, definition = inline_function(name, "float", row, target)
    entities, type = [], spell_type("float", row)
    for element in () if fused else ("float", "double"):
        call, own = f"{spell_type(element, row)} @llvm.fmuladd", f"@unfused.{element}"
        definition = definition.replace(call, f"{spell_type(element, row)} {own}")
        entities.append(unfused(spell_type(element, row)).replace("@unfused", own))
    assert fused or "fmuladd" not in definition
    entities += [definition, "attributes #0 = { nounwind }"]
    arguments = f"{type} %x, {type} %y" if name in BINARY else f"{type} %x"
    loop = f"""define void @run(ptr %xs, ptr %ys, ptr %results, i64 %count) {{
    entry:
      br label %loop
    loop:
      %i = phi i64 [0, %entry], [%next, %loop]
      %px = getelementptr float, ptr %xs, i64 %i
      %py = getelementptr float, ptr %ys, i64 %i
      %pr = getelementptr float, ptr %results, i64 %i
      %x = load {type}, ptr %px, align 4
      %y = load {type}, ptr %py, align 4
      %r = call {type} @{symbol}({arguments})
      store {type} %r, ptr %pr, align 4
      %next = add i64 %i, {lanes or 1}
      %more = icmp ult i64 %next, %count
      br i1 %more, label %loop, label %exit
    exit:
      ret void
    }}"""
    module = llvm.parse_assembly("\n".join([*entities, loop]))
    module.verify()
    return module


def optimize(module, machine):
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def machine_for(triple, cpu, features):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2)


@functools.cache
def engine_for(name, lanes, fused):
    host = (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )
    machine = machine_for(*host)
    engine = llvm.create_mcjit_compiler(optimize(loop_module(name, lanes, fused), machine), machine)
    engine.finalize_object()
    return engine


def evaluate(name, *operands, lanes=8, fused=True):
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    run = signature(engine_for(name, lanes, fused).get_function_address("run"))
    count = len(operands[0])
    padded = [np.pad(np.asarray(x, np.float32), (0, -count % (lanes or 1))) for x in operands]
    results = np.empty_like(padded[0])
    run(padded[0].ctypes.data, padded[-1].ctypes.data, results.ctypes.data, count)
    return results[:count]


def floats_between(low, high, step=1):
    return np.arange(*np.float32([low, high]).view(np.int32), step, np.int32).view(np.float32)


@functools.cache
def sweep():
    """A stride through all bit patterns, and more where the curves bend, overflow and vanish."""
    everywhere = np.arange(0, 2**32, 20_011).astype(np.uint32).view(np.float32)
    dense = floats_between(2**-4, 160, 601)
    return np.concatenate([SPECIAL, everywhere, dense, -dense])


def exact(function, *operands):
    with np.errstate(all="ignore"):
        return function(*(np.asarray(x, np.float32).astype(np.float64) for x in operands))


@functools.cache
def swept(name):
    return exact(REFERENCES[name], sweep())


def ulp_errors(got, want):
    """Infinity counts as the number after the largest one."""
    with np.errstate(all="ignore"):
        got, want = (np.clip(x, -(2.0**128), 2.0**128) for x in (got.astype(np.float64), want))
        exponent = np.frexp(np.clip(np.abs(want), LIMITS.tiny, LIMITS.max))[1]
        return np.nan_to_num(np.abs(got - want) / np.ldexp(1.0, exponent - 24))


def assert_close(got, want):
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    numbers = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))
    limits = np.isinf(want) | (want == 0)
    np.testing.assert_array_equal(got[limits], want[limits])
    assert ulp_errors(got, want).max() <= 4


@either_way
@pytest.mark.parametrize("name", REFERENCES)
def test_within_four_ulp(name, fused):
    assert_close(evaluate(name, sweep(), fused=fused), swept(name))


@pytest.mark.parametrize("lanes", [None, 1, 3])
@pytest.mark.parametrize("name", ["exp", "log", "sin"])
def test_every_width_gives_the_same_values(name, lanes):
    np.testing.assert_array_equal(evaluate(name, sweep(), lanes=lanes), evaluate(name, sweep()))


@either_way
def test_powers(fused):
    random = np.random.default_rng(0)
    x = np.concatenate([floats_between(1e-45, LIMITS.max, 20_011), floats_between(0.5, 2, 101)])
    # Exponents that spread the results over the whole range.
    y = random.uniform(-155, 130, len(x)) / np.log2(x.astype(np.float64))
    pairs = [(x, y), (-x, y.round()), [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]]
    for base, exponent in pairs:
        assert_close(evaluate("powf", base, exponent, fused=fused), exact(np.power, base, exponent))


@either_way
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_arguments_close_to_a_zero_of_sine_or_cosine(name, fused):
    x = np.append(np.arange(1, 100_000) * (np.pi / 2), 16367173 * 2.0 ** np.array([72, 73]))
    assert_close(evaluate(name, x, fused=fused), exact(REFERENCES[name], x))


@either_way
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_sigmoids_are_odd_and_saturate_at_one(name, fused):
    x = floats_between(3, 12)
    values = evaluate(name, x, fused=fused)
    assert values.max() == 1 == values[-1]
    np.testing.assert_array_equal(evaluate(name, -x[::97], fused=fused), -values[::97])


@either_way
def test_exact_cases(fused):
    twos, tens = np.arange(-149.0, 128), np.arange(11.0)
    for name, operands, want in [
        ("exp", [[0]], [1]),
        ("cos", [[0]], [1]),
        ("erfc", [[0, -np.inf]], [1, 2]),
        ("expm1", [[-np.inf]], [-1]),
        ("exp2", [twos], 2**twos),
        ("log2", [2**twos], twos),
        ("log10", [10**tens], tens),
        ("powf", [[2, 3, -5, 16], [10, 4, 3, 0.5]], [1024, 81, -125, 4]),
    ]:
        np.testing.assert_array_equal(evaluate(name, *operands, fused=fused), want, name)


@pytest.mark.parametrize(
    ("triple", "features", "scalable"),
    [
        ("x86_64-linux-gnu", "+avx2,+fma", False),
        ("aarch64-linux-gnu", "+neon", False),
        ("aarch64-linux-gnu", "+sve", True),
    ],
)
def test_no_function_calls_a_library(triple, features, scalable):
    machine = machine_for(triple, "", features)
    for name in FUNCTIONS["f32"]:
        module = optimize(loop_module(name, 4, scalable=scalable), machine)
        opcodes = {line.split()[0] for line in machine.emit_assembly(module).splitlines() if line}
        assert not opcodes & {"callq", "bl"}, name


@either_way
def test_angles_of_points(fused):
    x = np.random.default_rng(0).permutation(sweep())
    for pair in [(sweep(), x), [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]]:
        assert_close(evaluate("atan2", *pair, fused=fused), exact(np.arctan2, *pair))


def compiled(op, element, *operands):
    """Through the whole compiler, and so with the instructions of this machine."""
    type = f"tensor<{len(operands[0])}x{element}>"
    names = [f"%x{i}" for i in range(len(operands))]
    return insitu.compile(
        f"""func.func @main({", ".join(f"{name}: {type}" for name in names)}) -> {type} {{
          %r = {op} {", ".join(names)} : {type}
          return %r : {type}
        }}"""
    )(*operands)[0]


@pytest.mark.parametrize("count", [3, 21, 40_000])
def test_exp_on_this_machine(count):
    x = sweep()[:: len(sweep()) // count][:count].copy()
    assert_close(compiled("math.exp", "f32", x), exact(np.exp, x))


@pytest.mark.parametrize("name", FUNCTIONS["f64"])
def test_f64_functions(name):
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    ranges = [rng.uniform(-limit, limit, 20_000) for limit in (2, 25, 760)]
    x = np.concatenate([SPECIAL, [5e-324, 1e-310], patterns, *ranges])
    with np.errstate(all="ignore"):
        got, want = compiled(f"math.{name}", "f64", x), getattr(np, name)(x)
        numbers = np.isfinite(want)
        np.testing.assert_array_equal(got[~numbers], want[~numbers])
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))
        assert (np.abs(got - want) <= 4 * np.spacing(np.abs(want)))[numbers].all()


@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("op", ["maximumf", "minimumf"])
def test_extrema_keep_nan_and_order_zeros(op, element):
    numbers = np.array([0.0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan], f"float{element[1:]}")
    x, y = (np.tile(grid.ravel(), 4) for grid in np.meshgrid(numbers, numbers))
    type, cases = f"tensor<{len(x)}x{element}>", ["0.0", "-0.0", "1.5"]
    lines = [f"%c{i} = arith.constant dense<{case}> : {type}" for i, case in enumerate(cases)]
    others = ["%y", *(f"%c{i}" for i in range(len(cases)))]
    lines += [f"%r{i} = arith.{op} %x, {other} : {type}" for i, other in enumerate(others)]
    types = ", ".join([type] * len(others))
    text = f"""func.func @main(%x: {type}, %y: {type}) -> ({types}) {{
      {" ".join(lines)}
      return %r0, %r1, %r2, %r3 : {types}
    }}"""
    pick = np.maximum if op == "maximumf" else np.minimum
    for got, other in zip(insitu.compile(text)(x, y), [y, *map(float, cases)]):
        want = pick(x, other)
        np.testing.assert_array_equal(got, want)
        signs = pick(np.copysign(1, x), np.copysign(1, other))
        np.testing.assert_array_equal(np.copysign(1, got)[want == 0], signs[want == 0])


@either_way
def test_a_sine_never_exceeds_one(fused):
    assert evaluate("sin", floats_between(1.56, 1.58), fused=fused).max() == 1


def test_constant_powers():
    x, exponents = sweep(), [-2.0, -1.5, -1.0, -0.5, 0.5, 1.0, 1.5, 2.0, 3.0, 2.5]
    type = f"tensor<{len(x)}xf32>"
    lines = [
        f"%c{i} = arith.constant dense<{y}> : {type}\n%r{i} = math.powf %x, %c{i} : {type}"
        for i, y in enumerate(exponents)
    ]
    names, types = (", ".join(f"%r{i}" for i in range(len(lines))), ", ".join([type] * len(lines)))
    text = (
        f"func.func @main(%x: {type}) -> ({types}) {{ {' '.join(lines)} return {names} : {types} }}"
    )
    for got, y in zip(insitu.compile(text)(x), exponents):
        assert_close(got, exact(np.power, x, np.full_like(x, y)))
