"""Where the nodes of a graph come from, in the user's terms."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

from ...errors import CompileError, Location, Node
from ..arrays import Arrays
from . import import_torch

torch = import_torch()

WRAPPED = "insitu_wrapped"  # The attribute in which our wrapper holds the user's module.
ORIGIN = "insitu_origin"  # A key of a node's annotations, with a `Node` that a file states.

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in .*(?:\n(?! *File ")(.*))?', re.MULTILINE)
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
# A file may have been exported on another machine.
_TORCH = re.compile(
    r"[/\\]torch[/\\](nn|ao|fx|export|utils|_\w+|\w+\.py$)|^<(eval_with_key|string>)"
)


@dataclass
class Place:
    name: str
    loc: Location | None

    def error(self, message: str) -> CompileError:
        return CompileError(f"{self.name} {message}", self.loc)


def locate(arrays: Arrays, name: str, loc: Location | None) -> None:
    """For the ops and the errors from here on."""
    arrays.source, arrays.loc = Place(name, loc), loc


def unwrapped(path: str) -> str:
    return path.removeprefix(WRAPPED).removeprefix(".")


def is_users(file: str) -> bool:
    return not (file.startswith(_OURS) or _TORCH.search(file))


def last_frame(trace: str) -> tuple[str | None, int, str]:
    """The file, the line and the code of the user's innermost frame in a printed traceback."""
    frames = [frame for frame in _FRAME.findall(trace) if is_users(frame[0])]
    return (frames[-1][0], int(frames[-1][1]), frames[-1][2].strip()) if frames else (None, 0, "")


def op_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket)
    return str(getattr(target, "__name__", target))


def origin(node: Any) -> Node:
    op = op_name(node.target)
    if stated := node.meta.get("custom", {}).get(ORIGIN):
        found = Node(op, *stated)
    else:
        paths = [unwrapped(path) for path, _ in node.meta.get("nn_module_stack", {}).values()]
        scope = next(filter(None, reversed(paths)), None)
        found = Node(op, node.name, scope, *last_frame(node.meta.get("stack_trace") or ""))
    return found._replace(is_loop=op in ("while_loop", "scan", "map_impl"))
