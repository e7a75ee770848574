import numpy as np
import pytest

import insitu
from insitu import interpret
from insitu.syntax import parse_module

V = "tensor<?xf32>"


def ones(*sizes):
    return [np.ones(size, np.float32) for size in sizes]


def test_sizes_that_disagree_are_an_error():
    program = insitu.compile(f"""func.func @main(%a: {V}, %b: {V}) -> {V} {{
      %r = arith.addf %a, %b : {V}
      return %r : {V}
    }}""")
    assert program(*ones(5, 5))[0].tolist() == [2] * 5
    with pytest.raises(insitu.ExecutionError, match=r"2:12: error: .* disagree"):
        program(*ones(4, 2))


def test_a_window_may_not_run_past_its_input():
    program = insitu.compile(f"""func.func @main(%x: {V}, %w: {V}, %y: {V}) -> {V} {{
      %r = linalg.conv_1d ins(%x, %w : {V}, {V}) outs(%y : {V}) -> {V}
      return %r : {V}
    }}""")
    assert program(*ones(6, 3, 4))[0].tolist() == [4] * 4
    assert program(*ones(1, 3, 0))[0].size == 0
    with pytest.raises(insitu.ExecutionError, match="argument 0 of @main is too small"):
        program(*ones(5, 3, 4))


M = "tensor<?x?xf32>"
QUARTERS = f"""%zero = arith.constant 0 : index
  %four = arith.constant 4 : index
  %size = tensor.dim %a, %zero : {V}
  %rows = arith.divui %size, %four : index
  %r = tensor.expand_shape %a [[0, 1]] output_shape [%rows, 4] : {V} into"""


@pytest.mark.parametrize(
    ("type", "body", "result", "right", "wrong", "message"),
    [
        (
            M,
            f"%r = tensor.concat dim(0) %a, %b : ({M}, {M}) ->",
            M,
            [(2, 3), (1, 3)],
            [(2, 3), (2, 50)],
            "argument 0 of @main and argument 1 of @main disagree in dimension 1",
        ),
        (
            V,
            f"%r = tensor.concat dim(0) %a, %b : ({V}, {V}) ->",
            "tensor<8xf32>",
            [5, 3],
            [5, 4],
            "do not add up to 8",
        ),
        (V, QUARTERS, "tensor<?x4xf32>", [8, 1], [7, 1], "argument 0 of @main does not split"),
        (
            V,
            f"%r = tensor.extract_slice %b[1] [4] [2] : {V} to",
            "tensor<4xf32>",
            [1, 8],
            [1, 7],
            "out of bounds in dimension 0 of argument 1 of @main",
        ),
        (
            V,
            f"%c = tensor.cast %a : {V} to tensor<4xf32>\n"
            "%r = tensor.insert_slice %c into %b[3] [4] [1] : tensor<4xf32> into",
            V,
            [4, 7],
            [4, 6],
            "out of bounds in dimension 0 of argument 1 of @main",
        ),
    ],
    ids=["concat across", "concat along", "expand_shape", "extract_slice", "insert_slice"],
)
def test_ops_that_move_data_check_dynamic_sizes(type, body, result, right, wrong, message):
    program = insitu.compile(f"""func.func @main(%a: {type}, %b: {type}) -> {result} {{
      {body} {result}
      return %r : {result}
    }}""")
    assert (program(*ones(*right))[0] == 1).all()
    with pytest.raises(insitu.ExecutionError, match=message):
        program(*ones(*wrong))


def function(arguments, result, body):
    return f"""func.func @main({arguments}) -> {result} {{
      %c0 = arith.constant 0 : index
      %one = arith.constant 1.0 : f32
      {body}
      return %r : {result}
    }}"""


B, F4, S = "memref<?xf32>", "tensor<4xf32>", "memref<?xf32, strided<[?], offset: ?>>"
DOUBLED = f"%d = arith.addf %a, %a : {V}"
TILES, ROWS = "tensor<?x4xf32>", "tensor<?x1xindex>"


def in_a_loop(op, type):
    """What an op decomposes into is not checked there."""
    return f"""%c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %b) -> {type} {{
        %u = {op}
        scf.yield %u : {type}
      }}"""


TILING = "%a inner_dims_pos = [0] inner_tiles = [4] into %t"
CASES = {
    "pack in a loop": (
        function(f"%a: {V}, %b: {TILES}, %n: index", TILES,
          in_a_loop(f"linalg.pack {TILING} : {V} -> {TILES}", TILES)),
        [[*ones(8, (2, 4)), 2], [*ones(8, (50, 4)), 2], [*ones(80, (2, 4)), 2]],
        "tiles disagree",
    ),
    "unpack in a loop": (
        function(f"%a: {TILES}, %b: {V}, %n: index", V,
          in_a_loop(f"linalg.unpack {TILING} : {TILES} -> {V}", V)),
        [[*ones((2, 4), 7), 2], [*ones((2, 4), 9), 2]],
        "tiles disagree",
    ),
    "tensor.scatter": (
        function(f"%i: {ROWS}, %a: {M}, %b: {M}", M, f"""%r = tensor.scatter %a into %b[%i]
          scatter_dims([0]) unique : ({M}, {M}, {ROWS}) -> {M}"""),
        [[np.array([[1]]), *ones(rows, (2, 3))] for rows in ((1, 3), (1, 90), (9, 3))],
        "disagrees",
    ),
    "collapse to rank 0": (
        function(f"%a: {V}", "tensor<f32>",
          f"%r = tensor.collapse_shape %a [] : {V} into tensor<f32>"),
        [ones(1), ones(0)],
        "exactly one element",
    ),
    "tensor.cast": (
        function(f"%a: {V}", F4, f"{DOUBLED}\n%r = tensor.cast %d : {V} to {F4}"),
        [ones(4), ones(3), ones(900)],
        "cast to",
    ),
    "cast of a new tensor": (
        function("%n: index", F4, f"""%e = tensor.empty(%n) : {V}
          %f = linalg.fill ins(%one : f32) outs(%e : {V}) -> {V}
          %r = tensor.cast %f : {V} to {F4}"""),
        [[4], [3], [5]],
        "cast to",
    ),
    "cast to a rank": (
        function("%a: tensor<*xf32>", F4, f"%r = tensor.cast %a : tensor<*xf32> to {F4}"),
        [ones(4), ones(3), ones((4, 1))],
        "cast to",
    ),
    "memref.cast": (
        function(f"%a: {B}", "f32", f"""%c = memref.cast %a : {B} to memref<4xf32>
          %r = memref.load %c[%c0] : memref<4xf32>"""),
        [ones(4), ones(3)],
        "cast to",
    ),
    "cast of strides": (
        function(f"%a: {S}", "f32", f"""%c = memref.cast %a : {S} to {B}
          linalg.fill ins(%one : f32) outs(%c : {B})
          %r = memref.load %c[%c0] : {B}"""),
        [ones(4), [ones(8)[0][::-2]]],
        "layout",
    ),
    "memref.copy": (
        function(f"%a: {B}, %n: index", "f32", f"""%t = memref.alloc(%n) : {B}
          linalg.fill ins(%one : f32) outs(%t : {B})
          memref.copy %t, %a : {B} to {B}
          %r = arith.negf %one : f32"""),
        [[*ones(4), 4], [*ones(4), 900], [*ones(4), 3]],
        "differ in shape",
    ),
    "tensor.reshape": (
        function(f"%a: {V}, %s: tensor<2xi64>", "tensor<?x2xf32>",
          f"{DOUBLED}\n%r = tensor.reshape %d(%s) : ({V}, tensor<2xi64>) -> tensor<?x2xf32>"),
        [[*ones(6), np.array(s)] for s in ([3, 2], [6, 1], [4, 2], [-3, 2], [3 - 2**63, 2])],
        "new shape|negative",
    ),
    "a product that wraps": (
        function(f"%a: {V}, %n: index", M,
          f"%r = tensor.expand_shape %a [[0, 1]] output_shape [%n, %n] : {V} into {M}"),
        [[*ones(4), 2], [*ones(4), -2], [*ones(0), 2**32]],
        "split|negative",
    ),
    "a negative size": (
        function("%n: index", "index", f"%e = tensor.empty(%n) : {V}\n%r = tensor.dim %e, %c0 : {V}"),
        [[0], [-1]],
        "negative",
    ),
    "a slice's size": (
        function(f"%a: {F4}, %n: index", V, f"%r = tensor.extract_slice %a[1] [%n] [1] : {F4} to {V}"),
        [[*ones(4), 3], [*ones(4), 4], [*ones(4), -1], [*ones(4), 2**63 - 1]],
        "out of bounds|negative",
    ),
    "the source of an insertion": (
        function(f"%a: {V}, %b: {F4}, %n: index", F4,
          f"{DOUBLED}\n%r = tensor.insert_slice %d into %b[0] [%n] [1] : {V} into {F4}"),
        [[*ones(2, 4), 2], [*ones(900, 4), 2], [*ones(1, 4), 2]],
        "size of its slice",
    ),
    "padding": (
        function(f"%a: {V}, %n: index", F4, f"""%r = tensor.pad %a low[%n] high[1] {{
          ^bb0(%i: index): tensor.yield %one : f32 }} : {V} to {F4}"""),
        [[*ones(2), 1], [*ones(900), 1], [*ones(4), -1]],
        "padding",
    ),
    "an element at a fixed place": (
        function(f"%a: {V}", V, f"%r = tensor.insert %one into %a[%c0] : {V}"),
        [ones(1), ones(0)],
        "out of bounds",
    ),
    "memref.view": (
        function("%a: memref<?xi8>, %n: index", "f32", f"""
          %v = memref.view %a[%c0][%n] : memref<?xi8> to {B}
          linalg.fill ins(%one : f32) outs(%v : {B})
          %r = arith.negf %one : f32"""),
        [[np.zeros(16, np.int8), n] for n in (4, 5, 2**62)],
        "too small",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_only_the_first_inputs_fit(name):
    text, (right, *wrong), message = CASES[name]
    program = insitu.compile(text)
    expected = interpret.run(parse_module(text), "main", [np.array(x) for x in right])
    np.testing.assert_array_equal(program(*right), expected)
    for arguments in wrong:
        with pytest.raises(insitu.ExecutionError, match=message):
            program(*arguments)


def surrounded(size):
    """An array, and the memory that lies after it."""
    memory = np.zeros(size + 1000, np.float32)
    return memory[:size], memory[size:]


@pytest.mark.parametrize("between", ["", "vector.print %one : f32"])
def test_a_write_stays_behind_the_programs_own_assertion(between):
    body = f"""%e = tensor.empty() : {F4}
      %f = linalg.fill ins(%one : f32) outs(%e : {F4}) -> {F4}
      {between}
      %c4 = arith.constant 4 : index
      %fits = arith.cmpi ule, %i, %c4 : index
      cf.assert %fits, "too far"
      %r = tensor.insert_slice %f into %a[%i] [4] [1] : {F4} into tensor<8xf32>"""
    program = insitu.compile(
        function("%a: tensor<8xf32>, %i: index", "tensor<8xf32>", body), donate=0
    )
    array, beyond = surrounded(8)
    with pytest.raises(insitu.ExecutionError, match="too far"):
        program(array, 20)
    assert not beyond.any()
    assert program(array, 4)[0].tolist() == [0] * 4 + [1] * 4
    assert between or program.arena_bytes == 0


def test_a_donated_argument_may_not_be_smaller_than_its_result():
    text = function(
        f"%b: {V} {{tf.aliasing_output = 0 : i32}}, %a: {V}", V, f"%r = arith.addf %a, %a : {V}"
    )
    program, (array, beyond) = insitu.compile(text), surrounded(4)
    with pytest.raises(insitu.ExecutionError, match="donated"):
        program(array, *ones(900))
    assert not beyond.any()
    assert program(array, *ones(4))[0].tolist() == [2] * 4
    assert program.sizes(array, *ones(4)).arena_bytes == 0


def test_a_schedule_does_not_hide_sizes_that_disagree():
    schedule = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %op = transform.structured.match ops{["linalg.add"]} in %root : (!transform.any_op) -> !transform.any_op
        %tile, %loop = transform.structured.tile_using_for %op tile_sizes [4] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
        transform.yield
      }
    }"""
    body = f"%r = linalg.add ins(%a, %a : {V}, {V}) outs(%b : {V}) -> {V}"
    program = insitu.compile(function(f"%a: {V}, %b: {V}", V, body), schedule=schedule)
    assert program(*ones(9, 9))[0].tolist() == [2] * 9
    with pytest.raises(insitu.ExecutionError, match="disagree"):
        program(*ones(900, 9))


@pytest.mark.parametrize("columns", [0, 2, 50])
def test_a_cast_is_checked_before_its_source_is_computed_in_place(columns):
    body = f"""%d = arith.addf %a, %a : {M}
      %rows = tensor.dim %a, %c0 : {M}
      %c = tensor.cast %d : {M} to tensor<?x3xf32>
      %r = tensor.insert_slice %c into %a[0, 0] [%rows, 3] [1, 1] : tensor<?x3xf32> into {M}"""
    program, (array, beyond) = (
        insitu.compile(function(f"%a: {M}", M, body)),
        surrounded(3 * columns),
    )
    with pytest.raises(insitu.ExecutionError, match="cast to"):
        program(*ones((3, columns)), out=[array.reshape(3, columns)])
    assert not beyond.any()
