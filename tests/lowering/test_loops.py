import itertools

import numpy as np
import pytest
from support.differential import assert_preserved, assert_same
from support.programs import generate
from support.rewrites import Case, check, mlir_accepts

from insitu import interpret
from insitu.errors import CompileError
from insitu.lowering import lower_for_codegen, stages
from insitu.syntax import parse_module

M, D = "memref<4x4xi32>", "memref<?x?xi32>"
LINALG = {
    "matmul": Case(f"%a: {D}, %b: {M}, %c: {D}", f"linalg.matmul ins(%a, %b : {D}, {M}) outs(%c : {D})\nreturn"),
    "convolution": Case("%a: memref<1x9x2xi8>, %b: memref<2x2x3xi8>, %c: memref<1x?x3xi32>", "linalg.conv_1d_nwc_wcf {strides = dense<2> : tensor<1xi64>, dilations = dense<2> : tensor<1xi64>} ins(%a, %b : memref<1x9x2xi8>, memref<2x2x3xi8>) outs(%c : memref<1x?x3xi32>)\nreturn"),
    "rank zero": Case("%x: i32, %m: memref<i32>", "linalg.fill ins(%x : i32) outs(%m : memref<i32>)\nreturn"),
    "reduce": Case(f"%a: {D}, %b: memref<?xi32>", f"linalg.reduce {{ arith.maxsi }} ins(%a : {D}) outs(%b : memref<?xi32>) dimensions = [0]\nreturn"),
    "indices": Case("%a: memref<?x3xindex>", 'linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>], iterator_types = ["parallel", "parallel"]} outs(%a : memref<?x3xindex>) {\n^bb0(%old: index):\n%i = linalg.index 0 : index\n%v = arith.subi %i, %old : index\nlinalg.yield %v : index\n}\nreturn'),
    "size that varies": Case(f"%a: {M}, %x: i32", f"scf.for %i = %c1 to %c4 step %c1 {{\n%v = memref.subview %a[%i, 0] [1, %i] [1, 1] : {M} to memref<?xi32, strided<[1], offset: ?>>\nlinalg.fill ins(%x : i32) outs(%v : memref<?xi32, strided<[1], offset: ?>>)\n}}\nreturn"),
}  # fmt: skip
AFFINE = {
    "signed division": Case("%i: index", "%a = affine.apply affine_map<(i) -> ((i - 9) mod 4)>(%i)\n%b = affine.min affine_map<(i) -> ((i - 9) floordiv 4, 7)>(%i)\n%c = affine.max affine_map<()[i] -> ((i - 9) ceildiv 4, -7)>()[%i]\nreturn %a, %b, %c : index, index, index"),
    "digits": Case("%i: index, %j: index", "%l = affine.linearize_index [%i, %j, %c1] by (5, %c4) : index\n%d:3 = affine.delinearize_index %l into (9, 3, %c3) : index, index, index\nreturn %d#0, %d#1, %d#2 : index, index, index"),
    "nest": Case(f"%m: {M}, %n: index", f"affine.for %i = max affine_map<()[n] -> (n - 2, 0)>()[%n] to min affine_map<()[n] -> (n + 2, 4)>()[%n] {{\naffine.if affine_set<(i) : (i - 1 >= 0, i mod 2 == 0)>(%i) {{\n%v = affine.vector_load %m[%i - 1, 0] : {M}, vector<2xi32>\naffine.vector_store %v, %m[%i, 2] : {M}, vector<2xi32>\n}} else {{\n%v = affine.load %m[%i, 3 - %i] : {M}\naffine.store %v, %m[0, %i] : {M}\n}}\n}}\nreturn"),
    "reductions": Case(f"%m: {M}", f'%r:2 = affine.parallel (%i, %j) = (0, 1) to (4, min(4, 3)) step (2, 1) reduce ("addi", "andi") -> (i32, i32) {{\n%v = affine.load %m[%i, %j] : {M}\naffine.yield %v, %v : i32, i32\n}}\nreturn %r#0, %r#1 : i32, i32'),
    "transfer": Case(f"%a: {M}, %b: memref<9xi32>, %tag: memref<1xi32>", f"affine.dma_start %a[1, 2], %b[3], %tag[0], %c4 : {M}, memref<9xi32>, memref<1xi32>\naffine.dma_wait %tag[0], %c4 : memref<1xi32>\nreturn"),
}  # fmt: skip
SCF = {
    "forall": Case(f"%m: {M}, %x: i32", f"scf.forall (%i, %j) = (1, 0) to (4, %c4) step (2, 3) {{\nmemref.store %x, %m[%i, %j] : {M}\n}}\nreturn"),
    "parallel": Case(f"%m: {M}, %x: i32", f"%r = scf.parallel (%i, %j) = (%c0, %c1) to (%c3, %c4) step (%c1, %c2) init (%x) -> i32 {{\n%v = memref.load %m[%i, %j] : {M}\nscf.reduce(%v : i32) {{\n^bb0(%a: i32, %b: i32):\n%s = arith.subi %a, %b : i32\nscf.reduce.return %s : i32\n}}\n}}\nreturn %r : i32"),
    "switch": Case("%n: index", "%r = scf.index_switch %n -> index\ncase 3 {\nscf.yield %c1 : index\n}\ncase 1 {\nscf.yield %c4 : index\n}\ndefault {\nscf.yield %n : index\n}\nreturn %r : index"),
    "while": Case("%n: index", "%r = scf.while (%a = %n) : (index) -> index {\n%go = arith.cmpi slt, %a, %c3 : index\nscf.condition(%go) %a : index\n} do {\n^bb0(%x: index):\n%y = arith.addi %x, %c2 : index\nscf.yield %y : index\n}\nreturn %r : index"),
}  # fmt: skip
CLONES = {
    "clone": Case(f"%m: {M}, %x: i32", f"%c = bufferization.clone %m : {M} to {D}\nmemref.store %x, %m[%c0, %c0] : {M}\nreturn %c : {D}"),
    "unranked clone": Case("%m: memref<*xi32>", "%c = bufferization.clone %m : memref<*xi32> to memref<*xi32>\nreturn %c : memref<*xi32>"),
}  # fmt: skip
CASES = {**LINALG, **AFFINE, **SCF, **CLONES}


def has(module, *prefixes):
    return any(op.name.startswith(prefixes) for op in module.walk())


@pytest.mark.parametrize("name", CASES)
def test_lower_for_codegen(name):
    module = check(CASES[name], lower_for_codegen)
    assert not has(module, "linalg.", "affine.", "bufferization.", "scf.forall", "scf.parallel", "memref.dma")  # fmt: skip


@pytest.mark.parametrize("name", LINALG)
def test_affine_loops(name):
    module = check(LINALG[name], stages.linalg_to_affine_loops)
    assert not has(module, "linalg.")
    assert has(module, "affine.store") == (name != "size that varies")


@pytest.mark.parametrize("name", LINALG)
def test_generalize(name):
    module = check(LINALG[name], stages.generalize)
    assert sum(op.name == "linalg.generic" for op in module.walk()) == 1


def to_branches(module):
    lower_for_codegen(module)
    stages.scf_to_cf(module)


@pytest.mark.parametrize("name", CASES)
def test_branches(name):
    assert not has(check(CASES[name], to_branches), "scf.")


def test_mlir_accepts_the_results():
    for transform in (lower_for_codegen, stages.linalg_to_affine_loops, to_branches):
        mlir_accepts(CASES.values(), transform)


def test_random_programs_become_branches():
    converted = 0
    for seed in range(60):
        try:
            module = assert_preserved(*generate(seed), stages.scf_to_cf)
        except CompileError as error:
            assert "cannot become branches" in error.message
        else:
            converted += has(module, "cf.br")
            assert not has(module, "scf.")
    assert converted >= 10


def test_scf_in_a_single_block_is_refused():
    body = "affine.for %i = 0 to 4 {\nscf.if %p {\n}\n}\nreturn"
    with pytest.raises(CompileError, match=r"'affine\.for' cannot hold several blocks"):
        stages.scf_to_cf(parse_module(Case("%p: i1", body).text))


def test_dealloc_frees_each_owned_buffer_once():
    body = f"""
    %a = memref.alloc() : {M}
    %b = memref.alloc() : {M}
    %either = arith.select %p, %a, %b : {M}
    %kept = arith.select %q, %a, %outer : {M}
    %yes = arith.constant true
    %owned = bufferization.dealloc (%either, %a, %b : {M}, {M}, {M}) if (%r, %yes, %yes) retain (%kept : {M})
    bufferization.dealloc (%kept : {M}) if (%owned)
    return %owned : i1"""
    module = parse_module(Case(f"%outer: {M}, %p: i1, %q: i1, %r: i1", body).text)
    stages.bufferization_to_memref(module)
    assert not has(module, "bufferization.")
    for flags in itertools.product([np.False_, np.True_], repeat=3):
        results = interpret.run(
            module, "main", [np.zeros((4, 4), np.int32), *flags], check_leaks=True
        )
        assert_same(results, [flags[1]])
