"""The syntax, verifiers and builders of the vector dialect."""

import re
import subprocess

import pytest
from support.tools import require

from insitu import ir
from insitu.dialects import vector
from insitu.errors import CompileError
from insitu.ir.definition import definitions_in
from insitu.syntax import parse_module, parse_type, print_module

VALUES = {
    "i": "index",
    "f": "f32",
    "n": "i32",
    "v0": "vector<f32>",
    "v2": "vector<2xf32>",
    "v3": "vector<3xf32>",
    "v23": "vector<2x3xf32>",
    "v32": "vector<3x2xf32>",
    "v22": "vector<2x2xf32>",
    "s2": "vector<[2]xf32>",
    "s32": "vector<3x[2]xf32>",
    "n3": "vector<3xi32>",
    "k2": "vector<2xi1>",
    "k3": "vector<3xi1>",
    "k23": "vector<2x3xi1>",
    "k223": "vector<2x2x3xi1>",
    "m": "memref<9xf32>",
    "mm": "memref<?x?xf32>",
    "mv": "memref<9xvector<3xf32>>",
    "ms": "memref<9xf32, strided<[2]>>",
    "t": "tensor<9xf32>",
    "tt": "tensor<?x?xf32>",
}
MATMUL = (
    "{indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>],"
    ' iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<add>}'
)
CONTRACT = (
    f"contract {MATMUL} %v23, %v32, %v22 : vector<2x3xf32>, vector<3x2xf32> into vector<2x2xf32>"
)
LANES = "vector<3xi1>, vector<3xf32>"

# Each as it is printed.
VALID = f"""
bitcast %v23 : vector<2x3xf32> to vector<2x12xi8>
broadcast %f : f32 to vector<f32>
broadcast %s2 : vector<[2]xf32> to vector<5x[2]xf32>
compressstore %m[%i], %k3, %v3 : memref<9xf32>, {LANES}
constant_mask [1, 2] : vector<3x[2]xi1>
{CONTRACT}
create_mask %i : vector<i1>
deinterleave %s32 : vector<3x[2]xf32> -> vector<3x[1]xf32>
expandload %m[%i], %k3, %v3 : memref<9xf32>, {LANES} into vector<3xf32>
extract %v0[] : f32 from vector<f32>
extract %v23[-1, %i] : f32 from vector<2x3xf32>
extract %v3[1] : vector<1xf32> from vector<3xf32>
extract_strided_slice %s32 {{offsets = [1], sizes = [2], strides = [1]}} : vector<3x[2]xf32> to vector<2x[2]xf32>
fma %v2, %v2, %v2 : vector<2xf32>
from_elements %f, %f : vector<1x2xf32>
gather %t[%i] [%n3], %k3, %v3 : tensor<9xf32>, vector<3xi32>, {LANES} into vector<3xf32>
insert %v3, %v23 [%i] : vector<3xf32> into vector<2x3xf32>
insert_strided_slice %v2, %v23 {{offsets = [1, 1], strides = [1]}} : vector<2xf32> into vector<2x3xf32>
interleave %v0, %v0 : vector<f32> -> vector<2xf32>
load %m[%i] {{alignment = 8 : i64, nontemporal = true}} : memref<9xf32>, vector<[4]xf32>
load %mv[%i] : memref<9xvector<3xf32>>, vector<3xf32>
mask %k223 {{ vector.{CONTRACT} }} : vector<2x2x3xi1> -> vector<2x2xf32>
mask %k3, %v3 {{ vector.transfer_read %m[%i], %f : memref<9xf32>, vector<3xf32> }} : vector<3xi1> -> vector<3xf32>
mask %k3 {{ vector.transfer_write %v3, %m[%i] : vector<3xf32>, memref<9xf32> }} : vector<3xi1>
mask %k3 {{ vector.yield %v3 : vector<3xf32> }} : vector<3xi1> -> vector<3xf32>
maskedload %m[%i], %k3, %v3 : memref<9xf32>, {LANES} into vector<3xf32>
maskedstore %m[%i], %k3, %v3 : memref<9xf32>, {LANES}
multi_reduction <maximumf>, %s32, %s2 [0] : vector<3x[2]xf32> to vector<[2]xf32>
outerproduct %v3, %s2, %s32 {{kind = #vector.kind<add>}} : vector<3xf32>, vector<[2]xf32>
outerproduct %v3, %f : vector<3xf32>, f32
print %v23 : vector<2x3xf32> punctuation <comma>
print str "text"
reduction <mul>, %v3, %f fastmath<reassoc> : vector<3xf32> into f32
scalable.extract %s2[3] : vector<3xf32> from vector<[2]xf32>
scalable.insert %v2, %s2[2] : vector<2xf32> into vector<[2]xf32>
scan <add>, %v23, %v2 {{inclusive = false, reduction_dim = 1 : i64}} : vector<2x3xf32>, vector<2xf32>
scatter %t[%i] [%n3], %k3, %v3 : tensor<9xf32>, vector<3xi32>, {LANES} -> tensor<9xf32>
shape_cast %s32 : vector<3x[2]xf32> to vector<[6]xf32>
shuffle %v2, %v3 [4, -1, 0] : vector<2xf32>, vector<3xf32>
step : vector<[4]xindex>
store %v23, %mm[%i, %i] : memref<?x?xf32>, vector<2x3xf32>
to_elements %v2 : vector<2xf32>
transfer_read %tt[%i, %i], %f, %k23 {{in_bounds = [false, true, true], permutation_map = affine_map<(d0, d1) -> (d1, 0, d0)>}} : tensor<?x?xf32>, vector<3x7x2xf32>
transfer_read %mv[%i], %v3 : memref<9xvector<3xf32>>, vector<2x3xf32>
transfer_write %v3, %tt[%i, %i], %k3 : vector<3xf32>, tensor<?x?xf32>
transpose %s32, [1, 0] : vector<3x[2]xf32> to vector<[2]x3xf32>
type_cast %m : memref<9xf32> to memref<vector<9xf32>>
vscale
""".strip().splitlines()

# An op, and after the bar a part of the complaint about it.
INVALID = f"""
bitcast %v3 : vector<3xf32> to vector<2xi64> | as many bits
bitcast %v23 : vector<2x3xf32> to vector<3x2xi32> | only in their last
broadcast %v2 : vector<2xf32> to vector<[2]xf32> | dimension mismatch
broadcast %v23 : vector<2x3xf32> to vector<3xf32> | rank is higher
broadcast %n : i32 to vector<3xf32> | same element type
compressstore %m[%i], %k2, %v3 : memref<9xf32>, vector<2xi1>, vector<3xf32> | as long as
constant_mask [1] : vector<[2]xi1> | all or none
constant_mask [0, 1] : vector<2x2xi1> | all must be
constant_mask [3] : vector<2xi1> | out of bounds
{CONTRACT.replace('"reduction"', '"parallel"')} | contracting dimensions
{CONTRACT.replace("(d2, d1)", "(d1, d2)")} | disagree
{CONTRACT.replace("(d2, d1)", "(d2, d2)")} | projected permutation
{CONTRACT.replace("<add>", "<xor>")} | cannot combine
{CONTRACT.replace("%v22", "%v23").replace("into vector<2x2", "into vector<2x3")} | accumulator
{CONTRACT.replace(MATMUL, "[]")} | expected a dictionary
create_mask %i : vector<2x2xi1> | needs 2 operands
deinterleave %v3 : vector<3xf32> -> vector<1xf32> | must be even
extract %v3[3] : f32 from vector<3xf32> | below 3
extract %v3[0, 0] : f32 from vector<3xf32> | 2 positions
extract %v23[0] : f32 from vector<2x3xf32> | must have type
extract %v3[0] : vector<f32> from vector<3xf32> | 0-d vector
extract_strided_slice %v3 {{offsets = [2], sizes = [2], strides = [1]}} : vector<3xf32> to vector<2xf32> | does not fit
extract_strided_slice %v3 {{offsets = [0], sizes = [2], strides = [2]}} : vector<3xf32> to vector<2xf32> | strides to be 1
extract_strided_slice %s2 {{offsets = [0], sizes = [1], strides = [1]}} : vector<[2]xf32> to vector<[1]xf32> | all of the scalable
from_elements %f : vector<2xf32> | 1 operands
gather %mm[%i] [%n3], %k3, %v3 : memref<?x?xf32>, vector<3xi32>, {LANES} into vector<3xf32> | has 1 indices
insert %f, %v23 [0] : f32 into vector<2x3xf32> | add up
insert_strided_slice %v2, %s32 {{offsets = [0, 0], strides = [1]}} : vector<2xf32> into vector<3x[2]xf32> | scalable dimensions
load %ms[%i] : memref<9xf32, strided<[2]>>, vector<3xf32> | unit stride
load %m[%i] : memref<9xf32>, vector<2x3xf32> | lower rank
load %m[%i] {{alignment = 3}} : memref<9xf32>, vector<3xf32> | power of 2
mask %k23 {{ vector.{CONTRACT} }} : vector<2x3xi1> -> vector<2x2xf32> | vector<2x2x3xi1>
mask %k223 {{ vector.{CONTRACT.replace("(d2, d1)", "(d2, d2)")} }} : vector<2x2x3xi1> -> vector<2x2xf32> | projected permutation
mask %k2 {{ vector.fma %v2, %v2, %v2 : vector<2xf32> }} : vector<2xi1> -> vector<2xf32> | cannot mask
mask %k3, %f {{ vector.reduction <add>, %v3 : vector<3xf32> into f32 }} : vector<3xi1> -> f32 | no passthru
maskedload %m[%i], %k2, %v3 : memref<9xf32>, vector<2xi1>, vector<3xf32> into vector<3xf32> | shape of the vector
multi_reduction <add>, %v23, %v2 [0] : vector<2x3xf32> to vector<2xf32> | must have type
outerproduct %s2, %v3 : vector<[2]xf32>, vector<3xf32> | scalable only if
outerproduct %v23, %v3 : vector<2x3xf32>, vector<3xf32> | 1-D vector
print %f : f32 str "text" | without any value
reduction <add>, %v23 : vector<2x3xf32> into f32 | rank 2
reduction <maxnumf>, %n3 : vector<3xi32> into i32 | cannot combine
scalable.insert %v2, %s2[1] : vector<2xf32> into vector<[2]xf32> | multiple
scan <add>, %v23, %v3 {{inclusive = true, reduction_dim = 1}} : vector<2x3xf32>, vector<3xf32> | initial value
shape_cast %s2 : vector<[2]xf32> to vector<2xf32> | scalable dimensions
shape_cast %v3 : vector<3xf32> to vector<2xf32> | numbers of elements
shuffle %v2, %v3 [5] : vector<2xf32>, vector<3xf32> | out of range
transfer_read %mm[%i], %f : memref<?x?xf32>, vector<3xf32> | requires 2 indices
transfer_read %m[%i], %f : memref<9xf32>, vector<2x3xf32> | needs a permutation_map
transfer_read %m[%i], %f {{permutation_map = affine_map<(d0) -> (d0 + 1)>}} : memref<9xf32>, vector<3xf32> | must be 0 or a dim
transfer_read %m[%i], %f {{in_bounds = [true, true]}} : memref<9xf32>, vector<3xf32> | 1 entries
transfer_read %mv[%i], %v3 : memref<9xvector<3xf32>>, vector<2xf32> | whole number of rows
transfer_write %v3, %m[%i] {{permutation_map = affine_map<(d0) -> (0)>}} : vector<3xf32>, memref<9xf32> | broadcast
transfer_write %v3, %v3[%i] : vector<3xf32>, vector<3xf32> | memref or ranked tensor
transpose %v23, [0, 0] : vector<2x3xf32> to vector<2x2xf32> | no permutation
type_cast %ms : memref<9xf32, strided<[2]>> to memref<vector<9xf32>> | identity layout
""".strip().splitlines()


def function(*ops):
    arguments = ", ".join(f"%{name}: {type}" for name, type in VALUES.items())
    body = "".join(f"  vector.{op}\n" for op in ops)
    return f"func.func @f({arguments}) {{\n{body}  return\n}}\n"


def op_name(line):
    return line.split()[0]


def test_the_examples_cover_the_dialect():
    covered = {f"vector.{op_name(line)}" for line in VALID} | {"vector.yield"}
    covered |= {"vector.get_vl", "vector.set_vl"}  # Ours, which mlir-opt cannot read.
    assert covered == {definition.name for definition in definitions_in("vector")}


@pytest.mark.parametrize("op", VALID, ids=op_name)
def test_prints_as_written_after_a_trip_through_generic_form(op):
    text = print_module(parse_module(print_module(parse_module(function(op)), generic=True)))
    aliases = dict(re.findall(r"^(#map\d*) = (.*)", text, re.MULTILINE))
    text = re.sub(r"#map\d*", lambda alias: aliases[alias[0]], text)
    text = re.sub(r"%arg(\d+)", lambda argument: f"%{list(VALUES)[int(argument[1])]}", text)
    assert f" vector.{op}\n" in text


@pytest.mark.parametrize("generic", [False, True])
def test_prints_as_mlir_opt_does(generic):
    command = [require("mlir-opt-22"), *["--mlir-print-op-generic"] * generic]
    text = function(*VALID)
    theirs = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    assert print_module(parse_module(text), generic).strip() == theirs.strip()


@pytest.mark.parametrize("case", INVALID, ids=op_name)
def test_refuses(case):
    op, complaint = case.split(" | ")
    with pytest.raises(CompileError) as caught:
        parse_module(function(op))
    assert complaint in caught.value.message
    assert caught.value.location.line == 2


def test_transfer_builders_fill_in_the_defaults():
    module = parse_module(function())
    body = module.body.first.body
    values, builder = dict(zip(VALUES, body.args)), ir.Builder.before(body.terminator)
    indices = [values["i"]] * 2
    row = vector.transfer_read(
        builder, values["mm"], indices, parse_type("vector<3xf32>"), values["f"]
    )
    to_tensor = vector.transfer_write(builder, row, values["tt"], indices, mask=values["k3"])
    to_memref = vector.transfer_write(builder, row, values["mm"], indices, in_bounds=[True])
    ir.verify(module)
    assert row.op.props == {
        "permutation_map": ir.AffineMap.projection(2, [1]),
        "in_bounds": (False,),
    }
    assert to_tensor.result.type is values["tt"].type
    assert not to_memref.results
