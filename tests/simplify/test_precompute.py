"""Evaluation at compile time, against the interpreter."""

import numpy as np
import pytest
from support.differential import assert_preserved
from support.programs import generate

import insitu
from insitu import interpret
from insitu.dialects import arith, func
from insitu.ir import Builder, TensorType
from insitu.simplify import remove_dead_code
from insitu.simplify.precompute import precompute
from insitu.syntax import parse_module, print_module


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(1, 9, shape).astype(dtype)


def weight(*shape, element="f32"):
    data = numbers(*shape, dtype={"f32": np.float32, "i8": np.int8}[element]).tobytes().hex()
    return f'arith.constant dense<"0x{data}"> : tensor<{"x".join(map(str, shape))}x{element}>'


def generic(maps, iterators="pp"):
    kinds = ", ".join('"parallel"' if letter == "p" else '"reduction"' for letter in iterators)
    spelled = ", ".join(f"affine_map<(i, j) -> ({results})>" for results in maps)
    return f"linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{kinds}]}}"


def precomputed(text, *inputs, **options):
    """The names of the ops that are left, and the largest constant's bytes."""
    module = assert_preserved(
        text, inputs, lambda m: (precompute(m, **options), remove_dead_code(m))
    )
    ops = module.walk()
    sizes = [len(getattr(op.props.get("value"), "data", b"")) for op in ops]
    return {op.name for op in ops}, max(sizes)


TRANSPOSED = f"""
func.func @main() -> tensor<100x80xf32> {{
  %w = arith.constant dense_resource<w> : tensor<8000xf32>
  %m = tensor.expand_shape %w [[0, 1]] output_shape [80, 100] : tensor<8000xf32> into tensor<80x100xf32>
  %e = tensor.empty() : tensor<100x80xf32>
  %t = linalg.transpose ins(%m : tensor<80x100xf32>) outs(%e : tensor<100x80xf32>) permutation = [1, 0]
  %r = linalg.sqrt ins(%t : tensor<100x80xf32>) outs(%e : tensor<100x80xf32>) -> tensor<100x80xf32>
  return %r : tensor<100x80xf32>
}}
{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{numbers(8000).tobytes().hex()}" }} }} #-}}"""


def test_a_chain_on_a_weight_becomes_one_constant():
    names, size = precomputed(TRANSPOSED)
    assert names == {"builtin.module", "func.func", "arith.constant", "func.return"}
    assert size == 32000


@pytest.mark.parametrize("fold", [True, False])
def test_the_fold_option(fold):
    program = insitu.compile(TRANSPOSED, fold=fold)
    assert ("sqrt" in program.llvm_ir) != fold
    np.testing.assert_array_equal(program()[0], np.sqrt(numbers(8000).reshape(80, 100).T))


def test_a_factor_leaves_the_body_even_through_a_broadcast():
    type = "tensor<300x50xf32>"
    text = f"""
    func.func @main(%x: {type}) -> {type} {{
      %mean = {weight(1, 50)}
      %variance = {weight(50)}
      %epsilon = arith.constant 1.0e-5 : f64
      %e = tensor.empty() : {type}
      %wide = linalg.broadcast ins(%variance : tensor<50xf32>) outs(%e : {type}) dimensions = [0]
      %y = {generic(["i, j", "0, j", "i, j", "i, j"])}
          ins(%x, %mean, %wide : {type}, tensor<1x50xf32>, {type}) outs(%e : {type}) {{
      ^bb0(%a: f32, %m: f32, %v: f32, %out: f32):
        %small = arith.truncf %epsilon : f64 to f32
        %sum = arith.addf %v, %small : f32
        %factor = math.rsqrt %sum : f32
        %centred = arith.subf %a, %m : f32
        %scaled = arith.mulf %centred, %factor : f32
        linalg.yield %scaled : f32
      }} -> {type}
      return %y : {type}
    }}"""
    names, size = precomputed(text, numbers(300, 50))
    assert names.isdisjoint({"math.rsqrt", "arith.addf", "linalg.broadcast"}) and size == 200


def test_splats_broadcasts_and_outer_products_are_not_written_out():
    type = "tensor<200x200xf32>"
    text = f"""
    func.func @main() -> ({type}, {type}, {type}) {{
      %v = {weight(200)}
      %two = arith.constant 2.0 : f32
      %e = tensor.empty() : {type}
      %twos = linalg.fill ins(%two : f32) outs(%e : {type}) -> {type}
      %rows = linalg.broadcast ins(%v : tensor<200xf32>) outs(%e : {type}) dimensions = [0]
      %columns = linalg.transpose ins(%rows : {type}) outs(%e : {type}) permutation = [1, 0]
      %doubled = linalg.add ins(%rows, %twos : {type}, {type}) outs(%e : {type}) -> {type}
      %outer = linalg.mul ins(%doubled, %columns : {type}, {type}) outs(%e : {type}) -> {type}
      return %twos, %doubled, %outer : {type}, {type}, {type}
    }}"""
    names, size = precomputed(text)
    assert "linalg.fill" in names and size == 800


def test_narrow_weights_stay_narrow():
    text = f"""
    func.func @main() -> tensor<100x100xf32> {{
      %w = {weight(100, 100, element="i8")}
      %e = tensor.empty() : tensor<100x100xf32>
      %r = {generic(["i, j", "i, j"])} ins(%w : tensor<100x100xi8>) outs(%e : tensor<100x100xf32>) {{
      ^bb0(%a: i8, %out: f32):
        %f = arith.sitofp %a : i8 to f32
        linalg.yield %f : f32
      }} -> tensor<100x100xf32>
      return %r : tensor<100x100xf32>
    }}"""
    assert precomputed(text)[1] == 10000


@pytest.mark.parametrize(
    ("rows", "in_flash", "bytes_each"), [(100, False, 1), (10, True, 1), (10, False, 4)]
)
def test_a_chain_does_not_widen_what_is_read_once(rows, in_flash, bytes_each):
    wide = f"tensor<{rows}x100xi32>"
    text = f"""
    func.func @main(%x: {wide}) -> {wide} {{
      %w = {weight(rows, 100, element="i8")}
      %e = tensor.empty() : {wide}
      %a = {generic(["i, j", "i, j"])} ins(%w : tensor<{rows}x100xi8>) outs(%e : {wide}) {{
      ^bb0(%byte: i8, %out: i32):
        %word = arith.extsi %byte : i8 to i32
        linalg.yield %word : i32
      }} -> {wide}
      %b = linalg.add ins(%a, %a : {wide}, {wide}) outs(%e : {wide}) -> {wide}
      %r = linalg.add ins(%b, %x : {wide}, {wide}) outs(%e : {wide}) -> {wide}
      return %r : {wide}
    }}"""
    x = numbers(rows, 100, dtype=np.int32)
    assert precomputed(text, x, in_flash=in_flash)[1] == rows * 100 * bytes_each


def test_an_input_that_alone_sizes_a_loop_stays():
    text = f"""
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {{
      %w = arith.constant dense<4.0> : tensor<5xf32>
      %r = {generic(["j", "i"], "pr")} ins(%w : tensor<5xf32>) outs(%x : tensor<3xf32>) {{
      ^bb0(%a: f32, %total: f32):
        %root = math.sqrt %a : f32
        %sum = arith.addf %total, %root : f32
        linalg.yield %sum : f32
      }} -> tensor<3xf32>
      return %r : tensor<3xf32>
    }}"""
    assert "linalg.generic" in precomputed(text, numbers(3))[0]


def lookup(row):
    return f"""
    func.func @main() -> tensor<2x6xf32> {{
      %table = {weight(9, 6)}
      %rows = arith.constant dense<[1, {row}]> : tensor<2xindex>
      %limit = arith.constant 8 : index
      %e = tensor.empty() : tensor<2x6xf32>
      %r = {generic(["i", "i, j"])} ins(%rows : tensor<2xindex>) outs(%e : tensor<2x6xf32>) {{
      ^bb0(%row: index, %out: f32):
        %fits = arith.cmpi ult, %row, %limit : index
        cf.assert %fits, "no such row"
        %column = linalg.index 1 : index
        %found = tensor.extract %table[%row, %column] : tensor<9x6xf32>
        linalg.yield %found : f32
      }} -> tensor<2x6xf32>
      return %r : tensor<2x6xf32>
    }}"""


def test_an_assertion_goes_only_if_it_holds():
    assert precomputed(lookup(7)) == (precomputed(TRANSPOSED)[0], 48)
    with pytest.raises(insitu.ExecutionError, match="no such row"):
        insitu.compile(lookup(8))()


def test_heavy_work_is_left_to_run_time():
    type = "tensor<400x400xf32>"
    module = parse_module(f"""
    func.func @main() -> {type} {{
      %w = {weight(400, 400)}
      %r = linalg.matmul ins(%w, %w : {type}, {type}) outs(%w : {type}) -> {type}
      return %r : {type}
    }}""")
    assert not precompute(module)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_with_constant_arguments(seed):
    program = generate(seed, without=["dynamic"])
    module = parse_module(program.text)
    (main,) = (f for f in func.functions(module) if f.props["sym_name"] == "main")
    builder = Builder.before(main.body.first)
    for argument, array in list(zip(main.body.args, program.inputs))[seed % 2 :]:
        if isinstance(argument.type, TensorType) or seed % 3:
            constant = arith.constant(builder, interpret.to_attribute(array, argument.type))
            argument.replace_uses(constant)
    assert_preserved(print_module(module), program.inputs, precompute)


def table(rows, function="math.sin"):
    """A function of the outer product of an index and a weight, added to the argument."""
    type, line = f"tensor<{rows}x100xf32>", f"tensor<{rows}xf32>"
    return f"""
func.func @main(%x: {type}) -> {type} {{
  %w = {weight(100)}
  %l = tensor.empty() : {line}
  %e = tensor.empty() : {type}
  %iota = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
    outs(%l : {line}) {{
  ^bb0(%o: f32):
    %i = linalg.index 0 : index
    %n = arith.index_cast %i : index to i32
    %f = arith.sitofp %n : i32 to f32
    linalg.yield %f : f32
  }} -> {line}
  %p = {generic(["i", "j", "i, j"])} ins(%iota, %w : {line}, tensor<100xf32>) outs(%e : {type}) {{
  ^bb0(%a: f32, %b: f32, %o: f32):
    %m = arith.mulf %a, %b : f32
    linalg.yield %m : f32
  }} -> {type}
  %t = linalg.map {{ {function} }} ins(%p : {type}) outs(%e : {type})
  %r = linalg.add ins(%x, %t : {type}, {type}) outs(%e : {type}) -> {type}
  return %r : {type}
}}"""


def test_a_table_of_a_costly_function_is_stored():
    names, size = precomputed(table(300), numbers(300, 100))
    assert "math.sin" not in names
    assert size == 300 * 100 * 4


@pytest.mark.parametrize(("rows", "function"), [(300, "math.absf"), (3000, "math.sin")])
def test_a_cheap_or_large_table_is_not(rows, function):
    names, size = precomputed(table(rows, function), numbers(rows, 100))
    assert function in names
    assert size <= 16 << 10


def test_tables_can_be_left_to_run_time():
    module = parse_module(table(300))
    precompute(module, stores_tables=False)
    assert "math.sin" in print_module(module)


@pytest.mark.parametrize("factor", ["0.0", "0x7FC00000", "0.3"])
def test_a_long_sum_of_floats_is_known_only_if_its_order_cannot_matter(factor):
    names, _ = precomputed(f"""func.func @main() -> tensor<f32> {{
      %w = {weight(90, 100)}
      %f = arith.constant {factor} : f32
      %z = arith.constant dense<0.0> : tensor<f32>
      %r = {generic(["i, j", ""], "rr")} ins(%w : tensor<90x100xf32>) outs(%z : tensor<f32>) {{
      ^bb0(%x: f32, %s: f32):
        %p = arith.mulf %x, %f : f32
        %t = arith.addf %s, %p : f32
        linalg.yield %t : f32
      }} -> tensor<f32>
      return %r : tensor<f32>
    }}""")
    assert ("linalg.generic" in names) == (factor == "0.3")
