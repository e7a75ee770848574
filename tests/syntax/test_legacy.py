import pytest
from support.single_ops import function, refused

from insitu.ir.definition import find_definition
from insitu.syntax import parse_module, print_module
from insitu.syntax.legacy.table import RENAMED

T, M, V = "tensor<?xf32>", "memref<?xf32>", "vector<4xf32>"
T22, T32 = "tensor<2x2xf32>", "tensor<?x3x2xf32>"
TYPES = [T, M, V, "i32", T22]  # Of %a to %e. %i and %f are an index and an f32.
MATMUL = f"ins(%e, %e : {T22}, {T22}) outs(%e : {T22}) -> {T22}"
PACK = f"%e inner_dims_pos = [] inner_tiles = [] into %e : {T22} -> {T22}"
EXPANDED = f"""%0 = arith.constant 0 : index
    %n = tensor.dim %a, %0 : {T}
    %6 = arith.constant 6 : index
    %m = arith.divsi %n, %6 : index
    tensor.expand_shape %a [[0, 1, 2]] output_shape [%m, 3, 2] : {T} into {T32}"""
TO_BUFFER = f"bufferization.to_buffer %a : {T} to {M}"
TO_TENSOR = f"bufferization.to_tensor %b : {M} to {T}"
UNARY = f"ins(%a : {T}) outs(%a : {T})"
WITH_SCALAR = f"ins(%a, %f : {T}, f32) outs(%a : {T}) -> {T}"
ROW = "affine_map<(i) -> (i)>"
SWEEP = f'{{indexing_maps = [{ROW}], iterator_types = ["parallel"]}} outs(%b : {M}) {{'
LOOKUP = f"%x = tensor.extract %a[%j] : {T} linalg.yield %x : f32 }}"
PARALLEL = "scf.parallel (%j) = (%i) to (%i) step (%i)"


def keeping(type):
    return f"{{ ^bb0(%x: {type}, %y: {type}): scf.reduce.return %x : {type} }}"


def matmul(*operands):
    maps = (f"affine_map<(m, n, k) -> ({axes})>" for axes in operands)
    return f"linalg.matmul indexing_maps = [{', '.join(maps)}] {MATMUL}"


# An older spelling, and today's.
PAIRS = [
    ("constant 1.5 : f32", "arith.constant 1.5 : f32"),
    ('"std.constant"() {value = 2 : i8} : () -> i8', "arith.constant 2 : i8"),
    ("std.addf %f, %f : f32", "arith.addf %f, %f : f32"),
    ('"std.divi_signed"(%d, %d) : (i32, i32) -> i32', "arith.divsi %d, %d : i32"),
    ('cmpi "slt", %i, %i : index', "arith.cmpi slt, %i, %i : index"),
    ("br ^next\n^next:", "cf.br ^next\n^next:"),
    (f"alloc(%i) : {M}", f"memref.alloc(%i) : {M}"),
    (
        f'"std.alloc"(%i) {{operand_segment_sizes = dense<[1, 0]> : vector<2xi32>}} : (index) -> {M}',
        f"memref.alloc(%i) : {M}",
    ),
    (
        f"memref_cast %b : {M} to memref<?xf32, offset: ?, strides: [1]>",
        f"memref.cast %b : {M} to memref<?xf32, strided<[1], offset: ?>>",
    ),
    (f"dim %a, %i : {T}", f"tensor.dim %a, %i : {T}"),
    (f"dim %b, %i : {M}", f"memref.dim %b, %i : {M}"),
    (f"memref.dim %a, %i : {T}", f"tensor.dim %a, %i : {T}"),
    (f"rank %a : {T}", f"tensor.rank %a : {T}"),
    (f"linalg.init_tensor [%i, 3, 2] : {T32}", f"tensor.empty(%i) : {T32}"),
    (f"tensor_load %b : {M}", TO_TENSOR),
    (f"bufferization.to_tensor %b : {M}", TO_TENSOR),
    (f'"memref.tensor_load"(%b) : ({M}) -> {T}', TO_TENSOR),
    (f"tensor_to_memref %a : {M}", TO_BUFFER),
    (f"memref.buffer_cast %a : {M}", TO_BUFFER),
    (f"memref.bufferize_cast %a : {M}", TO_BUFFER),
    (f"bufferization.to_memref %a read_only : {T} to {M}", TO_BUFFER.replace("%a", "%a read_only")),
    (
        f"tensor_store %a, %b : {M}",
        f"bufferization.materialize_in_destination %a in writable %b : ({T}, {M}) -> ()",
    ),
    (f"memref.clone %b : {M} to {M}", f"bufferization.clone %b : {M} to {M}"),
    (f"tensor.pack {PACK}", f"linalg.pack {PACK}"),
    (f"tensor.expand_shape %a [[0, 1, 2]] : {T} into {T32}", EXPANDED),
    (f'"tensor.expand_shape"(%a) {{reassociation = [[0, 1, 2]]}} : ({T}) -> {T32}', EXPANDED),
    (f"linalg.matmul_transpose_a {MATMUL}", matmul("k, m", "k, n", "m, n")),
    (f"linalg.matmul_transpose_b {MATMUL}", matmul("m, k", "n, k", "m, n")),
    (
        f"linalg.fill ins(%d : i32) outs(%a : {T}) -> {T}",
        f"%x = arith.sitofp %d : i32 to f32\nlinalg.fill ins(%x : f32) outs(%a : {T}) -> {T}",
    ),
    (f"linalg.fill(%b, %f) : {M}, f32", f"linalg.fill ins(%f : f32) outs(%b : {M})"),
    (f"linalg.fill(%f, %a) : f32, {T} -> {T}", f"linalg.fill ins(%f : f32) outs(%a : {T}) -> {T}"),
    (f"linalg.copy(%b, %b) : {M}, {M}", f"linalg.copy ins(%b : {M}) outs(%b : {M})"),
    (
        f"linalg.pad_tensor %a low[1] high[0] {{ ^bb0(%k: index): linalg.yield %f : f32 }} : {T} to {T}",
        f"tensor.pad %a low[1] high[0] {{ ^bb0(%k: index): tensor.yield %f : f32 }} : {T} to {T}",
    ),
    (f"vector.splat %f : {V}", f"vector.broadcast %f : f32 to {V}"),
    (f"splat %f : {T22}", f"tensor.splat %f : {T22}"),
    (
        f"vector.extractelement %c[%d : i32] : {V}",
        f"%k = arith.index_cast %d : i32 to index\nvector.extract %c[%k] : f32 from {V}",
    ),
    (f"vector.insertelement %f, %c[%i : index] : {V}", f"vector.insert %f, %c[%i] : f32 into {V}"),
    (
        "%v = vector.splat %f : vector<f32>\nvector.extractelement %v[] : vector<f32>",
        "%v = vector.broadcast %f : f32 to vector<f32>\nvector.extract %v[] : f32 from vector<f32>",
    ),
    (
        "llvm.intr.stepvector : vector<[4]xi8>",
        "%s = vector.step : vector<[4]xindex>\narith.index_cast %s : vector<[4]xindex> to vector<[4]xi8>",
    ),
    (f"vector.extract %c[1 : i32] : {V}", f"vector.extract %c[1] : f32 from {V}"),
    (
        f'vector.reduction "max", %c : {V} into f32',
        f"vector.reduction <maximumf>, %c : {V} into f32",
    ),
    (
        f"vector.reduction <minf>, %c, %f : {V} into f32",
        f"vector.reduction <minimumf>, %c, %f : {V} into f32",
    ),
    (
        f"linalg.map {UNARY} (%x: f32) {{ linalg.yield %x : f32 }}",
        f"linalg.map {UNARY} (%x: f32, %o: f32) {{ linalg.yield %x : f32 }}",
    ),
    (
        f"linalg.elemwise_unary {UNARY} -> {T}",
        f"linalg.elementwise kind=#linalg.elementwise_kind<exp> {UNARY} -> {T}",
    ),
    (
        f"linalg.elemwise_binary {{fun = #linalg.binary_fn<sub>}} {WITH_SCALAR}",
        f"""linalg.elementwise kind=#linalg.elementwise_kind<sub>
        indexing_maps = [{ROW}, affine_map<(i) -> ()>, {ROW}] {WITH_SCALAR}""",
    ),
    (
        f"linalg.indexed_generic {SWEEP} ^bb0(%j: index, %o: f32): {LOOKUP}",
        f"linalg.generic {SWEEP} ^bb0(%o: f32): %j = linalg.index 0 : index {LOOKUP}",
    ),
    (
        f"linalg.matmul_unsigned {MATMUL}",
        f"linalg.matmul {{cast = #linalg.type_fn<cast_unsigned>}} {MATMUL}",
    ),
    (
        f"linalg.tensor_reshape %e [affine_map<(i, j) -> (i, j)>] : {T22} into tensor<4xf32>",
        f"tensor.collapse_shape %e [[0, 1]] : {T22} into tensor<4xf32>",
    ),
    (f"linalg.tensor_reshape %a [[0, 1, 2]] : {T} into {T32}", EXPANDED),
    (f"{PARALLEL} {{ scf.yield }}", f"{PARALLEL} {{ scf.reduce }}"),
    (
        f"""{PARALLEL} init (%f, %d) -> (f32, i32) {{
        scf.reduce(%f) : f32 {keeping("f32")} scf.reduce(%d) : i32 {keeping("i32")} scf.yield }}""",
        f"""{PARALLEL} init (%f, %d) -> (f32, i32) {{
        scf.reduce(%f, %d : f32, i32) {keeping("f32")}, {keeping("i32")} }}""",
    ),
]


@pytest.mark.parametrize(("old", "new"), PAIRS)
@pytest.mark.parametrize("allow_unregistered", [False, True])
def test_old_ops_become_new_ones(old, new, allow_unregistered):
    upgraded = parse_module(function(TYPES, old), allow_unregistered)
    assert print_module(upgraded) == print_module(parse_module(function(TYPES, new)))


def test_an_old_module():
    old = """global_memref "private" constant @k : memref<f32> = dense<1.0>
    "builtin.func"() ({}) {sym_name = "g", sym_visibility = "private", type = (f32) -> ()} : () -> ()
    func @f(%c: i1) {
      scf.if %c {
        %g = constant @g : (f32) -> ()
        %k = get_global_memref @k : memref<f32>
        %x = load %k[] : memref<f32>
        call @g(%x) : (f32) -> ()
      }
      return
    }"""
    names = " ".join(op.name for op in parse_module(old).walk())
    assert names == (
        "builtin.module memref.global func.func func.func scf.if func.constant "
        "memref.get_global memref.load func.call scf.yield func.return"
    )


def test_every_new_name_exists():
    assert [name for name in RENAMED.values() if find_definition(name) is None] == []


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f"vector.splat %d : {V}", "expects type 'f32'"),
        (f"vector.extractelement %c[] : {V}", "1-D vector and a position"),
        (f"linalg.indexed_generic {SWEEP} ^bb0(%o: f32): linalg.yield %o : f32 }}", "1 indices"),
        ('"linalg.elemwise_unary"() : () -> ()', "custom form only"),
        ('"vector.splat"() : () -> f32', "has 0 operands"),
        (f"linalg.init_tensor [3] : {T}", "not the sizes"),
        (f"tensor.expand_shape %a [[0, 1]] : {T} into tensor<?x?xf32>", "needs an 'output_shape'"),
        (f"tensor.expand_shape %a [[0, 5]] : {T} into {T22}", "dimensions in order"),
        (
            f"tensor.expand_shape %a [[0]] output_shap [%i] : {T} into {T}",
            "expected 'output_shape'",
        ),
    ],
)
def test_refused(op, message):
    refused(function(TYPES, op), message)
