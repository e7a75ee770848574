"""Targets by name, and the choice of one for the host."""

import numpy as np
import pytest
from support.emulated import check_matmul, matmul_text
from support.tools import require

import insitu
from insitu import ExecutionError, InputError, targets
from insitu.dialects.insitu import THREADS
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module, print_module

ARM, RISCV = "aarch64-unknown-linux-gnu", "riscv64-unknown-linux-gnu"


def test_optional_features():
    assert targets.named("sme+f16f16").has("sme2") and not targets.named("sme").has("sme2")
    with pytest.raises(InputError, match="choose from sme2, f16f16"):
        targets.named("sme+avx")
    with pytest.raises(InputError, match="no target is named 'arm'"):
        targets.named("arm")
    with pytest.raises(InputError, match="not 384"):
        insitu.compile(matmul_text((2, 2, 2), "f32", "f32"), target="sve", vector_bits=384)


@pytest.mark.parametrize(
    ("triple", "present", "has", "lacks"),
    [
        (ARM, "neon dotprod", "neon dotprod", "sve sme"),
        (ARM, "neon fullfp16 sve sve2", "sve sve2", "sme"),
        (ARM, "neon sve sme sme-f64f64", "sme sme-f64f64", "sve sme-i16i64"),
        ("arm64-apple-darwin24", "neon sme sme2", "sme sme2", "sve"),
        (RISCV, "m a f d c v", "v d", "zvfh"),
        (RISCV, "m a f d c", "d", "v"),
    ],
)
def test_the_best_target_for_a_host(triple, present, has, lacks):
    flags = dict.fromkeys(lacks.split(), False) | dict.fromkeys(present.split(), True)
    target = targets.best_for(triple, "some-processor", flags)
    assert all(map(target.has, has.split())) and not any(map(target.has, lacks.split()))
    assert target.is_scalable == bool({"sve", "sme", "v"} & set(has.split()))


def test_half_width_vector_units_need_fewer_sums_in_flight():
    old, new = (
        targets.best_for("x86_64-unknown-linux-gnu", cpu, {"avx": True})
        for cpu in ("znver1", "znver3")
    )
    assert old.vector_bits == new.vector_bits and old.costs.in_flight < new.costs.in_flight


def test_an_arm_host_has_what_linux_lists_for_every_core():
    core = "processor\t: 0\nFeatures\t: fp asimd asimddp sve sme smef64f64 {}\n\n"
    found = targets.arm_features(core.format("smei16i64") + core.format("bf16"))
    assert found == {"dotprod", "sve", "sme", "sme-f64f64"}
    assert targets.arm_features("") == set()


@pytest.mark.skipif(not targets.host().has("avx2"), reason="needs an x86 host")
def test_x86_levels(monkeypatch):
    text = matmul_text((7, 35, 5), "f32", "f32")
    program = insitu.compile(text, target="x86-64-v3")
    assert not program.is_emulated and "ymm" in program.assembly
    check_matmul(program, (7, 35, 5))

    require("qemu-x86_64")
    old = targets.host()._replace(features="+sse2")
    monkeypatch.setattr(targets, "host", lambda: old)
    program = insitu.compile(text, target="x86-64-v3")
    assert program.is_emulated
    check_matmul(program, (7, 35, 5))
    program = insitu.compile(text, target="x86-64-v4")
    assert "zmm" in program.assembly
    with pytest.raises(ExecutionError, match="lacks AVX-512"):
        program(*(np.ones(type.shape, "f4") for type in program.signature.inputs))


def test_tiles_and_threads_follow_the_costs():
    def lowered(**costs):
        target = targets.named("x86-64-v3")._replace(costs=targets.Costs(**costs))
        module = parse_module(matmul_text((96, 96, 256), "f32", "f32"))
        return print_module(stages.lower(module, Options(target, threads=2)).module)

    assert THREADS in lowered() and THREADS not in lowered(thread_wake=10**9)
    assert "vector<6x16xf32>" in lowered() and "vector<6x16xf32>" not in lowered(load_ports=0.1)
