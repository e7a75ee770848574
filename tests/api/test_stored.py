"""The format of a program's pickle, and the pickles that earlier releases wrote."""

import enum
import inspect
import io
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from support.emulated import require_emulator
from support.tools import require_module

import insitu
from insitu import targets
from insitu.api import loading

FOLDER = Path(__file__).with_name("pickles")
PROGRAMS = runpy.run_path(FOLDER / "write.py")["PROGRAMS"]
TEXT = PROGRAMS["defaults"][0]
A, B = np.float32([1, 2, 3, 4]), np.float32([10, 30, 50, 70])


@pytest.fixture(params=["version1", "version2"])
def load(request, monkeypatch):
    monkeypatch.setattr("insitu.api.recipe.compiler_identity", lambda: "a later release")
    return lambda name: pickle.loads((FOLDER / request.param / f"{name}.pickle").read_bytes())


def record_of(program):
    return program.__reduce__()[1][0]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_program_is_what_its_options_give_today(load, name):
    text, options, bits = PROGRAMS[name]
    loaded, fresh = load(name), insitu.compile(text, **options)
    for field in ("source", "schedule", "options"):
        assert record_of(loaded)[field] == record_of(fresh)[field]
    assert record_of(loaded)["emulated_bits"] == bits
    assert (loaded.llvm_ir, loaded.threads) == (fresh.llvm_ir, fresh.threads)


def test_stored_programs_give_their_values(load, capsys):
    assert load("defaults")(A, B)[0].tolist() == [11, 32, 53, 74]
    donated = B.copy()
    assert load("chosen")(A, donated)[0] is donated
    assert donated.tolist() == [-9, -28, -47, -66]
    assert load("linked")(8.0)[0] == 2
    assert load("scheduled")(A, B)[0].tolist() == [11, 32, 53, 74]
    assert "the stored schedule" in "".join(capsys.readouterr())


@pytest.mark.parametrize(("name", "vscale"), [("specialized", 2), ("any_length", 2), ("emulated", 4)])  # fmt: skip
def test_stored_programs_keep_their_vector_length(load, name, vscale):
    require_emulator(PROGRAMS[name][1]["target"])
    assert load(name)()[0] == vscale


def test_programs_stored_inside_other_objects(load):
    nested = load("nested")
    number, chosen, again = nested["rest"]
    assert (number, chosen.threads) == (7, 3) and again is nested["first"]
    assert again(A, B)[0].tolist() == [11, 32, 53, 74]


def test_a_stored_jax_function(load):
    require_module("jax")
    function = load("jit")
    assert function(A, 2).tolist() == [1, 4, 9, 16]
    assert [(p.threads, len(p.signature.inputs)) for p in function.programs] == [(3, 1)]


def test_a_stand_in_is_found_where_no_module_is():
    loading._provide("insitu.gone.options", "Options", loading._Tuple)
    try:
        assert pickle.loads(b"\x80\x02cinsitu.gone.options\nOptions\nK\x01K\x02\x86\x81.") == (1, 2)
    finally:
        del sys.modules["insitu.gone.options"]


def test_a_pickle_names_one_function_and_every_option():
    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("insitu", "_unpickle")
            return dict

    goal = enum.StrEnum("Goal", ["memory"]).memory
    given = {"threads": np.int64(2), "donate": iter([1]), "optimize": goal, "check": np.True_}
    pickled = pickle.dumps(insitu.compile(TEXT, **given))
    record = Unpickler(io.BytesIO(pickled)).load()
    keywords = set(inspect.signature(insitu.compile).parameters) - {"text_or_path", "schedule"}
    assert (record["version"], set(record["options"])) == (2, keywords)
    assert [record["options"][name] for name in given] == [2, (1,), "memory", True]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 4, "options": None}, "version 4"), ({"options": {"warp": 1}}, "the option 'warp'")],
)  # fmt: skip
def test_a_pickle_of_a_later_release_is_refused(change, message):
    record = record_of(insitu.compile(TEXT)) | {"release": "9.0"} | change
    with pytest.raises(insitu.InputError, match=f"by insitu 9.0 with {message}.*upgrade insitu"):
        insitu._unpickle(record)


@pytest.mark.parametrize("cache", [False, True])
def test_the_code_of_another_compiler_stays_closed(cache, tmp_path, monkeypatch):
    monkeypatch.setattr("insitu.runtime.identity.IMPORTED_AT", float("inf"))
    record = record_of(insitu.compile(TEXT, cache=cache)) | {"key": "0" * 64, "code": b"other"}
    monkeypatch.setenv("INSITU_CACHE", str(tmp_path))
    assert insitu._unpickle(record)(A, B)[0].tolist() == [11, 32, 53, 74]
    assert any(tmp_path.iterdir()) == cache


def test_threads_that_were_given_outlast_a_machine_that_emulates(monkeypatch):
    pickled = pickle.dumps(insitu.compile(TEXT, threads=3))
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(targets, "runs_natively", lambda *_: False)
        elsewhere.setattr("insitu.api.recipe.Recipe.key", lambda _: None)
        emulated = pickle.loads(pickled)
        pickled = pickle.dumps(emulated)
    assert (emulated.threads, pickle.loads(pickled).threads) == (1, 3)
