"""Takes a model's files through the import, and some on through the interpreter and the compiler."""

import contextlib
import math
import os
import resource
import signal
import tempfile
from pathlib import Path

import numpy as np

import insitu
from insitu import interpret
from insitu.api.comparing import first_difference
from insitu.api.interpreting import Interpreted
from insitu.importers.model import read_model
from insitu.ir import ShapedType
from insitu.ir.bodies import defined_values

from ..survival import outcomes

_RUN_SHARE, _COMPILED_SHARE = 0.2, 0.015
_MOST_ELEMENTS = 100_000  # Of a tensor in a program that is run.
_OPEN_SIZE = 3
_SECONDS_TO_RUN = 1
_TOLERANCE = 1e-2  # Damage makes sums that cancel. A wrong reading is far off.


class _RunsLong(BaseException):
    """A program may loop for as long as it likes, and need any memory."""


def check_refusal(error):
    """Running out of memory is no check, whatever the message."""
    cause = error
    while cause is not None:
        if isinstance(cause, MemoryError) or "allocate memory" in str(cause):
            raise cause
        cause = cause.__cause__ or cause.__context__
    if "internal error" in str(error):
        raise error


@contextlib.contextmanager
def _for_a_while():
    def stop(*_):
        raise _RunsLong

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_TO_RUN)
    try:
        yield
    except MemoryError:
        raise _RunsLong from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _is_small(module):
    types = {value.type for op in module.walk() for value in defined_values(op)}
    shapes = (type.shape for type in types if isinstance(type, ShapedType))
    return all(math.prod(size or 1 for size in shape) <= _MOST_ELEMENTS for shape in shapes)


def _argument(random, type):
    shape = [_OPEN_SIZE if size is None else size for size in getattr(type, "shape", ())]
    dtype = interpret.dtype_of(type.element)
    values = random.integers(1, 3, shape) if dtype.kind in "biu" else random.normal(size=shape)
    return np.asarray(values).astype(dtype)


def _by_peer(format, *given):
    """None if it refuses, crashes or hangs."""
    if hasattr(format, "HAS_THREADS"):  # It has a process of its own.
        return format.peer(*given)

    def run(_):
        resource.setrlimit(resource.RLIMIT_CPU, (2 * _SECONDS_TO_RUN,) * 2)  # For what it starts.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        return format.peer(*given)

    ((_, results, _),) = outcomes(run, [0], 2 * _SECONDS_TO_RUN)
    return results


def _compare(found, wanted, peer):
    assert len(found) == len(wanted), f"{len(found)} results, but {peer} gives {len(wanted)}"
    for got, other in zip(map(np.asarray, found), wanted):
        is_float = got.dtype.kind not in "biu"
        if not (is_float and got.shape == other.shape and np.allclose(got, other, 0, 1e-5)):
            difference = first_difference(got, other, _TOLERANCE, peer)
            assert difference is None, f"a result {difference}"


def judge(format, files, chance):
    """The lower the `chance`, the further it goes."""
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        model = read_model(path := Path(folder, f"model{format.SUFFIX}"))
        list(model.contents())
        interpreted = Interpreted(model, None)
        if chance > getattr(format, "RUN_SHARE", _RUN_SHARE):
            return "imported"
        program = chance < _COMPILED_SHARE and insitu.compile(model, threads=1, cache=False)
        if not _is_small(interpreted._module):
            return "too large to run"
        ((entry, (signature, _)),), random = interpreted.entries.items(), np.random.default_rng(0)
        arguments = [_argument(random, type) for type in signature.inputs]
        try:
            with _for_a_while():
                found = interpreted.run(entry, [x.copy() for x in arguments])
        except _RunsLong:
            return "too long to run"
        if program:
            _compare(program(*arguments), list(map(np.asarray, found)), "the interpreter")
        # Runtimes differ in what their clamps and maxima make of a NaN.
        is_defined = all(np.isfinite(x).all() for x in found)
        wanted = _by_peer(format, path, model, arguments) if is_defined else None
        if wanted is not None:
            _compare(found, wanted, "its runtime")
        return ("compiled" if program else "interpreted") + ", as its runtime" * bool(wanted)


def warm_up(format, files):
    """Lazy imports are done once, before any fork."""
    if hasattr(format, "HAS_THREADS"):
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(insitu.InsituError):
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        insitu.compile(Path(folder, f"model{format.SUFFIX}"), threads=1, cache=False)
