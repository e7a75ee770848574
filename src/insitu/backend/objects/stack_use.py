"""A bound on the stack that firmware's code takes, from the frames that LLVM has laid out."""

from __future__ import annotations

from collections.abc import Collection

from ...analysis.calls import strongly_connected
from .llvm_calls import Frames

# What a function of the toolchain's libraries may take, with those that it calls in turn. Newlib's
# and picolibc's `sin` and `cos` have large frames for the reduction of their arguments.
_HELPER_BYTES, _LIBRARY_BYTES = 128, 1024
_COPYING = ("memcpy", "memmove", "memset")


def deepest_stack(frames: Frames, needs: Collection[str]) -> int:
    """Of any chain of calls that does not repeat itself. `needs` are the undefined symbols."""
    graph = {
        name: [each for each in callees if each in frames] for name, (_, callees) in frames.items()
    }
    depths: dict[str, int] = {}
    for group in strongly_connected(graph):
        below = max((depths.get(callee, 0) for name in group for callee in graph[name]), default=0)
        depths |= dict.fromkeys(group, below + sum(frames[name][0] for name in group))
    outside = (_HELPER_BYTES if n in _COPYING or n[:2] == "__" else _LIBRARY_BYTES for n in needs)
    return max(depths.values(), default=0) + max(outside, default=0)
