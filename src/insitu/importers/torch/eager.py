"""The `Model` of a `.pt2` file, which `insitu verify` can also run on real tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ..model import Runtime
from . import import_torch
from .archive import read_archive
from .interface import Interface
from .program import TorchProgram
from .tracing import Function

torch = import_torch()


class SavedProgram(TorchProgram):
    """`replay` calls the file's ops, on the tensors named `targets` and inputs like `examples`."""

    def __init__(
        self,
        program: Any,
        interface: Interface,
        replay: Function,
        targets: Sequence[str],
        examples: Sequence[Any],
    ) -> None:
        super().__init__(program, interface)
        self._replay, self._targets, self._examples = replay, targets, examples

    def runtime(self) -> Runtime:
        tensors = read_archive(self.name).tensors  # Its own, since calls update them.
        return Runtime("eager PyTorch", lambda _, arrays: self._run(tensors, arrays))

    def _run(self, tensors: Mapping[str, Any], arrays: Sequence[Any]) -> list[Any]:
        """Gives what the entry does: the results, and then the inputs that it writes to."""
        given, signature = list(map(_like, self._examples, arrays)), self.program.graph_signature
        with torch.no_grad():
            results = self._replay([tensors[target] for target in self._targets], given)
        specs = [spec for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"]
        found = [
            result
            for spec, result in zip(specs, results, strict=True)
            if type(spec.arg).__name__ != "ConstantArgument"
        ]
        by_name = dict(zip(signature.user_inputs, given))
        found += [by_name[name] for name in signature.user_inputs_to_mutate.values()]
        return list(map(_array, found))


def _like(example: Any, array: Any) -> Any:
    """The graph's views rely on the order in which the example's axes lie in memory."""
    if not isinstance(example, torch.Tensor):
        return int(array)
    bits = array.view(np.int16) if example.dtype is torch.bfloat16 else array
    tensor = torch.empty_permuted(array.shape, example.dim_order(), dtype=example.dtype)
    return tensor.copy_(torch.from_numpy(bits).view(example.dtype))


def _array(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.dtype is torch.bfloat16:
        return value.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return value.numpy(force=True)
