"""Turns globals into values: those that are stored to are passed along, and the rest are constants.

    func @f(%row) {                                func @f(%row, %cache) -> tensor<...> {
      %old = ml_program.global_load @cache    =>     %new = tensor.insert_slice %row into %cache
      %new = tensor.insert_slice %row into %old      return %new
      ml_program.global_store @cache = %new        }
    }

Calls, loops and branches carry the variables that they store to. An entry takes each as a donated
argument, so state is updated in place by the same analysis as any other tensor.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .. import ir
from ..analysis import calls
from ..dialects import cf, func, tensor
from ..dialects.ml_program import GLOBAL, LOAD, LOAD_CONST, STORE, global_of, initial_value
from ..ir import Block, Builder, Operation, Region, TensorType, Type, Value
from .stablehlo.types import change_type, held_as

_Values = dict[Operation, Value]  # What each variable holds at some point.

_SLICING = (("tensor.extract_slice", 0), ("tensor.insert_slice", 1))  # With the whole's position.


class Uses(NamedTuple):
    """The variables that an op or anything that it runs touches, and those that it stores to."""

    touched: dict[Operation, None]
    stored: dict[Operation, None]

    def include(self, other: Uses) -> None:
        self.touched.update(other.touched)
        self.stored.update(other.stored)


def pass_state(module: Operation, entries: Collection[Operation]) -> list[Uses]:
    """Returns for each entry the globals that are now its last arguments and results.

    No entry may be called by the program. The globals are taken out of the module.
    """
    _fold_constants(module)
    passing = _Passing(module)
    for function in func.functions(module):
        if function in passing.uses:
            passing.function(function, function in entries)
    for op in module.body.ops:
        if op.name == GLOBAL:
            op.erase()
    return [passing.uses.get(entry, Uses({}, {})) for entry in entries]


def _fold_constants(module: Operation) -> None:
    ops = module.walk()
    stored = dict.fromkeys(global_of(op) for op in ops if op.name == STORE)
    for variable in stored:
        if not (type := variable.props["type"]).is_static:
            raise variable.error(
                f"has the type '{type}', but state needs a static shape; give it its largest "
                "shape, and keep the length in another global"
            )
        initial_value(variable)
    for op in ops:
        if op.name in (LOAD, LOAD_CONST) and (variable := global_of(op)) not in stored:
            builder, value = Builder.before(op), initial_value(variable)
            constant = builder.value("arith.constant", [], value.type, value=value)
            is_exact = value.type is op.result.type
            op.replace_with(
                [constant if is_exact else tensor.cast(builder, constant, op.result.type)]
            )


def _held(variable: Operation) -> Type:
    """A counter is passed as a scalar, so it is written only as the call ends."""
    return held_as(variable.props["type"])


def _in_memory(variable: Operation) -> Type:
    type = _held(variable)
    return type if isinstance(type, TensorType) else TensorType((), type)


def _converted(builder: Builder, value: Value, type: Type) -> Value:
    """Undoes the conversions that led to `value` from that type, if there were any."""
    source = value
    while source.type is not type and (
        op := source.defined_by("tensor.bitcast", "tensor.from_elements")
    ):
        if op.name == "tensor.from_elements" and source.type.rank:
            break
        source = op.operands[0]
    return source if source.type is type else change_type(builder, value, type)


def _sink_bitcast(loaded: Value) -> None:
    """State is signless, and a bitcast copies. So slices are cut from, and put into, its source."""
    pending = [loaded]
    while pending:
        cast = (value := pending.pop()).defined_by("tensor.bitcast")
        if cast is None or (whole := cast.operands[0]).type.shape != value.type.shape:
            continue
        for user, position in list(value.uses):
            if user.name == "tensor.bitcast" and user.result.type is whole.type:
                user.result.replace_uses(whole)
            if (user.name, position) not in _SLICING:
                continue
            result = user.result
            written, element = result.type, whole.type.element
            if position == 1:
                part = user.operands[0]
                user.set_operand(
                    0, change_type(Builder.before(user), part, part.type.with_element(element))
                )
            user.set_operand(position, whole)
            result.type, uses = written.with_element(element), list(result.uses)
            pending.append(change_type(Builder.after(user), result, written))
            for reader, place in uses:
                reader.set_operand(place, pending[-1])


class _Passing:
    def __init__(self, module: Operation) -> None:
        self.uses: dict[Operation, Uses] = {}  # Only of the ops that have any.
        addressed = calls.addressed_functions(module)
        for group in calls.components(module):
            # Functions that call each other all take the same variables.
            shared = Uses({}, {})
            for function in group:
                shared.include(self._survey(function))
            if not shared.touched:
                continue
            self.uses.update(dict.fromkeys(group, shared))
            for function in group:
                if function in addressed:
                    raise function.error("uses state, so it cannot be called through a pointer")
                self._survey(function)  # Now with the calls within the group.
                self.uses[function] = shared

    def _survey(self, op: Operation) -> Uses:
        found = Uses({}, {})
        if op.name in (LOAD, STORE):
            found.touched[global_of(op)] = None
            found.stored.update(found.touched if op.name == STORE else {})
        elif op.name == "func.call":
            found = self.uses.get(func.callee(op), found)
        for block in (block for region in op.regions for block in region.blocks):
            for inner in block.ops:
                found.include(self._survey(inner))
        if found.touched and op.name != "func.func":
            self.uses[op] = found
        return found

    def function(self, function: Operation, is_entry: bool) -> None:
        touched, stored = self.uses[function]
        inputs, results = func.typed_arguments(function), func.typed_results(function)
        passed_as, body = _in_memory if is_entry else _held, function.body
        positions = {variable: i for i, variable in enumerate(stored, len(results))}
        start, arguments, values = Builder(body, body.first, function.loc), {}, {}
        for variable in touched:
            inputs.append((passed_as(variable), {}))
            argument = arguments[variable] = body.add_arg(passed_as(variable))
            argument.loc = variable.loc
            values[variable] = change_type(start, argument, _held(variable))
        func.set_signature(function, inputs, results + [(passed_as(v), {}) for v in stored])
        for end in self._region(function.regions[0], values, stored):
            for variable, position in positions.items():
                value, argument = end.operands[position], arguments[variable]
                if value.type is not argument.type:
                    boxed = Builder.before(end).value(
                        "tensor.insert", [value, argument], argument.type
                    )
                    end.set_operand(position, boxed)

    def _region(
        self, region: Region, outer: _Values, stored: Collection[Operation]
    ) -> list[Operation]:
        """Its terminators pass on the `stored` variables. Returns those that leave it."""
        exits = []
        for block in region.blocks:
            values = outer | ({} if block is region.blocks[0] else _taken(block, stored))
            for op in block.ops:
                if op in self.uses:
                    self._op(op, values)
            if stored:
                _pass_on(block.terminator, [values[variable] for variable in stored])
                exits += [] if block.successors else [block.terminator]
        return exits

    def _op(self, op: Operation, values: _Values) -> None:
        touched, stored = self.uses[op]
        if op.name == LOAD:
            loaded = _converted(Builder.before(op), values[global_of(op)], op.result.type)
            op.replace_with([loaded])
            _sink_bitcast(loaded)
            return
        if op.name == STORE:
            variable = global_of(op)
            values[variable] = _converted(Builder.before(op), op.operands[0], _held(variable))
            op.erase()
            return
        before = {variable: values[variable] for variable in touched}
        is_loop = op.has(ir.FOR_LOOP) or op.name == "scf.while"
        if op.name == "func.call":
            _append(op, list(before.values()))
            op.props.update(arg_attrs=None, res_attrs=None)
        elif is_loop:
            _append(op, [before[variable] for variable in stored])
        elif stored and not op.has(ir.RUNS_ONCE):
            name = next(iter(stored)).props["sym_name"]
            raise op.error(f"runs its body in no fixed order, so it cannot store to @{name}")
        for region in op.regions:
            if stored and not region.blocks:  # An `else` that is left out.
                Builder(region.append(Block()), None, op.loc).op(op.body.terminator.name)
            self._region(
                region, before | (_taken(region.blocks[0], stored) if is_loop else {}), stored
            )
        values.update({variable: op.add_result(_held(variable)) for variable in stored})


def _taken(block: Block, variables: Iterable[Operation]) -> _Values:
    return {variable: block.add_arg(_held(variable)) for variable in variables}


def _append(op: Operation, values: Sequence[Value]) -> None:
    """To its last group of operands."""
    *_, group = op.definition.operands
    op.set_group(group, [*op.group(group), *values])


def _pass_on(end: Operation, values: list[Value]) -> None:
    if not end.successors:
        _append(end, values)
        return
    passed = [[*cf.successor_operands(end, i), *values] for i in range(len(end.successors))]
    if end.name == "cf.switch":
        end.props["case_operand_segments"] = tuple(map(len, passed[1:]))
        passed = [passed[0], [value for case in passed[1:] for value in case]]
    for group, operands in zip(list(end.definition.operands)[-len(passed) :], passed):
        end.set_group(group, operands)
