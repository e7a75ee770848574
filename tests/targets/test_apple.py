"""Apple's processors and macOS, as far as they can be tested without either."""

import ctypes
import re
import subprocess
import sys
import types
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest
from click.testing import CliRunner
from support.dylibs import link_with, objdump, tool
from support.emulated import check_matmul, compile_for, matmul_text, require_recent_qemu
from support.integer_layers import Layer
from support.tools import require

import insitu
from insitu import ExecutionError, InputError, targets
from insitu.backend.codegen.output import Generated
from insitu.backend.objects.optimize import load
from insitu.backend.standalone import linking
from insitu.cli import compile as commands
from insitu.runtime import cores, jit, qemu
from insitu.runtime.libraries import addresses_of
from insitu.targets import detection, sysctl

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="stands in for a Mac")

_RNG = np.random.default_rng(0)
WEIGHTS = _RNG.integers(-3, 4, (128, 160)).astype("f4")
FIRST = _RNG.integers(-3, 4, (96, 160)).astype("f4")
X, W, Y, LONG = (f"tensor<{shape}xf32>" for shape in ("96x128", "128x160", "96x160", "400000"))
# Weights, a state with initial values, a loop that is worth threads, and a function of C's.
MODEL = f"""
ml_program.global private mutable @total(dense<"0x{FIRST.tobytes().hex()}"> : {Y}) : {Y}
func.func private @twice(i8) -> i32
func.func @main(%x: {X}, %long: {LONG}, %n: i8) -> ({Y}, {LONG}, i32) {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : {W}
  %old = ml_program.global_load @total : {Y}
  %new = linalg.matmul ins(%x, %w : {X}, {W}) outs(%old : {Y}) -> {Y}
  ml_program.global_store @total = %new : {Y}
  %waves = math.sin %long : {LONG}
  %m = func.call @twice(%n) : (i8) -> i32
  return %new, %waves, %m : {Y}, {LONG}, i32
}}"""
CALLER = """
#include <math.h>
#include <stdio.h>
#include "libnet.h"
static _Alignas(64) char arena[NET_ARENA_BYTES + 1], state[NET_STATE_BYTES];
static float x[96 * 128], y[96 * 160], angles[400000], waves[400000];
int twice(int extended) { return 2 * extended; }
int dladdr(void) { return 0; }
int dlopen(void) { return 0; }
int main(void) {
  int32_t m;
  for (int i = 0; i < 96 * 128; i++) x[i] = i % 5;
  for (int i = 0; i < 400000; i++) angles[i] = i % 7;
  net_reset(state);
#ifdef NET_WEIGHTS_BYTES
  static _Alignas(64) char weights[NET_WEIGHTS_BYTES];
  if (!fread(weights, sizeof weights, 1, stdin)) return 1;
#define net(...) net(weights, __VA_ARGS__)
#endif
  for (int i = 0; i < 2; i++)
    if (net(state, x, angles, -5, y, waves, &m, arena) || m != -10) return 2;
  for (int i = 0; i < 400000; i++)
    if (!(fabs(waves[i] - waves[i % 7]) + fabs(waves[3] - sin(3)) < 1e-6)) return 3;
  return !fwrite(y, sizeof y, 1, stdout);
}
"""


@pytest.fixture
def lld(monkeypatch):
    require("ld64.lld-22")
    monkeypatch.delenv("CC", raising=False)


def write(text, output, *flags):
    (source := output.with_suffix(".mlir")).write_text(text)
    arguments = [source, "--threads=2", "-o", output, *flags]
    result = CliRunner().invoke(commands.compile, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def functions_of(path, features):
    """The instructions of each, disassembled by one who knows only these features."""
    listing = objdump("-d", "--no-show-raw-insn", "--mcpu=apple-m1", f"--mattr={features}", path)
    return dict(re.findall(r"(?ms)^\w+ <([^\n]+)>:\n(.*?)(?:\n\n|\Z)", listing))


@pytest.mark.parametrize(("target", "apart"), [("apple-m1", True), ("apple-m4", False)])
def test_a_dylib_runs(target, apart, tmp_path, lld):
    require_recent_qemu()
    dylib, weights = tmp_path / "libnet.dylib", tmp_path / "weights"
    write(MODEL, dylib, "--target", target, "--extern=twice", *["--weights", weights] * apart)

    used = objdump("--macho", "--dylibs-used", dylib)
    assert "@rpath/libnet.dylib" in used and "/usr/lib/libSystem.B.dylib" in used
    symbols = tool("llvm-nm-22", "-g", "-m", dylib)
    assert "_twice (dynamically looked up)" in symbols
    assert "_pthread_create (from libSystem)" in symbols and "_dlopen (from libSystem)" in symbols
    (linked,) = re.findall(r'__asm__\("(\w+)"', dylib.with_suffix(".h").read_text())
    exported = ["_net", *["_net_check_weights"] * apart, linked, "_net_reset"]
    assert re.findall(r"__text\) external (\w+)", symbols) == exported

    command = qemu.command(Generated(targets.named(target), 0), 512)
    given = weights.read_bytes() if apart else b""
    done = subprocess.run([*command, link_with(dylib, CALLER)], input=given, capture_output=True)
    assert done.returncode == 0
    x = np.arange(96 * 128).reshape(96, 128) % 5
    np.testing.assert_array_equal(np.frombuffer(done.stdout, "f4"), (FIRST + 2 * x @ WEIGHTS).flat)

    functions = functions_of(dylib, targets.named(target).features)
    assert not re.search(r"<unknown>|\b[xw]18\b", "".join(functions.values()))
    scalable = r"\b[zp]\d+\b|\t(cnt[bhwd]|inc[bhwd]|dec[bhwd]|rdvl|add[vp]l)\t"
    users = {name for name, body in functions.items() if re.search(scalable, body)}
    users -= {"___arm_get_current_vg"}  # It asks for the mode first.
    assert all("streaming" in name for name in users)
    assert any("fmopa" in functions[name] for name in users) == (target == "apple-m4")


def test_small_and_writable_data_is_in_the_object(tmp_path):
    table = np.arange(1, 101, dtype="i4")
    text = f"""memref.global @a : memref<100xi32> = dense<{table.tolist()}>
    memref.global constant @b : memref<100xi32> = dense<{(-table).tolist()}>
    memref.global @zeros : memref<100000xi32> = dense<0>
    func.func @main(%i: index) -> i32 {{
      %a = memref.get_global @a : memref<100xi32>
      %b = memref.get_global @b : memref<100xi32>
      %zeros = memref.get_global @zeros : memref<100000xi32>
      %x = memref.load %b[%i] : memref<100xi32>
      %y = memref.load %a[%i] : memref<100xi32>
      memref.store %x, %a[%i] : memref<100xi32>
      memref.store %y, %zeros[%i] : memref<100000xi32>
      return %y : i32
    }}"""
    insitu.compile(text, target="apple-m1").save(path := tmp_path / "model.o")
    assert "mach-o arm64" in objdump("-h", path) and path.stat().st_size < 10_000
    for section, content in (("__DATA,__data", table), ("__TEXT,__const", -table)):
        dump = tmp_path / "section"
        tool("llvm-objcopy-22", f"--dump-section={section}={dump}", path, tmp_path / "copy.o")
        assert content.tobytes() in dump.read_bytes()


def test_assembly_needs_no_flags(tmp_path):
    write(MODEL, path := tmp_path / "model.s", "--target=apple-m4", "--extern=twice")
    tool("llvm-mc-22", "--triple=arm64-apple-macos", "--filetype=obj", path, "-o", f"{path}.o")
    assert re.search(r"(?s)fmopa.*\tcas", objdump("-d", f"{path}.o"))


@pytest.mark.parametrize(
    ("shape", "types", "wanted", "unwanted"),
    [
        ((8, 16, 16), ("f32", "f32"), "fmla", "smstart"),
        ((4, 4, 4096), ("f32", "f32"), "fmla", "smstart"),
        ((50, 70, 65), ("f32", "f32"), "fmopa", "fmla"),
        ((16, 16, 32), ("i8", "i32"), "smmla|sdot", "smstart"),
        ((70, 65, 130), ("i8", "i32"), "smopa", "smmla|sdot"),
    ],
)
def test_only_large_products_enter_streaming_mode(shape, types, wanted, unwanted):
    require_recent_qemu()
    program = compile_for("apple-m4", matmul_text(shape, *types))
    assert re.search(wanted, program.assembly) and not re.search(unwanted, program.assembly)
    check_matmul(program, shape)


@pytest.mark.parametrize(("target", "wanted"), [("apple-m1", "dot"), ("apple-m4", "mopa")])
def test_a_quantized_convolution(target, wanted):
    require_recent_qemu()
    text, arguments, result = Layer("nhwc", m=32, k=64, f=48, requantizes=True).build()
    program = compile_for(target, text)
    assert wanted in program.assembly
    np.testing.assert_array_equal(program(*arguments)[0], result)


PRINTS = """func.func private @snprintf(memref<32xi8>, index, memref<8xi8>, i8, f32) -> i32
func.func @main(%text: memref<32xi8>, %format: memref<8xi8>, %n: i8, %x: f32) -> i32 {
  %room = arith.constant 32 : index
  %count = func.call @snprintf(%text, %room, %format, %n, %x)
      : (memref<32xi8>, index, memref<8xi8>, i8, f32) -> i32
  return %count : i32
}"""


def test_variadic_arguments():
    text, pattern = np.zeros(32, "i1"), np.frombuffer(b"%d %.2f\0", "i1").copy()
    (count,) = insitu.compile(PRINTS, extern=["snprintf"])(text, pattern, np.int8(-7), 2.5)
    assert text[:count].tobytes() == b"-7 2.50"
    assembly = insitu.compile(PRINTS, extern=["snprintf"], target="apple-m1").assembly
    assert re.search(r"(?s)fcvt\td(\d+).*str\td\1, \[sp, #8\].*bl\t_snprintf", assembly)


def test_without_a_linker(tmp_path, monkeypatch):
    program = insitu.compile(matmul_text((2, 2, 2), "f32", "f32"), target="apple-m1")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(InputError, match=r"linked by 'ld64\.lld', which is not installed"):
        program.save(tmp_path / "model.dylib")


# As `sysctl hw` lists them. An M4 Pro has two clusters of five performance cores.
M1 = {
    **dict.fromkeys(("optional.arm.FEAT_FP16", "optional.arm.FEAT_DotProd"), 1),
    "optional.arm.FEAT_SME": 0,
    "l1dcachesize": 64 << 10,
    "l2cachesize": 4 << 20,
}
M4_PRO = {
    **M1,
    **{
        f"optional.arm.FEAT_{n}": 1
        for n in ["I8MM", "BF16", "SME", "SME2", "SME_F64F64", "SME_I16I64"]
    },
    "optional.arm.sme_max_svl_b": 64,
    "nperflevels": 2,
    "perflevel0.name": b"Performance\0",
    "perflevel0.logicalcpu": 10,
    "perflevel0.cpusperl2": 5,
    "perflevel0.l1dcachesize": 128 << 10,
    "perflevel0.l2cachesize": 16 << 20,
    "perflevel1.name": b"Efficiency\0",
    "perflevel1.logicalcpu": 4,
}


@pytest.fixture
def mac(monkeypatch):
    """Makes this process see a Mac that gives these answers."""

    def become(answers):
        pointer, size = ctypes.c_void_p, ctypes.c_size_t

        @ctypes.CFUNCTYPE(
            ctypes.c_int, ctypes.c_char_p, pointer, ctypes.POINTER(size), pointer, size
        )
        def sysctlbyname(name, value, room, new, new_size):
            answer = answers.get(name.decode().removeprefix("hw."))
            if answer is None or new or new_size:
                return -1
            answer = answer if isinstance(answer, bytes) else answer.to_bytes(4, "little")
            ctypes.memmove(value, answer, len(answer))
            room[0] = len(answer)
            return 0

        library = types.SimpleNamespace(sysctlbyname=sysctlbyname)
        darwin = types.SimpleNamespace(platform="darwin")
        with_library = types.SimpleNamespace(**vars(ctypes) | {"CDLL": lambda name: library})
        monkeypatch.setattr(sysctl, "ctypes", with_library)
        monkeypatch.setattr(sysctl, "sys", darwin)
        monkeypatch.setattr(qemu, "sys", darwin)
        monkeypatch.setattr(llvm, "get_process_triple", lambda: "arm64-apple-darwin24.1.0")
        monkeypatch.setattr(llvm, "get_host_cpu_features", dict)
        monkeypatch.setattr(detection, "_processor_listing", str)
        monkeypatch.setattr(cores, "_groups", list)
        host = detection.this_processor()
        monkeypatch.setattr(targets, "host", lambda: host)
        return host

    return become


def test_an_m4_is_found(mac):
    host, named = mac(M4_PRO), targets.named("apple-m4")
    assert {*host.enabled_features} == {*named.enabled_features} and host.costs == named.costs
    assert host.is_darwin and cores.available_cores() == 10
    assert sysctl.cache_bytes() == {1: 128 << 10, 2: (16 << 20) // 5, 3: 16 << 20}
    assert targets.runs_natively(named) and targets.runs_natively(targets.named("apple-m1"))
    assert targets.runs_natively(named, vscale=4) and not targets.runs_natively(named, vscale=2)
    assert not targets.runs_natively(targets.named("neon"))


def test_an_m1_under_an_old_system(mac, monkeypatch, tmp_path):
    host = mac(M1)
    assert {*host.enabled_features} == {*targets.named("apple-m1").enabled_features}
    assert sysctl.cache_bytes()[1] == 64 << 10 and cores.available_cores() >= 1
    program = insitu.compile(matmul_text((2, 2, 2), "f32", "f32"), target="apple-m4")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("INSITU_QEMU_AARCH64", raising=False)
    with pytest.raises(ExecutionError, match="this Mac cannot run code for 'apple-m4'"):
        check_matmul(program, (2, 2, 2))


def test_a_mac_links_with_its_compiler(mac, monkeypatch, tmp_path):
    program = insitu.compile(
        PRINTS, extern=["snprintf"], target="apple-m1", link=["libm.dylib", "libz.1.dylib"]
    )
    mac(M1)
    (cc := tmp_path / "cc").write_text('#!/bin/sh\necho "$@" > model.so\n')
    cc.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    program.save(dylib := tmp_path / "libnet.dylib")
    assert dylib.read_text().replace("-Xlinker ", "") == (
        "-dynamiclib -target arm64-apple-macosx11.0.0 -install_name @rpath/libnet.dylib "
        "-U _snprintf model.o -lz.1 -o model.so\n"
    )
    with pytest.raises(InputError, match="linked by 'aarch64-linux-gnu-gcc'"):
        linking._compiler(targets.named("neon"))


@pytest.mark.skipif(targets.host().arch != "x86_64", reason="needs an x86 host")
def test_the_jit_runs_mach_o(monkeypatch, tmp_path):
    """An Intel Mac calls functions as Linux does, so its objects run in this process."""
    linux = targets.host()
    host = linux._replace(triple="x86_64-apple-darwin24.1.0")

    def load_with_prefixes(target, objects, imports, exports):
        """Only an LLVM that was built for macOS makes an engine for it, which adds them itself."""
        names = set()
        for code in objects:
            (path := tmp_path / "code.o").write_bytes(code)
            names.update(tool("llvm-nm-22", "-u", path).split())
        system = addresses_of({n[1:]: None for n in names if n[1:] not in imports}, [])
        prefixed = {f"_{name}": address for name, address in (system | imports).items()}
        loaded, engine = load(linux, objects, prefixed, [f"_{name}" for name in exports])
        addresses = mock.MagicMock(wraps=loaded)
        addresses.__getitem__.side_effect = lambda name: loaded[f"_{name}"]
        return addresses, engine

    monkeypatch.setattr(jit, "load", load_with_prefixes)
    monkeypatch.setattr(targets, "host", lambda: host)
    monkeypatch.setattr(jit, "_pools", [])
    jit.pool_object.cache_clear()
    try:
        text = MODEL.replace("twice", "abs")
        program = insitu.compile(text, threads=2, extern=["abs"], cache=False)
        x, angles = np.ones((96, 128), "f4"), np.linspace(0, 9, 400000, dtype="f4")
        total, waves, m = program(x, angles, np.int8(-5))
    finally:
        jit.pool_object.cache_clear()
    assert "_abs" in program.assembly and m == 5 and jit._pools
    np.testing.assert_array_equal(total, FIRST + x @ WEIGHTS)
    np.testing.assert_allclose(waves, np.sin(angles), atol=1e-6)
