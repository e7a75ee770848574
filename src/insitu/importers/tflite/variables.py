"""What a model keeps between calls: variable tensors, and the resources that handles name."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ... import limits
from ...dialects import ml_program
from ...interpret.values import Array as NumPy
from ...ir import Builder, DenseAttr, Operation, TensorType, TypedAttr, byte_size
from ..arrays import Array
from ..arrays.elements import element_of as element_of_dtype
from ..arrays.folding import Folding
from .constants import element_of
from .schema import Tensor


class Handle(NamedTuple):
    """A resource. Which one an op reads is always known at compile time."""

    container: str
    name: str


class Variables:
    """Each becomes a global of the module, which all entries share."""

    def __init__(self, module: Operation) -> None:
        self._module = module
        self._globals: dict[Hashable, Operation] = {}
        self._users: set[Operation] = set()
        self.initial: dict[Hashable, NumPy] = {}

    def are_used_by(self, builder: Folding) -> bool:
        """So far, by the function that it builds."""
        return builder.function in self._users

    def declare(self, builder: Folding, key: Hashable, tensor: Tensor) -> None:
        """Unless it is known. As in TFLite Micro, only int8 starts at its zero point."""
        if key not in self._globals:
            type = TensorType(tensor.shape, element_of(tensor))
            if type.element_count * byte_size(type.element) > limits.REPEATED_BYTES:
                raise builder.source.error(f"has a variable of over {limits.REPEATED_BYTES} bytes")
            zeros = tensor.zeros.astype("i1").tolist() if tensor.type == "int8" else []
            self._create(builder, key, DenseAttr.from_values(zeros[:1] or [0], type))

    def initialize(self, builder: Folding, key: Hashable, start: NumPy) -> None:
        value = builder.attribute(start, TensorType(start.shape, element_of_dtype(start.dtype)))
        self.initial[key] = start
        if key not in self._globals:
            self._create(builder, key, value)
        elif (props := self._globals[key].props)["type"] is value.type:
            props["value"] = value
        else:
            raise builder.source.error(f"stores a '{value.type}' in a '{props['type']}'")

    def _create(self, builder: Folding, key: Hashable, value: TypedAttr) -> None:
        self._globals[key] = Builder(self._module.body, builder.function, builder.loc).op(
            ml_program.GLOBAL,
            sym_name=f"tflite.variable{len(self._globals)}",
            type=value.type,
            is_mutable=True,
            value=value,
            sym_visibility="private",
        )

    def load(self, builder: Folding, key: Hashable) -> Array:
        props = self._globals[key].props
        symbol = {"global": props["sym_name"]}
        self._users.add(builder.function)
        return builder.wrap(builder.value(ml_program.LOAD, [], props["type"], **symbol))

    def store(self, builder: Folding, key: Hashable, x: Array) -> None:
        props = self._globals[key].props
        if x.element is not props["type"].element:
            raise builder.source.error(f"stores '{x.element}' in a '{props['type']}'")
        value = x.reshape(props["type"].shape).value
        self._users.add(builder.function)
        builder.op(ml_program.STORE, [value], **{"global": props["sym_name"]})
