"""Arrays on the command line: reading, making up, saving and showing them."""

from __future__ import annotations

import ast
import io
import math
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy

from ..analysis.indices import Dim
from ..analysis.indices.derived_sizes import derived_bounds, variables_of
from ..api.parameters import Parameter
from ..api.ports import no_such_input
from ..backend.lowered import Names
from ..errors import InputError
from ..ir import FloatType, FunctionType
from ..runtime.memory import Array
from ..syntax.files import read_bytes

if TYPE_CHECKING:
    from ..api import Program

_UNBOUNDED_SIZE = 32  # Enough for an image to outlast five strides of 2.
_PICKLES = "pickled arrays are refused, as loading one could run code"


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"'{name}' does not fit in memory: {error}") from None
    except Exception as error:  # NumPy, zipfile and each decompressor have kinds of their own.
        reason = str(error).partition("\n")[0][:200] or "it ends too soon"
        raise InputError(
            f"'{name}' is not a .npy or .npz file that can be read: {reason}"
        ) from None


class Stored:
    """One array of a file. Its `outline` has its shape and dtype, and takes no memory."""

    def __init__(self, name: str, opener: Callable[[], IO[bytes]]) -> None:
        self._name, self._open = name, opener
        with opener() as file:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise InputError(f"'{name}' holds Python objects; {_PICKLES}")
        self.outline: Array = np.broadcast_to(np.empty((), dtype), shape)

    def read(self) -> Array:
        with _reporting_damage(self._name), self._open() as file:
            return npy.read_array(file, allow_pickle=False)


def stored_arrays(path: str) -> list[Stored]:
    name, data = read_bytes(path)
    with _reporting_damage(name):
        if data.startswith(npy.MAGIC_PREFIX):
            return [Stored(name, partial(io.BytesIO, data))]
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            if any(member.endswith(".pkl") for member in archive.namelist()):
                raise InputError(f"'{name}' is a PyTorch checkpoint; {_PICKLES}")
            return [Stored(name, partial(archive.open, member)) for member in archive.infolist()]
    advice = _PICKLES if data.startswith(b"\x80") else "write one with numpy.save or numpy.savez"
    raise InputError(f"'{name}' is not a .npy or .npz file; {advice}")


_WORDS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}
_LOOKS_LITERAL = re.compile(r"\s*(?:[\[(]|[-+]?(?:\.?\d[\w.+-]*|(?i:true|false|inf|nan))\s*\Z)")


class _NamedNumbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        return ast.Constant(_WORDS[word]) if word in _WORDS else node


def _literal(text: str, parameter: Parameter) -> Array:
    try:
        numbers = ast.literal_eval(_NamedNumbers().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{parameter.name} is no number or list of numbers: {text}") from None
    if any(isinstance(item, list | tuple) for item in np.array(numbers, dtype=object).flat):
        raise InputError(f"{parameter.name} has rows of different lengths: {text}")
    array, shape = parameter.from_numbers(numbers, parameter.name), parameter.static_shape
    if shape is not None and not array.size and shape[: array.ndim] == array.shape:
        return array.reshape(shape)  # A list cannot spell the sizes that follow a zero.
    return array


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of `ml_dtypes`, which the .npy format has no name for."""
    return dtype.type.__module__ != "numpy"


def _restored(stored: Stored, parameter: Parameter) -> Array:
    """A file may have another byte order, and holds dtypes such as bfloat16 as plain bytes."""
    dtype = stored.outline.dtype
    if dtype.kind == "V" and dtype.itemsize == parameter.dtype.itemsize:
        dtype = parameter.dtype if _is_foreign(parameter.dtype) else dtype
    parameter.array(stored.outline.view(dtype))  # Before a small archive unpacks into gigabytes.
    return stored.read().view(dtype).astype(parameter.dtype, copy=False)


def _random(
    parameter: Parameter, sizes: Sequence[int | None], generator: np.random.Generator
) -> Array:
    if parameter.shape is None or None in sizes:
        message = f"{parameter.name} has the dynamic type '{parameter.type}'"
        raise InputError(f"{message}, so it cannot be made up; pass it with --input")
    shape, scalar = [size or 0 for size in sizes], parameter.type.element.element
    if parameter.dtype.kind == "c":
        return np.asarray(generator.standard_normal((*shape, 2)) @ [1, 1j]).astype(parameter.dtype)
    if isinstance(scalar, FloatType):
        return np.asarray(generator.standard_normal(shape)).astype(parameter.dtype)
    # Integers are often indices, and 0 and 1 are in bounds nearly everywhere.
    return np.asarray(generator.integers(0, 2, shape)).astype(parameter.dtype)


def _items(text: str) -> Sequence[str | Stored]:
    is_literal = _LOOKS_LITERAL.match(text) and not text.endswith((".npy", ".npz"))
    return [text] if is_literal and not os.path.exists(text) else stored_arrays(text)


def _assigned(names: Sequence[str], inputs: Sequence[str], random: bool) -> dict[int, str | Stored]:
    """By position. Those without a name go, in order, to the arguments that the others leave."""
    named: dict[int, str | Stored] = {}
    rest: list[str | Stored] = []
    for text in inputs:
        fitting = (name for name in names if text.startswith(f"{name}="))  # It may have a `=`.
        name = max(fitting, key=len, default=text.partition("=")[0])
        value = text[len(name) + 1 :]
        if not value or os.path.exists(text):
            rest += _items(text)
            continue
        if name not in names:
            raise no_such_input(name, list(dict.fromkeys(names)))
        free = [i for i, own in enumerate(names) if own == name and i not in named]
        if not free or len(items := _items(value)) != 1:
            raise InputError(f"the input {name!r} takes one array, but got another number")
        named[free[0]] = items[0]
    total = len(named) + len(rest)
    if total > len(names) or (total < len(names) and not random):
        hint = "; use --input or --random-inputs" if total < len(names) else ""
        wanted = f"{len(names)} argument{'s' * (len(names) != 1)}"
        raise InputError(f"the program takes {wanted}, but got {total}{hint}")
    return named | dict(zip((i for i in range(len(names)) if i not in named), rest))


def joined(signatures: Sequence[FunctionType]) -> FunctionType:
    """The arguments and the results of several entries, in order."""
    inputs = [type for signature in signatures for type in signature.inputs]
    return FunctionType(inputs, [type for signature in signatures for type in signature.results])


def inputs_of_each(
    entries: Sequence[tuple[FunctionType, Names]], inputs: Sequence[str], random: bool
) -> list[list[Array]]:
    """The arrays and literals that are given, and then, if asked, seeded random ones for the rest.

    In those, an open size is as in the given ones, or else at its bound, or else made up too.
    """
    given = _assigned([name for _, names in entries for name in names.inputs], inputs, random)
    generator, positions, found = np.random.default_rng(0), count(), []
    for signature, names in entries:
        own = {next(positions): type for type in signature.inputs}
        parameters = [Parameter(f"argument {i}", type) for i, type in own.items()]
        arrays = {
            i: p.array(_literal(item, p) if isinstance(item, str) else _restored(item, p))
            for i, (p, item) in enumerate(zip(parameters, map(given.get, own)))
            if item is not None
        }
        known = {size.name: size.bounds[1] for size in names.sizes.values() if size.bounds}
        seen = {s.name: arrays[i].shape[a] for (i, a), s in names.sizes.items() if i in arrays}
        wanted = {s.name for (i, _), s in names.sizes.items() if i not in arrays} - seen.keys()
        free = {v for name in wanted - known.keys() for v in variables_of(name) or [name]}
        if guessed := dict.fromkeys(sorted(free - known.keys() - seen.keys()), _UNBOUNDED_SIZE):
            listed = ", ".join(f"{name}={size}" for name, size in guessed.items())
            print(f"note: the inputs are made up with {listed}; --size chooses", file=sys.stderr)
        known |= guessed
        exact = {name: (size, size) for name, size in (known | seen).items()}
        known |= {
            s.name: b[1] for s in names.sizes.values() if (b := derived_bounds(s.name, exact))
        }
        known |= seen
        opened = {place: known.get(size.name) for place, size in names.sizes.items()}
        for i, parameter in enumerate(parameters):
            if i not in arrays:
                sizes = [opened.get(Dim(i, a), n) for a, n in enumerate(parameter.shape or ())]
                arrays[i] = _random(parameter, sizes, generator)
        found.append([arrays[i] for i in range(len(parameters))])
    return found


def inputs_of(program: Program, inputs: Sequence[str], random: bool) -> list[list[Array]]:
    """For each of its entries."""
    entries = [(entry.signature, entry.names) for entry in program.entries.values()]
    return inputs_of_each(entries, inputs, random)


def save(name: str, results: Sequence[Array]) -> None:
    from ..outputs import write_all

    archive = io.BytesIO()
    np.savez(archive, *(r.view(f"V{r.itemsize}") if _is_foreign(r.dtype) else r for r in results))
    write_all({name: archive.getvalue()})


def show(signature: FunctionType, results: Sequence[Array]) -> None:
    for position, (type, array) in enumerate(zip(signature.results, results)):
        shown = array.astype(np.float32) if array.dtype.kind == "V" else array
        text = np.array2string(shown, separator=", ", max_line_width=100)
        print(f"result {position}: {type} =", text, sep="\n" if "\n" in text else " ")
