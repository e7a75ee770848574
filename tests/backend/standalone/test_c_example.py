"""The examples in C, built by their own Makefiles, and from each other kind of output."""

import shlex
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from support.tools import require

import insitu

EXAMPLES = Path(__file__).parents[3] / "examples"
COMMAND = [sys.executable, "-c", "import sys; from insitu.cli.main import main; sys.exit(main())"]
SUCCESS = "all 128 probabilities are right"
# For each target, its architecture and QEMU's processor.
EMULATED = {
    "neon": ("aarch64", "cortex-a72"),
    "sve": ("aarch64", "max,sve-default-vector-length=32"),
    "sme": ("aarch64", "max"),
    "rvv": ("riscv64", "rv64,v=true,vlen=256,vext_spec=v1.0"),
}


def make(folder, *settings, example="c"):
    command = [require("make"), "-C", EXAMPLES / example, f"INSITU={shlex.join(COMMAND)}"]
    return subprocess.check_output([*command, f"BUILD={folder}", *settings], text=True)


def link_and_run(folder, target, model, cpu=None):
    arch, default_cpu = EMULATED[target]
    compiler, emulator = require(f"{arch}-linux-gnu-gcc"), require(f"qemu-{arch}")
    link = [compiler, "-O2", "-I.", EXAMPLES / "c/main.c", f"./{model}", "-lm"]
    subprocess.run(link, cwd=folder, check=True)
    run = [emulator, "-L", f"/usr/{arch}-linux-gnu", "-cpu", cpu or default_cpu, "./a.out"]
    done = subprocess.run(run, cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_on_the_host(tmp_path):
    require("cc")
    assert SUCCESS in make(tmp_path)


def test_two_streams_with_a_state_each(tmp_path):
    require("cc")
    assert make(tmp_path, example="streaming").count("all 128 samples are right") == 2


def test_from_audio_to_log_mel_features(tmp_path):
    require("cc")
    pytest.importorskip("jax")
    printed = make(tmp_path, f"PYTHON={shlex.quote(sys.executable)}", example="log_mel")
    assert "all 3920 features are right" in printed


def test_on_sme_at_several_lengths(tmp_path):
    require("aarch64-linux-gnu-gcc")
    require("qemu-aarch64")
    for length in (16, 64, 256):
        assert SUCCESS in make(tmp_path, "TARGET=sme", f"VECTOR_BYTES={length}")
    listing = [require("aarch64-linux-gnu-objdump"), "-d", tmp_path / "sme/classifier.o"]
    assert b"fmopa" in subprocess.check_output(listing)


@pytest.mark.parametrize("target", EMULATED)
def test_every_kind_of_output_runs(target, tmp_path):
    require(f"{EMULATED[target][0]}-linux-gnu-gcc")
    program = insitu.compile(EXAMPLES / "classifier.mlir", target=target)
    for suffix in ("o", "so", "s", "ll"):
        program.save(tmp_path / f"classifier.{suffix}")
    # As llc would: the machine is told nothing that the file does not say.
    module = llvm.parse_assembly((tmp_path / "classifier.ll").read_text())
    machine = llvm.Target.from_triple(module.triple).create_target_machine(
        reloc="pic", codemodel="small"
    )
    (tmp_path / "from_llvm.o").write_bytes(machine.emit_object(module))
    for model in ("classifier.o", "classifier.so", "classifier.s", "from_llvm.o"):
        assert SUCCESS in link_and_run(tmp_path, target, model), model


def test_specialized_code_refuses_another_length(tmp_path):
    program = insitu.compile(EXAMPLES / "classifier.mlir", target="sve", vector_bits=256)
    program.save(tmp_path / "classifier.o")
    assert "vectors of 256 bits, and fails" in (tmp_path / "classifier.h").read_text()
    assert SUCCESS in link_and_run(tmp_path, "sve", "classifier.o")
    other = "max,sve-default-vector-length=64"
    assert "failed with status" in link_and_run(tmp_path, "sve", "classifier.o", other)
