"""Read-only globals for tensor constants, one for each distinct value."""

from __future__ import annotations

from collections import Counter

from ..ir import Attribute, Builder, MemRefType, Operation, Value
from ..ir.symbols import unique_name


class ConstantPool:
    def __init__(self, module: Operation, alignment: int | None) -> None:
        self._module = module
        self._alignment = alignment
        self._stems: Counter[str] = Counter()
        self._names: dict[tuple[Attribute, MemRefType], str] = {
            (op.props["initial_value"], op.props["type"]): op.props["sym_name"]
            for op in module.body.ops
            if op.name == "memref.global" and op.props["constant"]
        }

    def buffer(self, builder: Builder, value: Attribute, type: MemRefType) -> Value:
        if (value, type) not in self._names:
            stem = "__constant_" + "x".join(map(str, type.shape)) + f"x{type.element}"
            name = unique_name(self._module, stem, max(self._stems[stem] - 1, 0))
            self._stems[stem] += 1
            self._names[value, type] = name
            Builder(self._module.body, self._module.body.first, builder.loc).op(
                "memref.global",
                sym_name=name,
                sym_visibility="private",
                type=type,
                initial_value=value,
                constant=True,
                alignment=self._alignment,
            )
        return builder.value("memref.get_global", (), type, name=self._names[value, type])
