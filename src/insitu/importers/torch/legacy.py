"""From a PyTorch module to linalg text, by way of `torch.export` and torch-mlir."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...errors import CompileError, InputError, Source
from .. import import_extra
from .corrections import has_narrow_arithmetic, keeping_nan, with_wide_arithmetic

_USER = "insitu.from_torch"
_PLAIN = (type(None), bool, int, float, str)


class Structure(NamedTuple):
    """Nested containers of tensors and plain values."""

    tree: Any
    leaves: list[Any]  # The plain values, and its dtype in the place of each tensor.
    tensors: list[int]  # The places of the tensors.

    def filled(self, tensors: Any) -> Any:
        leaves = list(self.leaves)
        for position, tensor in zip(self.tensors, tensors, strict=True):
            leaves[position] = tensor
        return self.tree.unflatten(leaves)


class Exported(NamedTuple):
    """`@main` takes the tensors of `inputs`, which is `(args, kwargs)`, and returns `outputs`'."""

    source: Source
    inputs: Structure
    outputs: Structure


def import_torch() -> Any:
    return import_extra("torch", _USER, "pip install 'insitu[torch]'")


def as_call(example_inputs: Any, example_kwargs: Mapping[str, Any] | None) -> tuple[Any, Any]:
    keywords = dict(example_kwargs or {})
    if isinstance(example_inputs, Mapping):
        example_inputs, keywords = (), {**example_inputs, **keywords}
    args = example_inputs if isinstance(example_inputs, tuple | list) else (example_inputs,)
    return tuple(args), dict(sorted(keywords.items()))


def export(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exported:
    torch = import_torch()
    fx = import_extra("torch_mlir.fx", _USER, "pip install --no-deps torch-mlir")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module, but got {type(module).__name__}")
    name = type(module).__name__
    inputs, tensors = _split((args, kwargs), "an example input")
    outputs: list[Structure] = []

    def forward(flat: Any, *tensors: Any) -> tuple[Any, ...]:
        args, kwargs = inputs.filled(tensors)
        structure, results = _split(flat.model(*args, **kwargs), f"a result of {name}")
        if not results:
            raise InputError(f"{name} returns no tensor")
        outputs.append(structure)
        return tuple(results)

    def trace(model: Any, forward: Callable[..., Any]) -> Any:
        flat = type("Flat", (torch.nn.Module,), {"forward": forward})()
        flat.model = model
        with _all_buffers_persistent(model), _blaming(f"torch.export cannot trace {name}"):
            program = torch.export.export(flat, examples, strict=False)
            return program.run_decompositions(fx.get_decomposition_table() | keeping_nan(torch))

    # `torch.export` would take a tensor that is given twice for one input.
    examples = tuple(t.detach().clone(memory_format=torch.contiguous_format) for t in tensors)
    with torch.no_grad(), warnings.catch_warnings():
        # PyTorch warns of its own insides, and of the weight lists of its recurrent layers.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", r"The tensor attributes \S*_flat_weights")
        program = trace(module, forward)
        _refuse_unsupported(program, module)
        if has_narrow_arithmetic(torch, program.graph):
            traced = program.module(check_guards=False)
            run = with_wide_arithmetic(torch, traced)
            program = trace(traced, lambda _, *tensors: run(*tensors))
        text = _to_linalg(fx, program, name)
    return Exported(Source(text, f"<{name}>"), inputs, outputs[-1])


def _to_linalg(fx: Any, program: Any, name: str) -> str:
    context = importlib.import_module("torch_mlir.ir").Context()
    importlib.import_module("torch_mlir.dialects.torch").register_dialect(context)
    complaints: list[str] = []

    def record(diagnostic: Any) -> bool:
        if diagnostic.severity == type(diagnostic.severity).ERROR:
            complaints.append(f"{diagnostic.message}, at {diagnostic.location}")
        return True

    handler = context.attach_diagnostic_handler(record)
    # Its own threads would wait for the interpreter's lock in order to call the handler.
    context.enable_multithreading(False)
    try:
        lowered = fx.export_and_import(
            program,
            output_type="linalg-on-tensors",
            func_name="main",
            decomposition_table={},
            fx_importer=_naming_modules(fx.FxImporter(context=context, hooks=_weights_as_bytes())),
        )
    except Exception as error:
        complaints.append(str(error).strip())
    finally:
        handler.detach()
    if complaints:  # Some of its passes report an error and then carry on.
        raise CompileError(f"torch-mlir cannot lower {name}: {complaints[0]}")
    return str(lowered.operation.get_asm(enable_debug_info=True))


def _naming_modules(importer: Any) -> Any:
    """Its locations then have each node's module too, as JAX's have a scope: `encoder.fc/addmm`."""
    named = importlib.import_module("torch_mlir.ir").Location.name

    class Cache(type(importer._cc)):  # type: ignore[misc]
        def get_node_location(self, node: Any) -> Any:
            paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
            path = paths[-1].partition(".")[2] if paths else ""  # The user's module is `model`.
            line = super().get_node_location(node)
            return named(f"{path}/{node.name}", line, self._c) if path and line else line

    importer._cc = Cache(importer._c, py_attr_tracker=importer._py_attr_tracker)
    return importer


def _split(value: Any, what: str) -> tuple[Structure, list[Any]]:
    torch = import_torch()
    leaves, tree = torch.utils._pytree.tree_flatten(value)
    for leaf in leaves:
        if not isinstance(leaf, (torch.Tensor, *_PLAIN)):
            raise InputError(
                f"{what} is of type {type(leaf).__name__}; only tensors, numbers, strings, None "
                "and containers that torch.utils._pytree knows are supported"
            )
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    plain = [leaf.dtype if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    return Structure(tree, plain, places), [leaves[i] for i in places]


def _weights_as_bytes() -> Any:
    """Hooks for torch-mlir's importer, which would pass each weight through a Python list."""
    torch, ir = import_torch(), importlib.import_module("torch_mlir.ir")
    importer = importlib.import_module("torch_mlir.extras.fx_importer")
    blobs: dict[Any, Any] = {}  # Tensors hash by identity, so a tied weight is stored once.

    def resolve_literal(graph: Any, value: Any, *_: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.numel() < 2:
            return None
        if value not in blobs:
            data = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            type, name = importer.create_mlir_tensor_type(value), f"weight_{len(blobs)}"
            blobs[value] = ir.DenseResourceElementsAttr.get_from_buffer(
                data, name, type, alignment=value.element_size()
            )
        type = graph._cc.tensor_to_vtensor_type(value)
        literal = ir.Operation.create("torch.vtensor.literal", [type], [], {"value": blobs[value]})
        return literal.result

    hooks = importer.FxImporterHooks()
    hooks.resolve_literal = resolve_literal
    return hooks


@contextmanager
def _all_buffers_persistent(module: Any) -> Iterator[None]:
    """torch-mlir looks for every buffer in the state dict."""
    hidden = [(part, part._non_persistent_buffers_set) for part in module.modules()]
    for part, _ in hidden:
        part._non_persistent_buffers_set = set()
    try:
        yield
    finally:
        for part, names in hidden:
            part._non_persistent_buffers_set = names


@contextmanager
def _blaming(message: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise CompileError(f"{message}: {str(error).strip()}") from error


def _refuse_unsupported(program: Any, module: Any) -> None:
    """A compiled module is a pure function of its inputs, with static shapes throughout."""
    name, tag = type(module).__name__, import_torch().Tag.nondeterministic_seeded
    is_training = any(part.training for part in module.modules())
    hint = "; call .eval() on it first" if is_training else ""
    signature = program.graph_signature
    if signature.user_inputs_to_mutate:
        raise CompileError(f"{name} writes to one of its inputs, which is not supported")
    for target in (*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()):
        state = target.removeprefix("model.")
        raise CompileError(f"{name} updates '{state}', but its state is compiled as constant{hint}")
    for node in program.graph.nodes:
        # torch-mlir can loop on these until it has used up all memory.
        if any(not isinstance(size, int) for size in getattr(node.meta.get("val"), "shape", ())):
            raise CompileError(f"{name} has a shape that depends on data, in {node.target}")
        if tag in getattr(node.target, "tags", ()) and not _is_certain(node):
            raise CompileError(f"{name} draws random numbers, in {node.target}{hint}")


def _is_certain(node: Any) -> bool:
    """Whether an op that could drop elements, such as attention, has been told to drop none."""
    parameters = node.target._schema.arguments
    given = {parameter.name: parameter.default_value for parameter in parameters}
    given |= dict(zip(given, node.args)) | node.kwargs
    return given.get("dropout_p") == 0 or given.get("dropout") == 0 or given.get("train") is False
