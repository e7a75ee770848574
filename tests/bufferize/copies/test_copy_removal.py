"""Copies and scratch buffers go, unless an alias or another reader needs them."""

import re

import pytest
from support import copy_programs
from support.bufferized import count, showing
from support.differential import assert_same
from support.flags import passes, run_flags
from support.rewrites import Case, check, mlir_accepts, outcome

from insitu import interpret
from insitu.syntax import parse_module, print_module

M, D = "memref<4xi32>", "memref<?xi32>"
APART, ALIASING = f"%x: {M}, %out: {M} {{llvm.noalias}}", f"%x: {M}, %out: {M}"
HEAP, FREE = f"%t = memref.alloc() : {M}", f"memref.dealloc %t : {M}"
GLOBAL = f"%t = memref.get_global @g : {M}"
PRIVATE = f'memref.global "private" @g : {M} = dense<1>'


def add(source, target):
    return f"linalg.add ins({source}, {source} : {M}, {M}) outs({target} : {M})"


def copy(source, target):
    return f"memref.copy {source}, {target} : {M} to {M}"


def loop(*lines, limit="%c4"):
    return "\n".join([f"scf.for %i = %c0 to {limit} step %c1 {{", *lines, "}"])


def move(source, target, type=M, read="%i"):
    return f"%e = memref.load {source}[{read}] : {type}\nmemref.store %e, {target}[%i] : {type}"


def case(arguments, *lines, left, others=""):
    left = re.sub(r"\badd\b", "add addi", left)  # With the op in its body.
    return Case(arguments, "\n".join([*lines, "return %c0 : index"]), left, others)


PRODUCE = add("%x", "%t"), copy("%t", "%out")
CASES = {
    "heap": case(APART, HEAP, *PRODUCE, FREE, left="add"),
    "stack": case(APART, f"%t = memref.alloca() : {M}", *PRODUCE, left="add"),
    "private global": case(APART, GLOBAL, *PRODUCE, left="add", others=PRIVATE),
    "public global": case(
        APART,
        *(GLOBAL, *PRODUCE),
        left="global get_global add copy",
        others=PRIVATE.replace('"private"', ""),
    ),
    "global that carries state": case(
        APART,
        *(GLOBAL, add("%t", "%t"), copy("%t", "%out")),
        left="global get_global add copy",
        others=PRIVATE,
    ),
    "global that another function reads": case(
        APART,
        *(GLOBAL, *PRODUCE),
        left="global get_global copy get_global add copy",
        others=f"{PRIVATE}\nfunc.func @get(%out: {M}) {{ {GLOBAL}\n{copy('%t', '%out')}\nreturn }}",
    ),
    "arguments that may partly overlap": case(ALIASING, HEAP, *PRODUCE, left="alloc add copy"),
    "scratch that a loop reuses": case(APART, HEAP, loop(*PRODUCE), FREE, left="for add"),
    "scratch that a loop accumulates in": case(
        APART,
        *(HEAP, copy("%x", "%t"), loop(add("%t", "%t"), copy("%t", "%out"))),
        left="alloc copy for add copy",
    ),
    "destination that is freed before the last read": case(
        APART,
        *(HEAP, f"%u = memref.alloc() : {M}", add("%x", "%t"), copy("%t", "%u"), add("%u", "%x")),
        *(f"memref.dealloc %u : {M}", add("%t", "%out"), FREE),
        left="alloc add add add dealloc",
    ),
    "destination that is returned": Case(
        f"%x: {M}",
        f"{HEAP}\n{add('%x', '%t')}\n%u = memref.alloc() : {M}\n{copy('%t', '%u')}\nreturn %u : {M}",
        "alloc add addi",
    ),
    "unchanged copy": case(APART, HEAP, copy("%x", "%t"), add("%t", "%out"), FREE, left="add"),
    "copy whose source is updated in step": case(
        APART, HEAP, copy("%x", "%t"), add("%t", "%x"), left="add"
    ),
    "copy whose source changes": case(
        APART,
        *(HEAP, copy("%x", "%t"), add("%x", "%x"), add("%t", "%out")),
        left="alloc copy add add",
    ),
    "linalg.copy": case(
        APART, HEAP, add("%x", "%t"), f"linalg.copy ins(%t : {M}) outs(%out : {M})", left="add"
    ),
    "loop that copies": case(APART, HEAP, add("%x", "%t"), loop(move("%t", "%out")), left="add"),
    "loop that copies a part": case(
        APART,
        *(HEAP, add("%x", "%t"), loop(move("%t", "%out"), limit="%c3")),
        left="alloc add for load store",
    ),
    "loop that spreads one element": case(
        APART,
        *(HEAP, add("%x", "%t"), loop(move("%t", "%out", read="%c1"))),
        left="alloc add for load store",
    ),
    "loop of dynamic length": case(
        f"%x: {D}, %out: {D} {{llvm.noalias}}",
        *(f"%n = memref.dim %x, %c0 : {D}", f"%t = memref.alloc(%n) : {D}"),
        loop(move("%x", "%t", D), limit="%n"),
        f"linalg.add ins(%t, %t : {D}, {D}) outs(%out : {D})",
        left="add",
    ),
    "scratch cell": case(
        ALIASING,
        "%cell = memref.alloca() : memref<i32>",
        loop(
            f"%a = memref.load %x[%i] : {M}",
            "memref.store %a, %cell[] : memref<i32>",
            "%b = memref.load %cell[] : memref<i32>",
            f"memref.store %b, %out[%i] : {M}",
        ),
        left="for load store",
    ),
    "cell that a loop carries": case(
        f"%v: i32, %out: {M}",
        "%cell = memref.alloca() : memref<i32>",
        "memref.store %v, %cell[] : memref<i32>",
        loop(
            "%a = memref.load %cell[] : memref<i32>",
            f"memref.store %a, %out[%i] : {M}",
            "%b = arith.addi %a, %v : i32",
            "memref.store %b, %cell[] : memref<i32>",
        ),
        left="alloca store for load store addi store",
    ),
    "alignment that an access promises": case(
        APART,
        *(f"%t = memref.alloc() {{alignment = 64}} : {M}", copy("%x", "%t")),
        f"%u = memref.cast %t : {M} to {D}",
        f"%e = vector.load %u[%c0] {{alignment = 64}} : {D}, vector<4xi32>",
        f"vector.store %e, %out[%c0] : {M}, vector<4xi32>",
        left="alloc copy cast load store",
    ),
    "scratch that nothing reads": case(ALIASING, HEAP, add("%x", "%t"), FREE, left=""),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(CASES[name], passes("copy-removal"))


@pytest.mark.parametrize("name", CASES)
def test_the_same_before_and_after_deallocation(name):
    orders = ("copy-removal", "buffer-deallocation"), ("buffer-deallocation", "copy-removal")
    first, second = (run_flags(parse_module(CASES[name].text), *order) for order in orders)
    assert print_module(first) == print_module(second)


def test_upstream_reads_the_results():
    mlir_accepts(CASES.values(), passes("copy-removal"))


def test_an_aligned_result_is_not_computed_in_its_out_parameter():
    body = f"{HEAP}\n%u = memref.assume_alignment %t, 16 : {M}\n{add('%x', '%u')}\nreturn %t : {M}"
    module = run_flags(parse_module(Case(f"%x: {M}", body).text), "buffer-results-to-out-params")
    assert count(module, "memref.copy") == 1


def test_a_function_alone_keeps_its_globals():
    check(CASES["heap"], passes("func.func(copy-removal)"))
    kept = CASES["private global"]._replace(left="global get_global add addi copy")
    check(kept, passes("func.func(copy-removal)"))


def test_random_programs_with_arguments_that_alias():
    before = after = 0
    for seed in range(80):
        text, inputs = copy_programs.generate(seed), copy_programs.arguments(seed)
        original, module = parse_module(text), parse_module(text)
        with showing(text, module):
            flags = ["copy-removal", "buffer-deallocation"]
            run_flags(module, *(flags if seed % 4 < 2 else flags[::-1]))
            assert_same(outcome(module, inputs), outcome(original, inputs))
            interpret.run(module, "main", inputs, check_leaks=True)
        before += count(original, "memref.copy")
        after += count(module, "memref.copy")
    assert after < 0.75 * before
