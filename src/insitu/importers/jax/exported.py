"""What `jax.export` makes, in memory or serialized."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ... import limits
from ...dialects import func
from ...errors import InputError, Source, printable
from ...ir import I32, I64, Block, Builder, DenseAttr, Operation, TensorType, Type, blobs
from ...workers import Aborted, call_in_worker
from ..arrays.elements import element_of
from ..model import MlirText, Model, Runtime
from . import bytecode
from .lowering import ir, jax, text_of
from .weights import Weights, mlir

_PLATFORM_INDICES = TensorType((), I32), TensorType((), I64)


class ExportedModel(Model):
    """Its arguments are the leaves of the function's, used or not."""

    def __init__(self, exported: Any, name: str, text: str | None = None) -> None:
        """`text` is that of its module, if that has been read."""
        if exported.nr_devices != 1:
            raise InputError(f"'{name}' was exported for {exported.nr_devices} devices, not one")
        if exported.ordered_effects:
            raise InputError(f"'{name}' has ordered effects, such as printing; export it without")
        self.name, self._exported = name, exported
        module = ir.Module.parse(text or exported.mlir_module(), mlir.make_ir_context())
        text, weights = text_of(module, Weights())
        self._text = MlirText(Source(text, name), weights)
        self.texts = self._text.texts

    def contents(self) -> Iterator[blobs.Bytes]:
        exported = self._exported
        yield ascii((exported.platforms, exported.in_avals, exported.module_kept_var_idx)).encode()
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
        if len(set(kept)) != len(main.body.args) or max(kept, default=-1) >= self._count:
            raise InputError(f"'{self.name}' is damaged: its arguments are not those of its module")
        if len(kept) < self._count:
            _restore_arguments(main, list(map(_type_of, self._exported.in_avals)), kept)
        return module

    @property
    def _count(self) -> int:
        return len(self._exported.in_avals)

    def runtime(self) -> Runtime | None:
        exported = self._exported

        def run(entry: str, leaves: Sequence[Any]) -> list[Any]:
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                arguments, keywords = exported.in_tree.unflatten(leaves)
                return list(map(np.asarray, jax.tree.leaves(exported.call(*arguments, **keywords))))

        return Runtime(f"JAX {jax.__version__}", run) if "cpu" in exported.platforms else None


def deserialized(name: str, data: bytes) -> ExportedModel:
    """JAX reads a flatbuffer and StableHLO's bytecode, and runs nothing of either."""
    seconds = limits.BYTECODE_SECONDS * (1 + len(data) / (1 << 20))
    memory = 2 * limits.REPEATED_BYTES + 2 * limits.UNPACKED_RATIO * len(data)
    try:
        text = call_in_worker(bytecode.__file__, "module_text", data, seconds, memory)
        return ExportedModel(jax.export.deserialize(bytearray(data)), name, text)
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
    shape = [size if isinstance(size, int) else None for size in aval.shape]
    return TensorType(shape, element_of(aval.dtype))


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
