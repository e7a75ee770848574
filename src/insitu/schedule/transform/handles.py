"""Ops that find payload ops and values, or test them, and change nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...dialects import linalg
from ...dialects.transform.declaring import PARAM
from ...ir import I1, ISOLATED, LOOP, Attribute, IntegerAttr, Operation, TypeAttr
from ...ir.rewrite import inner_first
from ...syntax.legacy.table import IMPLIED, RENAMED
from ..domains import has_domain
from .rules import Outcome, Results, Step, each, rule
from .state import Silenceable, State, check_length

T = TypeVar("T")

_INTERFACES: dict[str | None, Callable[[Operation], bool]] = {
    None: lambda op: True,
    "LinalgOp": linalg.is_structured,
    "TilingInterface": has_domain,
    "LoopLikeInterface": lambda op: op.has(LOOP),
}


def chosen(step: Step, listed: str, items: Sequence[T]) -> list[T]:
    """The items at the positions that an op lists, which may count from the end."""
    props, count = step.op.props, len(items)
    if any(not -count <= position < count for position in props[listed]):
        raise step.fail(f"got the positions {list(props[listed])}, but there are only {count}")
    named = [position % count for position in props[listed]]
    if props["is_all"] or props["is_inverted"]:
        return [item for position, item in enumerate(items) if position not in named]
    return [items[position] for position in named]


def _attribute(op: Operation, name: str) -> Attribute | None:
    if op.props.get(name) is None:
        return op.attrs.get(name)
    value: Attribute = op.props[name]
    return op.definition.props[name].encode(value) if op.definition.registered else value


def _is_named(op: Operation, names: Sequence[str]) -> bool:
    """An older name stands for the ops that it is read as."""
    return op.name in names or any(
        RENAMED.get(name) == op.name
        and all(op.props[key] == value for key, value in IMPLIED.get(name, {}).items())
        for name in names
    )


@each("transform.structured.match", consumes=False)
def _match(step: Step) -> Outcome:
    props = step.op.props
    result, operands = props["filter_result_type"], props["filter_operand_types"]

    def matches(op: Operation) -> bool:
        types = tuple(value.type for value in op.operands)
        return (
            (props["ops"] is None or _is_named(op, props["ops"]))
            and _INTERFACES[props["interface"]](op)
            and all(_attribute(op, k) == v for k, v in (props["op_attrs"] or {}).items())
            and (result is None or [value.type for value in op.results] == [result])
            and (operands is None or types == operands * (len(types) if len(operands) == 1 else 1))
        )

    return [list(filter(matches, (*inner_first(step.target), step.target)))]


@rule("transform.get_parent_op")
def _parent(state: State, op: Operation) -> Results:
    props, found = op.props, []
    for target in state.get(op.operands[0]):
        parents = [
            parent
            for parent in target.ancestors()
            if props["op_name"] in (None, parent.name)
            and (parent.has(ISOLATED) or not props["isolated_from_above"])
        ]
        if len(parents) >= props["nth_parent"]:
            found.append(parents[props["nth_parent"] - 1])
        elif props["allow_empty_results"]:
            return [[]]
        else:
            raise Silenceable(
                op, "could not find a parent op that matches all requirements", target
            )
    return [list(dict.fromkeys(found)) if props["deduplicate"] else found]


@each("transform.get_consumers_of_result", consumes=False)
def _consumers(step: Step) -> Outcome:
    number = step.op.props["result_number"]
    if not 0 <= number < len(step.target.results):
        raise step.fail(f"found no result #{number}")
    return [step.target.results[number].users()[::-1]]  # MLIR lists the latest use first.


@each("transform.get_producer_of_operand", consumes=False)
def _producer(step: Step) -> Outcome:
    number, operands = step.op.props["operand_number"], step.target.operands
    if not 0 <= number < len(operands) or operands[number].op is None:
        raise step.fail(f"could not find a producer for operand #{number}")
    return [operands[number].op]


@each("transform.get_operand", "transform.get_result", consumes=False)
def _values(step: Step) -> Outcome:
    values = step.target.operands if step.op.name.endswith("operand") else step.target.results
    return [chosen(step, "raw_position_list", values)]


@rule("transform.get_defining_op")
def _defining_op(state: State, op: Operation) -> Results:
    found = [value.op for value in state.get(op.operands[0])]
    if None in found:
        raise Silenceable(op, "cannot get the defining op of a block argument")
    return [found]


@rule("transform.get_type")
def _type(state: State, op: Operation) -> Results:
    types = [value.type for value in state.get(op.operands[0])]
    return [[TypeAttr(type.element if op.props["elemental"] else type) for type in types]]


@each("transform.select", consumes=False)
def _select(step: Step) -> Outcome:
    return [step.target if step.target.name == step.op.props["op_name"] else None]


@rule("transform.cast")
def _cast(state: State, op: Operation) -> Results:
    if PARAM.accepts(op.operands[0].type) != PARAM.accepts(op.result.type):
        raise op.error("cannot cast between a handle and a parameter")
    return [state.get(op.operands[0])]


@rule("transform.merge_handles")
def _merge(state: State, op: Operation) -> Results:
    entries = [entry for handle in op.operands for entry in state.get(handle)]
    return [list(dict.fromkeys(entries)) if op.props["deduplicate"] else entries]


@rule("transform.split_handle")
def _split(state: State, op: Operation) -> Results:
    entries, count, props = state.get(op.operands[0]), len(op.results), op.props
    overflow = props["overflow_result"]
    if overflow is not None and not 0 <= overflow < count:
        raise op.error("'overflow_result' is not a valid result index")
    may_be_short = not props["fail_on_payload_too_small"] or (
        not entries and props["pass_through_empty_handle"]
    )
    if (len(entries) < count and not may_be_short) or (len(entries) > count and overflow is None):
        raise Silenceable(op, f"expected {count} payloads, but the handle has {len(entries)}")
    results = [entries[position : position + 1] for position in range(count)]
    if overflow is not None:
        results[overflow] += entries[count:]
    return results


@rule("transform.replicate")
def _replicate(state: State, op: Operation) -> Results:
    pattern, *lists = map(state.get, op.operands)
    check_length(op, len(pattern) * max(map(len, lists), default=0))
    return [entries * len(pattern) for entries in lists]


@rule("transform.num_associations")
def _count(state: State, op: Operation) -> Results:
    return [[len(state.get(op.operands[0]))]]


@rule("transform.param.constant")
def _constant(state: State, op: Operation) -> Results:
    value: Any = op.props["value"]
    is_number = isinstance(value, IntegerAttr) and value.type is not I1
    return [[value.value if is_number else value]]


@rule("transform.match.operation_empty")
def _is_empty(state: State, op: Operation) -> None:
    if state.get(op.operands[0]):
        raise Silenceable(op, "found that the handle is not empty")


@each("transform.match.operation_name", consumes=False)
def _has_name(step: Step) -> None:
    if not _is_named(step.target, step.op.props["op_names"]):
        raise step.fail("found the wrong operation name")


@rule("transform.match.param.cmpi")
def _compare(state: State, op: Operation) -> None:
    (values, references), predicate = map(state.get, op.operands), op.props["predicate"]
    if not all(isinstance(entry, int) for entry in values + references):
        raise op.error("compares only integers")
    if len(values) != len(references):
        raise Silenceable(op, f"got lists of unequal lengths {len(values)} and {len(references)}")
    if not all(map(getattr(operator, predicate), values, references)):
        raise Silenceable(op, f"expected {values} to be '{predicate}' {references}")
