"""Runs the blocks of a schedule, and the ops that are its control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import limits
from ...dialects.common.functions import is_external
from ...dialects.transform.declaring import PARAM
from ...ir import ISOLATED, Block, Operation
from ...ir.rewrite import inner_first
from ...ir.symbols import lookup
from ..nest import Refusal
from .parameters import compute
from .rules import Results, rule, rule_for
from .state import Silenceable, State

Lists = Sequence[Sequence[Any]]


def run_block(state: State, block: Block, arguments: Lists, mode: str = "propagate") -> Lists:
    """Returns what the block yields. In mode "suppress", an op that fails gives empty lists."""
    owner = block.parent_op
    assert owner is not None
    if len(arguments) != len(block.args):
        raise owner.error(f"takes {len(block.args)} arguments, but is given {len(arguments)}")
    for argument, entries in zip(block.args, arguments):
        state.bind(argument, entries, owner)
    for op in block.ops[:-1]:
        try:
            _apply(state, op)
        except Silenceable:
            if mode == "propagate":
                raise
            for result in op.results:
                state.bind(result, [], op)
    for handle in block.terminator.operands:
        state.check_usable(handle, block.terminator)
    return [state.get(handle) for handle in block.terminator.operands]


def call(
    state: State, caller: Operation, name: str, arguments: Lists, mode: str = "propagate"
) -> Lists:
    sequence = lookup(caller, name)
    if sequence is None or sequence.name != "transform.named_sequence" or is_external(sequence):
        raise caller.error(f"refers to @{name}, which no schedule or library defines")
    if sequence in state.active:
        raise caller.error(f"recursion is not allowed in named sequences: @{name} is running")
    if len(state.active) >= limits.NESTING:
        raise caller.error(f"nests named sequences deeper than the limit of {limits.NESTING}")
    state.active.add(sequence)
    try:
        return run_block(state, sequence.body, arguments, mode)
    finally:
        state.active.remove(sequence)


def _warn_of_unknown_attributes(state: State, op: Operation) -> None:
    """MLIR lets any op carry any attribute, so a misspelt option would pass unseen."""
    if op.name == "transform.insitu.step":  # Its settings depend on its kind.
        return
    for name in op.attrs:
        if "." not in name:
            known = ", ".join(op.definition.props) or "none"
            state.warn(op, f"has no option '{name}', which is ignored; it has {known}")


def _apply(state: State, op: Operation) -> None:
    for handle in op.operands:
        state.check_usable(handle, op)
    if op.name.startswith("transform."):
        apply, consumes = rule_for(op)
        _warn_of_unknown_attributes(state, op)
    else:
        apply, consumes = compute, ()
    for handle in (handle for group in consumes for handle in op.group(group)):
        state.consume(handle, op)
    try:
        results = apply(state, op) or ()
    except Refusal as refusal:
        failure = Silenceable(op, refusal.message)
        failure.notes.append(("when applied to this op", refusal.location))
        raise failure from None
    for result, entries in zip(op.results, results, strict=True):
        state.bind(result, entries, op)


def _operands(state: State, op: Operation) -> Lists:
    return [state.get(handle) for handle in op.operands]


def _gather(op: Operation, results: list[list[Any]], yielded: Lists) -> None:
    if len(yielded) != len(results):
        raise op.error(f"expects {len(results)} yielded values, but gets {len(yielded)}")
    for result, entries in zip(results, yielded):
        result += entries


@rule("transform.sequence")
def _sequence(state: State, op: Operation) -> Results:
    arguments = _operands(state, op) or [[state.root]]
    return run_block(state, op.body, arguments, op.props["failure_propagation_mode"])


@rule("transform.include")
def _include(state: State, op: Operation) -> Results:
    mode = op.props["failure_propagation_mode"]
    arguments, sequence = _operands(state, op), lookup(op, op.props["target"])
    for handle, marks in zip(op.operands, (sequence and sequence.props["arg_attrs"]) or ()):
        if "transform.consumed" in marks and not PARAM.accepts(handle.type):
            state.consume(handle, op)
    return call(state, op, op.props["target"], arguments, mode)


@rule("transform.foreach")
def _foreach(state: State, op: Operation) -> Results:
    lists = _operands(state, op)
    if len(set(map(len, lists))) > 1 and not op.props["with_zip_shortest"]:
        raise Silenceable(op, f"got lists of unequal lengths: {[len(row) for row in lists]}")
    results: list[list[Any]] = [[] for _ in op.results]
    for entries in zip(*lists):
        for entry in entries:
            if isinstance(entry, Operation) and state.is_erased(entry):
                raise op.error("reaches a payload op that an earlier iteration has erased")
        _gather(op, results, run_block(state, op.body, [[entry] for entry in entries]))
    return results


@rule("transform.alternatives", consumes=["scope"])
def _alternatives(state: State, op: Operation) -> Results:
    scopes = state.get(op.operands[0]) if op.operands else [state.root]
    if not all(scope.has(ISOLATED) for scope in scopes):
        raise op.error("only isolated-from-above ops can be alternative scopes")
    for region in op.regions:
        saved = [scope.clone() for scope in scopes]
        try:
            return run_block(state, region.blocks[0], [scopes])
        except Silenceable:
            for scope, copy in zip(scopes, saved):
                _restore(scope, copy)
    raise Silenceable(op, "all alternatives failed")


def _restore(scope: Operation, copy: Operation) -> None:
    for inner in scope.walk()[1:]:
        inner.parent = None
    scope.props, scope.attrs, scope.regions = copy.props, copy.attrs, copy.regions
    for region in scope.regions:
        region.parent = scope


def _try_match(state: State, op: Operation, matcher: str, arguments: Lists) -> Lists | None:
    try:
        return call(state, op, matcher, arguments)
    except Silenceable:
        return None


@rule("transform.collect_matching")
def _collect_matching(state: State, op: Operation) -> Results:
    results: list[list[Any]] = [[] for _ in op.results]
    for root in state.get(op.operands[0]):
        for candidate in (*inner_first(root), root):
            if (found := _try_match(state, op, op.props["matcher"], [[candidate]])) is not None:
                _gather(op, results, found)
    return results


@rule("transform.foreach_match", consumes=["root"])
def _foreach_match(state: State, op: Operation) -> Results:
    roots, *forwarded = _operands(state, op)
    results: list[list[Any]] = [[] for _ in op.results[1:]]
    for root in roots:
        for candidate in inner_first(root) + [root] * bool(op.props["restrict_root"]):
            for matcher, action in zip(op.props["matchers"], op.props["actions"]):
                if state.is_erased(candidate):
                    break
                found = _try_match(state, op, matcher, [[candidate], *forwarded])
                if found is None:
                    continue
                yielded = call(state, op, action, found)
                if not op.props["flatten_results"] and any(len(row) != 1 for row in yielded):
                    raise op.error(f"needs 'flatten_results': @{action} yields lists")
                _gather(op, results, yielded)
                break
    return [roots, *results]
