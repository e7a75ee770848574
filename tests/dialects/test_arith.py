import pytest
from support.single_ops import agrees_with_mlir, builder_in, function, refused, round_trips

from insitu import ir
from insitu.dialects import arith
from insitu.ir.definition import definitions_in
from insitu.syntax import parse_attribute, parse_type

V4, M4 = "vector<4xf32>", "vector<4xi1>"

# The types of %a, %b, ..., then an op. %i and %f are an index and an f32.
VALID = [
    *(
        ([type], f"{op.name} %a, %a : {type}")
        for op in definitions_in("arith")
        if list(op.operands) == ["lhs", "rhs"] and "result" in op.results and "cmp" not in op.name
        for type in ("i8", "tensor<?xindex>", "bf16", "vector<[2]xf64>")
        if op.results["result"].accepts(parse_type(type))
    ),
    *(([], f"arith.cmpi {name}, %i, %i : index") for name in arith.INTEGER_PREDICATES),
    *(([V4], f"arith.cmpf {name}, %a, %a : {V4}") for name in arith.FLOAT_PREDICATES),
    *(([], f"arith.truncf %f {mode} : f32 to f16") for mode in arith.ROUNDING_MODES),
    ([], "arith.constant -3 : i8\narith.constant 3 : index\narith.constant 3 : index"),
    ([], "arith.constant true\narith.constant 0.1 : f32\narith.constant {note} 0x7FC0 : bf16"),
    ([], "arith.constant dense<1> : vector<[4]xi32>"),
    ([], "%s = vector.vscale\n%c = arith.constant 8 : index\narith.muli %s, %c : index"),
    ([], "arith.negf %f fastmath<fast> : f32"),
    ([], "arith.mulf %f, %f fastmath<contract,nnan> : f32"),
    ([], "arith.shli %i, %i overflow<nuw, nsw> : index"),
    ([], "arith.shrui %i, %i exact : index"),
    (["vector<4xi8>"], f"arith.addui_extended %a, %a : vector<4xi8>, {M4}"),
    (["i8"], "arith.mulsi_extended %a, %a : i8\narith.mului_extended %a, %a : i8"),
    (["i8"], "arith.extsi %a : i8 to i9\narith.trunci %a overflow<nsw> : i8 to i1"),
    (["i8"], "arith.extui %a : i8 to i64\narith.uitofp %a : i8 to f16"),
    ([], "arith.extf %f fastmath<none> : f32 to f64\narith.fptosi %f : f32 to i1"),
    (["f4E2M1FN", "f8E8M0FNU"], "arith.scaling_extf %a, %b : f4E2M1FN, f8E8M0FNU to f32"),
    (["memref<?xi32>"], "arith.index_cast %a : memref<?xi32> to memref<?xindex>"),
    ([V4], f"arith.bitcast %a : {V4} to vector<4xi32>"),
    (["i1", V4], f"arith.select %a, %b, %b : {V4}"),
    ([M4, V4], f"arith.select %a, %b, %b : {M4}, {V4}"),
]
INVALID = [
    ([], "arith.addi %f, %f : f32", "must be signless-integer-like"),
    (["ui8"], "arith.addi %a, %a : ui8", "must be signless-integer-like"),
    ([], '"arith.addf"(%f, %f) : (f32, f32) -> f64', "must have type"),
    ([], "arith.addf %f, %f fastmath<quick> : f32", "expected #arith.fastmath"),
    ([], "arith.cmpi olt, %i, %i : index", "expected one of eq"),
    ([], "arith.constant 1 : si8", "must be signless"),
    ([], "arith.constant dense<[1, 2]> : vector<[2]xi8>", "one repeated value"),
    ([], "arith.extf %f : f32 to f32", "wider than"),
    ([], "arith.truncf %f : f32 to f64", "narrower than"),
    ([], "arith.bitcast %f : f32 to i64", "as wide as"),
    ([], "arith.index_cast %i : index to index", "exactly one"),
    ([V4], f"arith.fptosi %a : {V4} to vector<[4]xi32>", "same shape"),
    ([V4], f"arith.fptosi %a : {V4} to tensor<4xi32>", "same shape"),
    ([M4], f"arith.select %a, %f, %f : {M4}, f32", "expects an i1 condition"),
    (["i8"], "arith.addui_extended %a, %a : i8, vector<1xi1>", "must have type (i1)"),
]


@pytest.mark.parametrize(("types", "op"), VALID)
def test_round_trip(types, op):
    round_trips(function(types, op))


def test_text_is_that_of_mlir():
    agrees_with_mlir([function(*case) for case in VALID])


@pytest.mark.parametrize(("types", "op", "message"), INVALID)
def test_refused(types, op, message):
    refused(function(types, op), message)


@pytest.mark.parametrize(
    ("value", "type", "expected"),
    [
        (255, "i8", "-1 : i8"),
        (1, "f16", "1.0 : f16"),
        (True, "vector<2xi1>", "dense<true> : vector<2xi1>"),
        (2**62 + 1, "tensor<3xi64>", f"dense<{2**62 + 1}> : tensor<3xi64>"),
        (ir.FloatAttr(-0.0, ir.F32), V4, f"dense<-0.0> : {V4}"),
    ],
)
def test_constant(value, type, expected):
    module, builder, (index, _) = builder_in([])
    made = arith.constant(builder, value, parse_type(type))
    ir.verify(module)
    assert arith.constant_attr(made) is parse_attribute(expected)
    assert arith.constant_attr(index) is None
