import pytest
from support.rewrites import Case, check, mlir_accepts

from insitu.simplify import canonicalize, remove_dead_code

T, D = "tensor<4xindex>", "tensor<?xindex>"


def summing(bounds, left, flags=""):
    body = f"%end = arith.addi %n, %c2 : index\n%r = scf.for {flags} %i = {bounds} iter_args(%s = %n) -> index {{\n%t = arith.muli %s, %i : index\nscf.yield %t : index\n}}\nreturn %r : index"
    return Case("%n: index", body, left)


def forall(count, left):
    body = f"%r = scf.forall (%i) in ({count}) shared_outs(%o = %t) -> {T} {{\n%s = tensor.from_elements %n : tensor<1xindex>\nscf.forall.in_parallel {{\ntensor.parallel_insert_slice %s into %o[%i] [1] [1] : tensor<1xindex> into {T}\n}}\n}}\nreturn %r : {T}"
    return Case(f"%t: {T}, %n: index", body, left)


CASES = {
    "no trips": summing("%c2 to %c1 step %c1", ""),
    "one trip": summing("%c2 to %c4 step %c3", "muli"),
    "one trip from anywhere": summing("%n to %end step %c2", "muli"),
    "two trips stay": summing("%n to %end step %c1", "addi for muli"),
    "unsigned trips": Case("%n: i8", "%a = arith.constant 126 : i8\n%b = arith.constant -126 : i8\n%one = arith.constant 1 : i8\n%r = scf.for unsigned %i = %a to %b step %one iter_args(%s = %n) -> i8 : i8 {\n%t = arith.addi %s, %one : i8\nscf.yield %t : i8\n}\nreturn %r : i8", "for addi"),
    "unchanged argument": Case("%n: index", "%r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %n) -> index {\nscf.yield %s : index\n}\nreturn %r : index", ""),
    "loop that may not run stays": Case("%n: index", "%r = scf.for %i = %c1 to %n step %c1 iter_args(%s = %n) -> index {\nscf.yield %c4 : index\n}\nreturn %r : index", "for"),
    "swapped arguments stay": Case("%n: index", "%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c3, %b = %c4) -> (index, index) {\nscf.yield %b, %a : index, index\n}\nreturn %r#0 : index", "for"),
    "shape kept by a loop": Case(f"%t: {T}, %n: index", f"%d = tensor.cast %t : {T} to {D}\n%r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %d) -> {D} {{\n%m = tensor.dim %s, %c0 : {D}\n%u = tensor.insert %m into %s[%i] : {D}\nscf.yield %u : {D}\n}}\nreturn %r : {D}", "for insert cast"),
    "shape changed by a loop": Case(f"%t: {T}, %n: index", f"%d = tensor.cast %t : {T} to {D}\n%r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %d) -> {D} {{\n%u = tensor.concat dim(0) %s, %s : ({D}, {D}) -> {D}\nscf.yield %u : {D}\n}}\n%m = tensor.dim %r, %c0 : {D}\nreturn %m : index", "cast for concat dim"),
    "affine trip": Case("%m: memref<4xindex>", "affine.for %i = %c2 to %c3 {\naffine.store %i, %m[%i + 1] : memref<4xindex>\n}\nreturn", "store"),
    "affine condition": Case("%n: index", "%r = affine.if affine_set<(d0) : (d0 - 3 >= 0)>(%c2) -> index {\naffine.yield %c1 : index\n} else {\naffine.yield %n : index\n}\nreturn %r : index", ""),
    "no threads": forall("%c0", ""),
    "one thread": forall("%c1", "from_elements insert_slice"),
    "two threads stay": forall("%c2", "forall from_elements forall.in_parallel parallel_insert_slice"),
    "while that ends at once": Case("%n: index", "%no = arith.constant false\n%r = scf.while (%a = %n) : (index) -> index {\n%b = arith.muli %a, %a : index\nscf.condition(%no) %b : index\n} do {\n^bb0(%x: index):\nscf.yield %x : index\n}\nreturn %r : index", "muli"),
    "constant through a while": Case("%n: index", "%r:2 = scf.while (%a = %n, %k = %c1) : (index, index) -> (index, index) {\n%go = arith.cmpi slt, %a, %c4 : index\nscf.condition(%go) %a, %k : index, index\n} do {\n^bb0(%x: index, %y: index):\n%z = arith.addi %x, %y : index\n%w = arith.muli %z, %y : index\nscf.yield %w, %y : index, index\n}\nreturn %r#0, %r#1 : index, index", "while cmpi condition addi"),
    "choice of values": Case("%p: i1, %n: index", "%r = scf.if %p -> index {\nscf.yield %n : index\n} else {\nscf.yield %c1 : index\n}\nreturn %r : index", "select"),
    "same condition inside": Case("%p: i1, %m: memref<index>", "scf.if %p {\n} else {\nscf.if %p {\nmemref.store %c1, %m[] : memref<index>\n}\n}\nreturn", ""),
    "same condition twice": Case("%p: i1, %m: memref<index>", "%yes = arith.constant true\n%q = arith.xori %p, %yes : i1\n%r = scf.if %p -> index {\n%v = memref.load %m[] : memref<index>\nscf.yield %v : index\n} else {\nscf.yield %c4 : index\n}\nscf.if %q {\nmemref.store %r, %m[] : memref<index>\n} else {\n%s = arith.addi %r, %c4 : index\nmemref.store %s, %m[] : memref<index>\n}\nreturn %r : index", "if load addi store store"),
    "switch": Case("%n: index", "%r = scf.index_switch %c2 -> index\ncase 1 {\nscf.yield %c1 : index\n}\ncase 2 {\nscf.yield %n : index\n}\ndefault {\nscf.yield %c0 : index\n}\nreturn %r : index", ""),
    "region of blocks": Case("%p: i1, %n: index", "%r = scf.execute_region -> index {\ncf.cond_br %p, ^a, ^b\n^a:\nscf.yield %n : index\n^b:\nscf.yield %c1 : index\n}\nreturn %r : index", "select"),
    "constant branch": Case("%n: index", "%k = arith.constant 7 : i32\ncf.switch %k : i32, [default: ^b(%c0 : index), 7: ^a]\n^a:\n%yes = arith.constant true\ncf.assert %yes, \"never\"\ncf.cond_br %yes, ^b(%n : index), ^a\n^b(%r: index):\nreturn %r : index", ""),
    "cycle of empty blocks": Case("%n: index", "%go = arith.cmpi sgt, %n, %c4 : index\ncf.cond_br %go, ^a, ^c\n^a:\ncf.br ^b\n^b:\ncf.br ^a\n^c:\nreturn", "cmpi cond_br br"),
    "known callee": Case("%n: index", "%f = func.constant @id : (index) -> index\n%r = func.call_indirect %f(%n) : (index) -> index\nreturn %r : index", "call", "func.func @id(%x: index) -> index { return %x : index }"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fold(name):
    check(CASES[name], canonicalize)


def test_mlir_accepts_the_results():
    mlir_accepts(CASES.values(), canonicalize)


def test_values_that_only_feed_each_other_are_dead():
    body = """
    %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c1, %b = %c1) -> (index, index) {
      %s:2 = scf.for %j = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (index, index) {
        %kept = arith.addi %x, %j : index
        %dead = arith.muli %y, %kept : index
        scf.yield %kept, %dead : index, index
      }
      scf.yield %s#0, %s#1 : index, index
    }
    cf.br ^loop(%c0, %c1 : index, index)
    ^loop(%k: index, %unused: index):
    %next = arith.addi %k, %c1 : index
    %more = arith.subi %unused, %k : index
    %go = arith.cmpi slt, %k, %n : index
    cf.cond_br %go, ^loop(%next, %more : index, index), ^end
    ^end:
    return %r#0 : index"""
    module = check(Case("%n: index", body, "for for addi br addi cmpi cond_br"), remove_dead_code)
    assert [len(op.results) for op in module.walk() if op.name == "scf.for"] == [1, 1]


def test_effects_keep_their_loop_alive():
    body = """
    %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%a = %c1) -> index {
      %unused = memref.load %m[%i] : memref<4xindex>
      memref.store %a, %m[%i] : memref<4xindex>
      %b = arith.addi %a, %a : index
      scf.yield %b : index
    }
    return"""
    check(Case("%m: memref<4xindex>", body, "for store addi"), remove_dead_code)
