"""Casts and clones go, and reads cross them, only where no write comes between."""

import pytest
from support import copy_programs
from support.bufferized import count, showing
from support.differential import assert_same
from support.flags import passes, run_flags
from support.rewrites import Case, check, mlir_accepts, outcome

import insitu
from insitu.errors import InsituError
from insitu.syntax import parse_module

M, T = "memref<4xi32>", "tensor<4xi32>"
TO_TENSOR = f"%t = bufferization.to_tensor %m : {M} to {T}"
TO_BUFFER = f"%n = bufferization.to_buffer %t : {T} to {M}"
LOAD = f"%x = memref.load %n[%c1] : {M}"
NEW = f"%m = memref.alloc() : {M}\nlinalg.fill ins(%v : i32) outs(%m : {M})"
CLONE = f"%n = bufferization.clone %m : {M} to {M}"


def store(buffer):
    return f"memref.store %v, {buffer}[%c1] : {M}"


def case(arguments, *lines, left):
    return Case(f"{arguments}, %v: i32", "\n".join(lines), left)


def loop(*lines):
    return "\n".join(["scf.for %i = %c0 to %c3 step %c1 {", *lines, "}"])


FOLDS = {
    "to a tensor and back": case(
        f"%m: {M}", TO_TENSOR, TO_BUFFER, LOAD, store("%m"), "return %x : i32", left="load store"
    ),
    "a write between the casts": case(
        f"%m: {M}",
        *(TO_TENSOR, store("%m"), TO_BUFFER, LOAD, "return %x : i32"),
        left="to_tensor store to_buffer load",
    ),
    "a write through another argument before the read": case(
        f"%m: {M}, %o: {M}",
        *(TO_TENSOR, TO_BUFFER, store("%o"), LOAD, "return %x : i32"),
        left="to_tensor to_buffer store load",
    ),
    "a write in the trip before": case(
        f"%m: {M}",
        *(TO_TENSOR, TO_BUFFER, loop(LOAD, f"memref.store %x, %m[%i] : {M}"), "return %v : i32"),
        left="to_tensor to_buffer for load store",
    ),
    "a write to the new buffer": case(
        f"%m: {M}",
        *(TO_TENSOR, TO_BUFFER, store("%n"), f"return %n : {M}"),
        left="to_tensor to_buffer store",
    ),
    "to a buffer and back": case(
        f"%t: {T}",
        *(TO_BUFFER, f"%u = bufferization.to_tensor %n : {M} to {T}", f"return %u : {T}"),
        left="",
    ),
    "to a buffer, a write, and back": case(
        f"%t: {T}",
        TO_BUFFER,
        *(store("%n"), f"%u = bufferization.to_tensor %n : {M} to {T}", f"return %u : {T}"),
        left="to_buffer store to_tensor",
    ),
    "a load stays a load": case(
        f"%t: {T}", TO_BUFFER, LOAD, "return %x : i32", left="to_buffer load"
    ),
    "a size goes to the buffer": case(
        "%m: memref<?xi32>",
        "%t = bufferization.to_tensor %m : memref<?xi32> to tensor<?xi32>",
        "%d = tensor.dim %t, %c0 : tensor<?xi32>",
        "return %d : index",
        left="dim",
    ),
    "constant sizes of an allocation": case(
        "%i: index",
        "%t = bufferization.alloc_tensor(%c4, %i) : tensor<?x?xi32>",
        "%a = tensor.dim %t, %c0 : tensor<?x?xi32>",
        "%b = tensor.dim %t, %c1 : tensor<?x?xi32>",
        "return %a, %b : index, index",
        left="",
    ),
    "a clone whose source is freed": case(
        "%i: index", NEW, CLONE, f"memref.dealloc %m : {M}", f"return %n : {M}", left="alloc fill"
    ),
    "a clone whose source is left behind": case(
        "%i: index", NEW, CLONE, f"return %n : {M}", left="alloc fill"
    ),
    "a clone that dies first": case(
        f"%m: {M}", CLONE, LOAD, f"memref.dealloc %n : {M}", "return %x : i32", left="load"
    ),
    "a clone whose source changes": case(
        f"%m: {M}", CLONE, store("%m"), LOAD, "return %x : i32", left="clone store load"
    ),
    "a clone that is returned": case(f"%m: {M}", CLONE, f"return %n : {M}", left="clone"),
    "a free that never happens": case(
        f"%m: {M}",
        "%no = arith.constant false",
        f"%r = bufferization.dealloc (%m : {M}) if (%no) retain (%m : {M})",
        "return %r : i1",
        left="",
    ),
}
READS = {
    "before a write": case(
        f"%t: {T}",
        *(TO_BUFFER, LOAD, store("%n"), "return %x : i32"),
        left="to_buffer extract store",
    ),
    "after a write": case(
        f"%t: {T}", TO_BUFFER, store("%n"), LOAD, "return %x : i32", left="to_buffer store load"
    ),
    "after a write in the trip before": case(
        f"%t: {T}",
        *(TO_BUFFER, loop(LOAD, f"memref.store %x, %n[%i] : {M}"), f"return %n : {M}"),
        left="to_buffer for load store",
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_canonicalize(name):
    check(FOLDS[name], passes("canonicalize"))


@pytest.mark.parametrize("name", READS)
def test_forward_loads(name):
    check(READS[name], passes("forward-tensor-reads"))


def test_shapes_are_forwarded_past_writes():
    queries = case(
        f"%t: {T}",
        *(TO_BUFFER, store("%n"), f"%d = memref.dim %n, %c0 : {M}", f"%r = memref.rank %n : {M}"),
        f"%s = shape.shape_of %n : {M} -> tensor<1xindex>",
        "return %d, %r, %s : index, index, tensor<1xindex>",
        left="to_buffer store dim rank shape_of",
    )
    module = check(queries, passes("forward-tensor-reads"))
    (cast,) = (op for op in module.walk() if op.name == "bufferization.to_buffer")
    assert [user.name for user in cast.result.users()] == ["memref.store"]


@pytest.mark.parametrize("write", [store("%n"), f"call @set(%n, %v) : ({M}, i32) -> ()"])
def test_the_checker_reports_a_write_to_a_clone(write):
    others = f"""func.func private @show({M})
    func.func private @set(%n: {M}, %v: i32) {{
      %c1 = arith.constant 1 : index
      {store("%n")}
      return
    }}"""

    def checked(line):
        program = Case(f"%m: {M}, %v: i32", f"{CLONE}\n{line}\nreturn %n : {M}", others=others)
        run_flags(parse_module(program.text), "insitu-bufferize{check}")

    checked(f"call @show(%n) : ({M}) -> ()")
    with pytest.raises(InsituError, match="writes to a clone"):
        checked(write)


def test_a_write_is_reported_even_if_the_clone_would_fold():
    program = Case("%v: i32", "\n".join([NEW, CLONE, store("%n"), LOAD, "return %x : i32"]))
    with pytest.raises(InsituError, match="writes to a clone"):
        insitu.compile(program.text, check=True)


def test_upstream_reads_the_results():
    mlir_accepts(FOLDS.values(), passes("canonicalize"))
    mlir_accepts(READS.values(), passes("forward-tensor-reads"))


def check_random(seed, *flags):
    text, inputs = copy_programs.generate(seed, casts=True), copy_programs.arguments(seed)
    original, module = parse_module(text), parse_module(text)
    with showing(text, module):
        assert_same(outcome(run_flags(module, *flags), inputs), outcome(original, inputs))
    return original, module


@pytest.mark.parametrize("seed", range(40))
def test_folds_keep_values_and_move_no_read_to_a_tensor(seed):
    original, module = check_random(seed, *["buffer-deallocation"] * (seed % 2), "canonicalize")
    assert count(module, "tensor.extract") <= count(original, "tensor.extract")


@pytest.mark.parametrize("seed", range(40, 80))
def test_forwarded_reads_keep_values_and_allocations(seed):
    original, module = check_random(seed, "forward-tensor-reads")
    for name in ("memref.alloc", "memref.alloca", "bufferization.clone", "bufferization.to_buffer"):
        assert count(module, name) == count(original, name)


@pytest.mark.parametrize("seed", [*range(80, 110), 334, 350])
def test_the_bufferizer_keeps_the_snapshots_of_casts(seed):
    _, module = check_random(seed, "tensor-bufferize" if seed % 2 else "one-shot-bufferize")
    assert not count(module, "bufferization.to_buffer")
