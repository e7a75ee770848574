"""From a module to an `ExportedProgram` that takes and returns tensors alone."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from ...errors import CompileError, InputError
from . import import_torch
from .hidden_state import HiddenState
from .interface import Interface, keys_of, leaf_names
from .program import TorchProgram
from .size_one import wrong_at_one
from .tracing import export_flat, tracing, wrapper_of
from .walk import calls

torch = import_torch()
pytree = import_module("torch.utils._pytree")

_PLAIN = (type(None), bool, int, float, str)
_SYMBOLIC = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


class Structure(NamedTuple):
    """Nested containers of tensors and plain values."""

    tree: Any
    leaves: list[Any]  # The plain values, and its dtype in the place of each tensor.
    tensors: list[int]  # The places of the tensors.
    numbers: list[int]  # Those of them that stand for a Python number.

    def filled(self, tensors: Any) -> Any:
        leaves = list(self.leaves)
        for position, tensor in zip(self.tensors, tensors, strict=True):
            leaves[position] = tensor
        for position in self.numbers:
            leaves[position] = leaves[position].item()
        return self.tree.unflatten(leaves)


class Exported(NamedTuple):
    """`model` takes the tensors of `inputs`, which is `(args, kwargs)`, and returns `outputs`'."""

    model: TorchProgram
    inputs: Structure
    outputs: Structure
    written: list[int]  # The tensors among the inputs whose new values follow the outputs.
    reads_strides: bool  # Whether the order of an input's elements in memory matters.


def as_call(example_inputs: Any, example_kwargs: Mapping[str, Any] | None) -> tuple[Any, Any]:
    keywords = dict(example_kwargs or {})
    if isinstance(example_inputs, Mapping):
        example_inputs, keywords = (), {**example_inputs, **keywords}
    args = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    return tuple(args), dict(sorted(keywords.items()))


def export(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any = None
) -> Exported:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    name = type(module).__name__
    inputs, tensors = _split((args, kwargs), "an example input")
    # `torch.export` would take a tensor that is given twice for one input.
    examples = tuple(t.detach().clone(memory_format=torch.contiguous_format) for t in tensors)
    arguments = _by_name(module, *inputs.filled(examples))
    leaves, tree = pytree.tree_flatten(arguments)
    paths = dict(zip(map(id, leaves), leaf_names(tree)))
    names = [paths[id(example)] for example in examples]
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # A `ShapesCollection` or `AdditionalInputs`.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    axes = dict(_open_axes(arguments, dynamic_shapes, "dynamic_shapes"))
    specs = [axes.get(id(example)) for example in examples]
    hidden, returned = HiddenState(module), list[Structure]()

    def function(buffers: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
        args, kwargs = inputs.filled(tensors)
        with hidden.followed(buffers):
            numbers = returned[0].numbers if returned else ()
            structure, results = _split(module(*args, **kwargs), f"a result of {name}", numbers)
            returned.append(structure)
            return tuple(hidden.apart(results))

    while hidden.needs_tracing:
        held = hidden.lifted()
        with tracing(name, names), hidden.preserved():
            program, buffers = export_flat(function, held, examples, specs, module)
    outputs, dims = returned[-1], _dims(program, specs)
    result_names = list(map(leaf_names(outputs.tree).__getitem__, outputs.tensors))
    is_training = any(part.training for part in module.modules())
    hint = "; call .eval() on the module first" if is_training else ""
    sizes = {symbol.name: dim.__name__ for symbol, dim in dims.items()}
    model = TorchProgram(program, Interface(name, names, result_names, sizes, buffers, (), hint))
    if fixed := set(sizes.values()) - {
        dim.__name__ for dim in _dims(model.program, specs).values()
    }:
        raise CompileError(f"{name} has an op for which PyTorch fixes the size '{min(fixed)}'")
    signature = model.program.graph_signature
    written = list(map(signature.user_inputs.index, signature.user_inputs_to_mutate.values()))
    if not (outputs.tensors or written or model.initial):
        raise InputError(f"{name} returns no tensor")
    model.least = {symbol: dim.min for symbol, dim in dims.items() if dim.min > 1}
    with tracing(name, names):
        wrapper = wrapper_of(function, [tensor for _, tensor in held], module)
        for symbol in list(wrong_at_one(wrapper, model, examples)):
            if symbol in dims and dims[symbol].min == 1:
                raise CompileError(
                    f"{name} takes another path when '{sizes[symbol.name]}' is 1, which "
                    "torch.export does not trace; give it min=2, and compile that size by itself"
                )
            model.least[symbol] = 2
    reads_strides = any("as_strided" in str(node.target) for node in calls(program.graph_module))
    if reads_strides and not all(tensor.is_contiguous() for tensor in tensors):
        raise InputError(f"{name} uses as_strided, so its inputs have to be contiguous")
    return Exported(model, inputs, outputs, written, reads_strides)


def _split(value: Any, what: str, numbers: Sequence[int] = ()) -> tuple[Structure, list[Any]]:
    leaves, tree = pytree.tree_flatten(value)
    numbers = [i for i, leaf in enumerate(leaves) if type(leaf) in _SYMBOLIC or i in numbers]
    for i in numbers:
        leaves[i] = torch.scalar_tensor(
            leaves[i], dtype=_SYMBOLIC.get(type(leaves[i]), torch.float64)
        )
    for leaf in leaves:
        if not isinstance(leaf, (torch.Tensor, *_PLAIN)):
            raise InputError(
                f"{what} is of type {type(leaf).__name__}; only tensors, numbers, strings, None "
                "and containers that torch.utils._pytree knows are supported"
            )
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    plain = [leaf.dtype if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    return Structure(tree, plain, places, numbers), [leaves[i] for i in places]


def _by_name(module: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments, in the order of the parameters of `forward`."""
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise InputError(f"the examples do not fit {type(module).__name__}: {error}") from None
    found: dict[str, Any] = {}
    for name, value in bound.items():
        is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        found |= value if is_rest else {name: value}
    return found


def _open_axes(value: Any, spec: Any, where: str) -> Iterator[tuple[int, Any]]:
    """What `dynamic_shapes` says of each tensor, by its `id`."""
    if spec is None:
        return
    if isinstance(value, torch.Tensor):
        yield id(value), spec
        return
    if isinstance(value, _PLAIN):
        raise InputError(f"{where} opens the plain value {value!r}; pass that as a tensor")
    children, tree = pytree.tree_flatten(value, is_leaf=lambda each: each is not value)
    keys = list(map(str, keys_of(tree)))
    if isinstance(spec, Mapping) and set(map(str, spec)) <= set(keys):
        specs = list(map({str(key): each for key, each in spec.items()}.get, keys))
    elif isinstance(spec, tuple | list) and len(spec) == len(keys):
        specs = list(spec)
    else:
        raise InputError(f"{where} has to have an entry for each of: {', '.join(keys)}")
    for key, child, own in zip(keys, children, specs):
        yield from _open_axes(child, own, f"{where}[{key!r}]")


def _dims(program: Any, specs: Sequence[Any]) -> dict[Any, Any]:
    """The `Dim`s that the user has named, by their symbols."""
    nodes = program.graph.find_nodes(op="placeholder")
    found: dict[Any, Any] = {}
    for node, spec in zip(nodes[len(nodes) - len(specs) :], specs):
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            size, root = node.meta["val"].shape[axis], getattr(dim, "root", dim)
            if isinstance(size, torch.SymInt) and isinstance(root, torch.export.Dim):
                found |= dict.fromkeys(size.node.expr.free_symbols, root)
    return found
