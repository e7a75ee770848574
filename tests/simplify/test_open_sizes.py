"""Equal sizes, fixed and bounded ones, and buffers at their bounds."""

import pickle

import numpy as np
import pytest
from support.differential import assert_same
from support.open_sizes import ARGUMENTS, generate

import insitu
from insitu.importers import lower_to_linalg
from insitu.interpret import run
from insitu.syntax import parse_module

BOUNDS = {"a": (0, 16), "b": (0, 9)}


@pytest.mark.parametrize("seed", [*range(14), 135])
def test_random_programs(seed):
    text, generator = generate(seed), np.random.default_rng(seed)
    module = parse_module(text)
    lower_to_linalg(module)
    sizes = [{}, BOUNDS, {"a": 7, "b": (0, 9)}][seed % 3]
    program = insitu.compile(text, sizes=sizes, heap=False, check=seed % 2 == 0)
    assert not sizes or program.arena_bytes is not None
    for a, b in [(0, 0), (0, 3), (5, 0), (1, 1), (13, 7), (16, 9)]:
        known = {"a": 7 if sizes.get("a") == 7 else a, "b": b}
        shapes = [[known[n] if n in known else int(n) for n in shape] for shape in ARGUMENTS]
        arguments = [generator.integers(-2, 3, shape).astype(np.float32) for shape in shapes]
        assert_same(program(*arguments), run(module, "main", arguments))


PRODUCT = """
func.func @main(%x: tensor<?x8xf32> {insitu.dims = ["rows", ""]}, %y: tensor<?x8xf32>)
    -> tensor<?x?xf32> {
  %s = stablehlo.add %x, %y : tensor<?x8xf32>
  %p = stablehlo.dot_general %s, %s, contracting_dims = [1] x [1]
      : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x?xf32>
  return %p : tensor<?x?xf32>
}"""


def rows(*counts):
    return [np.ones((count, 8), np.float32) for count in counts]


@pytest.mark.parametrize("name", ["rows", "arg0_dim0", "arg1_dim0"])
def test_a_fixed_size_is_static_wherever_it_is_equal(name):
    program = insitu.compile(PRODUCT, sizes={name: 3})
    assert [port.shape for port in (*program.inputs, *program.outputs)] == [(3, 8), (3, 8), (3, 3)]
    assert_same(program(*rows(3, 3)), [np.full((3, 3), 32, np.float32)])


def test_a_fixed_size_reaches_the_result_of_a_loop():
    text = """func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %r = scf.for %i = %zero to %n step %one iter_args(%y = %x) -> tensor<?xf32> {
        %z = stablehlo.add %y, %y : tensor<?xf32>
        scf.yield %z : tensor<?xf32>
      }
      return %r : tensor<?xf32>
    }"""
    assert insitu.compile(text, sizes={"arg0_dim0": 3}).outputs[0].shape == (3,)
    program = insitu.compile(text, sizes={"arg0_dim0": 3}, donate=0, check=True)
    assert program(np.ones(3, "f"), 2)[0].tolist() == [4] * 3


def test_a_result_has_the_fixed_size_of_the_argument_that_is_donated_to_it():
    text = """func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %part = tensor.extract_slice %x[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
      %r = stablehlo.add %part, %part : tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    program = insitu.compile(text, sizes={"arg0_dim0": 3}, donate=0, check=True)
    assert program(np.ones(3, "f"), 3)[0].tolist() == [2] * 3
    with pytest.raises(insitu.ExecutionError, match="lacks the shape of the argument"):
        program(np.ones(3, "f"), 2)


def test_calls_outside_the_bounds_are_errors():
    program = pickle.loads(pickle.dumps(insitu.compile(PRODUCT, sizes={"rows": (2, 5)})))
    for counts, message in ((1, 1), "from 2 to 5"), ((6, 6), "from 2 to 5"), ((3, 4), "disagree"):
        with pytest.raises(insitu.ExecutionError, match=message):
            program(*rows(*counts))
        with pytest.raises(insitu.InputError, match=message):
            program.sizes(*rows(*counts))
    assert program(*rows(5, 5))[0].shape == program.sizes(*rows(5, 5)).shapes[0] == (5, 5)


def test_the_header_has_one_arena_size(tmp_path):
    program = insitu.compile(PRODUCT, sizes={"rows": (1, 40)}, threads=1)
    program.save(tmp_path / "model.o")
    header = (tmp_path / "model.h").read_text()
    assert program.arena_bytes and f"#define MODEL_ARENA_BYTES {program.arena_bytes} " in header
    assert "which is rows, from 1 to 40" in header


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"row": 1}, "no open size is named 'row'; these are: rows, arg0_dim0, arg1_dim0"),
        ({"rows": 1, "arg1_dim0": 2}, "cannot be within all of 1:1 and 2:2"),
        *(({"rows": bad}, "must be a number") for bad in (-1, (3, 2), 1.5, "4", (1, 2, 3))),
        (4, "must map names"),
    ],
)
def test_bad_sizes(sizes, message):
    with pytest.raises(insitu.InputError, match=message):
        insitu.compile(PRODUCT, sizes=sizes)


COUNTS = {
    "sum": """
  %bits = stablehlo.convert %mask : (tensor<?xi1>) -> tensor<?xi32>
  %none = stablehlo.constant dense<0> : tensor<i32>
  %sum = stablehlo.reduce(%bits init: %none) applies stablehlo.add across dimensions = [0]
      : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
  %narrow = tensor.extract %sum[] : tensor<i32>
  %count = arith.index_cast %narrow : i32 to index""",
    "loop": """
  %count = scf.for %i = %c0 to %n step %c1 iter_args(%k = %c0) -> index {
    %is = tensor.extract %mask[%i] : tensor<?xi1>
    %more = arith.addi %k, %c1 : index
    %next = arith.select %is, %more, %k : index
    scf.yield %next : index
  }""",
}
SELECTED = """
func.func @main(%mask: tensor<?xi1>, %which: index) -> index {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %mask, %c0 : tensor<?xi1>
  {}
  %empty = tensor.empty(%count) : tensor<?xindex>
  %found:2 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %empty, %k = %c0)
      -> (tensor<?xindex>, index) {{
    %is = tensor.extract %mask[%i] : tensor<?xi1>
    %next:2 = scf.if %is -> (tensor<?xindex>, index) {{
      %put = tensor.insert %i into %t[%k] : tensor<?xindex>
      %more = arith.addi %k, %c1 : index
      scf.yield %put, %more : tensor<?xindex>, index
    }} else {{
      scf.yield %t, %k : tensor<?xindex>, index
    }}
    scf.yield %next#0, %next#1 : tensor<?xindex>, index
  }}
  %position = tensor.extract %found#0[%which] : tensor<?xindex>
  return %position : index
}}"""


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("sizes", [{}, {"arg0_dim0": (0, 1 << 18)}])
def test_what_a_mask_selects_is_in_the_arena(count, sizes):
    program = insitu.compile(SELECTED.format(COUNTS[count]), sizes=sizes, threads=1)
    assert "@malloc" not in program.llvm_ir
    assert not sizes or 8 << 18 <= program.arena_bytes < 16 << 18
    for mask in np.ones(1 << 18, bool), np.arange(50) % 7 == 3:
        assert program(mask, mask.sum() - 1)[0] == np.flatnonzero(mask)[-1]


def test_a_checked_slice_bounds_its_size():
    text = """
    func.func @main(%x: tensor<?xf32>, %n: index, %i: index) -> f32 {
      %part = tensor.extract_slice %x[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
      %sorted = stablehlo.reverse %part, dims = [0] : tensor<?xf32>
      %element = tensor.extract %sorted[%i] : tensor<?xf32>
      return %element : f32
    }"""
    assert insitu.compile(text, heap=False)(np.arange(9, dtype=np.float32), 5, 1)[0] == 3


@pytest.mark.parametrize("sizes", [None, {"arg0_dim0": (1, 99)}])
def test_a_size_may_be_negative_in_a_loop_that_does_not_run(sizes):
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %n = tensor.dim %x, %zero : tensor<?xf32>
      %rest = affine.apply affine_map<(n) -> (n - 4)>(%n)
      %r = scf.for %i = %zero to %rest step %one iter_args(%y = %x) -> tensor<?xf32> {
        %part = tensor.extract_slice %y[2] [%rest] [1] : tensor<?xf32> to tensor<?xf32>
        %back = stablehlo.reverse %part, dims = [0] : tensor<?xf32>
        %z = tensor.insert_slice %back into %y[1] [%rest] [1] : tensor<?xf32> into tensor<?xf32>
        scf.yield %z : tensor<?xf32>
      }
      return %r : tensor<?xf32>
    }"""
    program = insitu.compile(text, sizes=sizes, heap=False, check=True)
    lower_to_linalg(module := parse_module(text))
    for x in (np.arange(n, dtype="f") for n in (1, 3, 4, 9)):
        assert_same(program(x), run(module, "main", [x]))


def test_open_rows_are_centred_in_place():
    text = """!x = tensor<2x?x17xf32>
    func.func @main(%x: !x) -> !x {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1, 2]
          : (!x, tensor<f32>) -> tensor<2xf32>
      %each = stablehlo.reshape %sums : (tensor<2xf32>) -> tensor<2x1x1xf32>
      %r = chlo.broadcast_subtract %x, %each : (!x, tensor<2x1x1xf32>) -> !x
      return %r : !x
    }"""
    program = insitu.compile(text, donate=0, optimize="memory", target="rv32imc", check=True)
    assert program.arena_bytes == 0


@pytest.mark.parametrize("count", [3, 7])
def test_sizes_that_broadcast_are_bounded_by_the_largest(count):
    type = "tensor<?x?xf32>"
    add = f"chlo.broadcast_add %s{{}}, %a{{}} : ({type}, {type}) -> {type}"
    parameters = "".join(f", %a{i}: {type}" for i in range(1, count))
    lines = "\n".join(f"%s{i} = {add.format(i - 1, i)}" for i in range(1, count))
    text = f"""func.func @main(%s0: {type}{parameters}) -> {type} {{ {lines}
      return %s{count - 1} : {type} }}"""
    sizes = {f"arg{i}_dim{axis}": (0, 40) for i in range(count) for axis in range(2)}
    program = insitu.compile(text, sizes=sizes, threads=1)
    assert program.arena_bytes <= min(count - 2, 2) * 40 * 40 * 4
    for shapes in [[(40, 1), (1, 40)], [(1, 1), (0, 3)], [(5, 7), (5, 7)]]:
        arguments = [np.full(shapes[i % 2], i + 1, np.float32) for i in range(count)]
        assert_same(program(*arguments), [sum(arguments)])


@pytest.mark.parametrize(
    ("listed", "shape"), [("%n", "?"), ("%n, %c2", "?x2"), ("%c2, %n", "2x?"), ("%n, %n", "?x?")]
)
def test_a_reshape_to_a_chosen_size_keeps_its_result_off_the_heap(listed, shape):
    text = f"""func.func @main(%x: tensor<?x4xf32>, %y: tensor<?xf32>) -> tensor<{shape}xf32> {{
      %c0 = arith.constant 0 : index  %c2 = arith.constant 2 : index
      %a = tensor.dim %x, %c0 : tensor<?x4xf32>  %b = tensor.dim %y, %c0 : tensor<?xf32>
      %is_two = arith.cmpi eq, %b, %c2 : index
      %n = arith.select %is_two, %a, %b : index
      %s = tensor.from_elements {listed} : tensor<{listed.count("%")}xindex>
      %e = math.absf %x : tensor<?x4xf32>
      %r = tensor.reshape %e(%s)
        : (tensor<?x4xf32>, tensor<{listed.count("%")}xindex>) -> tensor<{shape}xf32>
      return %r : tensor<{shape}xf32> }}"""
    program, x = insitu.compile(text, heap=False), np.arange(16, dtype="f").reshape(4, 4)
    fits = {"?": 16, "?x?": 4}.get(shape, 8)
    (result,) = program(-x, np.zeros(fits, "f"))
    assert_same([result], [x.reshape([int(n.replace("?", str(fits))) for n in shape.split("x")])])
    for wrong in (fits - 1, fits + 1):
        with pytest.raises(insitu.ExecutionError):
            program(x, np.zeros(wrong, "f"))


@pytest.mark.parametrize("size", ["%n", "%b"])
def test_a_reshape_that_never_runs_says_nothing_of_its_source(size):
    type = "tensor<?xf32>"
    text = f"""func.func @main(%x: {type}, %y: {type}, %n: index, %c: i1) -> (f32, index) {{
      %c0 = arith.constant 0 : index  %zero = arith.constant 0.0 : f32
      %b = tensor.dim %y, %c0 : {type}
      %first = scf.if %c -> f32 {{
        %s = tensor.from_elements {size} : tensor<1xindex>
        %r = tensor.reshape %x(%s) : ({type}, tensor<1xindex>) -> {type}
        %e = tensor.extract %r[%c0] : {type}
        scf.yield %e : f32
      }} else {{ scf.yield %zero : f32 }}
      %a = tensor.dim %x, %c0 : {type}
      return %first, %a : f32, index }}"""
    program, x, y = insitu.compile(text), np.ones(5, "f"), np.ones(7, "f")
    assert program(x, y, 7, False) == [0, 5] and program(x, x, 5, True) == [1, 5]
    with pytest.raises(insitu.ExecutionError):
        program(x, y, 7, True)


def test_the_checker_follows_remainders_of_remainders():
    def nest(depth):
        whole, size, type = f"%t{depth}", f"%n{depth}", "tensor<?xf32>"
        if depth == 12:
            return f"%r{depth} = linalg.fill ins(%one : f32) outs({whole} : {type}) -> {type}"
        box, step = f"[%i{depth}] [%n{depth + 1}] [1]", 13 - depth
        return f"""%s{depth} = arith.constant {step} : index
          %r{depth} = scf.for %i{depth} = %c0 to {size} step %s{depth}
              iter_args(%a{depth} = {whole}) -> {type} {{
            %n{depth + 1} = affine.min affine_map<(n, i) -> ({step}, n - i)>({size}, %i{depth})
            %t{depth + 1} = tensor.extract_slice %a{depth}{box} : {type} to {type}
            {nest(depth + 1)}
            %u{depth} = tensor.insert_slice %r{depth + 1} into %a{depth}{box} : {type} into {type}
            scf.yield %u{depth} : {type} }}"""

    text = f"""func.func @main(%t0: tensor<?xf32>) -> tensor<?xf32> {{
      %c0 = arith.constant 0 : index  %one = arith.constant 1.0 : f32
      %n0 = tensor.dim %t0, %c0 : tensor<?xf32>
      {nest(0)}
      return %r0 : tensor<?xf32> }}"""
    assert insitu.compile(text, check=True)(np.zeros(30, "f"))[0].tolist() == [1] * 30
