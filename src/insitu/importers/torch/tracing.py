"""Calls `torch.export` and its decompositions."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from ...errors import CompileError, Graph, InsituError, Node
from . import import_torch
from .interface import with_names
from .origins import WRAPPED, last_frame
from .table import DECOMPOSED
from .walk import names_of, rule_for

torch = import_torch()

Function = Callable[[Sequence[Any], Sequence[Any]], tuple[Any, ...]]  # Of buffers and inputs.

_ON_DATA = (
    "Python's control flow, or a size, depends on a tensor's value; use torch.cond or "
    "torch.while_loop, or state what holds of a size with torch._check"
)
_ADVICE = "\n\nThe error above occurred when calling torch.export.export"


@contextmanager
def tracing(name: str, inputs: Sequence[str] = ()) -> Iterator[None]:
    """PyTorch's errors become ours, at the user's line and with the names of the `inputs`."""
    with torch.no_grad(), warnings.catch_warnings(), _recurrence_by_shape():
        # PyTorch warns of its own insides, and of the weight lists of its recurrent layers.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
        try:
            yield
        except InsituError as error:
            error.args = (error.message,)  # PyTorch adds advice on its own functions.
            raise
        except Exception as error:
            reason = with_names(str(error).strip().partition(_ADVICE)[0], inputs)
            if "expected compiled_fn to be GraphModule" in reason:
                reason = "it updates a tensor that shares its storage with another; clone one"
            if type(error).__name__ == "GuardOnDataDependentSymNode":
                reason = _ON_DATA
            file, line, code = last_frame("".join(traceback.format_tb(error.__traceback__)))
            place = Graph(name).locate(Node("forward", None, None, file, line, code))
            message = f"torch.export cannot trace {name}: {reason}"
            raise CompileError(message, place if file else None) from error


@contextmanager
def _recurrence_by_shape() -> Iterator[None]:
    """PyTorch finds a recurrent layer's shapes by running each step, which fixes their number."""
    key, aten = torch._C.DispatchKey.CompositeImplicitAutograd, torch.ops.aten
    ops = [each.input for each in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)]
    table = import_module("torch._decomp").decomposition_table
    kernels = {op: table[op] for op in ops if op in table and key in op.py_kernels}

    def install(chosen: dict[Any, Any]) -> None:
        for op, kernel in chosen.items():
            op.py_kernels[key] = table[op] = kernel
            op._dispatch_cache.clear()

    install({op: partial(_recurrent_results, kernel) for op, kernel in kernels.items()})
    try:
        yield
    finally:
        install(kernels)


def _recurrent_results(kernel: Any, x: Any, start: Any, *rest: Any) -> Any:
    is_recorded = import_module("torch.fx.experimental.proxy_tensor").get_proxy_mode() is not None
    if is_recorded or not isinstance(x, torch._subclasses.FakeTensor):
        return kernel(x, start, *rest)
    *_, is_bidirectional, is_batch_first = rest
    states = [start] if isinstance(start, torch.Tensor) else start
    features = states[0].shape[-1] * (1 + is_bidirectional)
    by_time = x.transpose(0, 1) if is_batch_first else x
    outputs = x.new_empty([*by_time.shape[:2], features])
    ends = (state.new_empty(state.shape) for state in states)
    return outputs.transpose(0, 1) if is_batch_first else outputs, *ends


def wrapper_of(function: Function, held: Sequence[Any], module: Any = None) -> Any:
    """A module that has `held` as its buffers, and holds the user's `module` if there is one."""
    keys = [f"insitu_held_{i}" for i in range(len(held))]

    def forward(self: Any, *insitu_inputs: Any) -> tuple[Any, ...]:
        return function([getattr(self, key) for key in keys], insitu_inputs)

    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": forward})()
    setattr(wrapper, WRAPPED, module)
    for key, tensor in zip(keys, held):
        is_plain = type(tensor := tensor.detach()) is torch.Tensor and tensor.is_cpu
        # PyTorch cannot update one of several views of a storage, even if they are disjoint.
        is_part = is_plain and tensor.untyped_storage().nbytes() > tensor.nbytes
        wrapper.register_buffer(key, torch.from_dlpack(tensor) if is_part else tensor)
    return wrapper


def export_flat(
    function: Function,
    held: Sequence[tuple[str, Any]],
    examples: Sequence[Any],
    shapes: Sequence[Any],
    module: Any = None,
) -> tuple[Any, dict[str, str]]:
    """Gives the program, and the names in `held` by those that it has for them."""
    wrapper = wrapper_of(function, [tensor for _, tensor in held], module)
    open_sizes = (tuple(shapes),) if any(shapes) else None
    program = torch.export.export(wrapper, tuple(examples), dynamic_shapes=open_sizes, strict=False)
    return program, dict(zip(wrapper._buffers, (name for name, _ in held)))


def decompose(program: Any) -> Any:
    """Into ops that have no effects, and that have rules where possible."""
    table = torch.export.default_decompositions().materialize()
    for op, function in import_module("torch._decomp").decomposition_table.items():
        name, overload = names_of(op)
        if name in DECOMPOSED or f"{name}.{overload}" in DECOMPOSED:
            table[op] = function
    with _without_python_kernels(op for op in table if rule_for(op)):
        return program.run_decompositions({op: f for op, f in table.items() if not rule_for(op)})


@contextmanager
def _without_python_kernels(ops: Iterable[Any]) -> Iterator[None]:
    """PyTorch enters some decompositions as kernels, which run whatever the table says."""
    key = torch._C.DispatchKey.Autograd
    kernels = {op: op.py_kernels.pop(key) for op in ops if key in op.py_kernels}
    try:
        for op in kernels:
            op._dispatch_cache.clear()
        yield
    finally:
        for op, kernel in kernels.items():
            op.py_impl(key)(kernel)
