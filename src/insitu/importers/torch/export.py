"""From a module to an `ExportedProgram` that takes and returns tensors alone."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from ...errors import InputError
from . import import_torch
from .origins import WRAPPED
from .program import TorchProgram, path_name, result_names, tracing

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
    paths = {id(leaf): path for path, leaf in pytree.tree_flatten_with_path(arguments)[0]}
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # A `ShapesCollection` or `AdditionalInputs`.
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    axes = dict(_open_axes(arguments, dynamic_shapes, "dynamic_shapes"))
    specs = tuple(axes.get(id(example)) for example in examples)
    outputs: list[tuple[Structure, list[str]]] = []

    def forward(_: Any, *tensors: Any) -> tuple[Any, ...]:
        args, kwargs = inputs.filled(tensors)
        returned = module(*args, **kwargs)
        structure, results = _split(returned, f"a result of {name}")
        names = result_names(returned)
        outputs.append((structure, [names[place] for place in structure.tensors]))
        return tuple(results)

    wrapper = type("Wrapper", (torch.nn.Module,), {"forward": forward})()
    setattr(wrapper, WRAPPED, module)
    with tracing(name):
        shapes = (specs,) if any(specs) else None
        program = torch.export.export(wrapper, examples, dynamic_shapes=shapes, strict=False)
    is_training = any(part.training for part in module.modules())
    hint = "; call .eval() on the module first" if is_training else ""
    structure, names = outputs[-1]
    input_names = [path_name(paths[id(example)]) for example in examples]
    model = TorchProgram(program, name, input_names, names, _size_names(program, specs), hint)
    if not (structure.tensors or model.written_inputs or model.initial):
        raise InputError(f"{name} returns no tensor")
    return Exported(model, inputs, structure)


def _split(value: Any, what: str) -> tuple[Structure, list[Any]]:
    leaves, tree = pytree.tree_flatten(value)
    numbers = [i for i, leaf in enumerate(leaves) if type(leaf) in _SYMBOLIC]
    for i in numbers:
        leaves[i] = torch.scalar_tensor(leaves[i], dtype=_SYMBOLIC[type(leaves[i])])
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
    children = pytree.tree_flatten_with_path(value, is_leaf=lambda each: each is not value)[0]
    keys = [path_name(path) for path, _ in children]
    if isinstance(spec, Mapping) and set(map(str, spec)) <= set(keys):
        specs = list(map({str(key): each for key, each in spec.items()}.get, keys))
    elif isinstance(spec, tuple | list) and len(spec) == len(keys):
        specs = list(spec)
    else:
        raise InputError(f"{where} has to have an entry for each of: {', '.join(keys)}")
    for key, (_, child), own in zip(keys, children, specs):
        yield from _open_axes(child, own, f"{where}[{key!r}]")


def _size_names(program: Any, specs: Any) -> dict[str, str]:
    """The names that the user has given to the symbols."""
    nodes = program.graph.find_nodes(op="placeholder")
    found: dict[str, str] = {}
    for node, spec in zip(nodes[len(nodes) - len(specs) :], specs):
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            size = node.meta["val"].shape[axis]
            name = getattr(getattr(dim, "root", dim), "__name__", None)
            if isinstance(size, torch.SymInt) and name:
                found |= {symbol.name: name for symbol in size.node.expr.free_symbols}
    return found
