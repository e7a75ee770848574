"""From the arguments of `insitu.compile` to the options of the pipeline."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, cast

from .. import limits, targets
from ..dialects.insitu import MOST_THREADS
from ..dialects.vector.lengths import vscale_for
from ..errors import InputError, Source
from ..importers.model import MlirText, Model, onnx_model, read_model
from ..pipeline.settings import Options
from ..syntax.files import read_source

Positions = int | Iterable[int]

_ONLY_IN_TEXT = re.compile(r"[\n{]")


def configure(
    *,
    entry: str | Iterable[str] | None,
    target: str,
    vector_bits: int | None,
    threads: int | None,
    donate: Positions | Mapping[str, Positions],
    optimize: str,
    strict_fp: bool,
    check: bool,
    trust_indices: bool,
    fold: bool,
    heap: bool,
    extern: object = (),
    link: object = (),
    sizes: object = None,
    float_abi: str | None = None,
    io_in_arena: bool = False,
    quantize: str | None = None,
    max_arena: int | None = None,
) -> Options:
    """The options of `compile`, checked. Commands that load no code start from these."""
    if optimize not in ("speed", "memory"):
        raise InputError(f"optimize must be 'speed' or 'memory', but is {optimize!r}")
    if quantize not in (None, "int8", "int4"):
        raise InputError(f"quantize must be 'int8', 'int4' or None, but is {quantize!r}")
    machine = targets.named(target)
    if float_abi is not None:
        machine = machine.with_float_abi(float_abi)
    if vector_bits is not None and machine.is_scalable:
        machine = machine.specialized(vector_bits)
    if machine.is_bare_metal and threads is not None and _thread_count(threads) > 1:
        raise InputError(f"'{target}' has no operating system, and so no threads")
    return Options(
        machine,
        _entry(entry),
        _donations(donate),
        strict_fp,
        check,
        fold,
        heap=heap,
        vscale=None if vector_bits is None else vscale_for(vector_bits),
        saves_memory=optimize == "memory",
        threads=1 if threads is None else _thread_count(threads),
        trust_indices=trust_indices,
        externs=tuple(sorted(set(map(_c_name, one_or_many(extern))))),
        libraries=tuple(map(_library, one_or_many(link))),
        sizes=checked_sizes(sizes),
        io_in_arena=bool(io_in_arena),
        weight_bits=None if quantize is None else int(quantize[3:]),
        max_arena=None if max_arena is None else _byte_count(max_arena),
    )


def _byte_count(size: int) -> int:
    if not hasattr(size, "__index__") or isinstance(size, bool) or size < 0:
        raise InputError(f"max_arena must be a number of bytes, but is {size!r}")
    return operator.index(size)


def _thread_count(threads: int) -> int:
    is_integer = hasattr(threads, "__index__") and not isinstance(threads, bool)
    if not is_integer or not 1 <= threads <= MOST_THREADS:
        raise InputError(f"threads must be a number from 1 to {MOST_THREADS}, but is {threads!r}")
    return operator.index(threads)


def checked_sizes(given: Any) -> tuple[tuple[str, tuple[int, int]], ...]:
    try:
        asked = dict(given or ())
    except (TypeError, ValueError):
        raise InputError(f"sizes must map names to sizes or bounds, but is {given!r}") from None
    return tuple(sorted((str(name), _bounds(name, size)) for name, size in asked.items()))


def _bounds(name: object, size: Any) -> tuple[int, int]:
    ends = list(size) if isinstance(size, tuple | list) else [size, size]
    if len(ends) == 2 and all(isinstance(end, Integral) for end in ends):
        low, high = map(int, ends)
        if 0 <= low <= high <= limits.ADDRESSABLE_BYTES:
            return low, high
    raise InputError(f"the size {name!r} must be a number, or its least and its most: not {size!r}")


def one_or_many(given: object) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]


def _c_name(name: object) -> str:
    """Such a name is none of LLVM's, nor of the generated code's."""
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise InputError(f"an external function needs a name that C allows, but has {name!r}")
    if name.startswith("insitu_"):
        raise InputError(f"an external function cannot be named {name!r}: that name is reserved")
    return name


def _library(given: object) -> str:
    """A file, or else a name for the system to search for, such as `libm.so.6`."""
    if not isinstance(given, str | os.PathLike) or not (name := os.fsdecode(given)):
        raise InputError(f"expected the path or the name of a shared library, but got {given!r}")
    return os.path.abspath(name) if os.sep in name or os.path.isfile(name) else name


def model_of(given: object) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, getattr(sys.modules.get("onnx"), "ModelProto", ())):
        return onnx_model(given)
    if isinstance(given, getattr(sys.modules.get("jax.export"), "Exported", ())):
        from ..importers.jax.exported import ExportedModel

        return ExportedModel(given, f"<{cast(Any, given).fun_name}>")
    if isinstance(given, getattr(sys.modules.get("torch.export"), "ExportedProgram", ())):
        from ..importers.torch.interface import interface_of
        from ..importers.torch.program import TorchProgram

        return TorchProgram(given, interface_of(given))
    found = _text_or_path(given)
    return MlirText(found) if isinstance(found, Source) else read_model(found)


def source_of(given: object) -> Source:
    found = _text_or_path(given)
    return found if isinstance(found, Source) else read_source(found)


def _text_or_path(given: object) -> Source | str | os.PathLike[str]:
    if isinstance(given, Source | os.PathLike):
        return given
    if not isinstance(given, str):
        raise InputError(f"expected MLIR text or a path, but got {type(given).__name__}")
    is_text = not given or (_ONLY_IN_TEXT.search(given) and not os.path.isfile(given))
    return Source(given) if is_text else given


def _entry(given: object) -> str | tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(map(_function_name, one_or_many(given)))
    if not names:
        raise InputError("entry has to name at least one function")
    return names if len(names) > 1 else names[0]


def _function_name(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f"expected the name of a function, but got {name!r}")
    return str.__str__(name)


def _donations(
    donate: Positions | Mapping[str, Positions],
) -> tuple[int, ...] | dict[str, tuple[int, ...]]:
    if isinstance(donate, Mapping):
        return {_function_name(name): _positions(given) for name, given in donate.items()}
    return _positions(donate)


def _positions(donate: Positions) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, donate if isinstance(donate, Iterable) else [donate]))
    except TypeError:
        raise InputError(f"donate must be positions of arguments, but is {donate!r}") from None
