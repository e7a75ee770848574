"""Common subexpressions and loop invariants."""

import pytest
from support.rewrites import Case, check, mlir_accepts

from insitu.simplify import cse, hoist_invariants

M, T = "memref<4xindex>", "tensor<4xindex>"
LOAD = f"memref.load %m[%c0] : {M}"
GENERATE = f"tensor.generate {{\n^bb0(%k: index):\n%v = arith.OP %k, %i : index\ntensor.yield %v : index\n}} : {T}"
MASKED = "vector.mask %MASK { vector.reduction <add>, %v : vector<4xi32> into i32 } : vector<4xi1> -> i32"


def generated(first, second, left):
    body = f"%a = {GENERATE.replace('OP', first)}\n%b = {GENERATE.replace('OP', second)}\nreturn %a, %b : {T}, {T}"
    return Case("%i: index", body, left)


def loop(upper, line, left):
    body = f"scf.for %k = %c0 to {upper} step %c1 {{\n%v = {line}\nmemref.store %v, %m[%k] : {M}\n}}\nreturn"
    return Case(f"%m: {M}, %t: {T}, %i: index", body, left)


MERGES = {
    "commutative": Case("%i: index, %j: index", "%a = arith.addi %i, %j : index\n%b = arith.addi %j, %i : index\n%c = arith.subi %i, %j : index\n%d = arith.subi %j, %i : index\nreturn %a, %b, %c, %d : index, index, index, index", "addi subi subi"),
    "equal regions": generated("addi", "addi", "generate addi"),
    "other regions": generated("addi", "muli", "generate addi generate muli"),
    "reads": Case(f"%m: {M}", f"%a = {LOAD}\n%b = {LOAD}\nreturn %a, %b : index, index", "load"),
    "reads around a write": Case(f"%m: {M}, %p: i1", f"%a = {LOAD}\nscf.if %p {{\nmemref.store %c4, %m[%c0] : {M}\n}}\n%b = {LOAD}\nreturn %a, %b : index, index", "load if store load"),
    "read in a loop": Case(f"%m: {M}", f"%a = {LOAD}\nscf.for %k = %c0 to %c3 step %c1 {{\n%b = {LOAD}\n%s = arith.addi %b, %c1 : index\nmemref.store %s, %m[%c0] : {M}\n}}\nreturn %a : index", "load for load addi store"),
    "allocations": Case("", f"%m = memref.alloca() : {M}\n%n = memref.alloca() : {M}\nmemref.store %c1, %m[%c0] : {M}\nmemref.store %c2, %n[%c0] : {M}\n%a = {LOAD}\nreturn %a : index", "alloca alloca store store load"),
    "dominating blocks": Case("%p: i1, %i: index", "%a = arith.muli %i, %i : index\ncf.cond_br %p, ^x, ^y(%a : index)\n^x:\n%b = arith.muli %i, %i : index\n%c = arith.addi %b, %i : index\ncf.br ^y(%c : index)\n^y(%r: index):\n%d = arith.addi %a, %i : index\nreturn %r, %d : index, index", "muli cond_br addi br addi"),
    "masks": Case("%v: vector<4xi32>, %m: vector<4xi1>", f"%a = vector.reduction <add>, %v : vector<4xi32> into i32\n%b = {MASKED.replace('MASK', 'm')}\n%c = {MASKED.replace('MASK', 'm')}\nreturn %a, %b, %c : i32, i32, i32", "reduction mask reduction"),
}  # fmt: skip
HOISTS = {
    "invariant": loop("%i", "arith.muli %i, %i : index", "muli for store"),
    "varying": loop("%i", "arith.muli %i, %k : index", "for muli store"),
    "read": loop("%i", LOAD, "for load store"),
    "division that may fail": loop("%i", "arith.divui %c4, %i : index", "for divui store"),
    "division by a constant": loop("%i", "arith.divui %i, %c4 : index", "divui for store"),
    "element that may be absent": loop("%i", f"tensor.extract %t[%i] : {T}", "for extract store"),
    "element in a loop that runs": loop("%c2", f"tensor.extract %t[%i] : {T}", "extract for store"),
    "two levels": Case(f"%m: {M}, %i: index", f"affine.for %a = 0 to 2 {{\naffine.for %b = 0 to 2 {{\n%x = arith.muli %i, %i : index\n%y = arith.addi %x, %a : index\naffine.store %y, %m[%a + %b] : {M}\n}}\n}}\nreturn", "muli for addi for store"),
}  # fmt: skip


@pytest.mark.parametrize("name", MERGES)
def test_cse(name):
    check(MERGES[name], cse)


@pytest.mark.parametrize("name", HOISTS)
def test_hoisting(name):
    check(HOISTS[name], hoist_invariants)


def test_tensors_move_only_on_request():
    case = loop("%i", "tensor.extract %s[%k] : " + T, None)
    case = case._replace(body=case.body.replace("%v =", f"%s = tensor.splat %i : {T}\n%v ="))
    check(case._replace(left="for splat extract store"), hoist_invariants)
    check(
        case._replace(left="splat for extract store"), lambda m: hoist_invariants(m, tensors=True)
    )


def test_mlir_accepts_the_results():
    mlir_accepts(MERGES.values(), cse)
    mlir_accepts(HOISTS.values(), hoist_invariants)
