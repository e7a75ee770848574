from support.rewrites import Case, check, op_names

from insitu.dialects import arith
from insitu.ir.rewrite import RuleSet
from insitu.simplify.driver import apply_rules
from insitu.syntax import parse_module


def chain(length):
    lines = [f"%v{i + 1} = arith.addi %v{i}, %v{i} : index" for i in range(length)]
    return Case("%v0: index", "\n".join([*lines, f"return %v{length} : index"]))


def test_new_ops_are_rewritten_too():
    rules = RuleSet()

    @rules.on("arith.addi")
    def double(rewriter, op):
        return rewriter.value(
            "arith.muli", [op.operands[0], arith.constant(rewriter, 2, op.result.type)]
        )

    @rules.on("arith.muli")
    def shift(rewriter, op):
        return rewriter.value(
            "arith.shli", [op.operands[0], arith.constant(rewriter, 1, op.result.type)]
        )

    check(chain(2)._replace(left="shli shli"), lambda module: apply_rules(module, rules))


def test_a_rule_that_declines_leaves_nothing_behind():
    def decline(rewriter, op):
        rewriter.op(
            "cf.assert", [rewriter.value("arith.cmpi", op.operands, predicate="eq")], msg=""
        )

    module = parse_module(chain(1).text)
    apply_rules(module, {})
    assert not apply_rules(module, {"arith.addi": [decline]})
    assert op_names(module) == "addi"


def test_visits_grow_linearly():
    visits = []

    def drop(rewriter, op):
        visits.append(op)
        return op.operands[0] if op.result.users()[0].name == "func.return" else None

    module = parse_module(chain(2000).text)
    apply_rules(module, {"arith.addi": [drop]})
    assert op_names(module) == ""
    assert len(visits) <= 2 * 2000
