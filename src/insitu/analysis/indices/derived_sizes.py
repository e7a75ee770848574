"""Sizes that are named by a formula of others, such as "2*half + 1" or "past + tokens"."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from .arguments import Bounds

_FORMULA = re.compile(r"\w+(?: ?[-+*] ?\w+)+", re.ASCII)
_TERM = re.compile(r"(-?)([\w*]+)")
_NUMBER = re.compile(r"\d{1,19}")


def variables_of(name: str) -> set[str]:
    """None, unless the name is a formula."""
    words = re.findall(r"\w+", name) if _FORMULA.fullmatch(name) else []
    return {word for word in words if not _NUMBER.fullmatch(word)}


def derived_bounds(name: str, known: Mapping[str, Bounds]) -> Bounds | None:
    """Those of a formula whose variables are all known."""
    variables = variables_of(name)
    if not variables or not variables <= known.keys():
        return None
    low = high = 0
    for minus, term in _TERM.findall(name.replace(" ", "")):
        factors = [known.get(word) or (int(word), int(word)) for word in term.split("*")]
        least, most = map(math.prod, zip(*factors))
        low, high = (low - most, high - least) if minus else (low + least, high + most)
    return max(low, 0), max(high, 0)
