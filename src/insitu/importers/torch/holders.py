"""The places in which a module can keep something: all that its attributes and its code reach."""

from __future__ import annotations

import inspect
import logging
import pickle
import random
import types
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from . import import_torch
from .origins import is_users

torch = import_torch()

ABSENT = object()
NUMBERS = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    np.generic,
    torch.dtype,
    torch.device,
    torch.Size,
)
_REGISTERS = ("_buffers", "_parameters", "_modules")
# PyTorch's own books, and the lists in which its recurrent layers repeat their parameters.
_IGNORED = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"} - {*_REGISTERS}
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_SHARED_GENERATORS = [
    (getattr(function, "__self__", None), name)
    for function, name in ((random.uniform, "random"), (np.random.uniform, "numpy.random"))
]
_OPAQUE = (types.ModuleType, logging.Logger, torch.Tensor, *NUMBERS)


class Holder(NamedTuple):
    """An object, a container, a closure's cell, or some of a function's globals."""

    place: Any
    path: str
    only: Sequence[str] | None = None

    def items(self) -> dict[Any, Any]:
        place = self.place
        if isinstance(place, types.CellType):
            try:
                return {None: place.cell_contents}
            except ValueError:  # It is empty.
                return {}
        if isinstance(place, np.ndarray):
            return {None: hash(place.tobytes())}
        if isinstance(place, _GENERATORS) and not isinstance(place, random.SystemRandom):
            return {None: hash(pickle.dumps(place))}
        if isinstance(place, set):
            return dict.fromkeys(place, True)
        if isinstance(place, list | deque):
            return dict(enumerate(place))
        if self.only is not None:
            return {key: place[key] for key in self.only if key in place}
        if isinstance(place, dict):
            return dict(place)
        kept = (key for key in vars(place) if key not in _IGNORED and not key.startswith("__"))
        return {key: vars(place)[key] for key in kept}

    def restore(self, items: dict[Any, Any]) -> None:
        place, now = self.place, self.items()
        if now.keys() == items.keys() and all(now[key] is items[key] for key in now):
            return
        if isinstance(place, types.CellType):
            place.cell_contents = items.get(None)
        elif isinstance(place, set):
            place.symmetric_difference_update(now.keys() ^ items.keys())
        elif isinstance(place, list | deque):
            place.clear()
            place.extend(items.values())
        elif isinstance(place, type):
            for key in now.keys() - items.keys():
                delattr(place, key)
            for key in (key for key in items if now.get(key, ABSENT) is not items[key]):
                setattr(place, key, items[key])
        elif not isinstance(place, (np.ndarray, *_GENERATORS)):
            table = place if isinstance(place, dict) else vars(place)
            for key in now.keys() - items.keys():
                del table[key]
            table.update(items)

    def name(self, key: Any) -> str:
        if key is None or key in _REGISTERS:
            return self.path
        return f"{self.path}.{key}".removeprefix(".")


def holders_of(root: Any) -> list[Holder]:
    found, seen, pending = [], set(), deque([(root, ""), *_SHARED_GENERATORS])
    while pending:
        value, path = pending.popleft()
        if id(value) in seen or isinstance(value, _OPAQUE) or _is_of_pytorch(value):
            continue
        seen.add(id(value))
        new = []
        if isinstance(value, tuple):
            pending += [(each, f"{path}.{i}") for i, each in enumerate(value)]
        elif isinstance(value, types.MethodType):
            pending += [(value.__self__, path), (value.__func__, path)]
        elif isinstance(value, types.FunctionType):
            if _is_own_code(value.__code__.co_filename):
                code = value.__code__
                new = [Holder(*each) for each in zip(value.__closure__ or (), code.co_freevars)]
                new.append(Holder(value.__globals__, "", code.co_names))
        elif isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
            new = [Holder(value, path)]
        elif isinstance(value, type):
            if issubclass(value, torch.nn.Module) and _is_own_class(value):
                new = [Holder(value, value.__name__)]
                pending += [(base, "") for base in value.__bases__]
        elif isinstance(value, dict | list | deque | set | np.ndarray) or hasattr(
            value, "__dict__"
        ):
            new = [Holder(value, path)]
            pending.append((type(value), ""))
        for holder in new:
            pending += [(each, holder.name(key)) for key, each in holder.items().items()]
        found += new
    return found


def _is_of_pytorch(value: Any) -> bool:
    """Its ops, graphs and the like have caches."""
    package = str(type(value).__module__).partition(".")[0]
    return package == "torch" and not isinstance(value, torch.nn.Module | tuple)


def _is_own_code(file: str) -> bool:
    """The globals of a library hold its caches and registries, and no state of a model."""
    return is_users(file) and "site-packages" not in file and not file.startswith(_STANDARD)


_STANDARD = inspect.getfile(inspect).removesuffix("inspect.py")


def _is_own_class(cls: type) -> bool:
    functions = (each for each in vars(cls).values() if isinstance(each, types.FunctionType))
    return any(_is_own_code(function.__code__.co_filename) for function in functions)


class Watcher:
    """Stands in a class for an attribute, and sees whether an object's is read before it is set."""

    def __init__(self, key: str, default: Any) -> None:
        self.key, self.default = key, default
        self.was_read: dict[int, bool] = {}

    def __get__(self, owner: Any, _: Any = None) -> Any:
        self.was_read.setdefault(id(owner), True)
        found = self.default if owner is None else vars(owner).get(self.key, self.default)
        if found is ABSENT:
            raise AttributeError(self.key)
        return found

    def __set__(self, owner: Any, value: Any) -> None:
        self.was_read.setdefault(id(owner), False)
        vars(owner)[self.key] = value

    def __delete__(self, owner: Any) -> None:
        del vars(owner)[self.key]


@contextmanager
def watching(cls: type, key: str) -> Iterator[Watcher]:
    own = vars(cls).get(key, ABSENT)
    setattr(cls, key, watcher := Watcher(key, getattr(cls, key, ABSENT)))
    try:
        yield watcher
    finally:
        delattr(cls, key) if own is ABSENT else setattr(cls, key, own)


def can_watch(place: Any) -> bool:
    is_defined_in_python = "__module__" in vars(type(place))
    return is_defined_in_python and not isinstance(
        place, (type, dict, list, deque, set, *_GENERATORS)
    )
