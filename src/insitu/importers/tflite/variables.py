"""What a model keeps between calls: variable tensors, and the resources that handles name."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ...dialects import ml_program
from ...interpret.values import Array as NumPy
from ...ir import Builder, DenseAttr, Operation, TensorType
from ..arrays import Array
from ..arrays.folding import Folding


class Handle(NamedTuple):
    """A resource. Which one an op reads is always known at compile time."""

    container: str
    name: str


class Variables:
    """Each becomes a global of the module, which all entries share."""

    def __init__(self, module: Operation) -> None:
        self._module = module
        self._globals: dict[Hashable, Operation] = {}
        self.initial: dict[Hashable, NumPy] = {}

    def type_of(self, key: Hashable) -> TensorType | None:
        return self._globals[key].props["type"] if key in self._globals else None

    def declare(self, builder: Folding, key: Hashable, type: TensorType, fill: int = 0) -> None:
        if key in self._globals:
            return
        if (start := self.initial.get(key)) is None:
            value = DenseAttr.from_values([fill], type)
        else:
            type = type.with_shape(start.shape)
            value = builder.attribute(np.ascontiguousarray(start).reshape(start.shape), type)
        self._globals[key] = Builder(self._module.body, builder.function, builder.loc).op(
            ml_program.GLOBAL,
            sym_name=f"tflite.variable{len(self._globals)}",
            type=type,
            is_mutable=True,
            value=value,
            sym_visibility="private",
        )

    def load(self, builder: Folding, key: Hashable) -> Array:
        props = self._globals[key].props
        symbol = {"global": props["sym_name"]}
        return builder.wrap(builder.value(ml_program.LOAD, [], props["type"], **symbol))

    def store(self, builder: Folding, key: Hashable, x: Array) -> None:
        props = self._globals[key].props
        if x.element is not props["type"].element:
            raise builder.source.error(f"stores '{x.element}' in a '{props['type']}'")
        value = x.reshape(props["type"].shape).value
        builder.op(ml_program.STORE, [value], **{"global": props["sym_name"]})
