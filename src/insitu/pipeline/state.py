"""A program's state: the entries' last arguments, which lie side by side in one block of memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .. import ir
from ..backend.codegen.constants import bytes_in_memory
from ..backend.lowered import Entry, StateLayout, Variable
from ..dialects import func
from ..dialects.insitu import STATE
from ..dialects.ml_program import GLOBAL, initial_value
from ..ir import DenseAttr, FloatAttr, FunctionType, IntegerAttr, Operation, TensorType
from ..lowering.index_width import narrowed
from .entries import copy_called_entries, keep_only


class ProgramState:
    """Making one turns the module's globals into arguments. Entries keep their order throughout."""

    def __init__(self, module: Operation, entries: Sequence[Operation]) -> None:
        # For each entry, the globals that it touches, and those that it stores to.
        self._uses: Sequence[tuple[Collection[Operation], ...]] = [((), ())] * len(entries)
        if any(op.name == GLOBAL for op in module.body.ops):
            from ..importers.ml_program import pass_state

            copy_called_entries(module, entries)
            keep_only(module, entries)
            self._uses = pass_state(module, entries)

    def written_signatures(self, entries: Sequence[Operation]) -> list[FunctionType]:
        """Without the state."""
        return [
            FunctionType(_but_last(type.inputs, len(touched)), _but_last(type.results, len(stored)))
            for type, (touched, stored) in zip(map(func.signature, entries), self._uses)
        ]

    def donate(self, entries: Sequence[Operation]) -> None:
        """Each variable that an entry stores to has to be left where it was."""
        for entry, (touched, stored) in zip(entries, self._uses):
            inputs, results = func.typed_arguments(entry), func.typed_results(entry)
            returned = {
                variable: i for i, variable in enumerate(stored, len(results) - len(stored))
            }
            for position, variable in enumerate(touched, len(inputs) - len(touched)):
                marks: func.Attributes = {STATE: ir.StringAttr(variable.props["sym_name"])}
                if variable in returned:
                    marks["bufferization.writable"] = ir.TRUE
                    marks["tf.aliasing_output"] = IntegerAttr(returned[variable], ir.I32)
                inputs[position] = inputs[position][0], marks
            func.set_signature(entry, inputs, results)

    def place(
        self, entries: Sequence[Entry], bits: int, alignment: int
    ) -> tuple[list[Entry], StateLayout]:
        """The most aligned variables come first, so there is no padding between any."""
        found = {op: _variable(op, bits) for touched, _ in self._uses for op in touched}
        end, placed = 0, {}
        for op in sorted(found, key=lambda op: -min(found[op].size & -found[op].size, alignment)):
            placed[op], end = found[op]._replace(offset=end), end + found[op].size
        size = max(end + -end % alignment, alignment) if placed else 0
        return [
            entry._replace(state=tuple(placed[op].offset for op in touched))
            for entry, (touched, _) in zip(entries, self._uses)
        ], StateLayout(tuple(placed.values()), size)


def _but_last(types: Sequence[ir.Type], count: int) -> Sequence[ir.Type]:
    return types[: len(types) - count]


def _variable(op: Operation, bits: int) -> Variable:
    value = initial_value(op)
    if isinstance(value, IntegerAttr):
        value = DenseAttr.from_values([value.value], TensorType((), value.type))
    elif isinstance(value, FloatAttr):
        value = DenseAttr.from_bits([value.bits], TensorType((), value.type))
    elif isinstance(value, ir.DenseResourceAttr):
        # Its memory is the model's, which the source framework updates when it runs.
        try:
            value = DenseAttr(bytes(value.data), value.type)
        except ValueError as error:
            raise op.error(f"cannot be compiled: it uses {error}") from None
    value = narrowed(op, value, bits)
    assert isinstance(value, DenseAttr)
    if isinstance(element := value.type.element, ir.IntegerType):
        element = ir.IntegerType(element.width)  # Inside a program, integers are signless.
    size = value.type.element_count * ir.byte_size(element)
    if size >> bits - 2:
        raise op.error(f"takes {size} bytes, which is too many for this target")
    initial = bytes_in_memory(value, element)
    return Variable(op.props["sym_name"], op.props["type"], 0, size, initial, op.loc)
