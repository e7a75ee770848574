"""The type conversion: it gives each rule the lowered operands of its op, and records the results.

The old ops stay, untouched, until all are lowered. So a rule can read the types and producers that
the user wrote, and can emit a region as often as it likes. Ops of other dialects stay for good,
and get their operands back in the types that they had.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from ...dialects import func
from ...dialects.common.control import types_of
from ...dialects.stablehlo import check
from ...dialects.stablehlo.declaring import short_name
from ...errors import CompileError
from ...ir import Block, Builder, FunctionType, Operation, Type, Value
from ...ir.bodies import outer_values
from ...ir.rewrite import RuleSet, rewrite, rewrite_outermost
from ...ir.symbols import is_public
from . import composites, dynamic_calls, jax_export, matrices
from .functions import lower_signature, passed_as
from .types import change_type, check_supported, held_as, held_types, members

_DIALECTS = ("stablehlo.", "mhlo.", "chlo.", "sdy.")


class Site:
    """One op, and the place where its replacement goes."""

    def __init__(self, conversion: Conversion, builder: Builder, op: Operation) -> None:
        self.conversion = conversion
        self.builder = builder
        self.op = op
        self.props = op.props

    @cached_property
    def operands(self) -> list[Value]:
        return [held for value in self.op.operands for held in self.held(value)]

    @property
    def type(self) -> Type:
        """That of the first result, as it was written."""
        return self.op.results[0].type

    def held(self, value: Value) -> list[Value]:
        return self.conversion.held(self.builder, value)

    def apply(self, builder: Builder, arguments: Sequence[Value], region: int = 0) -> list[Value]:
        """Emit the lowered ops of a region. Returns what it returns."""
        return self.conversion.emit(builder, self.op.regions[region].blocks[0], arguments)

    def call(self, callee: Operation) -> list[Value]:
        """Call a function with the op's operands."""
        type = FunctionType(types_of(self.op.operands), types_of(self.op.results))
        call = self.conversion.call(self.builder, callee, type, self.operands)
        if self.op.name == "func.call":
            call.attrs.update(self.op.attrs)
            if "no_inline" in self.props:
                call.props["no_inline"] = self.props["no_inline"]
        return call.results


Lowering = Callable[[Site], Value | Sequence[Value]]


class _Rule(NamedTuple):
    lower: Lowering
    takes_dynamic_shapes: bool
    has_effects: bool


_RULES: dict[str, _Rule] = {}


def rule(
    *names: str, dynamic: bool = False, effects: bool = False
) -> Callable[[Lowering], Lowering]:
    """Enter a rule for the ops of these names, in any of the dialects.

    `dynamic`: it handles dynamic shapes. `effects`: it is needed even if all results are empty.
    """

    def enter(lower: Lowering) -> Lowering:
        _RULES.update(dict.fromkeys(names, _Rule(lower, dynamic, effects)))
        return lower

    return enter


def changed(builder: Builder, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    return [change_type(builder, value, type) for value, type in zip(values, types, strict=True)]


class Conversion:
    def __init__(self, module: Operation, entries: Collection[Operation]) -> None:
        self._entries = set(entries)
        constants = (op for op in module.walk() if op.name == "func.constant")
        self._taken_as_values = {op.props["value"] for op in constants}
        self._held: dict[Value, list[Value]] = {}
        self._old_ops: list[Operation] = []
        self._old_arguments: list[Value] = []

    def _is_exposed(self, function: Operation) -> bool:
        is_value = function.props["sym_name"] in self._taken_as_values
        is_linked = is_public(function) or func.is_external(function)
        return function in self._entries or is_linked or is_value

    def call(
        self, builder: Builder, callee: Operation, written: FunctionType, arguments: Sequence[Value]
    ) -> Operation:
        inputs, results = (
            [passed for type in types for passed in passed_as(type, self._is_exposed(callee))]
            for types in (written.inputs, written.results)
        )
        operands = changed(builder, arguments, inputs)
        return builder.op("func.call", [operands], results, callee=callee.props["sym_name"])

    def held(self, builder: Builder, value: Value) -> list[Value]:
        if value in self._held:
            return self._held[value]
        self._check_crossing(builder, value)
        return [change_type(builder, value, held_as(value.type))]

    def _restored(self, builder: Builder, value: Value) -> Value:
        self._check_crossing(builder, value)
        return change_type(builder, self._held[value][0], value.type)

    def _check_crossing(self, builder: Builder, value: Value) -> None:
        if members(value.type) != [value.type]:
            message = f"a '{value.type}' can pass only between StableHLO ops and functions"
            raise CompileError(message, builder.loc)

    def _record(self, builder: Builder, old: Sequence[Value], new: Sequence[Value]) -> None:
        held = iter(changed(builder, new, held_types(list(old))))
        for value in old:
            self._held[value] = [next(held) for _ in members(value.type)]

    def _lower(self, builder: Builder, op: Operation) -> None:
        site = Site(self, builder, op)
        lowered = site.call(func.callee(op)) if op.name == "func.call" else self._by_rule(site)
        self._record(builder, op.results, [lowered] if isinstance(lowered, Value) else lowered)

    def _by_rule(self, site: Site) -> Value | Sequence[Value]:
        op = site.op
        found = _RULES.get(short_name(op))
        if found is None:
            raise op.error("is not supported here")
        for type in (t for value in (*op.operands, *op.results) for t in members(value.type)):
            check_supported(op, type, found.takes_dynamic_shapes)
        types = held_types(op.results)
        if types and not found.has_effects and all(t.is_static and 0 in t.shape for t in types):
            return [site.builder.value("tensor.empty", [], type) for type in types]
        return found.lower(site)

    def emit(self, builder: Builder, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self._record(builder, block.args, arguments)
        for op in block.ops[:-1]:
            here = Builder(builder.block, builder.anchor, op.loc)
            if op.name.startswith(_DIALECTS) or op.name == "func.call":
                self._lower(here, op)
                continue
            mapping = {v: self._restored(here, v) for v in outer_values(op) if v in self._held}
            copy = here.insert(op.clone(mapping))
            self.lower_inside(copy)
            self._record(here, op.results, copy.results)
        return [held for v in block.terminator.operands for held in self.held(builder, v)]

    def lower_inside(self, owner: Operation) -> None:
        rules = dict.fromkeys(("func.call", *(f"{name}*" for name in _DIALECTS)), self._supersede)
        rewrite_outermost(owner, {**rules, "func.func": self._lower_function})

    def _supersede(self, builder: Builder, op: Operation) -> bool:
        self._lower(builder, op)
        self._old_ops.append(op)
        return True

    def _lower_function(self, _: Builder, function: Operation) -> bool:
        written = func.signature(function)
        lower_signature(function, self._is_exposed(function))
        if func.is_external(function):
            return True
        signature, body = func.signature(function), function.body
        old = list(body.args)
        self._old_arguments += old
        new = [body.add_arg(type) for type in signature.inputs]
        for argument, source in zip(new, (v for v in old for _member in members(v.type))):
            argument.loc = source.loc
        self._record(Builder(body, body.first, function.loc), old, new)
        for end in (block.terminator for block in function.regions[0].blocks):
            if end.name in ("stablehlo.return", "mhlo.return"):  # JAX ends its comparators so.
                check.has_types(end, "its operands", end.operands, written.results)
                Builder.before(end).op("func.return", [end.operands])
                end.erase()
        self.lower_inside(function)
        for end in func.returns(function):
            site = Site(self, Builder.before(end), end)
            end.set_operands(changed(site.builder, site.operands, signature.results))
        return True

    def finish(self) -> None:
        for op in reversed(self._old_ops):
            self._hand_back(op.results)
            op.erase()
        self._hand_back(self._old_arguments)
        positions: dict[Block, list[int]] = {}
        for argument in self._old_arguments:
            positions.setdefault(argument.block, []).append(argument.index)
        for block, old in positions.items():
            block.erase_args(old)

    def _hand_back(self, values: Sequence[Value]) -> None:
        for value in values:
            for user, position in list(value.uses):
                user.set_operand(position, self._restored(Builder.before(user), value))


def _note_callers(error: CompileError, module: Operation) -> None:
    """JAX says where a function of its library is called, but not where the ops in it come from."""
    calls = {op.props["callee"]: op for op in reversed(module.walk()) if op.name == "func.call"}
    op = next((op for op in module.walk() if op.loc is error.location), None)
    while op is not None and op.loc is not None and not op.loc.origin:
        function = next((outer for outer in op.ancestors() if outer.name == "func.func"), None)
        op = calls.pop(function.props["sym_name"], None) if function else None
        if op is not None and op.loc is not None and op.loc.origin:
            error.notes.append(("within this call", op.loc))


def convert(module: Operation, entries: Collection[Operation]) -> None:
    conversion = Conversion(module, entries)
    try:
        jax_export.prepare(module)
        rewrite(module, RuleSet.union([composites.RULES, dynamic_calls.RULES, matrices.RULES]))
        conversion.lower_inside(module)
    except CompileError as error:
        _note_callers(error, module)
        raise
    conversion.finish()
