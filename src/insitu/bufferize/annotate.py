"""Writes the analysis's decisions on the ops, in the attributes that upstream's tests check."""

from __future__ import annotations

from itertools import count

from ..dialects import func
from ..ir import UNIT, ArrayAttr, Attribute, IntegerAttr, Operation, StringAttr, Value
from ..syntax import Printer
from .analysis import Summaries, analyse_module
from .effects import is_tensor
from .options import Options
from .plan import Buffer, Plan
from .summaries import Summary

_ACCESS = {(False, False): "none", (True, False): "read", (False, True): "write"}


def annotate(module: Operation, options: Options, conflicts: bool, alias_sets: bool) -> None:
    summaries, names = Summaries(), Printer(module) if alias_sets else None
    numbers = {"C": count(), "W": count()}
    for plans in analyse_module(module, options, summaries):
        for function, plan in plans.items():
            _mark_operands(plan)
            if options.converts_signatures:
                _mark_boundary(function, summaries[function])
            if conflicts:
                _mark_conflicts(plan, numbers)
            if names is not None:
                _mark_aliases(plan, names)


def _mark_operands(plan: Plan) -> None:
    for op in plan.kinds:
        words = [
            "none" if not is_tensor(operand) else "false" if (op, i) in plan.copies else "true"
            for i, operand in enumerate(op.operands)
        ]
        if set(words) - {"none"}:
            op.attrs["__inplace_operands_attr__"] = ArrayAttr(map(StringAttr, words))


def _mark_boundary(function: Operation, summary: Summary) -> None:
    attributes = [dict(entries) for entries in func.argument_attributes(function)]
    for i in summary.parameters:
        access = _ACCESS.get((i in summary.reads, i in summary.writes), "read-write")
        attributes[i]["bufferization.access"] = StringAttr(access)
    function.props["arg_attrs"] = tuple(attributes) if any(attributes) else None
    same = {i: result.argument for i, result in summary.results.items()}
    for end in func.returns(function) if any(a is not None for a in same.values()) else ():
        arguments = (same.get(i) for i in range(len(end.operands)))
        numbers = (IntegerAttr(-1 if argument is None else argument) for argument in arguments)
        end.attrs["__equivalent_func_args__"] = ArrayAttr(numbers)


def _mark_definition(value: Value, label: str) -> None:
    owner = value.op or value.block.owner
    owner.attrs[f"{label}: {'result' if value.op else 'bbArg'} {value.index}]"] = UNIT


def _mark_conflicts(plan: Plan, numbers: dict[str, count[int]]) -> None:
    """Each is told as a definition, a write and a read."""
    for (op, position), (_, _, reason) in plan.copies.items():
        if reason.value is not None and reason.read is not None:
            tag = f"C_{next(numbers['C'])}"
            _mark_definition(reason.value, f"{tag}[DEF")
            op.attrs[f"{tag}[CONFL-WRITE: {position}]"] = UNIT
            reason.read.op.attrs[f"{tag}[READ: {reason.read.operand}]"] = UNIT
        else:
            culprit = reason.value or op.operands[position]
            _mark_definition(culprit, f"W_{next(numbers['W'])}[NOT-WRITABLE")


def _mark_aliases(plan: Plan, printer: Printer) -> None:
    sharing: dict[Buffer, list[Value]] = {}
    for value, place in plan.places.items():
        for buffer, _ in place.storage():
            sharing.setdefault(buffer, []).append(value)

    def aliases(value: Value) -> Attribute:
        storage = plan.places[value].storage()
        others = dict.fromkeys(other for buffer, _ in storage for other in sharing[buffer])
        return ArrayAttr(StringAttr(printer.name(other)) for other in others)

    for op in plan.kinds:
        if results := [result for result in op.results if result in plan.places]:
            op.attrs["__opresult_alias_set_attr__"] = ArrayAttr(map(aliases, results))
    for owner in dict.fromkeys(value.block.owner for value in plan.places if value.op is None):
        owner.attrs["__bbarg_alias_set_attr__"] = ArrayAttr(
            ArrayAttr(
                ArrayAttr(aliases(argument) for argument in block.args if argument in plan.places)
                for block in region.blocks
            )
            for region in owner.regions
        )
