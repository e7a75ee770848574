"""Compiles a case with the checker on, makes its calls, and holds the results to the interpreter's.

Floats may differ by what `numbers` allows, and the interpreter's are held to NumPy's in the same
way, which checks the import. Integers have to be equal, and also TFLite Micro's.
"""

import contextlib
import copy
import importlib.util
import pickle
import re
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import insitu
from insitu import interpret, targets
from insitu.api.options import checked_sizes, model_of
from insitu.api.recipe import Recipe
from insitu.importers import lower_to_linalg
from insitu.pipeline.entries import find_entries

from ..guards import guarded, guarding_allocations
from ..settings import machine_for
from . import from_c
from .cases import SOURCES, generate
from .numbers import Disturbed, Exact, assert_near

_CANNOT_RUN = re.compile("cannot run code for|running (code for|it) |QEMU ")
_INPUT_STEP, _INPUT_ZERO = 0.01, -3  # Of an int8 model.


def _arguments(case):
    random = np.random.default_rng(case.seed)

    def made(node, sizes):
        shape = [sizes.get(size, size) for size in node.shape]
        if node.is_index:
            return random.integers(0, node.attributes["limits"], shape).astype(np.int32)
        return random.uniform(-1.25, 1.25, shape).astype(np.float32)

    return [[made(x, call.sizes) for x in case.entries[call.entry].inputs] for call in case.calls]


def _played(case, arguments, run):
    """The results of each call, by a `run` that keeps its state in a dictionary."""
    states, results = {0: {}}, []
    for call, given in zip(case.calls, arguments):
        if call.before:
            kept = states[0].items() if call.before == "copy" else ()
            states[call.stream] = {key: copy.copy(value) for key, value in kept}
        results.append(run(case.entries[call.entry], given, states[call.stream]))
    return results


def _interpreted(case, source, arguments):
    module = model_of(source).for_sizes(checked_sizes(case.options["sizes"])).module()
    lower_to_linalg(module, find_entries(module, [entry.name for entry in case.entries]))
    return _played(
        case, arguments, lambda e, x, state: interpret.run(module, e.name, x, state=state)
    )


def _suits_micro(case):
    """TFLite Micro has one entry, one state, and the stored sizes."""
    is_static = case.sizes in ("static", "fixed")
    return is_static and len(case.entries) == 1 and not any(call.before for call in case.calls)


def _by_micro(case, path, arguments):
    from ..tflite_models import packed_by_micro

    run = packed_by_micro(path.read_bytes(), len(case.entries[0].results))
    return [run(*given) for given in arguments]


def _operand_bits(case):
    """To which a product may round the other operand of a quantized weight."""
    target, quantize = targets.named(case.options["target"]), case.options["quantize"]
    if not quantize or case.options["strict_fp"]:
        return None
    has_vnni = target.has("avxvnni") or target.has("avx512vnni")
    return 14 if target.arch == "x86_64" and quantize == "int8" and not has_vnni else 7


def _compile(case, source):
    """A limit on the arena is met, or else the least that the error states is."""
    options = case.options | {"check": True, "cache": False}
    is_emulated = not targets.runs_natively(
        targets.named(options["target"]), options.get("vector_bits")
    )
    options["threads"] = 1 if is_emulated else options["threads"]
    try:
        program = insitu.compile(source, **options)
    except insitu.CompileError as error:
        if not (least := re.search(r"cannot be made to fit .* the least is (\d+)", str(error))):
            raise
        assert int(least[1]) > options["max_arena"], error
        program = insitu.compile(source, **(options := options | {"max_arena": int(least[1])}))
    assert program.arena_bytes is not None or case.sizes == "open", "the arena has no bound"
    assert options["max_arena"] is None or program.arena_bytes <= options["max_arena"]
    program._recipe.keywords["threads"] = case.options["threads"]  # As `insitu compile` allows.
    return program


def _from_python(case, program, arguments):
    states, results, at_end = {0: None}, [], case.setting.at_end
    entries, own = list(program.entries.values()), program._state
    for call, given in zip(case.calls, arguments):
        if call.before == "reset":
            (states[call.stream] or program).reset()
        elif call.before:
            states[call.stream] = own.copy() if call.before == "copy" else program.new_state()
        donated = 0 if case.options["donate"] and call.entry == 0 else None
        given = [guarded(x, at_end, i == donated) for i, x in enumerate(given)]
        with guarding_allocations(at_end):
            results.append(entries[call.entry](*given, state=states[call.stream]))
    return results


def _results(case, program, arguments, expected, folder):
    """None if this machine can compile the case, but not run it."""
    if case.caller == "c":
        program.save(
            folder / "model.o", weights=folder / "model.weights" if case.weights_file else None
        )
        if program._options.target.is_darwin or not shutil.which(from_c.compiler_for(program)[0]):
            return None
    elif case.caller != "python":
        stored = pickle.dumps(program)
        elsewhere = mock.patch.object(Recipe, "key", lambda _: None)  # It is compiled again.
        with elsewhere if case.caller != "pickle" else contextlib.nullcontext():
            program = pickle.loads(stored)
    try:
        if case.caller == "c":
            return from_c.results_from_c(case, program, arguments, expected, folder)
        return _from_python(case, program, arguments)
    except insitu.ExecutionError as error:
        if not _CANNOT_RUN.search(str(error)):
            raise
    if case.caller != "c":
        program.save(folder / "model.o")
    return None


def _compare(got, wanted, exact, disturbed, who):
    for number, results in enumerate(zip(got, wanted, exact, *disturbed)):
        for position, (x, y, true, *others) in enumerate(zip(*results, strict=True)):
            what = f"{who}: result {position} of call {number}"
            if y.dtype.kind == "f":
                assert x.dtype == np.float32, f"{what} is of {x.dtype}"
                assert_near(x, y, [other - true for other in others], what)
            else:
                assert (x.dtype, x.shape) == (y.dtype, y.shape), f"{what} is {x.dtype}{x.shape}"
                assert (x == y).all(), f"{what} differs in {(x != y).sum()} of {x.size} integers"


def _written(case, folder):
    return importlib.import_module(f".{SOURCES[case.source].writer}", __package__).write(
        case, folder
    )


def _show(case, source):
    print(re.sub('"0x[0-9a-fA-F]+"', '"..."', model_of(source).portable().source.text))
    for name in case._fields[3:]:
        print(f"// {name}: {getattr(case, name)}", flush=True)


def _with_nan(case, arguments):
    last = [x.copy() for x in arguments[-1]]
    if last[0].dtype.kind == "f":
        last[0].flat[case.seed * 7919 % last[0].size] = np.nan
    return [*arguments[:-1], last]


def _without_nans(case, got, wanted):
    """Each NaN is kept, and none spreads. But attention may skip a key that is masked."""
    is_nan = np.isnan(wanted)
    differs = np.isnan(got) & ~is_nan if "causal" in case.steps else np.isnan(got) != is_nan
    assert not differs.any(), f"{np.isnan(got).sum()} NaNs for {is_nan.sum()}, in {got.shape}"
    return np.where(is_nan, 0, got), np.where(is_nan, 0, wanted)


def check(seed, shows=False):
    """Returns None, "only compiled", or "skipped" if the source's package is missing."""
    case = generate(seed)
    if not all(map(importlib.util.find_spec, SOURCES[case.source].needs)):
        return "skipped"
    floats, named, is_int8 = _arguments(case), targets.named, case.source == "tflite-int8"
    arguments = [[_as_int8(x) for x in given] for given in floats] if is_int8 else floats
    arguments = _with_nan(case, arguments) if case.has_nan else arguments
    exact = _played(case, floats, Exact().run)

    def disturbed(bits):
        return [
            _played(case, floats, Disturbed(sign, bits).run) for sign in (-1, 1) * (not is_int8)
        ]

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(targets, "named", lambda name: machine_for(case.setting, named(name))),
    ):
        source = _written(case, Path(folder))
        if shows:
            _show(case, source)
        expected, spread = _interpreted(case, source, arguments), disturbed(None)
        if not is_int8:
            _compare(expected[: len(exact) - case.has_nan], exact, exact, spread, "the interpreter")
        elif _suits_micro(case):
            _compare(expected, _by_micro(case, source, arguments), exact, spread, "the interpreter")
        got = _results(case, _compile(case, source), arguments, expected, Path(folder))
    if got is None:
        return "only compiled"
    if case.has_nan:
        pairs = zip(got[-1], expected[-1], strict=True)
        got[-1], expected[-1] = zip(*(_without_nans(case, *pair) for pair in pairs))
    spread = disturbed(bits) if (bits := _operand_bits(case)) else spread
    _compare(got, expected, exact, spread, "native code")
    return None


def _as_int8(x):
    return x if x.dtype.kind == "i" else np.rint(x / _INPUT_STEP + _INPUT_ZERO).astype(np.int8)
