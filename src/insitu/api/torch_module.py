"""`insitu.from_torch`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from .. import progress
from ..errors import InputError
from ..importers.torch import import_torch
from ..runtime.memory import Array
from .compiling import compile
from .dlpack import as_array
from .program import Program

if TYPE_CHECKING:
    from ..importers.torch.export import Exported
    from ..report import Profile


def from_torch(
    module: Any,
    example_inputs: Any,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Any,
) -> CompiledModule:
    """Compile a `torch.nn.Module` for inputs like the examples. Its weights become constants.

    Args:
        example_inputs: A tensor, a tuple of positional arguments or a mapping of keyword ones.
        example_kwargs: Keyword arguments beside positional ones.
        dynamic_shapes: The sizes that stay open, as `torch.export.export` takes them.
        options: Those of `insitu.compile`. `donate` counts the tensors among the inputs.
    """
    with progress.display():
        exported = exported_from(module, example_inputs, example_kwargs, dynamic_shapes)
        return CompiledModule(compile(exported.model, **options), exported)


def is_module(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("torch.nn"), "Module", ()))


def exported_from(module: Any, inputs: Any, kwargs: Any, dynamic_shapes: Any) -> Exported:
    progress.stage("Exporting from PyTorch")
    import_torch()
    from ..importers.torch.export import as_call, export

    return export(module, *as_call(inputs, kwargs), dynamic_shapes)


class CompiledModule:
    """Is called as the module was, and returns what it did. It records no gradients."""

    def __init__(self, program: Program, exported: Exported) -> None:
        self.program = program
        """The native code. It takes and returns the tensors alone, in order, as NumPy arrays."""
        self._inputs, self._outputs = inputs, outputs = exported.inputs, exported.outputs
        self._written = exported.written
        self._reads_strides = exported.reads_strides
        self._torch = import_torch()
        self._result_dtypes = [outputs.leaves[position] for position in outputs.tensors]
        self._result_dtypes += [inputs.leaves[inputs.tensors[i]] for i in self._written]
        places = set(inputs.tensors)
        self._fixed = [(i, leaf) for i, leaf in enumerate(inputs.leaves) if i not in places]

    def reset(self) -> None:
        """Give the state its initial values."""
        self.program.reset()

    def __repr__(self) -> str:
        return f"<insitu.CompiledModule {self.program.signature}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._tensors(args, kwargs)
        if self._written:
            self._require_writable(given)
        results = self.program(*map(self._array, given, count()))
        tensors = list(map(self._tensor, results, self._result_dtypes))
        if self._written:
            tensors = self._write_back(given, tensors)
        return self._outputs.filled(tensors)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """`Program.profile`, of a call with these arguments."""
        return self.program.profile(*map(self._array, self._tensors(args, kwargs), count()))

    def _require_writable(self, given: list[Any]) -> None:
        from ..importers.torch.tensors import overlap, span

        tensors = {i: x for i, x in enumerate(given) if isinstance(x, self._torch.Tensor)}
        for position in self._written:
            if position not in tensors:
                raise InputError(f"argument {position} is written to, so it has to be a tensor")
            for other in tensors.keys() - {position}:
                if overlap(span(tensors[position]), span(tensors[other])):
                    raise InputError(
                        f"argument {position} is written to, and overlaps argument {other}"
                    )

    def _write_back(self, given: list[Any], results: list[Any]) -> list[Any]:
        from ..importers.torch.tensors import overlap, span

        targets, first = [given[i] for i in self._written], len(self._outputs.tensors)
        # A donated argument may hold another result than its own new value.
        for i, result in enumerate(results):
            if any(j != i and overlap(span(result), span(x)) for j, x in enumerate(targets, first)):
                results[i] = result.clone()
        with self._torch.no_grad():
            for target, result in zip(targets, results[first:]):
                target.copy_(result)
        return results[:first]

    def _tensors(self, args: Any, kwargs: Any) -> list[Any]:
        try:
            leaves = self._inputs.tree.flatten_up_to((args, kwargs))
        except ValueError as error:
            raise InputError(f"the arguments are not arranged as the examples: {error}") from None
        for position, example in self._fixed:
            if type(given := leaves[position]) is not type(example) or given != example:
                raise InputError(f"the module was compiled for {example!r}, but got {given!r}")
        return [leaves[place] for place in self._inputs.tensors]

    def _array(self, value: Any, position: int) -> Any:
        if not isinstance(value, self._torch.Tensor):
            return value
        if not value.is_cpu or value.layout is not self._torch.strided:
            raise InputError(f"expected a dense tensor on the CPU, but got a {value.type()}")
        if self._reads_strides and (value.storage_offset() or not value.is_contiguous()):
            raise InputError(
                f"the module uses as_strided, so argument {position} has to be contiguous, and at "
                "the start of its storage"
            )
        return as_array(value, f"argument {position}")

    def _tensor(self, array: Array, dtype: Any) -> Any:
        if array.dtype.type.__module__ != "numpy":  # PyTorch takes none of ml_dtypes.
            array = array.view(f"i{array.itemsize}")
        tensor = self._torch.from_numpy(array)
        return tensor if tensor.dtype is dtype else tensor.view(dtype)
