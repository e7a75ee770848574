"""Writes that are faults wherever they stand: to what is read-only, and across threads."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ...ir import PARALLEL_LOOP, Operation
from . import semantics
from .faults import fault, origin_note
from .locating import Locator
from .places import overlap
from .pointers import Pointers, Root, bottom_up
from .witnesses import Witnesses, named

_CLONE = "bufferization.clone"


def _refuse_writes(pointers: Pointers, forbidden: Callable[[Root], str | None]) -> None:
    seen: set[Root] = set()
    for op in pointers.users:
        written = [pointers.root(op.operands[i]) for i in pointers.accesses(op)[1]]
        for root in pointers.origins(written, seen):
            if (noun := forbidden(root)) is not None:
                raise fault(op, f"writes to {noun}", origin_note(root), ("write: here", op.loc))


def check_read_only(pointers: Pointers, positions: Collection[int]) -> None:
    arguments = {pointers.timeline.function.body.args[position] for position in positions}

    def forbidden(root: Root) -> str | None:
        if isinstance(root, Operation):
            return "a constant" if root.props.get("constant") else None
        return f"argument {root.index}, which is read-only" if root in arguments else None

    _refuse_writes(pointers, forbidden)


def check_clones(module: Operation) -> None:
    """This needs no witnesses. A function without a body, such as a printer, is trusted."""

    def forbidden(root: Root) -> str | None:
        return "a clone" if not isinstance(root, Operation) and root.defined_by(_CLONE) else None

    def visit(pointers: Pointers) -> bool:
        _refuse_writes(pointers, forbidden)
        return False

    if any(op.name == _CLONE for op in module.walk()):
        bottom_up(module, visit, {})


def check_threads(pointers: Pointers, witnesses: Witnesses, locate: Locator) -> None:
    """In a parallel loop, tensors are computed in its own buffers or in its shared outputs."""
    timeline = pointers.timeline
    if not any(op.has(PARALLEL_LOOP) for op in timeline.blocks):
        return
    computed_in: set[tuple[Operation, Root]] = set()
    given: set[tuple[Operation, Root]] = set()  # The program's own buffers, seen as tensors.
    for subject, witness in witnesses.after.items():
        if not semantics.is_view(subject):
            roots = [pointers.root(buffer) for _, buffer in named(witness)]
            found = given if subject.name == "bufferization.to_tensor" else computed_in
            found.update((loop, root) for loop in _parallel_loops(witness) for root in roots)
    for op in pointers.users:
        for place in (locate(op.operands[i]) for i in pointers.accesses(op)[1]):
            for loop in _parallel_loops(op):
                if (loop, place.root) not in computed_in or (loop, place.root) in given:
                    continue
                shared = [locate(buffer) for _, buffer in named(witnesses.claim.get(loop))]
                outer = [
                    root
                    for root in pointers.origins([place.root], {each.root for each in shared})
                    if isinstance(root, Operation) or not loop.defines(root)
                ]
                strays = any(each.root is place.root for each in shared) and not any(
                    overlap(place, each) for each in shared
                )
                if outer or strays:
                    raise fault(
                        op,
                        "writes to a buffer that all threads share, and that is not their output",
                        origin_note(place.root),
                        ("write: every thread of this loop does so", loop.loc),
                    )


def _parallel_loops(op: Operation) -> list[Operation]:
    return [outer for outer in op.ancestors() if outer.has(PARALLEL_LOOP)]
