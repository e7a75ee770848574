"""What callers know an entry's arguments, results and open sizes by."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..analysis.indices import Dim
from ..analysis.indices.arguments import axis_names, size_bounds
from ..backend.lowered import Names, OpenSize
from ..dialects import func
from ..importers.names import stated_name, stated_quantization
from ..ir import Attribute, FunctionType, Operation


def names_of(entry: Operation, signature: FunctionType) -> Names:
    """`signature` is the one that its callers know."""
    bounds = size_bounds(entry)
    sizes = {
        Dim(position, axis): OpenSize(name, bounds.get(name))
        for position in range(len(signature.inputs))
        for axis, name in enumerate(axis_names(entry, position))
        if name
    }
    inputs = func.argument_attributes(entry)[: len(signature.inputs)]
    outputs = func.result_attributes(entry)[: len(signature.results)]
    names = _distinct("arg", inputs), _distinct("result", outputs)
    return Names(*names, sizes, _quantized(inputs), _quantized(outputs))


def _quantized(attributes: Sequence[Mapping[str, Attribute]]) -> dict[int, tuple[float, int]]:
    stated = map(stated_quantization, attributes)
    return {position: each for position, each in enumerate(stated) if each}


def _distinct(stem: str, attributes: Sequence[Mapping[str, Attribute]]) -> tuple[str, ...]:
    """One that has no name, or an earlier one's, is named by its position."""
    stated, found = list(map(stated_name, attributes)), dict[str, None]()
    taken = set(stated)
    for position, name in enumerate(stated):
        if name is None or name in found:
            name = f"{stem}{position}"
            while name in taken:
                name += "_"
        found[name] = None
    return tuple(found)
