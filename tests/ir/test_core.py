import pickle
import random
from itertools import pairwise

import pytest
from support.single_ops import builder_in, function

from insitu import ir
from insitu.errors import CompileError
from insitu.ir import symbols
from insitu.ir.dominance import immediate_dominators, is_available
from insitu.syntax import parse_module, parse_type, print_module

DIAMOND = function(
    ["i1"],
    """cf.cond_br %a, ^left, ^right
    ^join(%x: f32):
      %y = arith.negf %x : f32
      cf.cond_br %a, ^left, ^exit
    ^left:
      cf.br ^join(%f : f32)
    ^right:
      cf.br ^join(%f : f32)
    ^exit:
      arith.negf %y : f32""",
)


def test_use_lists_follow_every_edit():
    _, builder, (a, _, f) = builder_in(["f32"])
    square = builder.op("arith.mulf", [a, a])
    total = builder.op("arith.addf", [square.result, a])
    assert list(a.uses) == [(square, 0), (square, 1), (total, 1)]
    a.replace_uses(f, where=lambda op: op is square)
    assert (a.users(), f.users()) == ([total], [square])
    square.replace_with([a])
    assert (total.operands, f.uses, square.parent) == ([a, a], {}, None)


def test_erasing_an_op_drops_the_uses_inside_it():
    body = parse_module(function(["i1"], "scf.if %a { arith.negf %f : f32 }")).body.first.body
    body.first.erase()
    assert not any(arg.uses for arg in body.args)


def test_resizing_a_group_moves_the_later_ones():
    _, builder, (a, i, f) = builder_in(["i1"])
    branch = builder.op("cf.cond_br", [a, [], [f]])
    branch.set_group("trueDestOperands", [i, i])
    assert branch.group("falseDestOperands") == [f]
    assert list(f.uses) == [(branch, 3)]


@pytest.mark.parametrize("place", ["front", "same spot", "anywhere"])
def test_order_queries_hold_after_many_insertions(place):
    rng, block, ops = random.Random(0), ir.Block(), []
    for _ in range(2000):
        position = {"front": 0, "same spot": min(len(ops), 1)}.get(place, rng.randint(0, len(ops)))
        op = ir.create("index.sizeof")
        block.insert(op, ops[position] if position < len(ops) else None)
        ops.insert(position, op)
    assert block.ops == ops
    assert all(a.is_before(b) and not b.is_before(a) for a, b in pairwise(ops))


def test_the_symbol_table_follows_edits():
    module = parse_module("func.func private @f()\nmodule @inner { func.func private @g() }")
    f, inner = module.body.ops
    assert (symbols.lookup(module, "f"), symbols.lookup(module, "g")) == (f, None)
    assert symbols.unique_name(module, "f") == "f_0"
    symbols.rename(f, "h")
    assert (symbols.lookup(module, "f"), symbols.lookup(module, "h")) == (None, f)
    f.move_before(inner.body.first)
    assert (symbols.lookup(module, "h"), symbols.lookup(inner, "h")) == (None, f)


def test_a_clone_is_equal_and_apart():
    module = parse_module(DIAMOND)
    copy = module.clone()
    ir.verify(copy)
    assert print_module(copy) == print_module(module)
    used = {value for op in copy.walk() for value in op.operands}
    assert not any(module.defines(value) for value in used)


def test_dominators():
    region = parse_module(DIAMOND).body.first.regions[0]
    entry, join, left, right, exit = region.blocks
    assert immediate_dominators(region) == {left: entry, right: entry, join: entry, exit: join}
    assert is_available(entry.args[0], exit.first)
    assert not is_available(join.first.result, left.first)


def test_the_verifier_sees_a_use_moved_above_its_definition():
    module, builder, (_, f) = builder_in([])
    first = builder.op("arith.negf", [f])
    builder.op("arith.negf", [first.result]).move_before(first)
    with pytest.raises(CompileError, match="does not dominate"):
        ir.verify(module)


def test_types_are_interned():
    type = ir.MemRefType([None, 2], ir.F32, ir.StridedLayout([4, 1], None))
    assert type is parse_type("memref<?x2xf32, strided<[4, 1], offset: ?>>")
    assert type is pickle.loads(pickle.dumps(type))


def test_naming_many_symbols_alike_takes_few_lookups_for_each(monkeypatch):
    taken = ["f", *(f"f_{n}" for n in range(1000))]
    module = parse_module("".join(f"func.func private @{name}()\n" for name in taken))
    asked, lookup = [], symbols.lookup
    monkeypatch.setattr(symbols, "lookup", lambda op, name: asked.append(name) or lookup(op, name))
    assert symbols.unique_name(module, "f") == "f_1000"
    assert len(asked) < 30
    for op in module.body.ops[5::7]:
        op.erase()
        assert lookup(module, symbols.unique_name(module, "f")) is None
