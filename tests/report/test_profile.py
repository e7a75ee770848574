import json
import pickle
import re
import subprocess
from unittest.mock import Mock

import numpy as np
import pytest
from support.programs import generate
from support.tools import require, require_module

import insitu
from insitu.cli.main import main
from insitu.errors import Source
from insitu.pipeline import stages

PRODUCT = """\
func.func @main(%a: tensor<{m}x64xf32>, %b: tensor<64x128xf32>, %c: tensor<{m}x128xf32>) -> tensor<{m}x128xf32> {{
  %p = linalg.matmul ins(%a, %b : tensor<{m}x64xf32>, tensor<64x128xf32>) outs(%c : tensor<{m}x128xf32>) -> tensor<{m}x128xf32>
  return %p : tensor<{m}x128xf32>
}}
"""

CALLS_IN_A_LOOP = """\
func.func @main(%x: tensor<4096xf32>, %n: index) -> tensor<4096xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> tensor<4096xf32> {
    %a = func.call @square(%t) : (tensor<4096xf32>) -> tensor<4096xf32>
    %b = math.sqrt %a : tensor<4096xf32>
    %c = func.call @square(%b) : (tensor<4096xf32>) -> tensor<4096xf32>
    scf.yield %c : tensor<4096xf32>
  }
  return %r : tensor<4096xf32>
}
func.func private @square(%t: tensor<4096xf32>) -> tensor<4096xf32> attributes {no_inline} {
  %s = arith.mulf %t, %t : tensor<4096xf32>
  return %s : tensor<4096xf32>
}
"""

FILLS_UP = """\
memref.global "private" @at : memref<index> = dense<0>
func.func @main(%cache: memref<3xf32>, %v: f32) -> index {
  %c1 = arith.constant 1 : index
  %g = memref.get_global @at : memref<index>
  %at = memref.load %g[] : memref<index>
  memref.store %v, %cache[%at] : memref<3xf32>
  %next = arith.addi %at, %c1 : index
  memref.store %next, %g[] : memref<index>
  return %at : index
}
"""


COUNTS = """\
ml_program.global private mutable @count(dense<0> : tensor<i32>) : tensor<i32>
func.func @add(%n: tensor<i32>) -> tensor<i32> {
  %old = ml_program.global_load @count : tensor<i32>
  %new = arith.addi %old, %n : tensor<i32>
  ml_program.global_store @count = %new : tensor<i32>
  return %new : tensor<i32>
}
func.func @square(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = arith.mulf %x, %x : tensor<64xf32>
  return %y : tensor<64xf32>
}
"""


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


def on_line(profile, line):
    return [kernel for kernel in profile.kernels if kernel.sources[0].endswith(f":{line}")]


@pytest.mark.parametrize(("rows", "threads"), [("768", 1), ("?", 1), ("768", 2), ("?", 2)])
def test_the_operations_of_a_product(rows, threads):
    program = insitu.compile(PRODUCT.format(m=rows), threads=threads)
    profile = program.profile(*ones((768, 64), (64, 128), (768, 128)), seconds=0.05)
    assert sum(k.operations for k in profile.kernels) == pytest.approx(2 * 768 * 64 * 128, rel=0.1)
    assert sum(k.seconds for k in profile.kernels) == pytest.approx(profile.seconds)
    least = 4 * (768 * 64 + 64 * 128 + 2 * 768 * 128)
    assert least <= sum(k.bytes for k in profile.kernels) <= 4 * least
    assert on_line(profile, 2)[0].name == "matmul" and profile.threads == threads


def test_a_callee_in_a_loop_whose_length_is_data():
    profile = insitu.compile(CALLS_IN_A_LOOP, threads=1).profile(*ones(4096), 7, seconds=0)
    (square,), (root,) = on_line(profile, 13), on_line(profile, 6)
    assert (square.runs, square.operations, square.bytes) == (14, 14 * 4096, 14 * 8 * 4096)
    assert (root.runs, root.operations) == (7, 7 * 4096)
    assert square.sources == ["<string>:13", "<string>:5", "<string>:7"]
    assert pickle.loads(pickle.dumps(profile)) == profile


def test_globals_and_arguments_stay_as_they_were():
    program, cache = insitu.compile(FILLS_UP), np.zeros(3, np.float32)
    text = program.llvm_ir
    assert program(cache, 1.0) == [0]
    program.profile(cache, 2.0, seconds=0.01)
    assert cache.tolist() == [1, 0, 0] and program(cache, 3.0) == [1]
    assert program.llvm_ir == text and "insitu.probes" not in text
    program(cache, 3.0)
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):  # It starts from that state.
        program.profile(cache, 2.0, seconds=0)


def test_state_and_several_entries():
    add, square = insitu.compile(COUNTS, entry=["add", "square"]).entries.values()
    assert add(np.int32(5)) == [5]
    assert not on_line(add.profile(np.int32(1), seconds=0.01), 9)
    profile = square.profile(*ones(64), seconds=0)
    assert (profile.entry, on_line(profile, 9)[0].operations) == ("square", 64)
    assert add(np.int32(2)) == [7]


def test_a_donated_argument_stays_as_it_was():
    arguments = ones((8, 64), (64, 128), (8, 128))
    insitu.compile(PRODUCT.format(m=8), donate=2).profile(*arguments, seconds=0)
    assert (arguments[2] == 1).all()


def test_wrong_arguments():
    program = insitu.compile(CALLS_IN_A_LOOP)
    with pytest.raises(insitu.InputError, match="takes 2 arguments"):
        program.profile()
    with pytest.raises(insitu.InputError, match="seconds must be"):
        program.profile(*ones(4096), 1, seconds=float("nan"))


@pytest.mark.parametrize("seed", range(6))
def test_every_kernel_of_a_random_program_has_a_line(seed):
    text, inputs = generate(seed)
    profile = insitu.compile(text).profile(*inputs, seconds=0)
    assert all(kernel.sources for kernel in profile.kernels)
    assert sum(kernel.share for kernel in profile.kernels) == pytest.approx(1)
    assert str(profile) and profile.html()


def test_instructions_under_an_emulator():
    require("qemu-aarch64")
    program = insitu.compile(CALLS_IN_A_LOOP, target="sve", vector_bits=256)
    profile = program.profile(*ones(4096), 3)
    assert profile.seconds is None
    assert profile.instructions == program.count_instructions(*ones(4096), 3)
    (square,), (root,) = on_line(profile, 13), on_line(profile, 6)
    assert square.operations == 6 * 4096
    assert square.instructions == pytest.approx(2 * root.instructions, rel=0.2)
    assert profile.slowdown == pytest.approx(1, abs=0.05)


def test_lines_and_scopes_of_jax():
    jax = require_module("jax")

    def model(x, *, w):
        with jax.named_scope("encoder"), jax.named_scope("dense"):
            return jax.nn.relu(x @ w)

    x, w = ones((32, 64), (64, 64))
    kernel = max(insitu.jit(model).profile(x, w=w).kernels, key=lambda kernel: kernel.operations)
    assert kernel.sources == [f"{__file__}:{model.__code__.co_firstlineno + 2}"]
    assert kernel.layers == ["encoder/dense"]


def test_lines_and_modules_of_torch():
    torch = require_module("torch")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = torch.nn.Linear(64, 64)

        def forward(self, x):
            return self.fc(x)

    x = torch.ones(32, 64)
    profile = insitu.from_torch(torch.nn.Sequential(Block(), Block()), x, threads=1).profile(x)
    products = [kernel for kernel in profile.kernels if kernel.operations > 32 * 64 * 64]
    assert {kernel.layers[0] for kernel in products} == {"0.fc", "1.fc"}
    assert products[0].sources == [f"{__file__}:{Block.forward.__code__.co_firstlineno + 1}"]


def test_the_command(tmp_path, capsys):
    source, page = tmp_path / "m.mlir", tmp_path / "m.html"
    source.write_text(
        CALLS_IN_A_LOOP.replace("  return %r", "  vector.print %n : index\n  return %r")
    )
    flags = ["profile", str(source), "--seconds", "0"]
    assert main([*flags, "--json", "--html", str(page)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["seconds"] > 0 and all("sources" in kernel for kernel in found["kernels"])
    assert "insitu profile" in page.read_text()
    assert main([*flags, "--html", str(source)]) == 1 and "func.func" in source.read_text()


def test_names_stay_text_in_a_browser(tmp_path):
    chromium, markup = require("chromium"), "</title><u>&amp;"
    text = CALLS_IN_A_LOOP.replace("@square", f'@"{markup}"').replace("\n", f" // {markup}\n")
    text = text.replace("%a : tensor<4096xf32> //", '%a : tensor<4096xf32> loc("<u>/sqrt") //')
    profile = insitu.compile(Source(text, markup)).profile(*ones(4096), 1, seconds=0)
    (page := tmp_path / "page.html").write_text(profile.html())
    assert not re.search(r"\b(src|href)=|url\(", profile.html())
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    assert "<u>" not in shown.stdout and '<td class="words">&lt;u&gt;</td>' in shown.stdout


def test_the_command_lowers_the_program_once(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "loop.mlir").write_text(CALLS_IN_A_LOOP)
    again = insitu.compile(path, threads=1, cache=False).profile(np.ones(4096, "f4"), 3, seconds=0)
    monkeypatch.setenv("INSITU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stages, "lower", lower := Mock(wraps=stages.lower))
    for runs in (1, 2):  # The second finds the program in the cache.
        flags = ["--threads", "1", "--seconds", "0", "--input", "arg1=3", "--json"]
        assert main(["profile", str(path), *flags]) == 0
        assert lower.call_count == runs
        kernels = json.loads(capsys.readouterr().out)["kernels"]
        found = {(k["name"], k["runs"], k["operations"], *k["sources"]) for k in kernels}
        assert found >= {
            (k.name, k.runs, k.operations, *k.sources) for k in again.kernels if k.operations
        }
