"""The names and bounds of the open sizes of a function's arguments.

    func.func @f(%x: tensor<?x8xf32> {insitu.dims = ["batch", ""]})
        attributes {insitu.bounds = {batch = array<i64: 1, 64>}}

They are facts once the function is marked `CHECKED`, and starts by asserting them. Those assertions
read the sizes with `dim` ops that are marked `GIVEN`, of which nothing is assumed.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ... import ir
from ...dialects import func
from ...ir import Operation, TensorType, Value
from ...ir.loops import Extent

DIMS, BOUNDS = "insitu.dims", "insitu.bounds"
CHECKED, GIVEN = "insitu.sizes_checked", "insitu.given"

Bounds = tuple[int, int]  # Both are included.


def axis_names(function: Operation, position: int) -> list[str]:
    """One for each axis of an argument. It is empty if the axis is static or has no name."""
    shape = getattr(func.signature(function).inputs[position], "shape", None) or ()
    attributes = function.props["arg_attrs"]
    if not attributes or (listed := attributes[position].get(DIMS)) is None:
        return [""] * len(shape)
    entries = listed.values if isinstance(listed, ir.ArrayAttr) else [listed] * (len(shape) + 1)
    names = [entry.value for entry in entries if isinstance(entry, ir.StringAttr)]
    if not len(names) == len(entries) == len(shape):
        raise function.error(f"needs a string for each axis in '{DIMS}' of argument {position}")
    return [name if size is None else "" for name, size in zip(names, shape)]


def name_axes(function: Operation, names: Mapping[int, Sequence[str]]) -> None:
    """By the position of the argument."""
    attributes = list(func.argument_attributes(function))
    for position, own in names.items():
        listed = ir.ArrayAttr(tuple(map(ir.StringAttr, own)))
        attributes[position] = {**attributes[position], DIMS: listed}
    function.props["arg_attrs"] = tuple(attributes)


def size_bounds(function: Operation) -> dict[str, Bounds]:
    stated, found = function.attrs.get(BOUNDS), {}
    function.require(stated is None or isinstance(stated, ir.DictAttr), f"has a bad '{BOUNDS}'")
    for name, pair in stated.items if isinstance(stated, ir.DictAttr) else ():
        ends = list(pair.values) if isinstance(pair, ir.DenseArrayAttr) else []
        if list(map(type, ends)) != [int, int] or not 0 <= ends[0] <= ends[1]:
            raise function.error(f"needs 'array<i64: least, most>' for '{name}' in '{BOUNDS}'")
        found[name] = int(ends[0]), int(ends[1])
    return found


def bound_sizes(function: Operation, bounds: Mapping[str, Bounds]) -> None:
    pairs = {name: ir.DenseArrayAttr(ir.I64, ends) for name, ends in bounds.items()}
    function.attrs.pop(BOUNDS, None)
    if pairs:
        function.attrs[BOUNDS] = ir.DictAttr(pairs)


def _checked_name(shaped: Value, axis: int) -> tuple[Operation, str] | None:
    function = func.function_taking(shaped)
    if function is None or CHECKED not in function.attrs or not isinstance(shaped.type, TensorType):
        return None
    name = axis_names(function, shaped.index)[axis]
    return (function, name) if name else None


def first_of_name(shaped: Value, axis: int) -> Extent | None:
    """The axis that stands for this one, if that is an earlier one."""
    if (found := _checked_name(shaped, axis)) is None:
        return None
    function, name = found
    for argument in function.body.args[: shaped.index + 1]:
        if isinstance(argument.type, TensorType):
            names = axis_names(function, argument.index)
            if name in names:
                first = Extent(argument, names.index(name))
                return None if first == (shaped, axis) else first
    return None


def checked_bounds(shaped: Value, axis: int) -> Bounds | None:
    found = _checked_name(shaped, axis)
    return found and size_bounds(found[0]).get(found[1])
