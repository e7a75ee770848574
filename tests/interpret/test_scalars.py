"""arith, math and index, against Python's exact integers and fractions."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from insitu import interpret
from insitu.errors import CompileError, ExecutionError
from insitu.ir import floats
from insitu.syntax import parse_attribute, parse_module, parse_type

pytestmark = pytest.mark.filterwarnings("error")

WIDTHS = [1, 3, 8, 13, 32, 33, 64]
FLOATS = ["f16", "bf16", "f32", "f64"]
SPECIAL = [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, 1000.0, math.inf, -math.inf, math.nan]


def dtype(type):
    return interpret.dtype_of(parse_type(type))


def evaluate(text, types, *operands, results=1):
    """Run one op on %a, %b and %c. It has to give the same on arrays as on each element."""
    parameters = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types))
    module = parse_module(f"func.func @f({parameters}) {{ %r:{results} = {text}\n return }}")
    op = module.body.first.body.first
    arrays = [np.array(values).astype(dtype(t)) for values, t in zip(operands, types)]
    together = interpret.evaluate(op, arrays)
    for i in range(len(arrays[0])):
        for alone, array, result in zip(
            interpret.evaluate(op, [a[i] for a in arrays]), together, op.results
        ):
            assert alone.dtype == array.dtype == interpret.dtype_of(result.type)
            assert repr(alone.item()) == repr(array[i].item())
    lists = [array.tolist() for array in together]
    return lists[0] if results == 1 else lists


def signed(value, width):
    return (value + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def unsigned(value, width):
    return value % 2**width


def held(value, width):
    return bool(value & 1) if width == 1 else signed(value, width)


def samples(width):
    top = 2 ** (width - 1)
    return sorted({signed(n, width) for n in (0, 1, 2, 7, -1, -3, top, top - 1, top // 3)})


def truncated(a, b):
    return math.trunc(Fraction(a, b))


INTEGER_OPS = {
    "addi": (signed, operator.add),
    "subi": (signed, operator.sub),
    "muli": (signed, operator.mul),
    "andi": (signed, operator.and_),
    "ori": (signed, operator.or_),
    "xori": (signed, operator.xor),
    "maxsi": (signed, max),
    "minsi": (signed, min),
    "maxui": (unsigned, max),
    "minui": (unsigned, min),
    "divsi": (signed, truncated),
    "divui": (unsigned, truncated),
    "remsi": (signed, lambda a, b: a - b * truncated(a, b)),
    "remui": (unsigned, operator.mod),
    "floordivsi": (signed, operator.floordiv),
    "ceildivsi": (signed, lambda a, b: math.ceil(Fraction(a, b))),
    "ceildivui": (unsigned, lambda a, b: math.ceil(Fraction(a, b))),
    "shli": (unsigned, operator.lshift),
    "shrui": (unsigned, operator.rshift),
    "shrsi": (signed, operator.rshift),
}


def is_defined(name, a, b, width):
    if name.startswith("sh"):
        return 0 <= b < width
    overflows = "divsi" in name and (a, b) == (-(2 ** (width - 1)), -1)
    return not (("div" in name or "rem" in name) and b == 0) and not overflows


@pytest.mark.parametrize("name", INTEGER_OPS)
def test_integer_arithmetic(name):
    read, function = INTEGER_OPS[name]
    for width in WIDTHS:
        pairs = [
            p for p in itertools.product(samples(width), repeat=2) if is_defined(name, *p, width)
        ]
        expected = [held(function(read(a, width), read(b, width)), width) for a, b in pairs]
        type = f"i{width}"
        assert evaluate(f"arith.{name} %a, %b : {type}", [type] * 2, *zip(*pairs)) == expected
    assert evaluate(f"index.{name[:-1]} %a, %b", ["index"] * 2, *zip(*pairs)) == expected


@pytest.mark.parametrize("width", WIDTHS)
def test_comparisons_and_extended_arithmetic(width):
    type, pairs = f"i{width}", list(itertools.product(samples(width), repeat=2))

    def run(text, results=1):
        return evaluate(text, [type] * 2, *zip(*pairs), results=results)

    for predicate in ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"):
        read, holds = unsigned if predicate[0] == "u" else signed, getattr(operator, predicate[-2:])
        expected = [holds(read(a, width), read(b, width)) for a, b in pairs]
        assert run(f"arith.cmpi {predicate}, %a, %b : {type}") == expected
    for name, read in (("mulsi", signed), ("mului", unsigned)):
        products = [read(a, width) * read(b, width) for a, b in pairs]
        halves = [[held(n >> shift, width) for n in products] for shift in (0, width)]
        assert run(f"arith.{name}_extended %a, %b : {type}", 2) == halves
    carries = [unsigned(a, width) + unsigned(b, width) >= 2**width for a, b in pairs]
    assert run(f"arith.addui_extended %a, %b : {type}, i1", 2)[1] == carries


@pytest.mark.parametrize("width", WIDTHS)
def test_bit_counts(width):
    type, values = f"i{width}", samples(width)
    bits = [f"{unsigned(n, width):0{width}b}" for n in values]
    for name, expected in {
        "ctpop": [text.count("1") for text in bits],
        "ctlz": [width - len(text.lstrip("0")) for text in bits],
        "cttz": [width - len(text.rstrip("0")) for text in bits],
        "absi": map(abs, values),
    }.items():
        assert evaluate(f"math.{name} %a : {type}", [type], values) == [
            held(n, width) for n in expected
        ]


def test_integer_casts():
    for narrow, wide in itertools.combinations(WIDTHS, 2):
        for name, read in (("extsi", signed), ("extui", unsigned)):
            got = evaluate(
                f"arith.{name} %a : i{narrow} to i{wide}", [f"i{narrow}"], samples(narrow)
            )
            assert got == [read(n, narrow) for n in samples(narrow)]
        got = evaluate(f"arith.trunci %a : i{wide} to i{narrow}", [f"i{wide}"], samples(wide))
        assert got == [held(n, narrow) for n in samples(wide)]


def rounded(value, type):
    form = floats.FORMATS[type]
    return floats.decode(floats.encode(value, form), form)


def spelled(values):
    """Text tells the zeros apart, and makes NaN equal to itself."""
    return [repr(float(value)) for value in values]


def extremum(pick, skips_nan):
    def function(a, b):
        numbers = [x for x in (a, b) if not math.isnan(x)]
        if len(numbers) < (1 if skips_nan else 2):
            return math.nan
        return pick(numbers, key=lambda x: (x, math.copysign(1, x)))

    return function


FLOAT_OPS = {
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": np.divide,
    "remf": np.fmod,
    "maximumf": extremum(max, skips_nan=False),
    "minimumf": extremum(min, skips_nan=False),
    "maxnumf": extremum(max, skips_nan=True),
    "minnumf": extremum(min, skips_nan=True),
}


@pytest.mark.parametrize("type", FLOATS)
def test_float_arithmetic(type):
    pairs = list(itertools.product([rounded(x, type) for x in SPECIAL], repeat=2))
    for name, function in FLOAT_OPS.items():
        with np.errstate(all="ignore"):
            expected = [rounded(function(a, b), type) for a, b in pairs]
        got = evaluate(f"arith.{name} %a, %b : {type}", [type] * 2, *zip(*pairs))
        assert spelled(got) == spelled(expected), name


def test_float_comparisons():
    left, right = [1, 2, 3, math.nan, 0.0], [2, 2, 2, 2, -0.0]
    truth = {"eq": "01_1", "ne": "10_0", "lt": "10_0", "le": "11_1", "gt": "00_0", "ge": "01_1"}
    above = {"eq": "0", "ne": "1", "lt": "0", "le": "0", "gt": "1", "ge": "1"}
    table = {"true": "11111", "false": "00000", "ord": "11101", "uno": "00010"}
    for relation, row in truth.items():
        table["o" + relation] = row.replace("_", above[relation] + "0")
        table["u" + relation] = row.replace("_", above[relation] + "1")
    for predicate, row in table.items():
        got = evaluate(f"arith.cmpf {predicate}, %a, %b : bf16", ["bf16"] * 2, left, right)
        assert got == [flag == "1" for flag in row], predicate


@pytest.mark.parametrize("type", FLOATS)
def test_float_functions(type):
    points = [0.125, 0.5, 0.75]
    names = "acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 sin sinh sqrt tan tanh"
    for name in names.split():
        expected = [rounded(getattr(math, name)(x), type) for x in points]
        got = evaluate(f"math.{name} %a : {type}", [type], points)
        assert got == pytest.approx(expected, rel=1e-15), name


@pytest.mark.parametrize(
    ("text", "types", "operands", "expected"),
    [
        ("math.round %a : f64", "f64", [[2.5, -2.5, -0.2, 0.49999999999999994]], [3, -3, -0.0, 0]),
        ("math.roundeven %a : f32", "f32", [[2.5, 3.5, -0.5]], [2, 4, -0.0]),
        ("math.rsqrt %a : f32", "f32", [[4, -0.0, -1]], [0.5, -math.inf, math.nan]),
        ("math.powf %a, %b : f32", "f32 f32", [[-math.inf, -0.0, -2], [0.5, 0.5, 3]], [math.inf, 0, -8]),
        ("math.fpowi %a, %b : f32, i64", "f32 i64", [[-1, 2], [2**60 + 1, -2]], [-1, 0.25]),
        ("math.ipowi %a, %b : i8", "i8 i8", [[3, -1, -1, 2], [5, -3, -2, -1]], [-13, -1, 1, 0]),
        ("math.isnormal %a : f32", "f32", [[1e-38, 2e-38, 0, math.inf]], [0, 1, 0, 0]),
        ("math.clampf %a to [%b, %c] : f32", "f32 f32 f32", [[0, 5], [1, 1], [3, 3]], [1, 3]),
        ("arith.negf %a : bf16", "bf16", [[0.0, -2]], [-0.0, 2]),
        ("arith.sitofp %a : i1 to f32", "i1", [[1, 0]], [-1, 0]),
        ("arith.uitofp %a : i64 to f32", "i64", [[-1]], [2.0**64]),
        ("arith.fptosi %a : f32 to i8", "f32", [[-2.9, 127.5]], [-2, 127]),
        ("arith.fptoui %a : f64 to i64", "f64", [[2.0**63]], [-(2.0**63)]),
        ("arith.bitcast %a : i16 to bf16", "i16", [[0x3FC0, -0x8000]], [1.5, -0.0]),
        ("arith.index_castui %a : i8 to index", "i8", [[-1]], [255]),
        # Each of these is wrong if it is rounded twice.
        ("arith.truncf %a : f64 to bf16", "f64", [[1 + 2**-8 + 2**-40]], [1 + 2**-7]),
        ("arith.sitofp %a : i64 to bf16", "i64", [[2**60 + 2**52 + 1]], [2**60 + 2**53]),
        ("math.fma %a, %b, %c : f32", "f32 f32 f32", [[1 + 2**-12], [1 + 2**-12], [2**-80]], [1 + 2**-11 + 2**-23]),
        ("math.fma %a, %b, %c : f64", "f64 f64 f64", [[1 + 2**-30, -0.0], [1 - 2**-30, 1], [-1, -0.0]], [-(2**-60), -0.0]),
        ("arith.truncf %a upward : f32 to f16", "f32", [[2049, -2049, -1e9]], [2050, -2048, -65504]),
        ("arith.truncf %a downward : f32 to f16", "f32", [[2049, -2049]], [2048, -2050]),
        ("arith.truncf %a toward_zero : f32 to f16", "f32", [[2051, -2051]], [2050, -2050]),
        ("arith.truncf %a to_nearest_away : f32 to f16", "f32", [[2049, 2048.5]], [2050, 2048]),
        ("arith.scaling_extf %a, %b : f4E2M1FN, f8E8M0FNU to f32", "f4E2M1FN f8E8M0FNU", [[1.5], [4]], [6]),
    ],
)  # fmt: skip
def test_edge_cases(text, types, operands, expected):
    assert spelled(evaluate(text, types.split(), *operands)) == spelled(expected)


@pytest.mark.parametrize(
    ("name", "a", "b", "message"),
    [
        ("arith.divsi", 1, 0, "divides by zero"),
        ("arith.remui", 1, 0, "divides by zero"),
        ("arith.divsi", -128, -1, "overflows"),
        ("math.ipowi", 0, -1, "divides by zero"),
    ],
)
def test_undefined_behaviour_is_a_located_error(name, a, b, message):
    with pytest.raises(ExecutionError, match=rf"1:\d+: error: '{name}' op {message}"):
        evaluate(f"{name} %a, %b : i8", ["i8"] * 2, [a], [b])


def test_a_type_that_numpy_lacks_is_refused():
    with pytest.raises(CompileError, match=r"'arith.extsi' op uses the type 'i128'"):
        evaluate("arith.extsi %a : i8 to i128", ["i8"], [1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-3 : i5", -3),
        ("true", True),
        ("255 : ui8", 255),
        ("1.5 : bf16", 1.5),
        ("dense<[[1, -2], [3, -4]]> : tensor<2x2xi3>", [[1, -2], [3, -4]]),
        ("dense<[-1, 70000]> : tensor<2xi24>", [-1, 70000]),
        ("dense<[true, false]> : vector<2xi1>", [True, False]),
        ("dense<-7> : tensor<3xi4>", [-7] * 3),
        ("dense<2.5> : tensor<f16>", 2.5),
        ("dense<> : tensor<0x3xf32>", []),
        ("dense<[(1.0, 2.0), (3.0, 4.0)]> : tensor<2xcomplex<f32>>", [1 + 2j, 3 + 4j]),
    ],
)
def test_attributes_become_arrays_and_come_back(text, expected):
    attribute = parse_attribute(text)
    array = interpret.from_attribute(attribute)
    assert array.tolist() == expected
    assert interpret.to_attribute(array, attribute.type) is attribute


def test_weights_are_viewed_and_not_copied():
    module = parse_module("""
        func.func @f() { %w = arith.constant dense_resource<w> : tensor<2xi32>
                         return }
        {-# dialect_resources: { builtin: { w: "0x040000000500000006000000" } } #-}""")
    attribute = module.body.first.body.first.props["value"]
    array = interpret.from_attribute(attribute)
    assert array.tolist() == [5, 6]
    assert np.shares_memory(array, np.frombuffer(attribute.resource.data, np.uint8))
