import pytest
from support.rewrites import Case, check, mlir_accepts

from insitu.ir import Operation
from insitu.simplify import inline, remove_dead_symbols
from insitu.syntax import parse_module

SQUARE = "func.func private @f(%x: index) -> index {\n%y = arith.muli %x, %x : index\nreturn %y : index\n}"
BRANCHING = "func.func private @f(%x: index) -> index {\n%p = arith.cmpi eq, %x, %x : index\ncf.cond_br %p, ^a, ^b\n^a:\nreturn %x : index\n^b:\n%y = arith.muli %x, %x : index\nreturn %y : index\n}"
AFFINE = "func.func private @f(%x: index) -> index {\n%r = affine.for %i = 0 to %x iter_args(%s = %x) -> index {\naffine.yield %i : index\n}\nreturn %r : index\n}"
RECURSIVE = "func.func private @f(%x: index) -> index {\n%one = arith.constant 1 : index\n%p = arith.cmpi slt, %x, %one : index\n%r = scf.if %p -> index {\nscf.yield %one : index\n} else {\n%y = arith.subi %x, %one : index\n%z = func.call @f(%y) : (index) -> index\nscf.yield %z : index\n}\nreturn %r : index\n}"
ONCE = "%r = call @f(%n) : (index) -> index\nreturn %r : index"
TWICE = "%a = call @f(%n) : (index) -> index\n" + ONCE.replace("%n", "%a")
IN_LOOP = "%r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %n) -> index {\n%t = func.call @f(%i) : (index) -> index\nscf.yield %t : index\n}\nreturn %r : index"

CASES = {
    "moved": Case("%n: index", ONCE, "muli", SQUARE),
    "copied": Case("%n: index", TWICE, "muli muli", SQUARE),
    "public callee stays": Case("%n: index", ONCE, "muli muli", SQUARE.replace("private", "")),
    "blocks": Case("%n: index", ONCE, "br cmpi cond_br br muli br", BRANCHING),
    "blocks twice": Case("%n: index", TWICE, None, BRANCHING),
    "blocks in a loop": Case("%n: index", IN_LOOP, "for execute_region cmpi cond_br muli", BRANCHING),
    "affine": Case("%n: index", ONCE, "for", AFFINE),
    "affine bound that would vary": Case("%n: index", IN_LOOP, "for for call", AFFINE),
    "recursion": Case("%n: index", ONCE, "cmpi if subi call call", RECURSIVE),
    "refused": Case("%n: index", ONCE, "muli call", SQUARE.replace("index {", "index attributes {no_inline} {")),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_inline(name):
    check(CASES[name], inline)


def test_mlir_accepts_the_results():
    mlir_accepts(CASES.values(), inline)


def test_policy():
    def only_moves(module):
        inline(module, lambda candidate: candidate.is_only_use and candidate.size == 2)

    check(CASES["moved"], only_moves)
    check(CASES["copied"]._replace(left="muli call call"), only_moves)


def test_a_deep_chain_is_not_copied(monkeypatch):
    depth = 2000
    links = [
        f"func.func private @f{i}(%x: index) -> index {{\n%y = call @f{i + 1}(%x) : (index) -> index\n%z = arith.addi %x, %y : index\nreturn %z : index\n}}"
        for i in range(depth)
    ]
    others = "\n".join([*links, SQUARE.replace("@f", f"@f{depth}")])
    monkeypatch.delattr(Operation, "_clone")
    check(Case("%n: index", ONCE.replace("@f", "@f0"), "muli" + " addi" * depth, others), inline)


def test_dead_symbols():
    module = parse_module("""
    memref.global "private" @read : memref<f32>
    memref.global "private" @unread : memref<f32>
    func.func private @named_by_attribute()
    func.func private @ping() { call @pong() : () -> ()  return }
    func.func private @pong() { %m = memref.get_global @unread : memref<f32>  call @ping() : () -> ()  return }
    func.func private @used() { %m = memref.get_global @read : memref<f32>  return }
    module @inner { func.func private @used() }
    func.func @main() attributes {x.hooks = [@named_by_attribute]} { %f = func.constant @used : () -> ()  return }
    """)
    remove_dead_symbols(module)
    names = [op.props["sym_name"] for op in module.walk() if op.props.get("sym_name")]
    assert names == ["read", "named_by_attribute", "used", "inner", "main"]
