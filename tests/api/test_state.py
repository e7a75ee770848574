"""State and several entries, from Python, from C and on the command line."""

import copy
import ctypes
import json
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.emulated import require_emulator
from support.tools import require

import insitu
from insitu.cli.main import main
from insitu.runtime.memory import address_of, aligned_bytes

TEXT = """
ml_program.global private mutable @cache(dense<1.0> : tensor<3x8xf32>) : tensor<3x8xf32>
ml_program.global private mutable @length(dense<0> : tensor<index>) : tensor<index>
ml_program.global private mutable @tally(dense<[1, 2, 3, 4, 5]> : tensor<5xi32>) : tensor<5xi32>
func.func @append(%row: tensor<8xf32>) -> index {
  %tally = ml_program.global_load @tally : tensor<5xi32>
  %doubled = arith.addi %tally, %tally : tensor<5xi32>
  ml_program.global_store @tally = %doubled : tensor<5xi32>
  %length = ml_program.global_load @length : tensor<index>
  %at = tensor.extract %length[] : tensor<index>
  %one = arith.constant 1 : index
  %next = arith.addi %at, %one : index
  %longer = tensor.from_elements %next : tensor<index>
  ml_program.global_store @length = %longer : tensor<index>
  %old = ml_program.global_load @cache : tensor<3x8xf32>
  %new = tensor.insert_slice %row into %old[%at, 0] [1, 8] [1, 1]
      : tensor<8xf32> into tensor<3x8xf32>
  ml_program.global_store @cache = %new : tensor<3x8xf32>
  return %next : index
}
func.func @read(%scale: tensor<3x8xf32>) -> (tensor<3x8xf32>, tensor<5xi32>) {
  %cache = ml_program.global_load @cache : tensor<3x8xf32>
  %tally = ml_program.global_load @tally : tensor<5xi32>
  %scaled = arith.mulf %cache, %scale : tensor<3x8xf32>
  return %scaled, %tally : tensor<3x8xf32>, tensor<5xi32>
}"""
ENTRIES = ["append", "read"]


def row(number):
    return np.full(8, number, np.float32)


def contents(program, **keywords):
    cache, tally = program.entries["read"](np.ones((3, 8), np.float32), **keywords)
    return [*cache[:, 0], tally[-1]]


@pytest.fixture(params=["host", "neon"])
def program(request):
    if request.param != "host":
        require_emulator(request.param)
    return insitu.compile(TEXT, entry=ENTRIES, target=request.param)


def test_states_are_independent(program):
    append, other = program.entries["append"], program.new_state()
    assert list(program.entries) == ENTRIES and isinstance(other, insitu.State)
    assert [append(row(5)), append(row(6), state=other), program(row(7))] == [[1], [1], [2]]
    fork = copy.copy(other)
    append(row(8), state=fork)
    assert contents(program) == [5, 7, 1, 20]
    assert contents(program, state=other) == [6, 1, 1, 10]
    program.reset()
    other.reset()
    assert contents(program) == contents(program, state=other) == [1, 1, 1, 5]
    assert contents(program, state=fork) == [6, 8, 1, 20]


def test_a_full_cache_and_a_refused_call_leave_the_state(program):
    for number in range(3):
        program(row(number))
        with pytest.raises(insitu.InputError, match="shape"):
            program(row(9)[:7])
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(row(9))
    assert contents(program) == [0, 1, 2, 40]


def test_another_programs_state_is_refused():
    first, second = (insitu.compile(TEXT, entry=ENTRIES) for _ in range(2))
    for state in (second.new_state(), np.zeros(first.state_bytes, np.uint8)):
        with pytest.raises(insitu.InputError, match="new_state"):
            first(row(1), state=state)


def test_calls_on_one_state_take_turns():
    type = "tensor<50000xi32>"
    program = insitu.compile(f"""ml_program.global private mutable @g : {type}
    func.func @main() -> {type} {{
      %old = ml_program.global_load @g : {type}
      %one = arith.constant dense<1> : {type}
      %new = arith.addi %old, %one : {type}
      ml_program.global_store @g = %new : {type}
      return %new : {type}
    }}""")
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: np.unique(program()[0]).tolist(), range(200))
    assert sorted(seen) == [[count] for count in range(1, 201)]


def test_pickles_and_the_cache_start_afresh(tmp_path):
    for _ in range(2):
        program = insitu.compile(TEXT, entry=iter(ENTRIES), donate={"read": 0}, cache=tmp_path)
        assert program(row(4)) == [1]
    loaded = pickle.loads(pickle.dumps(program.entries["read"]))
    assert loaded.signature is program.entries["read"].signature
    loaded.entries["append"](row(9))
    assert loaded(scale := np.ones((3, 8), np.float32))[0] is scale
    assert contents(loaded) == [9, 1, 1, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry": []}, "at least one"),
        ({"entry": ["read", 1]}, "name of a function"),
        ({"entry": ["read", "read"]}, "twice"),
        ({"entry": ENTRIES, "donate": 0}, "say whose"),
        ({"entry": ENTRIES, "donate": {"write": 0}}, "not an entry"),
        ({"entry": "append", "donate": 1}, "there are 1"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(insitu.InputError, match=message):
        insitu.compile(TEXT, **options)


def test_c_owns_the_state(tmp_path):
    require("cc")
    program = insitu.compile(TEXT, entry=ENTRIES)
    for name in ("net.o", "net.so"):
        program.save(tmp_path / name)
    sizes = subprocess.check_output([require("size"), tmp_path / "net.o"], text=True)
    assert sizes.splitlines()[1].split()[1:3] == ["0", "0"]  # Its data and its bss.
    assert f"#define NET_STATE_BYTES {program.state_bytes} " in (tmp_path / "net.h").read_text()
    library, state = ctypes.CDLL(str(tmp_path / "net.so")), aligned_bytes(program.state_bytes)
    arena, length = aligned_bytes(program.arena_bytes + 1), np.zeros((), np.int64)

    def call(function, *arrays):
        return function(*(ctypes.c_void_p(address_of(array)) for array in arrays))

    state[:] = 0xAB
    call(library.net_reset, state)
    assert call(library.net_append, state, row(6), length, arena) == 0
    before = state.copy()
    assert call(library.net_append, state[4:], row(6), length, arena) != 0
    assert call(library.net_append, state, state[:32], length, arena) != 0
    assert (state == before).all()
    cache, tally = np.empty((3, 8), np.float32), np.empty(5, np.int32)
    assert call(library.net_read, state, np.ones_like(cache), cache, tally, arena) == 0
    assert [*cache[:, 7], *tally, length] == [6, 1, 1, 2, 4, 6, 8, 10, 1]


def test_the_weights_come_before_the_state(tmp_path):
    require("cc")
    weights, numbers = tmp_path / "net.bin", list(range(100))
    program = insitu.compile(f"""!t = tensor<100xi32>
    ml_program.global private @step(dense<{numbers}> : !t) : !t
    ml_program.global private mutable @sum(dense<{numbers[::-1]}> : !t) : !t
    func.func @main() {{
      %old = ml_program.global_load @sum : !t
      %step = ml_program.global_load_const @step : !t
      %new = arith.addi %old, %step : !t
      ml_program.global_store @sum = %new : !t
      return
    }}""")
    program.save(tmp_path / "net.so", weights=weights)
    library, state = ctypes.CDLL(str(tmp_path / "net.so")), aligned_bytes(program.state_bytes)
    stored = aligned_bytes(weights.stat().st_size)
    stored[:] = np.fromfile(weights, np.uint8)
    at_weights, at_state = (ctypes.c_void_p(address_of(each)) for each in (stored, state))
    library.net_reset(at_state)
    assert library.net(at_weights, at_state, None) == 0
    assert (state.view(np.int32)[:100] == 99).all()


def test_an_entry_named_reset_would_clash_in_c(tmp_path):
    program = insitu.compile(TEXT.replace("@read", "@reset"), entry=["append", "reset"])
    with pytest.raises(insitu.InputError, match="resets the state"):
        program.save(tmp_path / "net.o")


@pytest.fixture
def command(tmp_path, capsys):
    (path := tmp_path / "net.mlir").write_text(TEXT)

    def run(name, *flags):
        assert main([name, str(path), "--entry", "append", "--entry", "read", *flags]) == 0
        return capsys.readouterr().out

    return run


def test_run_calls_the_entries_in_order(command):
    printed = command("run", "--random-inputs")
    assert "[ 2,  4,  6,  8, 10]" in printed
    assert command("run", "--random-inputs", "--interpret") == printed


def test_bench_outlasts_a_full_cache(command):
    printed = command("bench", "--seconds", "0.02", "--donate", "read=0")
    assert printed.count("time ") == 2 and "state    128 bytes" in printed


def test_profile_outlasts_a_full_cache(command):
    profiles = json.loads(command("profile", "--seconds", "0.02", "--json"))
    assert [profile["entry"] for profile in profiles] == ENTRIES


def test_compile_writes_each_kind(command):
    assert "@model_reset(" in command("compile", "--emit", "llvm", "-o", "-")
    assert "transform." in command("compile", "--emit", "schedule", "-o", "-")


def test_explain_accounts_for_state(command):
    report = json.loads(command("explain", "--json"))
    assert report["state_bytes"] == 128 and list(report["entries"]) == ENTRIES
    sizes = [(variable["name"], variable["bytes"]) for variable in report["state"]]
    assert sizes == [("cache", 96), ("tally", 20), ("length", 8)]
    assert "the source is the state @tally" in command("explain")
    assert "@cache" in command("explain", "--html", "-")
