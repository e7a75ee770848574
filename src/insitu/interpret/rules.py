"""The table of rules by op name. Those of a dialect live in the module named after it.

A rule takes an op and the `Frame` that holds its operands, and returns a list with a value for
each result. One that runs regions or calls is a generator: `yield from frame.run_block(...)`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..errors import CompileError, ExecutionError

F = TypeVar("F", bound=Callable[..., Any])


class Fault(ExecutionError):
    """Undefined behaviour. The message continues "'name' op ...", and gets the op's location."""


class Unsupported(CompileError):
    """Something valid that cannot be interpreted. It is located as a `Fault` is."""


class Rule(NamedTuple):
    apply: Callable[..., Any]
    is_generator: bool
    lanewise: bool


_RULES: dict[str, Rule] = {}


def rule(*names: str, lanewise: bool = False) -> Callable[[F], F]:
    """Register a rule. A lanewise one also takes broadcastable arrays in place of scalars."""

    def register(function: F) -> F:
        for name in names:
            _RULES[name] = Rule(function, inspect.isgeneratorfunction(function), lanewise)
        return function

    return register


def find_rule(name: str) -> Rule | None:
    if name not in _RULES:
        _load(name.partition(".")[0])
    return _RULES.get(name)


@functools.cache
def _load(dialect: str) -> None:
    module = f"{__package__}.{dialect}"
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
