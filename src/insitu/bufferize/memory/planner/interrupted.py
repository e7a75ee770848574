"""Plans for buffers whose lifetimes have gaps, during which others may have their bytes."""

from __future__ import annotations

from collections.abc import Sequence

from .greedy import first_fit, neighbours_of
from .problem import Request, extent, lower_bound
from .solver import plan

Span = tuple[int, int]


def pieces_of(request: Request, spans: Sequence[Span]) -> list[Request]:
    """No spans stand for the whole lifetime."""
    return [request._replace(lower=lower, upper=upper) for lower, upper in spans] or [request]


def plan_with_gaps(requests: Sequence[Request], spans: Sequence[Sequence[Span]]) -> list[int]:
    """Each request is live only during its spans. Never worse than a plan that ignores them."""
    best = plan(requests)
    if not any(spans):
        return best
    members = [i for i, request in enumerate(requests) if request.takes_room]
    owned = [(i, piece) for i in members for piece in pieces_of(requests[i], spans[i])]
    pieces = [piece for _, piece in owned]
    bound = lower_bound(pieces) if pieces else 0
    if extent(requests, best) <= bound or (meetings := neighbours_of(pieces)) is None:
        return best
    rivals: list[set[int]] = [set() for _ in requests]
    for (owner, _), others in zip(owned, meetings):
        rivals[owner].update(owned[other][0] for other in others)
    keys = (
        list(best),  # Each sinks as far as it can.
        [-request.size for request in requests],
        [(request.lower, -request.size) for request in requests],
        [(-len(others), -request.size) for request, others in zip(requests, rivals)],
    )
    for key in keys:
        offsets = first_fit(requests, rivals, sorted(members, key=key.__getitem__))
        if extent(requests, offsets) < extent(requests, best):
            best = offsets
        if extent(requests, best) <= bound:
            break
    return best
