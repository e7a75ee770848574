"""Programs from the disk cache, and from pickles."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.tools import require

import insitu
from insitu import targets
from insitu.pipeline import stages
from insitu.runtime import identity
from insitu.runtime.cache import Cache

SCALE = """func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, tensor<40xi32>) {
  %sum = arith.addf %a, %b : tensor<?xf32>
  %table = arith.constant dense<[NUMBERS]> : tensor<40xi32>
  %pair = arith.constant dense<[1, 2]> : vector<2xi32>
  vector.print %pair : vector<2xi32>
  return %sum, %table : tensor<?xf32>, tensor<40xi32>
}""".replace("NUMBERS", ", ".join(map(str, range(40))))
DOUBLE = """func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %r = arith.addf %a, %a : tensor<4xf32>
  return %r : tensor<4xf32>
}"""
SCHEDULE = """module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    STEP
    transform.yield
  }
}"""
X = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def lowerings(monkeypatch):
    """Counts the compilations. The compiler's files may be edited while tests run."""
    found, lower = [], stages.lower
    monkeypatch.setattr(stages, "lower", lambda *a, **k: found.append(1) or lower(*a, **k))
    monkeypatch.setattr(identity, "IMPORTED_AT", float("inf"))
    return found


def change_processor(monkeypatch):
    other = targets.host()._replace(l2_bytes=123 << 10)
    monkeypatch.setattr(targets, "host", lambda: other)


def assert_scales(program, capsys):
    total, table = program(X, X)
    assert (total.tolist(), table.tolist()) == ([0, 2, 4, 6], list(range(40)))
    assert capsys.readouterr().out == "( 1, 2 )\n"
    with pytest.raises(insitu.ExecutionError, match=r"<string>:2:(.|\n)*arith\.addf"):
        program(X, X[:2])


def test_a_second_compilation_is_read_from_disk(tmp_path, lowerings, capsys):
    first, second = (insitu.compile(SCALE, cache=tmp_path) for _ in range(2))
    assert len(lowerings) == 1
    assert_scales(second, capsys)
    assert (second.llvm_ir, second.sizes(X, X)) == (first.llvm_ir, first.sizes(X, X))


def test_whatever_changes_the_code_changes_the_key(tmp_path, lowerings, monkeypatch):
    variants = [{}, {"strict_fp": True}, {"donate": 0}, {"threads": 77}, {"check": True}]
    variants += [{"schedule": SCHEDULE.replace("STEP", step)} for step in ("", "// another")]
    for options in variants:
        insitu.compile(DOUBLE, cache=tmp_path, **options)
    assert insitu.compile(DOUBLE.replace("addf", "mulf"), cache=tmp_path)(X)[0][3] == 9
    change_processor(monkeypatch)
    insitu.compile(DOUBLE, cache=tmp_path)
    assert len(lowerings) == len(os.listdir(tmp_path)) == len(variants) + 2


def test_an_edited_compiler_is_another_one(tmp_path, monkeypatch):
    file = tmp_path / "rule.py"
    monkeypatch.setattr(identity, "_files", lambda: [str(file)])
    monkeypatch.setattr(identity, "_digest", identity._digest.__wrapped__)
    seen = set()
    for text in ("one", "two"):
        file.write_text(text)
        seen.add(identity.compiler_identity())
    assert len(seen) == 2
    monkeypatch.setattr(identity, "IMPORTED_AT", file.stat().st_ctime - 1)
    insitu.compile(DOUBLE, cache=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "name",
    [
        "numpy.__version__",
        "llvmlite.__version__",
        "llvmlite.binding.llvm_version_info",
    ],
)
def test_another_version_of_a_library_makes_another_compiler(name, monkeypatch):
    before = identity._digest.__wrapped__()
    monkeypatch.setattr(name, "another")
    assert identity._digest.__wrapped__() != before


def test_a_compiler_without_source_files_cannot_be_told_from_others(monkeypatch):
    monkeypatch.setattr(identity, "_files", list)
    monkeypatch.setattr(identity, "_digest", identity._digest.__wrapped__)
    assert identity.compiler_identity() is None


def test_a_rebuilt_library_does_not_answer_with_its_old_code(tmp_path):
    text = """func.func private @answer() -> i32
    func.func @main() -> i32 {
      %r = call @answer() : () -> i32
      return %r : i32
    }"""

    def linked(name, number):
        command = [require("cc"), "-shared", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=b"int answer(void) { return %d; }" % number, check=True)
        return insitu.compile(text, extern="answer", link=tmp_path / name, cache=tmp_path)

    first = linked("one.so", 1)
    with pytest.raises(insitu.InputError, match="has changed since this process loaded it"):
        linked("one.so", 2)
    assert (first(), linked("two.so", 2)()) == ([1], [2])


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:]]
)
def test_a_damaged_entry_is_replaced(tmp_path, lowerings, damage):
    insitu.compile(DOUBLE, cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert insitu.compile(DOUBLE, cache=tmp_path)(X)[0][3] == 6
    assert len(lowerings) == 2


def test_the_environment_moves_it_or_turns_it_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    insitu.compile(DOUBLE)
    monkeypatch.setenv("INSITU_CACHE", str(tmp_path / "moved"))
    insitu.compile(DOUBLE, cache=False)
    assert not os.listdir(tmp_path)
    insitu.compile(DOUBLE)
    assert len(os.listdir(tmp_path / "moved")) == 1
    monkeypatch.setenv("INSITU_CACHE_BYTES", "lots")
    with pytest.raises(insitu.InputError, match="INSITU_CACHE_BYTES must be a number"):
        insitu.compile(DOUBLE)


def test_a_folder_that_cannot_be_made_is_no_error(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert insitu.compile(DOUBLE, cache=tmp_path / "file")(X)[0][3] == 6
    assert (tmp_path / "file").read_text() == "mine"


def test_a_schedule_that_prints_does_so_each_time(tmp_path, capsys):
    schedule = SCHEDULE.replace("STEP", "transform.print")
    for _ in range(2):
        insitu.compile(DOUBLE, cache=tmp_path, schedule=schedule)
        assert "IR printer" in capsys.readouterr().out


def test_the_least_recently_used_go_and_other_files_stay(tmp_path):
    cache, keys = Cache(tmp_path, 3500), [f"{n:064x}" for n in range(5)]
    (tmp_path / "notes.txt").write_bytes(bytes(9000))
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.insitu", (age, age))
    assert cache.read(keys[0])
    cache.write(keys[3], bytes(1000))
    cache.write(keys[4], bytes(4000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True, False]
    assert (tmp_path / "notes.txt").exists()


def test_an_entry_under_another_name_or_that_others_may_write_is_not_used(tmp_path):
    cache, ours, other = Cache(tmp_path, 1000), "a" * 64, "b" * 64
    cache.write(ours, b"code")
    os.link(tmp_path / f"{ours}.insitu", tmp_path / f"{other}.insitu")
    assert (cache.read(ours), cache.read(other)) == (b"code", None)
    os.chmod(tmp_path / f"{ours}.insitu", 0o666)
    assert cache.read(ours) is None


def test_writers_at_once_leave_whole_entries(tmp_path):
    cache = Cache(tmp_path, 150_000)

    def churn(number):
        for turn in range(30):
            cache.write(key := f"{turn % 3:064x}", bytes([number]) * 60_000)
            assert (found := cache.read(key)) is None or len(set(found[::999])) == 1

    with ThreadPoolExecutor(4) as writers:
        list(writers.map(churn, range(4)))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 150_000


def test_a_pickle_holds_the_code(lowerings, capsys):
    program = insitu.compile(SCALE)
    assert_scales(pickle.loads(pickle.dumps(copy.deepcopy(program))), capsys)
    assert len(lowerings) == 1


def test_another_processor_compiles_a_pickle_again(lowerings, monkeypatch, capsys):
    pickled = pickle.dumps(insitu.compile(SCALE))
    change_processor(monkeypatch)
    assert_scales(pickle.loads(pickled), capsys)
    assert len(lowerings) == 2


def test_a_pickle_runs_in_another_process():
    script = "import pickle, sys; f, x = pickle.load(sys.stdin.buffer); print(f(x)[0])"
    pickled = pickle.dumps((insitu.compile(DOUBLE), X))
    done = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    assert done.stdout == b"[0. 2. 4. 6.]\n", done.stderr


def test_cached_and_unpickled_programs_are_saved_like_any_other(tmp_path):
    fresh, cached = (insitu.compile(DOUBLE, cache=tmp_path) for _ in range(2))
    saved = set()
    for program in (fresh, cached, pickle.loads(pickle.dumps(cached))):
        program.save(tmp_path / "model.ll")
        saved.add((tmp_path / "model.ll").read_text())
    assert len(saved) == 1
