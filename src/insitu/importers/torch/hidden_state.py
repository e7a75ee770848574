"""What a module keeps between calls where `torch.export` does not look.

We search its attributes, and the closures and globals of its `forward`s, to any depth. Each plain
tensor there is lifted to a buffer, so that updates in place are seen. Afterwards, a tensor that the
call has replaced by one of the same type counts as updated too. Any other change is refused, unless
it is to an attribute that the call writes before it reads it.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from ...errors import CompileError
from . import import_torch
from .holders import ABSENT, NUMBERS, Watcher, can_watch, holders_of, watching

torch = import_torch()
pytree = import_module("torch.utils._pytree")


def _flattened(value: Any) -> tuple[list[Any], Any]:
    """Only tuples, since any other container is a holder itself."""
    found: tuple[list[Any], Any] = pytree.tree_flatten(value, lambda x: not isinstance(x, tuple))
    return found


class _Update(NamedTuple):
    place: int  # The number of its holder.
    key: Any
    old: Any
    new: Any


_Items = Sequence[dict[Any, Any]]  # Of each holder.


class HiddenState:
    """A trace may show that another is needed, in which more is lifted or watched."""

    def __init__(self, module: Any) -> None:
        self._name, self._holders = type(module).__name__, holders_of(module)
        self._original = [holder.items() for holder in self._holders]
        self._registers = {
            id(tensor): (table, key)
            for part in module.modules()
            for table in (part._buffers, part._parameters)
            for key, tensor in table.items()
            if tensor is not None
        }
        self._lifted: dict[Any, tuple[str, Any]] = {}  # By `id`, or by place for one set apart.
        for holder, items in zip(self._holders, self._original):
            for key, value in items.items():
                for name, tensor in _tensors(holder.name(key), value):
                    if id(tensor) not in self._registers:
                        self._lifted.setdefault(id(tensor), (name, tensor))
        self._storages: set[int] = set()
        self._watched: dict[tuple[type, str], None] = {}
        self.needs_tracing = True

    def lifted(self) -> list[tuple[str, Any]]:
        """The tensors that have to be buffers, with their paths."""
        pairs = self._lifted.items()
        return [(name, x if isinstance(key, int) else x.clone()) for key, (name, x) in pairs]

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Also from `torch.export`, which puts copies in the place of a module's lists."""
        try:
            yield
        finally:
            for holder, items in zip(self._holders, self._original):
                holder.restore(items)

    @contextmanager
    def followed(self, buffers: Sequence[Any]) -> Iterator[None]:
        """Around a call, in which `buffers` stand for the lifted tensors."""
        stand_ins: dict[Any, Any] = {
            key: table[name] for key, (table, name) in self._registers.items()
        }
        stand_ins |= dict(zip(self._lifted, buffers))
        self._storages, self.needs_tracing = set(map(_storage, stand_ins.values())), False
        versions = {id(tensor): _version(tensor) for tensor in stand_ins.values()}

        def replaced(place: int, key: Any, value: Any) -> Any:
            if not isinstance(value, tuple | torch.Tensor):
                return value
            leaves, tree = _flattened(value)
            new = [stand_ins.get(id(x), x) for x in leaves]
            new = [stand_ins.get((place, key, i), x) for i, x in enumerate(new)]
            return value if all(map(operator.is_, leaves, new)) else tree.unflatten(new)

        with ExitStack() as stack:
            before = []
            for place, holder in enumerate(self._holders):
                stack.callback(holder.restore, items := holder.items())
                before.append({key: replaced(place, key, value) for key, value in items.items()})
                holder.restore(before[-1])
            with ExitStack() as inner:
                watchers = {each: inner.enter_context(watching(*each)) for each in self._watched}
                yield
            written = {id(x) for x in stand_ins.values() if _version(x) != versions[id(x)]}
            self._follow(self._updates(before, watchers), before, written)

    def apart(self, results: Sequence[Any]) -> list[Any]:
        """A result may be a view of a tensor that we are about to overwrite with its successor."""
        return [x.clone() if _storage(x) in self._storages else x for x in results]

    def _updates(self, before: _Items, watchers: dict[Any, Watcher]) -> list[_Update]:
        updates = []
        for place, (holder, old) in enumerate(zip(self._holders, before)):
            new = holder.items()
            for key in old | new:
                pairs = _replacements(old.get(key, ABSENT), new.get(key, ABSENT))
                if pairs is not None:
                    updates += [_Update(place, key, *pair) for pair in pairs]
                elif watcher := watchers.get((type(holder.place), key)):
                    if watcher.was_read.get(id(holder.place), True):
                        raise self._refusal(holder.name(key))
                elif can_watch(holder.place):
                    self._watched[type(holder.place), key], self.needs_tracing = None, True
                else:
                    raise self._refusal(holder.path or holder.name(key))
        return updates

    def _follow(self, updates: Sequence[_Update], before: _Items, written: set[int]) -> None:
        """`written` has the tensors that the call has updated in place."""
        if not updates:
            return
        held = [x for items in before for value in items.values() for _, x in _tensors("", value)]
        holds, moves = Counter(map(id, held)), Counter((id(u.old), id(u.new)) for u in updates)
        after = {id(x): x for x in held} | {id(u.old): u.new for u in updates}
        sharers = Counter(map(_storage, after.values()))
        exposed = {_storage(after[key]) for key in written & after.keys()}
        for place, key, old, new in updates:
            name = self._holders[place].name(key)
            is_shared = moves[id(old), id(new)] != holds[id(old)]
            will_be_shared = _storage(new) in exposed and sharers[_storage(new)] > 1
            if will_be_shared or (
                is_shared and (id(old) in written or not self._set_apart(place, key))
            ):
                raise CompileError(
                    f"{self._name} replaces '{name}', and also holds that tensor under another "
                    "name; give each a tensor of its own"
                )
        for old, new in [(update.old, update.new.clone()) for update in updates]:
            old.copy_(new)

    def _set_apart(self, place: int, key: Any) -> bool:
        """Gives it copies, as after `self.state = self.initial_state`. False if that is no help."""
        name, value = self._holders[place].name(key), self._original[place][key]
        for i, leaf in enumerate(_flattened(value)[0]):
            if isinstance(leaf, torch.Tensor) and (place, key, i) not in self._lifted:
                self._lifted[place, key, i] = (
                    f"{name}.{i}" if leaf is not value else name,
                    leaf,
                )
                self.needs_tracing = True
        return self.needs_tracing

    def _refusal(self, name: str) -> CompileError:
        return CompileError(
            f"{self._name} changes '{name}' in a way that compiled code cannot follow. State has "
            "to be a tensor that keeps its shape and dtype. If only the first call sets it, call "
            "the module once before you compile it"
        )


def _tensors(name: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, tuple):
        return [found for i, each in enumerate(value) for found in _tensors(f"{name}.{i}", each)]
    return (
        [(name, value)] if isinstance(value, torch.Tensor) and value.layout is torch.strided else []
    )


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _storage(tensor: Any) -> int:
    is_dense = tensor.layout is torch.strided
    return int(tensor.untyped_storage()._cdata) if is_dense else id(tensor)


def _replacements(old: Any, new: Any) -> list[tuple[Any, Any]] | None:
    """Each tensor with the one in its place. None if anything else has changed."""
    if old is new:
        return []
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
        is_static = all(isinstance(size, int) for size in new.shape)
        return (
            [(old, new)] if is_static and (old.shape, old.dtype) == (new.shape, new.dtype) else None
        )
    if type(old) is not type(new):
        return None
    if isinstance(old, tuple | list) and len(old) == len(new):
        parts = list(map(_replacements, old, new))
        return None if None in parts else [pair for part in parts for pair in part or ()]
    if isinstance(old, dict) and old.keys() == new.keys():
        return _replacements(list(old.values()), [new[key] for key in old])
    return [] if isinstance(old, NUMBERS) and old == new else None
