"""The passes that move, promote and free allocations."""

import random

import pytest
from support import buffer_programs
from support.bufferized import showing
from support.differential import assert_same, reference
from support.flags import passes, run_flags
from support.rewrites import Case, check
from support.single_ops import mlir_opt

from insitu import interpret
from insitu.dialects import func
from insitu.syntax import parse_module, print_module

M, D = "memref<4xi32>", "memref<?xi32>"
NEW = f"%t = memref.alloc() : {M}\nlinalg.fill ins(%v : i32) outs(%t : {M})"
USE, FREE = f"memref.copy %t, %m : {M} to {M}", f"memref.dealloc %t : {M}"
FOR = "scf.for %i = %c0 to %c3 step %c1"
PASS_ON = f"func.func private @same(%m: {M}) -> {M} {{ return %m : {M} }}"


def case(flag, *lines, left, returns="%v : i32", others=""):
    body = "\n".join([*lines, f"return {returns}"])
    return flag, Case(f"%m: {M}, %v: i32, %flag: i1, %n: index", body, left, others)


def grow(size):
    return (
        NEW,
        f"%u = memref.realloc %t({size}) : {M} to {D}",
        f"%x = memref.load %u[%c0] : {D}\nmemref.dealloc %u : {D}",
    )


CASES = {
    "out of a conditional": case(
        "buffer-hoisting",
        f"%r = scf.if %flag -> {M} {{ {NEW}\nscf.yield %t : {M} }} else {{ scf.yield %m : {M} }}",
        f"%x = memref.load %r[%c0] : {M}",
        left="alloc if fill load",
        returns="%x : i32",
    ),
    "not what stays in its branch": case(
        "buffer-hoisting", "scf.if %flag {", NEW, USE, "}", left="if alloc fill copy"
    ),
    "out of a block": case(
        "buffer-hoisting",
        *(f"cf.cond_br %flag, ^new, ^end(%m : {M})", "^new:", NEW, f"cf.br ^end(%t : {M})"),
        f"^end(%r: {M}): %x = memref.load %r[%c0] : {M}",
        left="alloc cond_br fill br load",
        returns="%x : i32",
    ),
    "out of a loop": case(
        "buffer-loop-hoisting", FOR, "{", NEW, USE, FREE, "}", left="alloc for fill copy dealloc"
    ),
    "not what a loop carries": case(
        "buffer-loop-hoisting",
        *(f"%r = {FOR} iter_args(%a = %m) -> {M} {{", NEW, f"scf.yield %t : {M} }}"),
        left="for alloc fill",
        returns=f"%r : {M}",
    ),
    "to the stack": case("promote-buffers-to-stack", NEW, USE, left="alloca fill copy"),
    "not what is too large": case(
        "promote-buffers-to-stack{max-alloc-size-in-bytes=15}", NEW, USE, left="alloc fill copy"
    ),
    "not what is returned": case(
        "promote-buffers-to-stack", NEW, left="alloc fill", returns=f"%t : {M}"
    ),
    "not what a callee hands back": case(
        "promote-buffers-to-stack",
        *(NEW, f"%r = call @same(%t) : ({M}) -> {M}"),
        left="alloc fill call",
        returns=f"%r : {M}",
        others=PASS_ON,
    ),
    "not in a loop": case(
        "promote-buffers-to-stack", FOR, "{", NEW, USE, "}", left="for alloc fill copy"
    ),
    "a shape to the stack": case(
        "promote-buffers-to-stack",
        f"%rank = memref.rank %m : {M}\n%t = memref.alloc(%rank) : {D}",
        left="rank alloca",
    ),
    "an early free": case(
        "optimize-allocation-liveness",
        *(NEW, f"%w = memref.cast %t : {M} to {D}", f"memref.copy %w, %m : {D} to {M}"),
        *(f"memref.store %v, %m[%c0] : {M}", FREE),
        left="alloc fill cast copy dealloc store",
    ),
    "a result that is an argument": case(
        "drop-equivalent-buffer-results",
        f"%r = call @same(%m) : ({M}) -> {M}\n%x = memref.load %r[%c0] : {M}",
        left="call load",
        returns="%x : i32",
        others=PASS_ON,
    ),
    "a buffer that grows": case(
        "expand-realloc",
        "%size = arith.addi %n, %c3 : index",
        *grow("%size"),
        left="addi alloc fill cmpi if alloc subview copy dealloc reinterpret_cast load dealloc",
        returns="%x : i32",
    ),
    "a static buffer that shrinks": case(
        "expand-realloc{emit-deallocs=false}",
        *(NEW, f"%u = memref.realloc %t : {M} to memref<2xi32>"),
        "%x = memref.load %u[%c1] : memref<2xi32>",
        left="alloc fill cmpi if alloc subview copy reinterpret_cast load",
        returns="%x : i32",
    ),
    "frees that need no comparison": case(
        "buffer-deallocation-simplification,bufferization-lower-deallocations",
        *(NEW, f"%u = memref.alloc() : {M}", "%yes = arith.constant true"),
        f"%k:2 = bufferization.dealloc (%t, %u : {M}, {M}) if (%flag, %yes)",
        f"retain (%t, %m : {M}, {M})",
        left="alloc fill alloc dealloc",
        returns="%k#0, %k#1 : i1, i1",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    flag, program = CASES[name]
    check(program, passes(flag))


def test_upstream_reads_the_results():
    def transformed(flag, program):
        return run_flags(parse_module(program.text), flag)

    texts = [print_module(transformed(*entry)) for entry in CASES.values()]
    assert len(mlir_opt(texts)) == len(texts)


@pytest.mark.parametrize(("public", "results"), [("false", [0, 1]), ("true", [0, 0])])
def test_public_functions_keep_their_results_unless_asked(public, results):
    body = f"%r = call @same(%m) : ({M}) -> {M}\nreturn %r : {M}"
    module = parse_module(Case(f"%m: {M}", body, others=PASS_ON).text)
    run_flags(module, f"drop-equivalent-buffer-results{{modify-public-functions={public}}}")
    assert [len(func.signature(f).results) for f in func.functions(module)] == results


@pytest.mark.parametrize("seed", range(12))
def test_any_order_in_any_control_flow(seed):
    flags = """
        buffer-hoisting buffer-loop-hoisting promote-buffers-to-stack optimize-allocation-liveness
        drop-equivalent-buffer-results copy-removal canonicalize
    """.split()  # noqa: SIM905
    rng = random.Random(seed)
    rng.shuffle(flags)
    flags.insert(rng.randint(flags.index("buffer-hoisting") + 1, len(flags)), "buffer-deallocation")
    text = buffer_programs.generate(seed)
    module = parse_module(text)
    with showing(f"// {flags}\n{text}", module):
        run_flags(module, *flags)
        actual = interpret.run(module, "main", buffer_programs.arguments(seed), check_leaks=True)
        assert_same(actual, reference(text, buffer_programs.arguments(seed)))
