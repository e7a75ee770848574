"""Sizes that follow from the shapes of the arguments need no heap."""

import math
import random

import numpy as np
import pytest
from support.bufferized import check_native
from support.differential import assert_same, reference
from support.programs import generate
from support.tools import require_module

import insitu
from insitu.analysis.indices import Dim, symbol
from insitu.analysis.indices.sizes import evaluate
from insitu.bufferize.memory.frames import Need, lay_out
from insitu.bufferize.memory.planner import Request

X, M = "tensor<?x8xf32>", "tensor<8x8xf32>"
W = np.roll(np.eye(8, dtype=np.float32), 1, 0)
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5))
START = f"""{CONSTANTS} %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : {X}
  %e = tensor.empty(%n) : {X}\n"""


def rows(count):
    return (np.arange(8 * count).reshape(count, 8) % 5).astype(np.float32)


def layer(name, source):
    return f"""{name}_z = linalg.fill ins(%zero : f32) outs(%e : {X}) -> {X}
      {name} = linalg.matmul ins({source}, %w : {X}, {M}) outs({name}_z : {X}) -> {X}\n"""


def function(name, body, more=""):
    private = "" if name == "main" else "private"
    return f"""func.func {private} @{name}(%x: {X}, %w: {M}{more}) -> {X} attributes {{no_inline}} {{
      {START} {body} return %r : {X} }}\n"""


def without_heap(text, *argument_lists):
    program = insitu.compile(text, check=True, heap=False)
    assert "@malloc" not in program.llvm_ir
    for arguments in argument_lists:
        expected = reference(text, arguments)
        assert_same(program(*arguments), expected)
        assert program.sizes(*arguments).shapes == tuple(array.shape for array in expected)
    return program


def test_the_arena_grows_with_the_batch_and_not_with_the_depth():
    chain = "".join(layer(f"%v{i + 1}", f"%v{i}" if i else "%x") for i in range(5))
    text = function("main", chain + layer("%r", "%v5"))
    program = without_heap(text, *([rows(n), W] for n in (3, 100, 0, 1)))
    small, large = (program.sizes(rows(n), W).arena_bytes for n in (1000, 3000))
    assert program.arena_bytes is None
    assert 0 < large - small <= 2 * rows(2000).nbytes


def test_callees_return_into_the_arena_and_share_it():
    call = f"({X}, {M}) -> {X}"
    text = "".join(function(f, layer("%a", "%x") + layer("%r", "%a")) for f in "fg") + function(
        "main", f"%a = func.call @f(%x, %w) : {call} %r = func.call @g(%a, %w) : {call}"
    )
    program = without_heap(text, [rows(5), W], [rows(64), W])
    small, large = (program.sizes(rows(n), W).arena_bytes for n in (1000, 3000))
    assert large - small == 2 * rows(2000).nbytes


def test_a_loop_carries_a_dynamic_tensor():
    body = f"""%r = scf.for %i = %c0 to %trips step %c1 iter_args(%t = %x) -> {X} {{
      {layer("%a", "%t")} scf.yield %a : {X} }}"""
    text = function("main", body, ", %trips: index")
    without_heap(text, *([rows(7), W, np.array(trips)] for trips in (0, 3)))


def product(name, source):
    """It takes its size from `source`, which in a loop is not known to be that of `%x`."""
    return f"""{name}_n = tensor.dim {source}, %c0 : {X}
      {name}_e = tensor.empty({name}_n) : {X}
      {name}_z = linalg.fill ins(%zero : f32) outs({name}_e : {X}) -> {X}
      {name} = linalg.matmul ins({source}, %w : {X}, {M}) outs({name}_z : {X}) -> {X}\n"""


def loop(result, carried, start, body, yielded):
    return f"""{result} = scf.for {carried}_i = %c0 to %trips step %c1
      iter_args({carried} = {start}) -> {X} {{ {body} scf.yield {yielded} : {X} }}\n"""


# Only the assertion of `linalg.add` says that this has the size of `%t`.
SUM_WITH_X = layer("%p", "%x") + f"%a = linalg.add ins(%p, %t : {X}, {X}) outs(%p : {X}) -> {X}\n"
STEADY = {
    "own size": loop("%r", "%t", "%h", product("%a", "%t"), "%a"),
    "asserted size": loop("%r", "%t", "%h", SUM_WITH_X, "%a"),
    "nested": loop(
        "%r", "%t", "%h", product("%a", "%t") + loop("%s", "%u", "%a", product("%b", "%u"), "%b"), "%s"
    ),
    "branches": loop(
        "%r",
        "%t",
        "%h",
        f"""%first = arith.cmpi eq, %t_i, %c0 : index
        %s = scf.if %first -> {X} {{ {product("%b", "%t")} scf.yield %b : {X} }}
          else {{ {SUM_WITH_X} scf.yield %a : {X} }}""",
        "%s",
    ),
    "while": f"""%last, %r = scf.while (%i = %c0, %s = %h) : (index, {X}) -> (index, {X}) {{
      %more = arith.cmpi ult, %i, %trips : index
      scf.condition(%more) %i, %s : index, {X}
    }} do {{ ^bb0(%j: index, %t: {X}):
      {product("%a", "%t")} %next = arith.addi %j, %c1 : index
      scf.yield %next, %a : index, {X} }}""",
}  # fmt: skip


@pytest.mark.parametrize("kind", STEADY)
def test_a_loop_that_keeps_its_shapes_needs_no_heap(kind):
    text = function("main", STEADY[kind], f", %h: {X}, %trips: index")
    cases = [[rows(7), W, rows(7) + 1, np.array(trips)] for trips in (1, 2, 3)]
    program = without_heap(text, *cases, [rows(7), W, rows(2), np.array(0)])
    if kind == "asserted size":
        with pytest.raises(insitu.ExecutionError, match="disagree"):
            program(rows(5000), W, rows(1), 1)


def test_a_loop_whose_tensor_grows_stays_on_the_heap():
    body = f"%a = tensor.concat dim(0) %t, %x : ({X}, {X}) -> {X}"
    text = function("main", loop("%r", "%t", "%x", body, "%a"), ", %trips: index")
    assert "@malloc" in check_native(text, [rows(2), W, np.array(3)]).llvm_ir


def test_a_jax_model_with_a_symbolic_batch_needs_no_heap():
    jax = require_module("jax")
    export = require_module("jax.export")

    def model(x, w):
        def step(i, state):
            return jax.nn.softmax(state[1] @ w), jax.nn.relu(state[0] @ w) + x

        return jax.lax.fori_loop(0, 3, step, (jax.numpy.zeros_like(x), x))

    types = [jax.ShapeDtypeStruct(s, np.float32) for s in (export.symbolic_shape("b, 8"), W.shape)]
    text = export.export(jax.jit(model))(*types).mlir_module()
    program = insitu.compile(text, check=True, heap=False)
    np.testing.assert_allclose(program(rows(5), W), model(rows(5), W), rtol=1e-4)


def test_a_size_that_changes_in_a_loop_is_bounded():
    text = f"""func.func @main(%x: memref<?xf32>) {{ {CONSTANTS}
      %n = memref.dim %x, %c0 : memref<?xf32>
      scf.for %i = %c1 to %n step %c1 {{
        %t = memref.alloc(%i) : memref<?xf32>
        %head = memref.subview %x[0] [%i] [1] : memref<?xf32> to memref<?xf32, strided<[1]>>
        %tail = memref.subview %x[1] [%i] [1] : memref<?xf32> to memref<?xf32, strided<[1], offset: 1>>
        memref.copy %head, %t : memref<?xf32, strided<[1]>> to memref<?xf32>
        memref.copy %t, %tail : memref<?xf32> to memref<?xf32, strided<[1], offset: 1>>
        memref.dealloc %t : memref<?xf32> }}
      return }}"""
    program, x = insitu.compile(text, check=True, heap=False), np.arange(17, dtype=np.float32)
    program(x)
    assert (x.tolist(), program.sizes(x).arena_bytes) == ([0] * 17, 64)
    program(x[:0])


def filled(size):
    return f"""func.func @main(%x: tensor<?xi8>, %k: index) -> tensor<?xi8> {{ {CONSTANTS}
      %n = tensor.dim %x, %c0 : tensor<?xi8>
      {size}
      %e = tensor.empty(%size) : tensor<?xi8>
      %seven = arith.constant 7 : i8
      %r = linalg.fill ins(%seven : i8) outs(%e : tensor<?xi8>) -> tensor<?xi8>
      return %r : tensor<?xi8> }}"""


@pytest.mark.parametrize(
    "size",
    [
        "%size = affine.apply affine_map<(n) -> (n * 2 + n ceildiv 4 + n mod 3)>(%n)",
        "%d = arith.subi %n, %c3 : index %q = arith.divsi %d, %c4 : index %size = arith.addi %q, %c1 : index",
        "%few = arith.cmpi sle, %n, %c4 : index %size = arith.select %few, %c2, %n : index",
        "%i = arith.index_cast %n : index to i32 %s = arith.muli %i, %i : i32 %size = arith.index_cast %s : i32 to index",
    ],
)
def test_the_shape_of_a_result_is_known_before_the_call(size):
    without_heap(filled(size), *([np.zeros(n, np.int8), np.array(0)] for n in (0, 1, 4, 5, 11)))


def test_sizes_that_go_wrong_are_errors():
    program = insitu.compile(filled("%size = arith.subi %n, %c3 : index"))
    with pytest.raises(insitu.ExecutionError, match="negative or too large"):
        program(np.zeros(2, np.int8), 0)
    with pytest.raises(insitu.InputError, match=r"has shape \(5,\), but the result has \(2,\)"):
        program(np.zeros(5, np.int8), 0, out=[np.zeros(5, np.int8)])
    huge = insitu.compile(
        filled("%s = arith.muli %n, %n : index %size = arith.muli %s, %s : index")
    )
    with pytest.raises(insitu.InputError, match="too large"):
        huge(np.zeros(1 << 16, np.int8), 0)


def test_no_heap_says_where_a_size_comes_from():
    text = filled("%size = arith.addi %n, %k : index")
    assert check_native(text, [np.zeros(2, np.int8), np.array(3)])
    with pytest.raises(insitu.CompileError, match="needs the heap") as refusal:
        insitu.compile(text, heap=False)
    assert refusal.value.location is not None
    assert "the size depends on the value of argument 1 of @main" in str(refusal.value)


def test_a_returned_memref_of_the_programs_own_needs_no_heap():
    text = """
      func.func private @make(%x: f32) -> memref<4xf32> attributes {no_inline} {
        %m = memref.alloc() : memref<4xf32>
        linalg.fill ins(%x : f32) outs(%m : memref<4xf32>)
        return %m : memref<4xf32> }
      func.func @main(%x: f32) -> (f32, memref<4xf32>, tensor<1xf32>) {
        %m = func.call @make(%x) : (f32) -> memref<4xf32>
        %t = tensor.from_elements %x : tensor<1xf32>
        return %x, %m, %t : f32, memref<4xf32>, tensor<1xf32> }"""
    without_heap(text, [np.float32(3)])


def test_random_programs_of_dynamic_shape():
    programs = (generate(seed, without=["varying"]) for seed in range(24))
    compiled = [check_native(*program) for program in programs if "?" in program.text]
    assert any(program.arena_bytes is None for program in compiled)


def test_buffers_that_are_live_together_never_overlap():
    for rng in map(random.Random, range(40)):
        needs = []
        dims = [symbol(Dim(0, axis)) for axis in range(3)]
        for _ in range(12):
            lower, factors = rng.randrange(20), tuple(dims[: rng.randrange(4)])
            request = Request(lower, lower + rng.randint(1, 6), 4 * rng.randint(1, 40), 4)
            needs.append(Need(request, factors))
        offsets, total = lay_out(needs)
        sizes = [math.prod(factors) * request.size for request, factors, _ in needs]
        shape = [rng.randrange(1, 9) for _ in dims]
        total, *numbers = evaluate([total, *offsets, *sizes], lambda _, axis, s=shape: s[axis])
        placed = [(r, at, at + size) for (r, *_), at, size in zip(needs, numbers, numbers[12:])]
        for i, (request, start, end) in enumerate(placed):
            assert start % 4 == 0 and end <= total
            for other, other_start, other_end in placed[:i]:
                is_apart = other.upper <= request.lower or request.upper <= other.lower
                assert is_apart or end <= other_start or other_end <= start
