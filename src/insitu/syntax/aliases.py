"""Spells types and attributes for one file, under the aliases that MLIR would give them."""

from __future__ import annotations

from collections import Counter

from ..ir import AffineMap, DenseResourceAttr, IntegerSet, LocationAttr, TupleType
from ..ir.attributes import UNIT, DistinctAttr, Resource
from ..ir.interning import Interned, Show

_LONGEST_INLINE_TUPLE = 16
_STEMS = {AffineMap: "#map", IntegerSet: "#set", LocationAttr: "#loc"}


def _stem(item: Interned) -> str | None:
    if isinstance(item, DistinctAttr):
        return None if item.value is UNIT else "#distinct"
    if isinstance(item, TupleType):
        return "!tuple" if len(item.types) > _LONGEST_INLINE_TUPLE else None
    return _STEMS.get(type(item))


class Spellings(dict[Interned, str]):
    """Indexing gives an item's text. Aliases are numbered in the order of first use.

    MLIR numbers those that contain others last. `renumbered` says whether that makes a
    difference, in which case the file has to be printed again.
    """

    def __init__(self, use_aliases: bool) -> None:
        self.resources: list[Resource] = []
        self._use_aliases = use_aliases
        self._names: dict[Interned, str] = {}
        self._inlined: set[Interned] = set()
        self._counts: Counter[str] = Counter()
        self._definitions: dict[Interned, str] = {}
        self._parts: dict[Interned, list[Interned]] = {}
        self._depths: dict[Interned, int] = {}
        self._distinct: dict[Interned, int] = {}

    def __missing__(self, item: Interned) -> str:
        parts = self._parts[item] = []

        def show(part: Interned) -> str:
            parts.append(part)
            return self[part]

        stem = _stem(item) if self._use_aliases else None
        if stem and item not in self._names:
            self._names[item] = self._next_name(stem)
        text = self._render(item, show)
        depth = max((self._depths[part] for part in parts), default=0)
        self._depths[item] = depth + 1 if depth or stem else 0
        if stem:
            self._definitions[item], text = text, self._names[item]
        self[item] = text
        return text

    def _render(self, item: Interned, show: Show) -> str:
        if isinstance(item, DenseResourceAttr):
            self.resources.append(item.resource)
        if isinstance(item, DistinctAttr):
            return item.spell(self._distinct.setdefault(item, len(self._distinct)), show)
        return item.render(show)

    def passively(self, item: Interned) -> str:
        """With the aliases that other uses give rise to, and no more."""
        if item in self._names:
            return self._names[item]
        self._inlined.add(item)
        return self._render(item, self.passively)

    def _next_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem] - 1 or ''}"

    def _ordered(self) -> list[Interned]:
        return sorted(self._names, key=lambda item: (self._depths[item], _stem(item)))

    def renumbered(self) -> Spellings | None:
        self._counts.clear()
        names = {item: self._next_name(_stem(item) or "") for item in self._ordered()}
        distinct = dict.fromkeys(
            item for item in (*names, *self._distinct) if item in self._distinct
        )
        is_same = names == self._names and list(distinct) == list(self._distinct)
        if is_same and self._inlined.isdisjoint(names):
            return None
        final = Spellings(self._use_aliases)
        final._names, final._distinct = names, {item: i for i, item in enumerate(distinct)}
        return final

    def definitions(self, used_early: list[Interned]) -> tuple[str, str]:
        """The lines before the module, and those after it: locations that only ops refer to."""
        early: set[Interned] = set()
        pending = [*used_early, *(item for item in self if not isinstance(item, LocationAttr))]
        while pending:
            if (item := pending.pop()) not in early:
                early.add(item)
                pending += self._parts[item]
        before, after = [""], [""]
        for item in self._ordered():
            line = f"{self._names[item]} = {self._definitions[item]}\n"
            (before if item in early else after).append(line)
        return "".join(before), "".join(after)
