"""Ownership, and how it passes along an edge of control flow.

A *token* records whether a root owns its buffer. Its *lenders* are the roots that may own
it instead. Invariants:

1. Each heap buffer that has not been freed is owned by exactly one token.
2. The token that owns a root's buffer is the root's own, or is reached through its lenders.
3. A token lives as long as its root is still to be used or a living token has it as a lender.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...ir import Value
from .code import VARIES, Code, Flag


class Owner(NamedTuple):
    """Holds a root's ownership apart from it, where roots could otherwise lend in a circle."""

    root: Value


Key = Value | Owner


def root_of(key: Key) -> Value:
    return key.root if isinstance(key, Owner) else key


class Token(NamedTuple):
    owns: Flag
    lenders: Collection[Key] = ()
    held: Sequence[Key] = ()  # The lenders in its own scope. The others outlive that scope.


class Join:
    """What is known of the buffers that arrive together at a block, an op's results or a return.

    `positions` says which of the arriving values they are; all else is indexed like that list.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = positions
        self.owns: list[Flag] = [None] * len(positions)
        self.siblings: list[dict[int, None]] = [{} for _ in positions]  # Those that may own it.
        self.lenders: list[dict[Key, None]] = [{} for _ in positions]

    @property
    def varying(self) -> list[int]:
        return [i for i, owns in enumerate(self.owns) if owns is VARIES]

    def merge(self, edge: Join) -> bool:
        """Allow for one more edge, and say whether that taught anything."""
        changed = False
        for i, owns in enumerate(edge.owns):
            old, size = self.owns[i], len(self.siblings[i]) + len(self.lenders[i])
            if owns is not None:
                self.owns[i] = owns if isinstance(owns, bool) and old in (None, owns) else VARIES
            self.siblings[i].update(edge.siblings[i])
            self.lenders[i].update(edge.lenders[i])
            changed |= self.owns[i] is not old
            changed |= size != len(self.siblings[i]) + len(self.lenders[i])
        return changed


class Scope:
    """The tokens that one block has to free or pass on, with counts of what keeps each alive."""

    def __init__(self) -> None:
        self.tokens: dict[Key, Token] = {}
        self._holds: dict[Key, int] = {}

    def add(self, key: Key, owns: Flag, lenders: Collection[Key] = ()) -> None:
        held = [lender for lender in lenders if lender in self.tokens]
        self.tokens[key] = Token(owns, lenders, held)
        self._holds[key] = int(isinstance(key, Value))
        for lender in held:
            self._holds[lender] += 1

    def adopt(self, tokens: Mapping[Key, Token], wanted: Container[Key] | None = None) -> None:
        """Take over tokens. The roots in `wanted`, or all, count as still to be used."""
        for key in tokens:
            self._holds[key] = int(isinstance(key, Value) if wanted is None else key in wanted)
        for key, token in tokens.items():
            held = [lender for lender in token.held if lender in self._holds]
            self.tokens[key] = token._replace(held=held)
            for lender in held:
                self._holds[lender] += 1

    def release(self, roots: Iterable[Key]) -> dict[Key, Token]:
        """Note that `roots` have had their last use, and take out the tokens that die of it."""
        dead: dict[Key, Token] = {}
        pending = [root for root in roots if root in self.tokens]
        for key in pending:
            self._holds[key] -= 1
            if not self._holds[key]:
                del self._holds[key]
                dead[key] = self.tokens.pop(key)
                pending.extend(dead[key].held)
        return dead


def kept_alive(roots: Iterable[Key], tokens: Mapping[Key, Token]) -> dict[Key, Token]:
    alive: dict[Key, Token] = {}
    pending = [root for root in roots if root in tokens]
    for key in pending:
        if key not in alive:
            alive[key] = tokens[key]
            pending.extend(tokens[key].held)
    return alive


def hand_over(
    roots: Sequence[Value], dying: Mapping[Key, Token], lendable: Container[Key], code: Code
) -> tuple[Join, dict[Key, Flag]]:
    """Give the buffers that `dying` own to those of `roots` that refer to them.

    Returns what arrives, and what the dying still own afterwards.
    """
    edge = Join(range(len(roots)))
    left = {key: token.owns for key, token in dying.items()}
    takers: dict[Key, list[int]] = {}
    for i, root in enumerate(roots):
        key: Key = Owner(root) if Owner(root) in dying else root
        edge.owns[i], left[key] = left.get(key, False), False
        if edge.owns[i] is not False:
            takers[key] = [i]
    compared: set[Value] = set()
    for i, root in enumerate(roots):
        for key in _possible_owners(root, dying) if edge.owns[i] is not True else ():
            if key not in dying:
                if key in lendable:
                    edge.lenders[i][key] = None
                continue
            if left[key] and root not in compared:
                taken = code.both(left[key], code.same_buffer(root, root_of(key)))
                edge.owns[i] = code.either(edge.owns[i], taken)
                left[key] = code.unless(left[key], taken)
                takers.setdefault(key, []).append(i)
            edge.siblings[i].update((j, None) for j in takers.get(key, ()) if j != i)
        compared.add(root)
    return edge, left


def _possible_owners(root: Value, dying: Mapping[Key, Token]) -> Iterator[Key]:
    """A surviving token stands for its own lenders too."""
    pending: list[Key] = [root]
    seen = set(pending)
    for key in pending:
        yield key
        for lender in dying[key].lenders if key in dying else ():
            if lender not in seen:
                seen.add(lender)
                pending.append(lender)
