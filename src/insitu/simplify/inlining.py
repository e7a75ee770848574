"""Replaces calls by the bodies of their callees.

A private function with one caller is moved, outermost first, and the others are copied, innermost
first. Either way an op is handled once for each place where it ends up, however deep the calls go.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ..analysis.calls import call_graph, calls_in, is_recursive, strongly_connected
from ..dialects import func
from ..ir import Builder, Operation, Region
from ..ir.bodies import move_body
from ..ir.symbols import is_public
from ..provenance import inlined_at
from .blocks import splice_regions
from .symbols import referenced_symbols, remove_dead_symbols

# These take any index values. Other affine ops need some that are fixed throughout the function.
_AFFINE_ARITHMETIC = frozenset(
    f"affine.{name}" for name in ("apply", "min", "max", "linearize_index", "delinearize_index")
)
# In ops: the largest callee that is inlined at several calls, and the most that a caller gains.
_LARGEST_REPEATED = 200
_MOST_INLINED = 6000


class Candidate(NamedTuple):
    call: Operation
    callee: Operation
    size: int  # How many ops the callee has.
    is_only_use: bool  # If so, inlining copies nothing.

    @property
    def caller(self) -> Operation:
        return next(op for op in self.call.ancestors() if op.name == "func.func")


Policy = Callable[[Candidate], bool]


def bounded_growth() -> Policy:
    """Ops fuse only within a function, but LLVM's time is more than linear in a function's size."""
    growth: Counter[Operation] = Counter()

    def accepts(candidate: Candidate) -> bool:
        caller = candidate.caller
        is_cheap = candidate.is_only_use or candidate.size <= _LARGEST_REPEATED
        if not is_cheap or growth[caller] + candidate.size > _MOST_INLINED:
            return False
        growth[caller] += candidate.size
        return True

    return accepts


class _Body(NamedTuple):
    size: int
    has_affine_ops: bool
    needs_top_level: bool

    @classmethod
    def of(cls, function: Operation) -> _Body:
        ops = function.walk()[1:]
        affine = {op.name for op in ops if op.name.startswith("affine.")}
        # In a loop of the caller, the stack would grow with each iteration.
        grows_stack = any(op.name == "memref.alloca" and op.operands for op in ops)
        return cls(len(ops), bool(affine), grows_stack or not affine <= _AFFINE_ARITHMETIC)

    def fits_at(self, call: Operation) -> bool:
        around = [op.name for op in call.ancestors()]
        if self.needs_top_level and around[0] != "func.func":
            return False
        return not (self.has_affine_ops and any(name.startswith("affine.") for name in around))


def inline(module: Operation, policy: Policy = lambda candidate: True) -> None:
    """Inline the calls that `policy` accepts, and erase the private functions that this frees.

    Recursive functions, and calls or functions marked `no_inline`, stay as they are.
    """
    graph = call_graph(module)
    components = strongly_connected(graph)
    recursive = {f for component in components if is_recursive(component, graph) for f in component}
    uses = Counter(symbol for op in module.walk() for symbol in referenced_symbols(op))
    bodies: dict[Operation, _Body] = {}
    wrappers: set[Operation] = set()

    def accepts(call: Operation, callee: Operation, is_only_use: bool) -> bool:
        if callee in recursive or callee not in graph or func.is_external(callee):
            return False
        if call.props["no_inline"] or callee.props["no_inline"]:
            return False
        if callee not in bodies:
            bodies[callee] = _Body.of(callee)
        body = bodies[callee]
        return body.fits_at(call) and policy(Candidate(call, callee, body.size, is_only_use))

    callees_first = [function for component in components for function in component]
    for function in reversed(callees_first):
        pending = calls_in(function) if function.parent else []
        while pending:
            call = pending.pop()
            callee = func.callee(call)
            if uses[callee] == 1 and not is_public(callee) and accepts(call, callee, True):
                pending += calls_in(callee)
                _replace_call(call, callee.regions[0].take(), wrappers)
                callee.erase()
    bodies.clear()
    copied: set[Operation] = set()
    for function in callees_first:
        for call in reversed(calls_in(function)):
            callee = func.callee(call)
            if accepts(call, callee, False):
                _replace_call(call, callee.regions[0].clone({}), wrappers)
                copied.add(callee)
        if wrappers:
            splice_regions(function.regions[0], wrappers)
    if copied:
        remove_dead_symbols(module, copied.__contains__)


def _replace_call(call: Operation, body: Region, wrappers: set[Operation]) -> None:
    """A body of several blocks goes into an `scf.execute_region`, which is added to `wrappers`."""
    entry = body.blocks[0]
    for op in (inner for block in body.blocks for top in block.ops for inner in top.walk()):
        op.loc = inlined_at(op.loc, call.loc)
    returns = [block.terminator for block in body.blocks if block.terminator.name == "func.return"]
    if len(body.blocks) == 1 and returns:
        call.replace_with(move_body(Builder.before(call), entry, call.operands))
        return
    for argument, operand in zip(entry.args, call.operands):
        argument.replace_uses(operand)
    entry.erase_args(range(len(entry.args)))
    for end in returns:
        Builder.before(end).op("scf.yield", end.operands)
        end.erase()
    types = [result.type for result in call.results]
    wrapper = Builder.before(call).op("scf.execute_region", (), types, regions=[body])
    call.replace_with(wrapper.results)
    wrappers.add(wrapper)
