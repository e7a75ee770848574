"""What a rule has to work with while it rewrites one op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..dialects.common.slices import Index
from ..ir import BaseMemRefType, Builder, Operation, Type, Value
from ..ir.definition import definition_of
from ..provenance import Purpose, with_purpose
from .constants import ConstantPool
from .copies import layouts


@dataclass(slots=True)
class Site:
    """`operands` has a buffer for each tensor. One that the op updates is safe to write."""

    builder: Builder
    operands: list[Value]
    constants: ConstantPool
    old: dict[int, Value]  # For a separable update in a new buffer: the contents.
    in_position: bool  # An update's source already lies where it is to be copied.
    _types: Mapping[Value, BaseMemRefType]
    _alignment: int | None

    def type_of(self, result: Value) -> BaseMemRefType:
        return self._types[result]

    def allocate(
        self, result: Value, shape: Sequence[Index], purpose: Purpose | None = None
    ) -> Value:
        """The new buffer for a result."""
        buffer = layouts.allocate(self.builder, self._types[result], shape, self._alignment)
        if purpose is not None and buffer.op is not None:
            buffer.op.loc = with_purpose(buffer.op.loc, purpose)
        return buffer

    def allocate_like(self, result: Value, buffer: Value) -> Value:
        return layouts.allocate_like(self.builder, buffer, self._types[result], self._alignment)

    def sizes(self, buffer: Value) -> list[Index]:
        return layouts.sizes(self.builder, buffer)

    def copy(self, source: Value, target: Value) -> None:
        self.builder.op("memref.copy", [source, target])

    def repeat(self, op: Operation, types: Sequence[Type], name: str | None = None) -> Operation:
        """The same op, or its namesake with the same operands and properties, on the buffers."""
        definition = op.definition if name is None else definition_of(name)
        regions = [region.take() for region in op.regions]
        props = definition.defaults | op.props
        copy = Operation(
            definition, list(self.operands), types, props, op.loc, regions, (), op.segments
        )
        copy.attrs = dict(op.attrs)
        return self.builder.insert(copy)
