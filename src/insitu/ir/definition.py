"""What an op is. Dialects declare ops with `define`; everything else looks them up by name."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from .traits import SLICE, with_implied
from .types import Attribute, Type

if TYPE_CHECKING:
    from .core import Block, Operation
    from .loops import Counter

T = TypeVar("T")

Arity = Literal["one", "optional", "variadic"]
Verifier = Callable[["Operation"], object]


class Constraint(NamedTuple):
    """Which types an operand or result may have. `only` is the type, if there is just one."""

    description: str
    accepts: Callable[[Type], bool]
    only: Type | None = None
    arity: Arity = "one"


ANY = Constraint("any type", lambda type: True)


class Derived(NamedTuple):
    """A type, or list of types, computed from named operands, results and properties.

    `compute` gets a type for each single operand or result, a list of types for each variadic
    one, and the value of each property. It raises ValueError if they admit no answer.
    """

    sources: tuple[str, ...]
    compute: Callable[..., Type | Sequence[Type]]


class Prop(NamedTuple):
    """A kind of property. Ops hold plain Python values; the generic form spells attributes."""

    description: str
    decode: Callable[[Attribute], Any]  # Raises ValueError for an attribute of the wrong kind.
    encode: Callable[[Any], Attribute]
    # The custom form, where it differs from the attribute's. Each takes a parser or printer.
    parse: Callable[[Any], Any] | None = None
    show: Callable[[Any, Any], str] | None = None
    starts: Callable[[Any], bool] | None = None
    required: bool = True
    default: Any = None

    def optional(self) -> Prop:
        """None when absent."""
        return self._replace(required=False)

    def defaulting_to(self, value: Any) -> Prop:
        return self._replace(required=False, default=value)


class RegionSpec(NamedTuple):
    blocks: Literal["one", "at_most_one", "any", "graph"] = "one"
    terminator: str | None = None  # The op that has to end each block.
    implicit_terminator: bool = False  # The custom form omits it when it has no operands.
    variadic: bool = False


class MemoryEffects(NamedTuple):
    """Operand groups (results for `allocates`) whose memrefs an op touches. It does no more."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    allocates: tuple[str, ...] = ()
    frees: tuple[str, ...] = ()


class OpDef:
    """One op's declaration. `docs/internals/op-declarations.md` explains each field."""

    operands: Mapping[str, Constraint] = {}
    results: Mapping[str, Constraint] = {}
    props: Mapping[str, Prop] = {}
    regions: Mapping[str, RegionSpec] = {}
    successors: Sequence[str] = ()
    types: Mapping[str, Derived] = {}
    traits: frozenset[str] = frozenset()
    effects: MemoryEffects | None = None
    counters: Callable[[Operation], Sequence[Counter]] | None = None
    parents: Sequence[str] = ()
    format: str | Sequence[Any] | None = None
    verify: Verifier | None = None
    result_name: str | Callable[[Operation], str | Sequence[str]] | None = None
    argument_names: Callable[[Operation, Block], Sequence[str]] | None = None
    successor_operands: Callable[[Operation, int], range] | None = None
    default_dialect: str = ""
    segment_attribute: bool = True
    split_operands: Callable[[dict[str, Any], int], Sequence[int]] | None = None
    fits_format: Callable[[Operation], bool] | None = None
    registered: bool = True

    def __init__(self, name: str, **fields: Any) -> None:
        self.name = name
        for key in OpDef.__annotations__:
            setattr(self, key, fields.pop(key, getattr(OpDef, key)))
        if fields:
            raise TypeError(f"{name} is declared with unknown fields: {', '.join(fields)}")
        groups: dict[str, Any] = {**self.operands, **self.results}
        rules = {key: rule for key, rule in groups.items() if not isinstance(rule, Constraint)}
        self.types = {key: _derived(rule) for key, rule in {**rules, **self.types}.items()}
        self.operands = {key: _constraint(group, groups) for key, group in self.operands.items()}
        self.results = {key: _constraint(group, groups) for key, group in self.results.items()}
        self.traits = with_implied(self.traits)
        self.has: Callable[[str], bool] = self.traits.__contains__

        self.defaults = {key: prop.default for key, prop in self.props.items()}
        self.typing_props = [
            name for rule in self.types.values() for name in rule.sources if name in self.props
        ]
        self.operand_positions = {key: i for i, key in enumerate(self.operands)}
        self.flexible_operands = _flexible(self.operands)
        self.flexible_results = _flexible(self.results)
        # With several flexible groups, each op records how its operands divide among them.
        self.is_segmented = len(self.flexible_operands) > 1
        self.segment_attribute &= self.is_segmented
        self.syntax: Any = None  # The compiled format, made on first use.

    def __call__(self, verify: Verifier) -> Verifier:
        """A declaration may stand as a decorator on the op's verifier."""
        self.verify = verify
        return verify

    def __repr__(self) -> str:
        return f"OpDef({self.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        return (definition_of if self.registered else unregistered), (self.name,)


def _derived(rule: Derived | str) -> Derived:
    return Derived((rule,), lambda type: type) if isinstance(rule, str) else rule


def _constraint(group: Constraint | Derived | str, groups: Mapping[str, Any]) -> Constraint:
    """A group that is declared by a type rule has the constraint of the one it equals, or none."""
    if isinstance(group, str):
        return _constraint(groups[group], groups)
    return ANY if isinstance(group, Derived) else group


def _flexible(groups: Mapping[str, Constraint]) -> tuple[int, ...]:
    return tuple(i for i, group in enumerate(groups.values()) if group.arity != "one")


def group_sizes(count: int, groups: int, flexible: tuple[int, ...]) -> list[int]:
    """How `count` values divide among groups, the flexible ones getting equal shares."""
    sizes = [1] * groups
    for position in flexible:
        sizes[position] = (count - groups + len(flexible)) // len(flexible)
    return sizes


def split_groups(values: Sequence[T], sizes: Iterable[int]) -> list[list[T]]:
    groups, start = [], 0
    for size in sizes:
        groups.append(list(values[start : start + size]))
        start += size
    return groups


_definitions: dict[str, OpDef] = {}
_added_by_users: set[str] = set()
_loaded_dialects: dict[str, bool] = {}


_SLICE_PROPS = {"static_offsets", "static_sizes", "static_strides"}


def define(name: str, **fields: Any) -> OpDef:
    """Declare an op. The fields are those of `OpDef`."""
    if name in _definitions:
        raise ValueError(f"{name} is declared twice")
    definition = OpDef(name, **fields)
    if SLICE in definition.traits and not definition.props.keys() >= _SLICE_PROPS:
        raise ValueError(f"{name} is a slice, so it needs the properties {sorted(_SLICE_PROPS)}")
    _definitions[name] = definition
    if not sys._getframe(1).f_globals.get("__name__", "").startswith("insitu."):
        _added_by_users.add(name)
    return definition


def is_built_in(name: str) -> bool:
    return name in _definitions and name not in _added_by_users


def load_dialect(dialect: str) -> bool:
    """Import `insitu.dialects.<dialect>` on first use, which keeps start-up short."""
    if dialect not in _loaded_dialects:
        if not dialect.isidentifier():
            return False
        module = f"insitu.dialects.{dialect}"
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
        _loaded_dialects[dialect] = any(name.startswith(f"{dialect}.") for name in _definitions)
    return _loaded_dialects[dialect]


def find_definition(name: str) -> OpDef | None:
    definition = _definitions.get(name)
    if definition is None and load_dialect(name.partition(".")[0]):
        return _definitions.get(name)
    return definition


def definition_of(name: str) -> OpDef:
    definition = _definitions.get(name) or find_definition(name)
    if definition is None:
        raise KeyError(f"no op is named {name}")
    return definition


def definitions_in(dialect: str) -> list[OpDef]:
    load_dialect(dialect)
    return [op for name, op in _definitions.items() if name.startswith(f"{dialect}.")]


def unregistered(name: str) -> OpDef:
    """An op of which nothing is known. Its properties are attributes."""
    return OpDef(name, registered=False)
