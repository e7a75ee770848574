"""What `jax.export` makes, in memory or serialized."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ...dialects import func
from ...errors import InputError, Source, printable
from ...ir import I32, I64, Block, Builder, DenseAttr, Operation, TensorType, Type, blobs
from ...syntax import parse_type
from ...syntax.files import read_bytes
from ...workers import Aborted, call_in_worker
from ..model import MlirText, Model, Runtime
from . import bytecode
from .lowering import jax, text_of_artifact
from .weights import mlir

_Reader = Callable[[bytes], tuple[str, dict[str, blobs.Bytes]]]
_PLATFORM_INDICES = TensorType((), I32), TensorType((), I64)


class ExportedModel(Model):
    """Its arguments are the leaves of the function's, used or not."""

    def __init__(self, exported: Any, name: str, read: _Reader = text_of_artifact) -> None:
        if exported.nr_devices != 1:
            raise InputError(f"'{name}' was exported for {exported.nr_devices} devices, not one")
        if exported.ordered_effects:
            raise InputError(f"'{name}' has ordered effects, such as printing; export it without")
        self.name, self._exported = name, exported
        text, weights = read(exported.mlir_module_serialized)
        self._text = MlirText(Source(text, name), weights)
        self.texts = self._text.texts

    def contents(self) -> Iterator[blobs.Bytes]:
        exported = self._exported
        avals = exported.in_avals, exported.out_avals
        yield ascii((exported.platforms, avals, exported.module_kept_var_idx)).encode()
        yield from self._text.contents()

    def module(self) -> Operation:
        module = self._text.module()
        main = next((f for f in func.functions(module) if f.props["sym_name"] == "main"), None)
        if main is None or func.is_external(main):
            raise InputError(f"'{self.name}' has no function named main")
        platforms, kept = self._exported.platforms, self._exported.module_kept_var_idx
        if len(platforms) > 1:
            if not main.body.args or main.body.args[0].type not in _PLATFORM_INDICES:
                raise InputError(f"'{self.name}' is damaged: its module takes no platform")
            _choose_platform(main, platforms.index("cpu") if "cpu" in platforms else 0)
        # JAX passes arguments in their own order, and converts those whose types differ.
        avals, kept, signature = self._exported.in_avals, sorted(set(kept)), func.signature(main)
        is_whole = max(kept, default=-1) < len(avals)
        if not (is_whole and _agree([avals[i] for i in kept], signature.inputs)):
            raise InputError(f"'{self.name}' is damaged: its arguments are not those of its module")
        if not _agree(self._exported.out_avals, signature.results):
            raise InputError(f"'{self.name}' is damaged: its results are not those of its module")
        if len(kept) < len(avals):
            _restore_arguments(main, list(map(_type_of, avals)), kept)
        return module

    def runtime(self) -> Runtime | None:
        exported = self._exported

        def run(entry: str, leaves: Sequence[Any]) -> list[Any]:
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                arguments, keywords = exported.in_tree.unflatten(leaves)
                return list(map(np.asarray, jax.tree.leaves(exported.call(*arguments, **keywords))))

        return Runtime(f"JAX {jax.__version__}", run) if "cpu" in exported.platforms else None


def deserialized(path: str | os.PathLike[str]) -> ExportedModel:
    """JAX reads a flatbuffer and StableHLO's bytecode, and runs nothing of either."""
    (name, data), apart = read_bytes(path), partial(call_in_worker, bytecode.__file__)
    try:
        apart("try_flatbuffer", data)
        exported = jax.export.deserialize(data)
        del data  # The export has a copy.
        return ExportedModel(exported, name, partial(apart, "read_module"))
    except Aborted:
        raise InputError(f"'{name}' is damaged: JAX crashes or hangs in reading it") from None
    except OSError as error:
        raise InputError(f"cannot start a process to read '{name}': {error.strerror}") from None
    except (InputError, ImportError):
        raise
    except Exception as error:  # Whatever a wrong offset leads to.
        reason = printable(str(error).partition("\n")[0][:200])
        message = f"'{name}' is truncated, or is not from jax.export's serialize(): {reason}"
        raise InputError(message) from None


def _type_of(aval: Any) -> Type:
    """A key is passed as its words."""
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        aval = jax.eval_shape(jax.random.key_data, aval)
    shape = [size if isinstance(size, int) else None for size in aval.shape]
    return TensorType(shape, _element_of(aval.dtype))


@cache
def _element_of(dtype: Any) -> Type:
    """As JAX writes it. It has floats of 8 bits and integers of 4, too."""
    with mlir.make_ir_context():
        return parse_type(str(mlir.dtype_to_ir_type(dtype)))


def _agree(avals: Sequence[Any], types: Sequence[Type]) -> bool:
    """A module may leave open a size that the export knows."""

    def fits(stated: Type, type: Type) -> bool:
        is_alike = isinstance(type, TensorType) and type.rank == stated.rank
        sizes = zip(type.shape, stated.shape) if is_alike else ()
        return is_alike and type.element is stated.element and all(a in (b, None) for a, b in sizes)

    return len(avals) == len(types) and all(map(fits, map(_type_of, avals), types))


def _choose_platform(main: Operation, index: int) -> None:
    """An export for several platforms takes the index of one before its arguments."""
    chosen, inputs = main.body.args[0], func.typed_arguments(main)[1:]
    builder, value = Builder.before(main.body.ops[0]), DenseAttr.from_values([index], chosen.type)
    chosen.replace_uses(builder.value("stablehlo.constant", [], value.type, value=value))
    main.body.erase_args([0])
    func.set_signature(main, inputs, func.typed_results(main))


def _restore_arguments(main: Operation, types: Sequence[Type], kept: Sequence[int]) -> None:
    """JAX drops those that the function does not use."""
    old, stated = main.body, dict(zip(kept, func.typed_arguments(main)))
    inputs = [stated.get(position, (type, {})) for position, type in enumerate(types)]
    body = Block(type for type, _ in inputs)
    for argument, position in zip(old.args, kept):
        body.args[position].loc = argument.loc
        argument.replace_uses(body.args[position])
    old.move_ops_to(body)
    main.regions[0].take()
    main.regions[0].append(body)
    func.set_signature(main, inputs, func.typed_results(main))
