"""Immutable objects of which equal ones are identical, so that `is` compares them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

# Weak, so that a process that compiles many programs does not keep their constants.
_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()

Show = Callable[["Interned"], str]


class Interned:
    __slots__ = ("__weakref__",)
    fields: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *values: Any) -> Self:
        """From the `fields` in order. A class with defaults or conversions has its own."""
        return cls.intern(*values)

    @classmethod
    def intern(cls, *values: Any) -> Self:
        key = (cls, *values)
        instance: Self | None = _instances.get(key)
        if instance is None:
            instance = object.__new__(cls)
            for field, value in zip(cls.fields, values, strict=True):
                setattr(instance, field, value)
            shared: Self = _instances.setdefault(key, instance)
            return shared
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        return self.intern, tuple(getattr(self, field) for field in self.fields)

    def render(self, show: Show) -> str:
        """The MLIR spelling. `show` spells the parts, which lets a printer use aliases."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.render(repr)
