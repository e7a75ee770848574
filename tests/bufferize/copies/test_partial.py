"""Bufferizing a dialect at a time, in any order, keeps every value."""

import random

import numpy as np
import pytest
from support import programs
from support.bufferized import count, showing
from support.differential import assert_same, read_only, reference
from support.flags import passes, run_flags
from support.rewrites import Case, check, mlir_accepts

from insitu import interpret
from insitu.errors import CompileError
from insitu.ir import BaseTensorType
from insitu.syntax import parse_module

DIALECTS = ["linalg", "tensor", "func", "scf", "arith", "vector", "bufferization"]
WHOLE = "one-shot-bufferize{bufferize-function-boundaries}"
T = "tensor<4xi32>"


def on_tensors(module):
    return {
        op.name
        for op in module.walk()
        if any(isinstance(value.type, BaseTensorType) for value in (*op.operands, *op.results))
    }


def check_each_step(seed, flags, prepare):
    text, inputs = programs.generate(seed, ops=10)
    expected, module = reference(text, inputs), parse_module(text)
    with showing(f"// {flags}\n{text}", module):
        for flag in flags:
            assert_same(interpret.run(run_flags(module, flag), "main", prepare(inputs)), expected)
        run_flags(module, "buffer-deallocation")
        assert_same(interpret.run(module, "main", prepare(inputs), check_leaks=True), expected)
        assert not on_tensors(module)


@pytest.mark.parametrize("seed", range(24))
def test_any_order_of_the_flags_keeps_values_and_arguments(seed):
    rng = random.Random(seed)
    flags = [f"{dialect}-bufferize" for dialect in rng.sample(DIALECTS, len(DIALECTS))]
    for extra in ("canonicalize", "tensor-constant-bufferize", "std-bufferize"):
        flags.insert(rng.randrange(len(flags)), extra)
    check_each_step(seed, [*flags, "finalizing-bufferize", "copy-removal"], read_only)


@pytest.mark.parametrize("seed", range(40, 60))
def test_one_shot_in_two_steps(seed):
    rng = random.Random(seed)
    chosen = ",".join(rng.sample([*DIALECTS, "cf", "affine"], rng.randint(1, 5)))
    flags = [
        rng.choice(["eliminate-empty-tensors", "empty-tensor-to-alloc-tensor"]),
        rng.choice(["one-shot-bufferize", f"{WHOLE[:-1]} dialect-filter={chosen}}}"]),
        rng.choice(["canonicalize", "forward-tensor-reads", "cse"]),
        WHOLE,
    ]
    check_each_step(seed, flags, lambda inputs: [np.array(x) for x in inputs])


@pytest.mark.parametrize("seed", [*range(20), 41, 54, 96, 137, 222])
def test_canonicalize_brings_back_no_dialect(seed):
    rng = random.Random(seed)
    module = parse_module(programs.generate(seed, ops=10).text)
    done = rng.sample(DIALECTS[:-1], rng.randint(1, 4))
    run_flags(module, *(f"{dialect}-bufferize" for dialect in done))

    def dialects_left():
        return {name.partition(".")[0] for name in on_tensors(module)}.intersection(done)

    before = dialects_left()
    run_flags(module, "canonicalize")
    assert dialects_left() <= before


SUM = Case(
    f"%t: {T}",
    f"""%k = arith.constant dense<[1, 2, 3, 4]> : {T}
    %e = tensor.empty() : {T}
    %s = linalg.add ins(%t, %k : {T}, {T}) outs(%e : {T}) -> {T}
    %x = tensor.extract %s[%c1] : {T}
    return %x : i32""",
)


@pytest.mark.parametrize(
    ("flag", "gone"),
    [
        ("linalg-bufferize", {"linalg.add", "tensor.empty"}),
        ("tensor-bufferize", {"tensor.extract", "tensor.empty"}),
        ("tensor-constant-bufferize", {"arith.constant"}),
    ],
)
def test_each_flag_takes_only_its_own_ops(flag, gone):
    assert on_tensors(parse_module(SUM.text)) - on_tensors(check(SUM, passes(flag))) == gone
    mlir_accepts([SUM], passes(flag))


@pytest.mark.parametrize(
    "whole",
    [
        f"""tensor.pad %t low[0] high[%none] {{
          ^bb0(%j: index): tensor.yield %v : i32 }} : {T} to {T}""",
        f"tensor.concat dim(0) %t, %rest : ({T}, tensor<?xi32>) -> {T}",
    ],
)
def test_an_empty_part_at_the_very_end(whole):
    body = f"""%none = arith.subi %i, %i : index
    %rest = tensor.splat %v[%none] : tensor<?xi32>
    %r = {whole}
    return %r : {T}"""
    check(Case(f"%t: {T}, %v: i32, %i: index", body), passes("tensor-bufferize"))


def test_finalizing_points_at_the_cast_as_written():
    cast = f"%t = bufferization.to_tensor %m : memref<4xi32> to {T}"
    with pytest.raises(CompileError, match=cast):
        check(Case("%m: memref<4xi32>", f"{cast}\nreturn %t : {T}"), passes("finalizing-bufferize"))


def test_shape_ops_are_lowered_and_then_bufferized():
    body = """%s = shape.shape_of %t : tensor<?xi32> -> tensor<1xindex>
    %w = shape.cstr_eq %s, %s : tensor<1xindex>, tensor<1xindex>
    %r = shape.assuming %w -> tensor<1xindex> { shape.assuming_yield %s : tensor<1xindex> }
    return %r : tensor<1xindex>"""
    flags = [f"{dialect}-bufferize" for dialect in (*DIALECTS, "finalizing")]
    module = check(Case("%t: tensor<?xi32>", body), passes("convert-shape-to-std", *flags))
    assert not on_tensors(module)


def test_finalizing_names_every_cast_that_is_left():
    module = run_flags(parse_module(SUM.text), "linalg-bufferize", "func-bufferize")
    with pytest.raises(CompileError) as raised:
        run_flags(module, "finalizing-bufferize")
    assert "'bufferization.to_buffer' op is left" in str(raised.value)
    assert "'arith.constant' still gives a tensor" in str(raised.value)
    assert "'tensor.extract' still takes a tensor" in str(raised.value)


@pytest.mark.parametrize("loops", ["convert-linalg-to-loops", "convert-linalg-to-affine-loops"])
def test_the_old_pipeline_leaves_no_temporary(loops):
    text = f"""func.func @main(%t: {T}) -> {T} {{
      %k = arith.constant dense<[1, 2, 3, 4]> : {T}
      %e = tensor.empty() : {T}
      %s = linalg.add ins(%t, %k : {T}, {T}) outs(%e : {T}) -> {T}
      return %s : {T}
    }}"""
    module = run_flags(
        parse_module(text),
        *("linalg-bufferize", loops, "func-bufferize", "buffer-results-to-out-params"),
        *("tensor-constant-bufferize", "finalizing-bufferize", "buffer-deallocation"),
        "copy-removal",
    )
    assert count(module, "memref.alloc") == count(module, "memref.copy") == 0
    out = np.zeros(4, np.int32)
    interpret.run(module, "main", [np.full(4, 10, np.int32), out])
    assert out.tolist() == [11, 12, 13, 14]


FILL = f"""%e = tensor.empty() : {T}
%f = linalg.fill ins(%v : i32) outs(%e : {T}) -> {T}"""
EMPTIES = {
    "a slice of the destination": Case(
        "%d: tensor<8xi32>, %v: i32, %i: index",
        f"""{FILL}
        %j = arith.addi %i, %c1 : index
        %r = tensor.insert_slice %f into %d[%j] [4] [1] : {T} into tensor<8xi32>
        return %r : tensor<8xi32>""",
        "addi extract_slice fill insert_slice",
    ),
    "a whole destination": Case(
        f"%d: {T}, %v: i32",
        f"""{FILL}
        %r = bufferization.materialize_in_destination %f in %d : ({T}, {T}) -> {T}
        return %r : {T}""",
        "fill materialize_in_destination",
    ),
    "a buffer": Case(
        "%d: memref<4xi32>, %v: i32",
        f"""{FILL}
        bufferization.materialize_in_destination %f in restrict writable %d
            : ({T}, memref<4xi32>) -> ()
        return %v : i32""",
        "to_tensor fill materialize_in_destination",
    ),
    "a destination that comes too late": Case(
        "%d: tensor<8xi32>, %v: i32",
        f"""{FILL}
        %late = tensor.concat dim(0) %f, %f : ({T}, {T}) -> tensor<8xi32>
        %r = tensor.insert_slice %f into %late[2] [4] [1] : {T} into tensor<8xi32>
        return %r : tensor<8xi32>""",
        "empty fill concat insert_slice",
    ),
}


@pytest.mark.parametrize("name", EMPTIES)
def test_eliminate_empty_tensors(name):
    check(EMPTIES[name], passes("eliminate-empty-tensors"))


def test_empty_tensors_become_allocations():
    case = Case("%v: i32", f"{FILL}\nreturn %f : {T}", "alloc_tensor fill")
    check(case, passes("empty-tensor-to-alloc-tensor"))
