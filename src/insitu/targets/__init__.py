"""Machines: what each can do and what that costs, found by name or by looking at this one."""

from __future__ import annotations

import functools

from ..dialects.vector.lengths import GRANULE_BITS
from ..errors import InputError
from . import detection, sysctl
from .architectures import ARCHITECTURES, is_apple
from .catalog import OPTIONS, TARGETS
from .costs import Costs
from .description import MOST_SCALABLE_LANES, SCALABLE_LENGTHS, Target, can_be_a_lane
from .detection import arm_features, best_for, this_processor

__all__ = [
    "MOST_SCALABLE_LANES",
    "NAMES",
    "SCALABLE_LENGTHS",
    "Costs",
    "Target",
    "arm_features",
    "best_for",
    "can_be_a_lane",
    "host",
    "is_apple",
    "named",
    "runs_natively",
]

NAMES = ("host", *TARGETS)


def named(spelling: object) -> Target:
    """The target that a user names, with any optional features: "sme+f16f16"."""
    base, *options = spelling.split("+") if isinstance(spelling, str) else [None]
    if base not in NAMES:
        raise InputError(f"no target is named {spelling!r}; choose from {', '.join(NAMES)}")
    hosted = [name for name, each in ARCHITECTURES.items() if not each.is_bare_metal]
    if base == "host" and host().arch not in hosted:
        raise InputError(
            f"insitu generates code for {', '.join(hosted)}, but this machine is "
            f"{host().arch}; name another target"
        )
    target, known = host() if base == "host" else TARGETS[base], OPTIONS.get(base, {})
    for option in options:
        if option not in known:
            choices = f"choose from {', '.join(known)}" if known else "it has none"
            raise InputError(f"'{base}' has no optional feature {option!r}; {choices}")
        target = target.with_features(known[option])
    return target._replace(name=str(spelling))


@functools.cache
def host() -> Target:
    first, second, third = detection.cache_bytes()
    return this_processor()._replace(l1_bytes=first, l2_bytes=second, l3_bytes=third)


def runs_natively(target: Target, vscale: int | None = None) -> bool:
    """Whether this process can run the target's code. A length that is asked for is emulated,
    unless this is a Mac that has it."""
    if target.name == "host":
        return True
    ours = host()
    if is_apple(ours.triple) != target.is_darwin:
        return False
    if vscale and target.is_scalable and vscale * GRANULE_BITS != sysctl.streaming_bits():
        return False
    return target.arch == ours.arch and all(map(ours.has, target.enabled_features))
