"""Rules for the func dialect, and the calling convention."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate, compress
from typing import TypeVar

from ...dialects import func
from ...dialects.arm_sme import STREAMING
from ...dialects.insitu import thread_count
from ...dialects.vector.lengths import recorded_vscale
from ...ir import BaseMemRefType, Operation, Type
from ...ir.symbols import lookup
from ...lowering.vectors.hardware import is_setter
from .access import get, is_indirect, put, room_for
from .control import translate_region
from .emitter import SUCCESS, Kind
from .externs import call_external
from .function import RUN, Function, rule, symbol_for
from .lengths import check_vscale, set_length
from .output import Routine
from .pieces import plan_pieces
from .pool import call_on_threads
from .stack import CALLS_TOO_DEEP, check_stack
from .streaming import mode_attributes
from .values import Held, Reg, Unsupported, spell_type

# Only small leaves without loops are left to LLVM's inliner, which is quadratic on call chains.
_LARGEST_INLINED = 120
_LARGEST_INLINED_FRAME = 256  # A larger one would be missing from the estimate for its caller.
_LANES_LIKE_A_REGISTER = 4
_MOST_LANES_BY_VALUE = 1024  # LLVM takes quadratic time in the registers that one call passes.

_T = TypeVar("_T")


def function_symbol(function: Operation) -> str:
    return symbol_for("func", function.props["sym_name"])


def _in_memory(kinds: Sequence[Kind]) -> list[bool]:
    """Which of a function's arguments, or of its results, are passed by their address."""
    totals = accumulate(lanes for _, lanes in kinds)
    return [
        is_indirect(kind) or (kind[1] > 0 and total > _MOST_LANES_BY_VALUE)
        for kind, total in zip(kinds, totals)
    ]


def _split(parts: Sequence[_T], in_memory: Sequence[bool]) -> tuple[list[_T], list[_T]]:
    """Those passed by value, and those passed by address."""
    direct = [part for part, is_stored in zip(parts, in_memory) if not is_stored]
    return direct, list(compress(parts, in_memory))


def _return_type(fn: Function, results: Sequence[Type]) -> str:
    """Results that go through memory are left out: a trailing argument points to each."""
    kinds = fn.kinds(results)
    direct = (spell_type(*kind) for kind in _split(kinds, _in_memory(kinds))[0])
    return f"{{{', '.join(['i32', *direct])}}}"


def _count_odd_rows(fn: Function, kinds: Sequence[Kind]) -> None:
    """LLVM splits a vector whose lanes are no power of two, as slowly as a very wide one."""
    odd = sum(lanes for _, lanes in kinds if lanes & (lanes - 1))
    fn.widest_row = max(fn.widest_row, odd // _LANES_LIKE_A_REGISTER)


def translate_function(
    fn: Function, function: Operation, unaliased: Collection[int], too_deep: str | None
) -> Routine:
    """`unaliased` has the positions of arguments that are known not to alias, beyond the marked.

    With `too_deep`, the function starts with a check of the stack, which fails with that message.
    """
    parameters, regs = [str(RUN)], []
    fn.vscale = recorded_vscale(function) or fn.vscale
    try:
        returned = _return_type(fn, func.signature(function).results)
        by_address = iter(_in_memory(fn.kinds(func.signature(function).inputs)))
        for argument, attributes in zip(function.body.args, func.argument_attributes(function)):
            kinds = fn.kinds([argument.type])
            fn.count_spill(argument.type)
            parts = [fn.fresh("ptr") if next(by_address) else fn.fresh(*kind) for kind in kinds]
            spelled = list(map(str, parts))
            is_unaliased = argument.index in unaliased or "llvm.noalias" in attributes
            if is_unaliased and isinstance(argument.type, BaseMemRefType):
                spelled[0] = f"ptr noalias {parts[0].name}"
            parameters += spelled
            regs += [p if p.kind == kind else get(fn, p, kind) for p, kind in zip(parts, kinds)]
        kinds = fn.kinds(func.signature(function).results)
        in_memory = _in_memory(kinds)
        places = [fn.fresh("ptr") for _ in compress(kinds, in_memory)]
        parameters += map(str, places)
        _count_odd_rows(fn, [*kinds, *(reg.kind for reg in regs)])
    except Unsupported as error:
        raise error.at(function) from None
    fn.bind(function.body.args, regs)
    # A piece would run in another mode, and with another ZA.
    modes = mode_attributes(fn, function)
    fn.location, fn.plan = function.loc, {} if modes else plan_pieces(function)
    if too_deep:
        check_stack(fn, 0, too_deep)

    def leave(parts: Sequence[Reg]) -> None:
        packed = Reg(returned, 0, "poison")
        direct, stored = _split(parts, [False, *in_memory])
        for place, part in zip(places, stored):
            put(fn, place, part)
        for position, part in enumerate(direct):
            packed = fn.emit(returned, 0, f"insertvalue {packed}, {part}, {position}")
        fn.do(f"ret {packed}")

    translate_region(fn, function.regions[0], lambda parts: leave([SUCCESS, *parts]))
    if status := fn.enter_failure():
        leave([status])
    symbol = function_symbol(function)
    routine = fn.routine(symbol, f"{returned} @{symbol}({', '.join(parameters)})")
    routine = routine._replace(location=function.loc, checks_at_start=bool(too_deep))
    if modes:
        routine = routine._replace(is_streaming=STREAMING in function.attrs)
        return routine._replace(attributes=f"noinline {routine.attributes} {modes}")
    is_small = routine.size <= _LARGEST_INLINED and routine.frame_bytes <= _LARGEST_INLINED_FRAME
    stays_apart = function.props["no_inline"] or (fn.vscale and fn.target.is_scalable)
    if is_small and not fn.calls and fn.most_trips <= 1 and not stays_apart:
        return routine
    return routine._replace(attributes=f"noinline {routine.attributes}")


def refer_to(fn: Function, function: Operation) -> str:
    check_vscale(fn, recorded_vscale(function) or fn.target.vscale)
    symbol = function_symbol(function)
    fn.needs[symbol] = None
    fn.calls.append((symbol, fn.trips))
    return f"@{symbol}"


def call(
    fn: Function, callee: str, arguments: Sequence[Reg], results: Sequence[Type], flag: str = ""
) -> list[Reg]:
    returned, kinds = _return_type(fn, results), fn.kinds(results)
    _count_odd_rows(fn, [*kinds, *(reg.kind for reg in arguments)])
    passed = [
        put(fn, fn.stack_slot(room_for(*reg.kind)), reg) if by_address else reg
        for reg, by_address in zip(arguments, _in_memory([reg.kind for reg in arguments]))
    ]
    direct_kinds, stored_kinds = _split(kinds, in_memory := _in_memory(kinds))
    places = [fn.stack_slot(room_for(*kind)) for kind in stored_kinds]
    listed = ", ".join(map(str, [RUN, *passed, *places]))
    packed = fn.emit(returned, 0, f"call {returned} {callee}({listed}){flag}")
    status, *parts = (
        fn.emit(*kind, f"extractvalue {packed}, {position}")
        for position, kind in enumerate([("i32", 0), *direct_kinds])
    )
    fn.leave_if_failed(status)
    direct, stored = iter(parts), iter(places)
    return [
        get(fn, next(stored), kind) if by_address else next(direct)
        for kind, by_address in zip(kinds, in_memory)
    ]


@rule("func.call")
def _call(fn: Function, op: Operation) -> Held | None:
    callee = func.callee(op)
    if is_setter(callee):
        set_length(fn, op)
        return None
    if func.is_external(callee):
        return call_external(fn, op)
    results = func.signature(callee).results
    for operand in op.operands:
        fn.count_spill(operand.type)
    symbol, flag = refer_to(fn, callee), " noinline" if op.props["no_inline"] else ""
    if thread_count(op) > 1:
        call_on_threads(fn, op, symbol, lambda task, regs: call(task, symbol, regs, results))
        return None
    fn.bind(op.results, call(fn, symbol, fn.flatten(op.operands), results, flag))
    return None


@rule("func.call_indirect")
def _call_indirect(fn: Function, op: Operation) -> None:
    callee, *arguments = fn.flatten(op.operands)
    check_stack(fn, 0, CALLS_TOO_DEEP)  # The reserve cannot follow a pointer.
    fn.bind(op.results, call(fn, callee.name, arguments, [result.type for result in op.results]))


@rule("func.constant")
def _constant(fn: Function, op: Operation) -> Held:
    function = lookup(op, op.props["value"])
    assert function is not None
    if func.is_external(function):
        raise Unsupported("the address of an external function")
    return [Reg("ptr", 0, refer_to(fn, function))]
