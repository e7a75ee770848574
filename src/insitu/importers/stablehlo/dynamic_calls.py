"""The custom calls that stand for ops whose attributes are symbolic, as those ops."""

from __future__ import annotations

from ... import ir
from ...ir import Builder, Operation, Region, Value
from ...ir.rewrite import RuleSet
from ...ir.symbols import lookup

RULES = RuleSet()
_WINDOW_OPERANDS = 5


def called_function(op: Operation) -> Operation:
    called = op.attrs.get("called_computations")
    name = called.values[0] if isinstance(called, ir.ArrayAttr) and called.values else None
    function = lookup(op, name.path[0]) if isinstance(name, ir.SymbolRefAttr) else None
    if function is None or function.name != "func.func":
        raise op.error("needs a function in 'called_computations'")
    return function


def _as_region(op: Operation) -> Region:
    function = called_function(op)
    op.require(len(function.regions[0].blocks) == 1, "needs to call a function of one block")
    region = function.regions[0].clone({})
    end = region.blocks[0].terminator
    Builder.before(end).op("stablehlo.return", [end.operands])
    end.erase()
    return region


@RULES.on("stablehlo.custom_call", "mhlo.custom_call")
def _as_op(builder: Builder, op: Operation) -> list[Value] | None:
    target, count = op.props["call_target_name"], len(op.results)
    types, operands = [result.type for result in op.results], op.operands
    if target == "stablehlo.dynamic_reduce_window":
        wanted = 2 * count + _WINDOW_OPERANDS
        op.require(len(operands) == wanted, f"needs {wanted} operands for @{target}")
        groups = [operands[:count], operands[count : 2 * count]]
        groups += ([value] for value in operands[2 * count :])
        new = builder.op(target, groups, types, regions=[_as_region(op)])
    elif target == "stablehlo.dynamic_top_k":
        op.require(len(operands) == count == 2, f"needs two operands and results for @{target}")
        new = builder.op(target, operands, types)
    elif target == "stablehlo.dynamic_rng_bit_generator":
        op.require(len(operands) == count == 2, f"needs two operands and results for @{target}")
        names = ("DEFAULT", "THREE_FRY", "PHILOX")
        spelled = {f"#stablehlo<rng_algorithm {name}>": name for name in names}
        algorithm = spelled.get(str(op.attrs.get("rng_algorithm")))
        op.require(algorithm, f"needs an 'rng_algorithm' for @{target}")
        new = builder.op(target, operands, types, rng_algorithm=algorithm)
    else:
        return None
    ir.verify(new)
    return new.results
