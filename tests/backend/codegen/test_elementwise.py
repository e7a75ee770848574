"""Arithmetic and math, natively and in the interpreter, on scalars and on vectors."""

import itertools

import numpy as np
import pytest
from support.native import check, compile_as_written

from insitu import CompileError, ExecutionError, targets
from insitu.interpret import dtype_of
from insitu.syntax import parse_type

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 1e-3, 100.25, np.inf, -np.inf, np.nan]
FLOATS = ["f16", "bf16", "f32", "f64"]
INTEGERS = ["i1", "i4", "i8", "i32", "i64", "index"]
BASELINE = targets.host()._replace(cpu="", features="", vector_bits=128)


def array(values, type):
    with np.errstate(all="ignore"):
        return np.array(values).astype(dtype_of(parse_type(type)))


def samples(type):
    if "f" in type:
        return SPECIAL
    width = parse_type(type).width
    top = 1 << (width - 1)
    return [0, 1] if width == 1 else [0, 1, -1, 2, -3, 5, 7, top - 1, -top]


def pairs(type, keep=lambda a, b: True):
    chosen = [pair for pair in itertools.product(samples(type), repeat=2) if keep(*pair)]
    return [array(column, type) for column in zip(*chosen)]


def check_ops(ops, types, arguments, vectors=True, **options):
    """Each op is (text, result type), where the text has %0, %1, {0}, {1} and {r} for the result."""
    count = len(arguments[0])
    for lanes in (None, 4) if vectors else (None,):
        size = -(-count // 4) * 4

        def held(type):
            return f"vector<{lanes}x{type}>" if lanes else type  # noqa: B023

        def access(action, name, type):
            place = f"{name}[%i] : memref<{size}x{type}>"  # noqa: B023
            return f"vector.{action}{place}, {held(type)}" if lanes else f"memref.{action}{place}"  # noqa: B023

        parameters = [f"%in{i}: memref<{size}x{type}>" for i, type in enumerate(types)]
        lines = [f"%{i} = {access('load ', f'%in{i}', type)}" for i, type in enumerate(types)]
        for i, (text, type) in enumerate(ops):
            parameters.append(f"%out{i}: memref<{size}x{type}>")
            lines.append(f"%r{i} = {text.format(*map(held, types), r=held(type))}")
            lines.append(access(f"store %r{i}, ", f"%out{i}", type))
        body = "\n".join(lines)
        text = f"""func.func @main({", ".join(parameters)}) {{
          %lo = arith.constant 0 : index
          %hi = arith.constant {size} : index
          %step = arith.constant {lanes or 1} : index
          scf.for %i = %lo to %hi step %step {{ {body} }}
          return
        }}"""
        outs = [array(np.zeros(size), type) for _, type in ops]
        check(text, [*(np.resize(a, size) for a in arguments), *outs], **options)


def binary(names, type, dialect="arith"):
    return [(f"{dialect}.{name} %0, %1 : {{0}}", type) for name in names.split()]


def unary(names, type, dialect="math"):
    return [(f"{dialect}.{name} %0 : {{0}}", type) for name in names.split()]


@pytest.mark.parametrize("type", INTEGERS)
def test_integer_ops(type):
    ops = binary("addi subi muli andi ori xori maxsi maxui minsi minui", type)
    predicates = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
    ops += [(f"arith.cmpi {p}, %0, %1 : {{0}}", "i1") for p in predicates]
    check_ops(ops + unary("absi ctlz cttz ctpop", type), [type] * 2, pairs(type))


@pytest.mark.parametrize("type", INTEGERS[1:])
def test_division_shifts_and_powers(type):
    least = samples(type)[-1]
    ops = binary("divsi divui remsi remui ceildivsi ceildivui floordivsi", type)
    check_ops(ops, [type] * 2, pairs(type, lambda a, b: b != 0 and (a, b) != (least, -1)))
    check_ops(binary("shli shrsi shrui", type), [type] * 2, pairs(type, lambda a, b: 0 <= b < 4))
    if type != "index":
        check_ops(binary("ipowi", type, "math"), [type] * 2, pairs(type, lambda a, b: a or b >= 0))


def test_index_dialect():
    names = "add sub mul divs divu ceildivs ceildivu floordivs rems remu maxs maxu mins minu and or"
    ops = [(f"index.{name} %0, %1", "index") for name in names.split()]
    ops += [("index.cmp ult(%0, %1)", "i1"), ("index.casts %0 : index to i8", "i8")]
    ops += [("index.sizeof", "index"), ("index.constant 7", "index")]
    ops += [("index.bool.constant true", "i1")]
    check_ops(ops, ["index"] * 2, pairs("index", lambda a, b: b not in (0, -1)), vectors=False)


@pytest.mark.parametrize("op", ["addui_extended", "mulsi_extended", "mului_extended"])
@pytest.mark.parametrize("type", ["i8", "i64"])
def test_extended_arithmetic(op, type):
    held = f"vector<81x{type}>"
    second = "vector<81xi1>" if "add" in op else held
    text = f"""func.func @main(%a: {held}, %b: {held}) -> ({held}, {second}) {{
      %x, %y = arith.{op} %a, %b : {held}{f", {second}" * ("add" in op)}
      return %x, %y : {held}, {second}
    }}"""
    check(text, pairs(type))


@pytest.mark.parametrize("type", ["i32", "vector<2x4xi32>"])
def test_division_never_kills_the_process(type):
    program = compile_as_written(f"""func.func @main(%a: {type}, %b: {type}) -> {type} {{
      %q = arith.divsi %a, %b : {type}
      return %q : {type}
    }}""")
    least = np.full(parse_type(type).shape, -(2**31), np.int32)
    np.testing.assert_array_equal(program(least, np.full_like(least, -1))[0], least)
    with pytest.raises(ExecutionError, match=r"2:\d+: error: integer division by zero"):
        program(least, np.zeros_like(least))


@pytest.mark.parametrize("type", [*FLOATS, "f8E4M3FN", "f8E5M2"])
def test_exact_float_ops(type):
    ops = binary("addf subf mulf divf remf maximumf minimumf", type) + unary("negf", type, "arith")
    ops += unary("absf ceil floor round roundeven trunc sqrt", type)
    ops += [
        (f"math.{name} %0 : {{0}}", "i1") for name in ("isnan", "isinf", "isfinite", "isnormal")
    ]
    predicates = "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true false"
    ops += [(f"arith.cmpf {p}, %0, %1 : {{0}}", "i1") for p in predicates.split()]
    ops += [("math.fma %0, %1, %0 : {0}", type), ("math.clampf %0 to [%1, %1] : {0}", type)]
    check_ops(ops, [type] * 2, pairs(type))
    ops = binary("maxnumf minnumf", type)
    check_ops(ops, [type] * 2, pairs(type, lambda a, b: a != 0 or b != 0))


@pytest.mark.parametrize("bound", ["0.0", "-0.0", "1.0", "0x7FC00000"])
def test_extrema_against_a_constant_keep_nan_and_the_sign_of_zero(bound):
    type = "vector<12xf32>"
    text = f"""func.func @main(%x: {type}) -> ({type}, {type}) {{
      %c = arith.constant dense<{bound}> : {type}
      %max = arith.maximumf %x, %c : {type}
      %min = arith.minimumf %c, %x : {type}
      return %max, %min : {type}, {type}
    }}"""
    check(text, [array(SPECIAL, "f32")])


@pytest.mark.parametrize(
    ("type", "strict_fp", "tolerance"),
    [("f32", False, 1e-6), ("f32", True, 1e-6), ("f64", False, 1e-14), ("bf16", False, 1e-2)],
)
def test_math_functions(type, strict_fp, tolerance):
    names = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p"
    ops = unary(f"{names} log2 rsqrt sin sinh tan tanh", type)
    ops += binary("atan2 powf", type, "math")
    check_ops(ops, [type] * 2, pairs(type), strict_fp=strict_fp, tolerance=tolerance)


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_float_to_an_integer_power(type):
    bases, powers = zip(*itertools.product(SPECIAL, [0, 1, 2, 7, -1, -4, 40]))
    arguments = [array(bases, type), array(powers, "i32")]
    check_ops([("math.fpowi %0, %1 : {0}, {1}", type)], [type, "i32"], arguments, tolerance=1e-7)


def test_strict_fp_neither_fuses_nor_inlines():
    text = """func.func @main(%a: f32, %b: f32) -> (f32, f32) {
      %p = arith.mulf %a, %a : f32
      %s = arith.subf %p, %b : f32
      %e = math.exp %b : f32
      return %s, %e : f32, f32
    }"""
    a = np.float32(1 + 2**-12)
    strict = compile_as_written(text, strict_fp=True)
    assert strict(a, a * a)[0] == 0
    assert "@expf(" in strict.llvm_ir
    assert "@expf(" not in compile_as_written(text).llvm_ir


@pytest.mark.parametrize("type", ["f16", "bf16", "f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E3M4"])
@pytest.mark.parametrize("target", [None, BASELINE], ids=["host", "baseline"])
def test_narrow_floats_round_to_nearest_even(type, target):
    dtype = dtype_of(parse_type(type))
    bits = np.arange(0, 256**dtype.itemsize, 1 if dtype.itemsize == 1 else 509)
    values, above = (
        array((bits + i).astype(f"u{dtype.itemsize}").view(dtype), "f64") for i in (0, 1)
    )
    check_ops([("arith.extf %0 : {0} to {r}", "f64")], [type], [array(values, type)], target=target)
    with np.errstate(invalid="ignore"):
        ties = (values + above) / 2
    wide = np.concatenate([ties, ties * (1 + 2**-40), ties * (1 - 2**-40), SPECIAL, [1e30]])
    check_ops([("arith.truncf %0 : {0} to {r}", type)], ["f64"], [wide], target=target)


@pytest.mark.parametrize(("source", "type"), [("f64", "f32"), ("f32", "f16"), ("f32", "bf16")])
def test_rounding_modes(source, type):
    modes = ["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]
    ops = [(f"arith.truncf %0 {mode} : {{0}} to {{r}}", type) for mode in modes]
    ties = [sign * (1 + 2.0**-bits) for sign in (1, -1) for bits in (8, 11, 24)]
    check_ops(ops, [source], [array([*SPECIAL, *ties, 0.1, -0.1, 1e-30, 1e30], source)])


@pytest.mark.parametrize("scale", ["f8E8M0FNU", "f32"])
def test_scaling(scale):
    values, scales = zip(
        *itertools.product([0, 0.5, -3, 6], [2.0**-127, 0.3, 1, 1.5, 3, 0, np.inf])
    )
    for op, source, type in (("extf", "f4E2M1FN", "f32"), ("truncf", "f32", "f8E5M2")):
        ops = [(f"arith.scaling_{op} %0, %1 : {{0}}, {{1}} to {{r}}", type)]
        check_ops(ops, [source, scale], [array(values, source), array(scales, scale)])


def test_casts():
    def casts(*specs):
        return [(f"arith.{name} %0 : {{0}} to {{r}}", type) for name, type in specs]

    ops = casts(("extsi", "i64"), ("extui", "i64"), ("trunci", "i1"), ("trunci", "i5"))
    ops += casts(("index_cast", "index"), ("index_castui", "index"), ("bitcast", "f32"))
    ops += [("builtin.unrealized_conversion_cast %0 : {0} to {r}", "ui32")]
    ops += casts(*itertools.product(["sitofp", "uitofp"], FLOATS))
    check_ops(ops, ["i32"], [array(samples("i32"), "i32")])
    near_ties = [sign * (2**60 + 2**52 + low) for sign in (1, -1) for low in (-1, 0, 1)]
    check_ops(casts(("sitofp", "bf16"), ("uitofp", "bf16")), ["i64"], [array(near_ties, "i64")])
    ops = casts(("extsi", "i8"), ("extui", "i8"), ("sitofp", "f32"), ("uitofp", "bf16"))
    check_ops(ops, ["i1"], [array([0, 1], "i1")])
    for type in FLOATS:
        ops = casts(("fptosi", "i8"), ("fptoui", "i64"), ("fptosi", "i32"))
        check_ops(ops, [type], [array([0, 0.9, 1.5, 99.9], type)])


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("arith.constant 1.0 : f128", "f128"),
        ("builtin.unrealized_conversion_cast %wide : i128 to i8", "signedness"),
        ("arith.divsi %wide, %wide : i128", "more than 64 bits"),
        ("arith.constant dense<0> : vector<100000xi8>", "as large as"),
        ("memref.alloc() : memref<4xf32, affine_map<(i) -> (i floordiv 2, i mod 2)>>", "layout"),
    ],
)
def test_what_is_unsupported_is_a_located_error(op, reason):
    text = f"func.func @main() {{\n%wide = arith.constant 1 : i128\n%x = {op}\nreturn\n}}"
    with pytest.raises(CompileError, match=rf"3:\d+: error: .*{reason}"):
        compile_as_written(text)
