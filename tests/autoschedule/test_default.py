"""The default schedule keeps values, and makes the kernels that it should."""

import numpy as np
import pytest
from support import programs, structured_ops
from support.differential import assert_preserved, assert_same, reference

import insitu
from insitu import bufferize, interpret
from insitu.autoschedule import apply_default_schedule
from insitu.dialects import linalg
from insitu.ir import verify
from insitu.syntax import parse_module
from insitu.targets import Target

AVX2 = Target("test", "x86_64-unknown-linux-gnu", "", "", 256, 16, 32 << 10, 512 << 10, 8 << 20)
# With small caches, small ops are packed and cut into blocks as large ones are.
TARGETS = [
    AVX2,
    AVX2._replace(l1_bytes=512, l2_bytes=4096),
    AVX2._replace(vector_bits=512, vector_registers=32, l1_bytes=1024, l2_bytes=16384),
    AVX2._replace(vector_bits=128, l1_bytes=256, l2_bytes=2048),
]


def scheduled(text, target=AVX2, strict_fp=False):
    module = parse_module(text)
    apply_default_schedule(module, target, strict_fp)
    verify(module)
    return module


def named(root, name):
    return [op for op in root.walk() if op.name == name]


def outcome(run, inputs):
    """The results, and then the arguments, which memref programs write."""
    copies = [array.copy() for array in inputs]
    return [*run(copies), *copies]


def interpreted(module, inputs):
    return outcome(lambda arrays: interpret.run(module, "main", arrays), inputs)


def random_case(seed):
    return structured_ops.generate(seed, [0, 0, 0.3, 0, 1][seed % 5], memrefs=seed % 7 == 0)


@pytest.mark.parametrize("seed", range(70))
def test_random_ops(seed):
    text, inputs = random_case(seed)
    module = scheduled(text, TARGETS[seed % 4])
    expected = interpreted(parse_module(text), inputs)
    assert_same(interpreted(module, inputs), expected, text, tolerance=1e-5)


@pytest.mark.parametrize("seed", range(100, 140))
def test_random_ops_natively(seed):
    text, inputs = random_case(seed)
    program = insitu.compile(text)
    actual = outcome(lambda arrays: as_list(program(*arrays)), inputs)
    assert_same(actual, interpreted(parse_module(text), inputs), text, tolerance=1e-5)


def as_list(results):
    return [results] if isinstance(results, np.ndarray | np.generic) else list(results or ())


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    text, inputs = programs.generate(seed)
    assert_preserved(text, inputs, lambda m: apply_default_schedule(m, TARGETS[seed % 4], False))


@pytest.mark.parametrize("seed", range(200, 230))
def test_strict_fp_keeps_every_bit(seed):
    text, inputs = structured_ops.generate(seed)
    rng = np.random.default_rng(seed)
    inputs = [np.asarray(array * rng.uniform(1, 2, array.shape), array.dtype) for array in inputs]
    module = scheduled(text, TARGETS[seed % 4], strict_fp=True)
    assert not named(module, "vector.fma")
    assert_same(interpreted(module, inputs), interpreted(parse_module(text), inputs), text)


def dense_layer(m, n, k, element="f32"):
    a, b, c = (f"tensor<{rows}x{columns}x{element}>" for rows, columns in ((m, k), (k, n), (m, n)))
    bias = f"tensor<{n}x{element}>"
    return f"""
    func.func @main(%a: {a}, %b: {b}, %bias: {bias}) -> {c} {{
      %zeros = arith.constant dense<0.0> : {c}
      %empty = tensor.empty() : {c}
      %product = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      %wide = linalg.broadcast ins(%bias : {bias}) outs(%empty : {c}) dimensions = [0]
      %sum = linalg.add ins(%product, %wide : {c}, {c}) outs(%empty : {c}) -> {c}
      %relu = linalg.max ins(%sum, %zeros : {c}, {c}) outs(%empty : {c}) -> {c}
      return %relu : {c}
    }}"""


@pytest.mark.parametrize(("element", "tile"), [("f32", (6, 16)), ("f64", (6, 8))])
def test_a_layer_is_one_kernel_with_accumulators_in_registers(element, tile):
    module = scheduled(dense_layer(48, 16, 40, element))
    (fma, *_) = named(module, "vector.fma")
    assert [result.type.shape for result in fma.parent_op.results] == [tile]
    assert len(named(module, "vector.transfer_write")) == len(named(module, "tensor.empty")) == 1


def test_packing_is_static_and_only_where_it_pays():
    def temporaries(m, n, k):
        types = [op.result.type for op in named(scheduled(dense_layer(m, n, k)), "tensor.empty")]
        return [type for type in types if type.shape != (m, n)]

    assert not temporaries(64, 64, 64) and not temporaries(2, 1024, 1024)
    for size in (1024, 1001, 5000):
        packed = temporaries(size, size, size)
        assert packed and all(type.element_count * 4 <= AVX2.l2_bytes // 2 for type in packed)


SOFTMAX = """
func.func @main(%x: tensor<64x512xf32>) -> tensor<64x512xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %empty = tensor.empty() : tensor<64x512xf32>
  %exp = linalg.exp ins(%x : tensor<64x512xf32>) outs(%empty : tensor<64x512xf32>) -> tensor<64x512xf32>
  %sum = linalg.reduce { arith.addf } ins(%exp : tensor<64x512xf32>) outs(%zeros : tensor<64xf32>) dimensions = [1]
  %wide = linalg.broadcast ins(%sum : tensor<64xf32>) outs(%empty : tensor<64x512xf32>) dimensions = [1]
  %y = linalg.div ins(%exp, %wide : tensor<64x512xf32>, tensor<64x512xf32>) outs(%empty : tensor<64x512xf32>) -> tensor<64x512xf32>
  return %y : tensor<64x512xf32>
}"""


def test_a_softmax_runs_by_rows_and_takes_each_exponential_once():
    inputs = [np.random.default_rng(0).standard_normal((64, 512), np.float32)]
    module = assert_preserved(
        SOFTMAX, inputs, lambda m: apply_default_schedule(m, AVX2, False), tolerance=1e-6
    )
    assert len(named(module, "math.exp")) == 1
    assert [loop.parent_op.name for loop in named(module, "scf.for")].count("func.func") == 1
    assert [op.result.type.shape[0] for op in named(module, "tensor.empty")].count(64) == 1


def test_a_tiny_op_has_no_loop():
    module = scheduled(SOFTMAX.replace("512", "6").replace("64", "2"))
    assert not named(module, "scf.for")


def copy_between(argument_attributes):
    return f"""
    func.func @main(%a: memref<40xf32> {argument_attributes}, %b: memref<40xf32>) {{
      linalg.copy ins(%a : memref<40xf32>) outs(%b : memref<40xf32>)
      return
    }}"""


def test_memrefs_that_may_alias_keep_their_order():
    assert named(scheduled(copy_between("")), "linalg.copy")
    assert not named(scheduled(copy_between("{llvm.noalias}")), "linalg.copy")


@pytest.mark.parametrize("shift", [0, 1, 5, 599, 600, 700])
@pytest.mark.parametrize("forwards", [True, False])
def test_large_memrefs_are_tested_for_overlap_at_run_time(shift, forwards):
    text = copy_between("").replace("40", "600")
    assert named(scheduled(text), "vector.transfer_write")
    data, expected = np.arange(1300, dtype=np.float32), np.arange(1300, dtype=np.float32)
    source, dest = (0, shift) if forwards else (shift, 0)
    for i in range(600):
        expected[dest + i] = expected[source + i]
    insitu.compile(text)(data[source:][:600], data[dest:][:600])
    assert_same([data], [expected])


@pytest.mark.parametrize("shape", ["?x?", "70x9"])
@pytest.mark.parametrize("other", ["%x", "%y"])
def test_a_memref_is_updated_in_place_in_vectors(shape, other):
    type = f"memref<{shape}xf32>"
    text = f"""func.func @main(%x: {type}, %y: {type}) {{
      linalg.mul ins(%x, {other} : {type}, {type}) outs(%x : {type})
      return
    }}"""
    assert named(scheduled(text), "vector.transfer_write")
    x, y = np.arange(2 * 630, dtype=np.float32).reshape(2, 70, 9)
    expected = x * (x if other == "%x" else y)
    insitu.compile(text, check=True)(x, y)
    assert_same([x], [expected])


def test_the_checker_tells_separated_memrefs_apart():
    type = "memref<600xf32>"
    text = f"""func.func @main(%t: tensor<600xf32>, %out: {type}) {{
      %x = bufferization.to_buffer %t read_only : tensor<600xf32> to {type}
      %source, %dest = memref.distinct_objects %x, %out : {type}, {type}
      linalg.abs ins(%source : {type}) outs(%dest : {type})
      return
    }}"""
    data, out = -np.arange(600, dtype=np.float32), np.zeros(600, np.float32)
    insitu.compile(text, check=True)(data, out)
    assert_same([out], [-data])


def test_rows_overwrite_a_temporary_that_dies_in_them():
    type = "tensor<64x512xf32>"
    text = SOFTMAX.replace("@main(%x:", "@main(%a:").replace(
        "  %exp =",
        f"""  %half = arith.constant dense<0.001> : tensor<512x512xf32>
        %x = linalg.matmul ins(%a, %half : {type}, tensor<512x512xf32>) outs(%a : {type}) -> {type}
        %exp =""",
    )
    text = text.replace("linalg.div ins(%exp,", "linalg.div ins(%x,")
    inputs = [np.random.default_rng(0).standard_normal((64, 512), np.float32)]
    program = insitu.compile(text, target="x86-64-v3", threads=1)
    assert_same(as_list(program(*inputs)), reference(text, inputs), tolerance=1e-5)
    assert program.arena_bytes < 64 * 512 * 4


def test_a_donated_argument_is_updated_in_place():
    type = "tensor<4096xf32>"
    text = f"""func.func @main(%p: {type} {{tf.aliasing_output = 0 : i32}}, %g: {type}) -> {type} {{
      %empty = tensor.empty() : {type}
      %r = linalg.sub ins(%p, %g : {type}, {type}) outs(%empty : {type}) -> {type}
      return %r : {type}
    }}"""
    assert insitu.compile(text).arena_bytes == 0


@pytest.mark.parametrize(
    ("maps", "body"),
    [
        (("15 - i", "i"), "%y = arith.addi %x, %out : i32"),
        (("i", "i floordiv 2"), "%y = arith.addi %x, %out : i32"),
        (("i", "0"), "%y = arith.subi %x, %out : i32"),
        (("i", "i"), "%y = func.call @twice(%x) : (i32) -> i32"),
        (
            ("i", "i"),
            """%less = arith.cmpi slt, %x, %out : i32
            %y = scf.if %less -> i32 { scf.yield %x : i32 } else { scf.yield %out : i32 }""",
        ),
    ],
)
def test_what_has_no_vector_form_stays(maps, body):
    text = f"""
    func.func @twice(%x: i32) -> i32 {{
      %y = arith.addi %x, %x : i32
      return %y : i32
    }}
    func.func @main(%a: tensor<16xi32>, %b: tensor<16xi32>) -> tensor<16xi32> {{
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> ({maps[0]})>, affine_map<(i) -> ({maps[1]})>],
          iterator_types = ["parallel"]}} ins(%a : tensor<16xi32>) outs(%b : tensor<16xi32>) {{
      ^bb0(%x: i32, %out: i32):
        {body}
        linalg.yield %y : i32
      }} -> tensor<16xi32>
      return %r : tensor<16xi32>
    }}"""
    inputs = list(np.random.default_rng(0).integers(-9, 9, (2, 16), np.int32))
    module = assert_preserved(text, inputs, lambda m: apply_default_schedule(m, AVX2, False))
    assert any(map(linalg.is_structured, module.walk()))


def test_a_long_chain_becomes_a_few_bounded_bodies():
    type = "tensor<8xf32>"
    lines = [
        f"%v{i + 1} = linalg.add ins(%v{i}, %v0 : {type}, {type}) outs(%v{i} : {type}) -> {type}"
        for i in range(1500)
    ]
    text = f"func.func @main(%v0: {type}) -> {type} {{ {' '.join(lines)} return %v1500 : {type} }}"
    inputs = [np.arange(8, dtype=np.float32)]
    module = assert_preserved(text, inputs, lambda m: apply_default_schedule(m, AVX2, False))
    assert len(named(module, "arith.addf")) == 1500 and len(module.walk()) < 1700


def test_in_a_huge_module_the_ops_that_save_most_are_scheduled():
    type = "tensor<2xf32>"
    functions = [
        f"""func.func private @f{i}(%a: {type}) -> {type} {{
          %r = linalg.negf ins(%a : {type}) outs(%a : {type}) -> {type}
          return %r : {type}
        }}"""
        for i in range(1100)
    ]
    main = f"""func.func @main(%a: {type}, %n: index) -> {type} {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %b = call @f0(%a) : ({type}) -> {type}
      %r = scf.for %i = %zero to %n step %one iter_args(%c = %b) -> {type} {{
        %d = func.call @f1099(%c) : ({type}) -> {type}
        scf.yield %d : {type}
      }}
      return %r : {type}
    }}"""
    module = scheduled("\n".join([*functions, main]))
    names = {write.parent_op.props["sym_name"] for write in named(module, "vector.transfer_write")}
    assert "f1099" in names and "f1098" not in names and 800 < len(names) < 1000
    # The run on buffers leaves the rest as they are.
    bufferize.bufferize(module, bufferize.Options())
    apply_default_schedule(module, AVX2, False)
    assert len(named(module, "vector.transfer_write")) == len(names)


def test_a_scaled_softmax_of_large_values_is_finite():
    type = "tensor<3x200xf32>"
    program = insitu.compile(f"""func.func @main(%a: {type}) -> {type} {{
      %scale = arith.constant 0.17677669 : f32
      %empty = tensor.empty() : {type}
      %scaled = linalg.map ins(%a : {type}) outs(%empty : {type}) (%x: f32, %unused: f32) {{
        %product = arith.mulf %x, %scale : f32
        linalg.yield %product : f32
      }}
      %r = linalg.softmax dimension(1) ins(%scaled : {type}) outs(%empty : {type}) -> {type}
      return %r : {type}
    }}""")
    masked = np.full((3, 200), [[-1e30], [-1e12], [3e11]], np.float32)
    np.testing.assert_allclose(program(masked)[0], 1 / 200, rtol=1e-5)
