"""Rules for the func dialect, and the calling convention."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..dialects import func
from ..dialects.vector.lengths import recorded_vscale
from ..ir import BaseMemRefType, Operation, Type
from ..ir.symbols import lookup
from ..vectors.hardware import is_setter
from .control import translate_region
from .function import RUN, Function, rule, symbol_for
from .host import call_external
from .lengths import check_vscale, set_length
from .output import Routine
from .pieces import plan_pieces
from .stack import check_stack
from .values import Held, Reg, Unsupported, spell_type

# Only small leaves without loops are left to LLVM's inliner, which is quadratic on call chains.
_LARGEST_INLINED = 120


def function_symbol(function: Operation) -> str:
    return symbol_for("func", function.props["sym_name"])


def _return_type(fn: Function, results: Sequence[Type]) -> str:
    return f"{{{', '.join(['i32', *(spell_type(*kind) for kind in fn.kinds(results))])}}}"


def translate_function(
    fn: Function, function: Operation, unaliased: Collection[int], is_recursive: bool
) -> Routine:
    """`unaliased` has the positions of arguments that are known not to alias, beyond the marked."""
    parameters, regs = [str(RUN)], []
    fn.vscale = recorded_vscale(function) or fn.vscale
    try:
        returned = _return_type(fn, func.signature(function).results)
        for argument, attributes in zip(function.body.args, func.argument_attributes(function)):
            parts = [fn.fresh(*kind) for kind in fn.kinds([argument.type])]
            spelled = list(map(str, parts))
            is_unaliased = argument.index in unaliased or "llvm.noalias" in attributes
            if is_unaliased and isinstance(argument.type, BaseMemRefType):
                spelled[0] = f"ptr noalias {parts[0].name}"
            parameters += spelled
            regs += parts
    except Unsupported as error:
        raise function.error(f"cannot be compiled: there is no native code for {error}") from None
    fn.bind(function.body.args, regs)
    fn.location, fn.plan = function.loc, plan_pieces(function)
    if is_recursive:
        check_stack(fn, 0, "the recursion is too deep for the stack")

    def leave(parts: Sequence[Reg]) -> None:
        packed = Reg(returned, 0, "poison")
        for position, part in enumerate(parts):
            packed = fn.emit(returned, 0, f"insertvalue {packed}, {part}, {position}")
        fn.do(f"ret {packed}")

    translate_region(fn, function.regions[0], lambda parts: leave([Reg("i32", 0, "0"), *parts]))
    if status := fn.enter_failure():
        leave([status])
    symbol = function_symbol(function)
    routine = fn.routine(symbol, f"{returned} @{symbol}({', '.join(parameters)})")
    if (
        fn.calls
        or fn.most_trips > 1
        or routine.size > _LARGEST_INLINED
        or function.props["no_inline"]
        or (fn.vscale and fn.target.is_scalable)
    ):
        return routine._replace(attributes=f"noinline {routine.attributes}")
    return routine


def refer_to(fn: Function, function: Operation) -> str:
    check_vscale(fn, recorded_vscale(function) or fn.target.vscale)
    symbol = function_symbol(function)
    fn.needs[symbol] = None
    fn.calls.append((symbol, fn.trips))
    return f"@{symbol}"


def call(
    fn: Function, callee: str, arguments: Sequence[Reg], results: Sequence[Type], flag: str = ""
) -> list[Reg]:
    returned, listed = _return_type(fn, results), ", ".join(map(str, [RUN, *arguments]))
    packed = fn.emit(returned, 0, f"call {returned} {callee}({listed}){flag}")
    status, *parts = (
        fn.emit(*kind, f"extractvalue {packed}, {position}")
        for position, kind in enumerate([("i32", 0), *fn.kinds(results)])
    )
    fn.leave_unless(fn.compare("eq", status, 0), status)
    return parts


@rule("func.call")
def _call(fn: Function, op: Operation) -> Held | None:
    callee = func.callee(op)
    if is_setter(callee):
        set_length(fn, op)
        return None
    if func.is_external(callee):
        return call_external(fn, op)
    results = func.signature(callee).results
    symbol, flag = refer_to(fn, callee), " noinline" if op.props["no_inline"] else ""
    fn.bind(op.results, call(fn, symbol, fn.flatten(op.operands), results, flag))
    return None


@rule("func.call_indirect")
def _call_indirect(fn: Function, op: Operation) -> None:
    callee, *arguments = fn.flatten(op.operands)
    fn.bind(op.results, call(fn, callee.name, arguments, [result.type for result in op.results]))


@rule("func.constant")
def _constant(fn: Function, op: Operation) -> Held:
    function = lookup(op, op.props["value"])
    assert function is not None
    if func.is_external(function):
        raise Unsupported("the address of an external function")
    return [Reg("ptr", 0, refer_to(fn, function))]
