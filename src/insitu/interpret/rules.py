"""The table of rules by op name. Those of a dialect live in the module named after it.

A rule takes an op and the `Frame` that holds its operands, and returns a list with a value for
each result. One that runs regions or calls is a generator: `yield from frame.run_block(...)`.
One that needs only the values of its operands is registered with `computes`, and gets no frame.
"""

from __future__ import annotations

import functools
import importlib.util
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


def computes(*names: str, lanewise: bool = False) -> Callable[[F], F]:
    """Register `function(op, *operands)`, which returns its result, a list of several, or None."""

    def register(function: F) -> F:
        @rule(*names, lanewise=lanewise)
        def apply(op: Any, frame: Any) -> list[Any]:
            outcome = function(op, *frame.operands(op))
            return outcome if isinstance(outcome, list) else [] if outcome is None else [outcome]

        return function

    return register


def does_nothing(*names: str, lanewise: bool = False) -> None:
    rule(*names, lanewise=lanewise)(lambda op, frame: [])


def returns_operands(*names: str) -> None:
    rule(*names)(lambda op, frame: frame.operands(op))


def find_rule(name: str) -> Rule | None:
    if name not in _RULES:
        _load(name.partition(".")[0])
    return _RULES.get(name)


@functools.cache
def _load(dialect: str) -> None:
    if dialect.isidentifier() and importlib.util.find_spec(module := f"{__package__}.{dialect}"):
        importlib.import_module(module)
