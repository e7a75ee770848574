"""Names values and blocks as MLIR's printer does, so that users' FileCheck tests hold."""

from __future__ import annotations

import re
from functools import lru_cache

from ..ir import Block, Operation, Region, Value

_UNSAFE = re.compile(r"[^\w$.-]", re.ASCII)


@lru_cache(maxsize=4096)
def _sanitized(hint: str) -> str:
    return ("_" if hint[0].isdigit() else "") + _UNSAFE.sub("_", hint)


class _ValueNames(dict[Value, str]):
    def __missing__(self, value: Value) -> str:
        return "<<unknown value>>"


class Names:
    def __init__(self, root: Operation, generic: bool) -> None:
        self.values = _ValueNames()
        self.blocks: dict[Block, str] = {}
        self._generic = generic
        self._taken: set[str] = set()
        self._next_value = self._next_argument = self._next_conflict = 0
        if root.results:
            self._name_results(root, [])
        self._name_regions(list(root.regions))

    def _name_regions(self, regions: list[Region]) -> None:
        # Siblings reuse numbers, except in generic form, where the last is numbered first.
        counters = self._next_value, self._next_argument, self._next_conflict
        for region in reversed(regions):
            if not self._generic:
                self._next_value, self._next_argument, self._next_conflict = counters
            claimed: list[str] = []
            nested: list[Region] = []
            for number, block in enumerate(region.blocks):
                self.blocks[block] = f"^bb{number}"
                self._name_arguments(block, number == 0, claimed)
                for op in block.ops:
                    if op.results:
                        self._name_results(op, claimed)
                    if op.regions:
                        nested += op.regions
            if nested:
                self._name_regions(nested)
            self._taken.difference_update(claimed)

    def _name_arguments(self, block: Block, is_entry: bool, claimed: list[str]) -> None:
        owner = block.parent_op
        suggest = owner.definition.argument_names if owner and not self._generic else None
        hints = suggest(owner, block) if owner and suggest else ()
        for arg in block.args:
            if arg.index < len(hints):
                self.values[arg] = self._unique(hints[arg.index], claimed)
            elif is_entry:
                self.values[arg] = self._unique(f"arg{self._next_argument}", claimed)
                self._next_argument += 1
            else:
                self.values[arg] = self._number()

    def _name_results(self, op: Operation, claimed: list[str]) -> None:
        """A hint starts a group of results, which those without one join."""
        definition = op.definition
        hint = None if self._generic else definition.result_name
        found = hint(op) if callable(hint) else hint or ""
        if len(op.results) == 1 and isinstance(found, str):
            self.values[op.results[0]] = self._unique(found, claimed) if found else self._number()
            return
        hints = [found] if isinstance(found, str) else found
        if hint is None and len(definition.results) > 1 and not self._generic:
            hints = () if definition.flexible_results else list(definition.results)
        groups: list[tuple[str, list[Value]]] = []
        for result in op.results:
            if result.index < len(hints) and hints[result.index]:
                groups.append((self._unique(hints[result.index], claimed), []))
            elif not groups:
                groups.append((self._number(), []))
            groups[-1][1].append(result)
        for name, results in groups:
            for number, result in enumerate(results):
                self.values[result] = name if len(results) == 1 else f"{name}#{number}"

    def _number(self) -> str:
        self._next_value += 1
        return f"%{self._next_value - 1}"

    def _unique(self, hint: str, claimed: list[str]) -> str:
        name = stem = _sanitized(hint)
        while name in self._taken:
            name = f"{stem}_{self._next_conflict}"
            self._next_conflict += 1
        self._taken.add(name)
        claimed.append(name)
        return f"%{name}"
