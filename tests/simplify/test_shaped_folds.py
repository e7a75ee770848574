import pytest
from support.rewrites import Case, check, mlir_accepts, op_names

from insitu.simplify import canonicalize
from insitu.syntax import parse_module, print_module

T, D, M = "tensor<4x4xf32>", "tensor<?x?xf32>", "memref<4x4xf32>"
V = "vector<2x4xf32>"
FILL = f"%f = linalg.fill ins(%x : f32) outs(%t : {T}) -> {T}"
GENERIC = 'linalg.generic {indexing_maps = [affine_map<(i, j) -> (MAP)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}'
COPY = f"%r = {GENERIC} ins(%t : {T}) outs(%u : {T}) {{\n^bb0(%a: f32, %b: f32):\nlinalg.yield %a : f32\n}} -> {T}\nreturn %r : {T}"

CASES = {
    "static slice": Case(f"%t: {T}", f"%s = tensor.extract_slice %t[%c1, 0] [%c2, 1] [%c1, 1] : {T} to tensor<?xf32>\nreturn %s : tensor<?xf32>", "extract_slice cast"),
    "whole slice": Case(f"%t: {D}", f"%m = tensor.dim %t, %c0 : {D}\n%n = tensor.dim %t, %c1 : {D}\n%s = tensor.extract_slice %t[0, 0] [%m, %n] [1, 1] : {D} to {D}\nreturn %s : {D}", ""),
    "slice of other sizes stays": Case(f"%t: {D}, %i: index", f"%s = tensor.extract_slice %t[0, 0] [%i, %i] [1, 1] : {D} to {D}\nreturn %s : {D}", "extract_slice"),
    "slice put back": Case(f"%t: {T}, %i: index", f"%s = tensor.extract_slice %t[%i, 0] [1, 4] [1, 1] : {T} to tensor<4xf32>\n%r = tensor.insert_slice %s into %t[%i, %c0] [1, 4] [1, 1] : tensor<4xf32> into {T}\nreturn %r : {T}", ""),
    "slice moved stays": Case(f"%t: {T}, %i: index", f"%s = tensor.extract_slice %t[%i, 0] [1, 4] [1, 1] : {T} to tensor<4xf32>\n%r = tensor.insert_slice %s into %t[1, 0] [1, 4] [1, 1] : tensor<4xf32> into {T}\nreturn %r : {T}", "extract_slice insert_slice"),
    "whole insertion through casts": Case(f"%t: {T}, %u: {T}", f"%a = tensor.cast %t : {T} to {D}\n%b = tensor.cast %u : {T} to {D}\n%r = tensor.insert_slice %a into %b[0, 0] [%c4, %c4] [1, 1] : {D} into {D}\nreturn %r : {D}", "cast"),
    "slice of empty": Case("%x: f32", f"%e = tensor.empty(%c4, %c4) : {D}\n%s = tensor.extract_slice %e[1, 1] [2, 2] [1, 1] : {D} to tensor<2x2xf32>\n%r = linalg.fill ins(%x : f32) outs(%s : tensor<2x2xf32>) -> tensor<2x2xf32>\nreturn %r : tensor<2x2xf32>", "empty fill"),
    "size of an update": Case("%x: f32, %i: index", f"%t = tensor.empty(%i, %c3) : {D}\n{FILL.replace(T, D)}\n%n = tensor.dim %f, %c0 : {D}\nreturn %n : index", ""),
    "size of padding": Case(f"%t: {D}, %x: f32, %i: index", f"%p = tensor.pad %t low[1, 0] high[%i, 0] {{\n^bb0(%a: index, %b: index):\ntensor.yield %x : f32\n}} : {D} to {D}\n%n = tensor.dim %p, %c0 : {D}\nreturn %n : index", "dim apply"),
    "size of a collapse": Case(f"%t: {D}", f"%f = tensor.collapse_shape %t [[0, 1]] : {D} into tensor<?xf32>\n%n = tensor.dim %f, %c0 : tensor<?xf32>\nreturn %n : index", "dim dim apply"),
    "size of a reduced slice": Case(f"%t: {T}, %i: index", f"%s = tensor.extract_slice %t[0, 0] [1, %i] [1, 1] : {T} to tensor<?xf32>\n%n = tensor.dim %s, %c0 : tensor<?xf32>\nreturn %n : index", ""),
    "rank": Case(f"%t: {T}", f"%u = tensor.cast %t : {T} to tensor<*xf32>\n%n = tensor.rank %u : tensor<*xf32>\nreturn %n : index", ""),
    "reshape and back": Case(f"%t: {T}", f"%f = tensor.collapse_shape %t [[0, 1]] : {T} into tensor<16xf32>\n%r = tensor.expand_shape %f [[0, 1]] output_shape [4, 4] : tensor<16xf32> into {T}\nreturn %r : {T}", ""),
    "reshape and further": Case(f"%t: {T}", f"%f = tensor.collapse_shape %t [[0, 1]] : {T} into tensor<16xf32>\n%r = tensor.expand_shape %f [[0, 1, 2]] output_shape [2, 2, 4] : tensor<16xf32> into tensor<2x2x4xf32>\nreturn %r : tensor<2x2x4xf32>", "expand_shape"),
    "dynamic reshape stays": Case(f"%t: {D}", f"%f = tensor.collapse_shape %t [[0, 1]] : {D} into tensor<?xf32>\n%m = tensor.dim %t, %c0 : {D}\n%a = arith.divui %m, %c2 : index\n%b = arith.muli %m, %c2 : index\n%r = tensor.expand_shape %f [[0, 1]] output_shape [%a, %b] : tensor<?xf32> into {D}\nreturn %r : {D}", "collapse_shape dim divui muli expand_shape"),
    "element of a list": Case("%x: f32, %y: f32", "%t = tensor.from_elements %x, %y, %x, %x : tensor<2x2xf32>\n%r = tensor.extract %t[%c0, %c1] : tensor<2x2xf32>\nreturn %r : f32", ""),
    "element of a concatenation": Case(f"%t: {T}, %u: {T}, %i: index", f"%j = tensor.concat dim(1) %t, %u : ({T}, {T}) -> tensor<4x8xf32>\n%k = arith.constant 5 : index\n%r = tensor.extract %j[%i, %k] : tensor<4x8xf32>\nreturn %r : f32", "extract"),
    "element of a generator": Case("%i: index", "%t = tensor.generate {\n^bb0(%k: index):\n%v = arith.muli %k, %k : index\ntensor.yield %v : index\n} : tensor<4xindex>\n%r = tensor.extract %t[%i] : tensor<4xindex>\nreturn %r : index", "muli"),
    "no padding": Case(f"%t: {T}, %x: f32", f"%p = tensor.pad %t low[0, %c0] high[0, 0] {{\n^bb0(%a: index, %b: index):\ntensor.yield %x : f32\n}} : {T} to tensor<4x?xf32>\nreturn %p : tensor<4x?xf32>", "cast"),
    "padded fill": Case(f"%t: {T}, %x: f32", f"{FILL}\n%p = tensor.pad %f low[0, 1] high[0, 0] {{\n^bb0(%a: index, %b: index):\ntensor.yield %x : f32\n}} : {T} to tensor<4x5xf32>\nreturn %p : tensor<4x5xf32>", "empty fill"),
    "transposed fill": Case(f"%t: {T}, %u: {T}, %x: f32", f"{FILL}\n%r = linalg.transpose ins(%f : {T}) outs(%u : {T}) permutation = [1, 0]\nreturn %r : {T}", "fill"),
    "transpositions": Case("%t: tensor<2x3x4xf32>, %u: tensor<3x4x2xf32>, %v: tensor<4x3x2xf32>", "%a = linalg.transpose ins(%t : tensor<2x3x4xf32>) outs(%u : tensor<3x4x2xf32>) permutation = [1, 2, 0]\n%r = linalg.transpose ins(%a : tensor<3x4x2xf32>) outs(%v : tensor<4x3x2xf32>) permutation = [1, 0, 2]\nreturn %r : tensor<4x3x2xf32>", "transpose"),
    "broadcasts": Case(f"%t: tensor<4xf32>, %u: {T}, %v: tensor<4x4x4xf32>", f"%a = linalg.broadcast ins(%t : tensor<4xf32>) outs(%u : {T}) dimensions = [1]\n%r = linalg.broadcast ins(%a : {T}) outs(%v : tensor<4x4x4xf32>) dimensions = [0]\nreturn %r : tensor<4x4x4xf32>", "broadcast"),
    "copying generic": Case(f"%t: {T}, %u: {T}", COPY.replace("MAP", "i, j"), ""),
    "transposing generic stays": Case(f"%t: {T}, %u: {T}", COPY.replace("MAP", "j, i"), "generic"),
    "static sizes spread": Case(f"%t: {T}, %u: {D}", f"%a = tensor.cast %t : {T} to {D}\n%r = linalg.add ins(%a, %a : {D}, {D}) outs(%u : {D}) -> {D}\nreturn %r : {D}", "cast add addf cast"),
    "constant tensors": Case("", "%a = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi32>\n%b = arith.muli %a, %a : tensor<4xi32>\n%e = tensor.expand_shape %b [[0, 1]] output_shape [2, 2] : tensor<4xi32> into tensor<2x2xi32>\n%r = tensor.extract %e[%c1, %c0] : tensor<2x2xi32>\nreturn %r : i32", ""),
    "static view": Case(f"%m: {M}", f"%d = memref.cast %m : {M} to memref<?x?xf32>\n%v = memref.subview %d[%c1, %c1] [%c2, 1] [1, 1] : memref<?x?xf32> to memref<?xf32, strided<[?], offset: ?>>\n%r = memref.load %v[%c1] : memref<?xf32, strided<[?], offset: ?>>\nreturn %r : f32", "subview load"),
    "static reinterpretation": Case(f"%m: {M}", f"%v = memref.reinterpret_cast %m to offset: [%c1], sizes: [%c3], strides: [%c2] : {M} to memref<?xf32, strided<[?], offset: ?>>\n%r = memref.load %v[%c2] : memref<?xf32, strided<[?], offset: ?>>\nreturn %r : f32", "reinterpret_cast load"),
    "buffer never read": Case("%x: f32", "%m = memref.alloc(%c4) : memref<?xf32>\nmemref.store %x, %m[%c0] : memref<?xf32>\nmemref.dealloc %m : memref<?xf32>\nreturn", ""),
    "metadata": Case(f"%m: {M}", f"%b, %o, %s:2, %t:2 = memref.extract_strided_metadata %m : {M} -> memref<f32>, index, index, index, index, index\nmemref.copy %m, %m : {M} to {M}\nreturn %o, %t#0 : index, index", ""),
    "lane of insertions": Case(f"%v: {V}, %x: f32, %y: f32", f"%a = vector.insert %x, %v[0, %c1] : f32 into {V}\n%b = vector.insert %y, %a[1, 1] : f32 into {V}\n%r = vector.extract %b[0, 1] : f32 from {V}\n%s = vector.extract %b[0, 2] : f32 from {V}\nreturn %r, %s : f32, f32", "extract"),
    "row with an insertion stays": Case(f"%v: {V}, %x: f32", f"%a = vector.insert %x, %v[0, 1] : f32 into {V}\n%r = vector.extract %a[0] : vector<4xf32> from {V}\nreturn %r : vector<4xf32>", "insert extract"),
    "rearranged broadcast": Case("%x: f32", f"%a = vector.broadcast %x : f32 to {V}\n%b = vector.transpose %a, [1, 0] : {V} to vector<4x2xf32>\n%r = vector.shape_cast %b : vector<4x2xf32> to vector<8xf32>\nreturn %r : vector<8xf32>", "broadcast"),
    "slice of a slice": Case(f"%v: {V}", f"%a = vector.extract_strided_slice %v {{offsets = [0, 1], sizes = [2, 3], strides = [1, 1]}} : {V} to vector<2x3xf32>\n%r = vector.extract_strided_slice %a {{offsets = [1], sizes = [1], strides = [1]}} : vector<2x3xf32> to vector<1x3xf32>\nreturn %r : vector<1x3xf32>", "extract_strided_slice"),
    "slice of a mask": Case("", "%a = vector.create_mask %c1, %c3 : vector<2x4xi1>\n%b = vector.transpose %a, [1, 0] : vector<2x4xi1> to vector<4x2xi1>\n%r = vector.extract_strided_slice %b {offsets = [2], sizes = [2], strides = [1]} : vector<4x2xi1> to vector<2x2xi1>\nreturn %r : vector<2x2xi1>", "constant_mask"),
    "reduction of one": Case("%v: vector<4x1xi32>, %a: vector<4xi32>", "%r = vector.multi_reduction <maxsi>, %v, %a [1] : vector<4x1xi32> to vector<4xi32>\nreturn %r : vector<4xi32>", "shape_cast maxsi"),
    "read after write": Case(f"%t: {T}, %v: {V}, %x: f32", f"%m = vector.create_mask %c2, %c4 : vector<2x4xi1>\n%w = vector.mask %m {{ vector.transfer_write %v, %t[%c1, %c0] : {V}, {T} }} : vector<2x4xi1> -> {T}\n%r = vector.transfer_read %w[%c1, %c0], %x : {T}, {V}\nreturn %r : {V}", ""),
    "read past the end stays": Case(f"%t: {T}, %v: {V}, %x: f32", f"%w = vector.transfer_write %v, %t[%c3, %c0] : {V}, {T}\n%r = vector.transfer_read %w[%c3, %c0], %x : {T}, {V}\nreturn %r : {V}", "transfer_write transfer_read"),
    "masked read stays masked": Case(f"%t: {T}, %v: {V}, %x: f32, %m: vector<2x4xi1>", f"%w = vector.transfer_write %v, %t[%c0, %c0] : {V}, {T}\n%r = vector.mask %m {{ vector.transfer_read %w[%c0, %c0], %x : {T}, {V} }} : vector<2x4xi1> -> {V}\nreturn %r : {V}", "transfer_write mask transfer_read"),
    "full mask": Case("%m: memref<4xf32>, %v: vector<4xf32>", "%k = vector.constant_mask [4] : vector<4xi1>\nvector.maskedstore %m[%c0], %k, %v : memref<4xf32>, vector<4xi1>, vector<4xf32>\nreturn", "store"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fold(name):
    check(CASES[name], canonicalize)


def test_mlir_accepts_the_results():
    mlir_accepts(CASES.values(), canonicalize)


def test_tensors_are_not_evaluated_on_request():
    case = CASES["constant tensors"]._replace(left="muli expand_shape extract")
    check(case, lambda module: canonicalize(module, fold_tensors=False))


def test_only_splats_are_evaluated_at_any_size():
    type = "tensor<5000xi32>"
    for literal, left in (("3", ""), (str(list(range(5000))), "addi")):
        body = f"%a = arith.constant dense<{literal}> : {type}\n%r = arith.addi %a, %a : {type}\nreturn %r : {type}"
        check(Case("", body, left), canonicalize)


def test_a_slice_out_of_bounds_stays_dynamic():
    body = f"%s = tensor.extract_slice %t[%c3, 0] [%c2, 4] [1, 1] : {T} to tensor<?x4xf32>\nreturn %s : tensor<?x4xf32>"
    module = parse_module(Case(f"%t: {T}", body).text)
    canonicalize(module)
    assert op_names(parse_module(print_module(module))) == "extract_slice"
