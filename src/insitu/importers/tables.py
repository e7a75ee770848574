"""A format's table of rules, by the names of its ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Table(dict[str, Callable[..., Any]]):
    def rule(self, *names: str) -> Callable[[Rule], Rule]:
        """A decorator that enters a function under each name."""

        def enter(function: Rule) -> Rule:
            assert self.keys().isdisjoint(names), f"two rules for one of {names}"
            self.update(dict.fromkeys(names, function))
            return function

        return enter
