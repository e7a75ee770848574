from insitu.ir import COMMUTATIVE, LOOP
from insitu.ir.rewrite import rewrite, rewrite_op, rewrite_outermost
from insitu.syntax import parse_module

TEXT = """
func.func @f(%n: index) -> index {
  %r = scf.for %i = %n to %n step %n iter_args(%x = %n) -> index {
    %y = arith.addi %x, %i : index
    scf.yield %y : index
  }
  %s = arith.subi %r, %n : index
  return %s : index
}"""


def test_a_name_is_tried_before_a_dialect_and_that_before_a_trait():
    tried = []
    keys = (COMMUTATIVE, "arith.*", "arith.addi")
    rules = {key: lambda _, op, key=key: tried.append((op.name, key)) for key in keys}
    assert not rewrite(parse_module(TEXT), rules)
    assert tried == [*(("arith.addi", key) for key in reversed(keys)), ("arith.subi", "arith.*")]


def test_a_sweep_leaves_alone_what_it_built():
    module = parse_module(TEXT)
    assert rewrite(module, {"arith.subi": lambda b, op: b.value(op.name, op.operands[::-1])})
    (new,) = (op for op in module.walk() if op.name == "arith.subi")
    assert new.operands[0].op is None


def test_the_order_of_visits():
    def visits(drive):
        names = []
        drive(
            parse_module(TEXT),
            dict.fromkeys((LOOP, "arith.*"), lambda _, op: not names.append(op.name)),
        )
        return names

    assert visits(rewrite) == ["arith.addi", "scf.for", "arith.subi"]
    assert visits(rewrite_outermost) == ["scf.for", "arith.subi"]


def test_one_op_gives_what_replaces_it():
    (op,) = (op for op in parse_module(TEXT).walk() if op.name == "arith.subi")
    assert rewrite_op(op, {}) is None
    made = rewrite_op(op, {op.name: lambda b, op: b.value("arith.muli", op.operands)})
    assert [new.name for new in made] == ["arith.muli"]
    assert op.parent is None
