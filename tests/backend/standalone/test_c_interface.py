"""Objects and headers, used from C as their users would."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.tools import require

import insitu
from insitu.backend.objects import optimize
from insitu.cli.main import main

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
V, D = "tensor<4xf32>", "tensor<?x3xf32>"
DOUBLE = f"func.func @main(%x: {V}) -> {V} {{ %r = arith.addf %x, %x : {V}\n return %r : {V} }}"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_c(body, *names, cpp=False):
    """`body` goes into `main`, and may use `assert`."""
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    Path("main.c").write_text(
        f"{includes}#include <assert.h>\n#include <stdlib.h>\nint main(void) {{ {body} return 0; }}\n"
    )
    language = [require("g++"), "-xc++"] if cpp else [require("cc"), "-std=c99"]
    objects = [f"{name}.o" for name in names]
    subprocess.run([*language, *STRICT, "main.c", "-xnone", *objects, "-lm"], check=True)
    subprocess.run(["./a.out"], check=True)


def status_of(words, name="model"):
    text = re.sub(r"\n \* {3,}", " ", Path(f"{name}.h").read_text())
    return re.search(rf"^ \* (\d+) .*{re.escape(words)}", text, re.MULTILINE)[1]


def loaded(program):
    require("cc")
    program.save("libmodel.so")
    return ctypes.CDLL(str(Path("libmodel.so").resolve())).model


def pointers(*arrays):
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def weighted(weights):
    type = f"tensor<{len(weights)}xf32>"
    return f"""func.func @main(%i: index) -> f32 {{
      %w = arith.constant dense<"0x{weights.astype(np.float32).tobytes().hex()}"> : {type}
      %r = tensor.extract %w[%i] : {type}
      return %r : f32 }}"""


@pytest.mark.parametrize("cpp", [False, True])
def test_two_models_with_weights_link_into_one_program(cpp):
    for scale, name in enumerate(["first", "second"], 1):
        insitu.compile(weighted(scale * np.arange(1000))).save(f"{name}.o")
    run_c(
        """float a, b;
        assert(FIRST_ARENA_BYTES == 0 && first(999, &a, NULL) == 0 && second(3, &b, NULL) == 0);
        assert(a == 999 && b == 6);""",
        "first",
        "second",
        cpp=cpp,
    )
    sizes = subprocess.check_output([require("size"), "first.o"], text=True).splitlines()[1]
    assert sizes.split()[1:3] == ["0", "0"]


def test_donation_overlap_and_assertions_are_statuses():
    text = f"""func.func @main(%x: {V}, %y: {V}, %fine: i1) -> ({V}, {V}) {{
      cf.assert %fine, "not */ fine ??/ \\0A#error /* \\FF"
      %r = arith.addf %x, %y : {V}
      return %r, %y : {V}, {V} }}"""
    insitu.compile(text, donate=0).save("model.o")
    run_c(
        f"""float x[4] = {{1, 2, 3, 4}}, y[8] = {{5, 5, 5, 5}}, z[4];
        assert(model(x, y, true, x, y + 4, NULL) == 0 && x[3] == 9 && y[7] == 5);
        assert(model(x, y, true, z, y + 4, NULL) == {status_of("a donated argument")});
        assert(model(x, y, true, x, y + 3, NULL) == {status_of("overlaps")});
        assert(model(x, x, true, x, z, NULL) == {status_of("overlaps")});
        assert(model(x, y, false, x, z, NULL) == {status_of(":2: assertion failed: not")});""",
        "model",
    )


def test_memrefs_may_alias_and_scalars_go_by_value():
    strided = "memref<?xi8, strided<[?], offset: ?>>"
    text = f"""func.func @main(%a: memref<2xi8>, %b: {strided}, %v: i8, %d: f64) -> (i8, f64, index) {{
      %c0 = arith.constant 0 : index
      memref.store %v, %a[%c0] : memref<2xi8>
      %r = memref.load %b[%c0] : {strided}
      %n = memref.dim %b, %c0 : {strided}
      return %r, %d, %n : i8, f64, index }}"""
    insitu.compile(text).save("model.o")
    run_c(
        """int8_t a[2] = {0, 0}, r; double d; int64_t n;
        assert(model(a, a, 2, -7, 0.1, &r, &d, &n, NULL) == 0 && r == -7 && d == 0.1 && n == 2);""",
        "model",
    )


def test_every_element_type():
    values = {
        "i1": np.array([True, False]),
        "ui16": np.array([65535, 2], np.uint16),
        "f16": np.array([1.5, -2], np.float16),
        "bf16": np.array([1.5, -2], ml_dtypes.bfloat16),
        "f8E5M2": np.array([1.5, -2], ml_dtypes.float8_e5m2),
        "complex<f32>": np.array([1 + 2j, 3j], np.complex64),
    }
    types = [*(f"tensor<2x{element}>" for element in values), "vector<2xi32>"]
    names, listed = [f"%a{i}" for i in range(len(types))], ", ".join(types)
    parameters = ", ".join(map("{}: {}".format, names, types))
    text = f"func.func @main({parameters}) -> ({listed}) {{ return {', '.join(names)} : {listed} }}"
    arguments = [*values.values(), np.array([1, -1], np.int32)]
    results = [np.zeros_like(argument) for argument in arguments]
    assert loaded(insitu.compile(text))(*pointers(*arguments, *results), None) == 0
    assert all(map(np.array_equal, results, arguments))
    subprocess.run(["cc", "-std=c99", *STRICT, "-fsyntax-only", "libmodel.h"], check=True)


def test_dynamic_sizes():
    text = f"""func.func @main(%x: {D}) -> tensor<?xf32> {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %c0 : {D}
      %e = tensor.empty(%n, %n) : tensor<?x?xf32>
      %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x?xf32>) -> tensor<?x?xf32>
      %f = tensor.empty(%n) : tensor<3x?xf32>
      %t = linalg.transpose ins(%x : {D}) outs(%f : tensor<3x?xf32>) permutation = [1, 0]
      %g = linalg.matmul ins(%x, %t : {D}, tensor<3x?xf32>) outs(%z : tensor<?x?xf32>) -> tensor<?x?xf32>
      %y = linalg.matmul ins(%g, %x : tensor<?x?xf32>, {D}) outs(%x : {D}) -> {D}
      %r = tensor.collapse_shape %y [[0, 1]] : {D} into tensor<?xf32>
      return %r : tensor<?xf32> }}"""
    insitu.compile(text, heap=False).save("model.o")
    assert "ARENA_BYTES" not in Path("model.h").read_text()
    run_c(
        f"""float x[6] = {{1, 0, 0, 0, 2, 0}}, r[6]; int64_t shape[1];
        char *block = (char *)malloc(model_arena_bytes(2) + 64), *arena = block + -(uintptr_t)block % 64;
        assert(model_result0_shape(2, shape) == sizeof r && shape[0] == 6);
        assert(model(x, 2, r, arena) == 0 && r[0] == 2 && r[4] == 10);
        assert(model(x, 2, r, arena + 4) == {status_of("not aligned")});
        assert(model_arena_bytes(-1) == SIZE_MAX && model_arena_bytes(INT64_MAX / 16) == SIZE_MAX);
        assert(model(x, INT64_MAX / 16, r, arena) == {status_of("a size is negative")});
        free(block);""",
        "model",
    )


def test_a_shape_that_depends_on_data_is_allocated():
    text = """func.func @main(%n: index, %v: i32) -> tensor<?x2xi32> {
      %r = tensor.splat %v[%n] : tensor<?x2xi32>
      return %r : tensor<?x2xi32> }"""
    insitu.compile(text).save("model.o")
    assert "It uses the heap" in " ".join(Path("model.h").read_text().replace("*", "").split())
    run_c(
        """int32_t *r; int64_t n;
        assert(model(3, 7, &r, &n, NULL) == 0 && n == 3 && r[5] == 7);
        free(r);
        assert(model(-3, 7, &r, &n, NULL) != 0 && r == NULL);""",
        "model",
    )


def test_the_header_says_when_libm_is_needed():
    text = "func.func @main(%x: f32) -> f32 { %r = math.exp %x : f32\n return %r : f32 }"
    for strict_fp in (False, True):
        insitu.compile(text, strict_fp=strict_fp).save("model.o")
        assert ("-lm" in Path("model.h").read_text()) == strict_fp


def test_several_llvm_modules_make_one_object(monkeypatch):
    monkeypatch.setattr(optimize, "_OPTIMIZED_ALLOWANCE", 30)
    monkeypatch.setattr(optimize, "_LINES_FOR_A_CORE", 1)
    callee = weighted(np.arange(100)).replace("@main(%i: index) -> f32", "private @at(%i: index) -> f32 attributes {no_inline}")  # fmt: skip
    caller = (
        "func.func @main(%i: index) -> f32 { %r = call @at(%i) : (index) -> f32 return %r : f32 }"
    )
    insitu.compile(callee + caller).save("model.o")
    run_c("float r; assert(model(42, &r, NULL) == 0 && r == 42);", "model")
    symbols = subprocess.check_output([require("nm"), "-gj", "model.o"], text=True)
    assert re.fullmatch(r"model\nmodel_for_header_\w+\n", symbols)


def test_the_output_does_not_depend_on_the_run():
    example = Path(__file__).parents[3] / "examples/classifier.mlir"
    code = "import sys; from insitu.cli.main import main; sys.exit(main())"
    for seed in "12":
        command = [sys.executable, "-c", code, "compile", example, "--name=m", f"-o{seed}.o"]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, check=True)
    for suffix in "oh":
        assert Path(f"1.{suffix}").read_bytes() == Path(f"2.{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--emit=asm", "--target=neon"], "fadd"),
        (["--emit=asm", "--target=rvv"], "model:"),
        (["--emit=llvm", "--name=twice"], "define signext i32 @twice("),
        (["--emit=mlir"], "insitu.arena"),
        (["--emit=schedule"], "__transform_main"),
    ],
)
def test_text_on_standard_output(flags, expected, capsys):
    Path("in.mlir").write_text(DOUBLE)
    assert main(["compile", "in.mlir", "-o", "-", *flags]) == 0
    assert expected in capsys.readouterr().out
    assert os.listdir() == ["in.mlir"]


@pytest.mark.parametrize(
    ("text", "flags", "status", "message"),
    [
        (DOUBLE, ["--name=a b"], 2, "letters, digits"),
        (DOUBLE, ["--name=class"], 2, "reserved"),
        (DOUBLE, ["--name=memcpy"], 2, "C library"),
        (DOUBLE, ["--name=clock"], 2, "C library"),
        (DOUBLE, ["-o", "model.h"], 1, "where the header goes"),
        (DOUBLE, ["-o", "in.mlir"], 1, "would replace the input"),
        (DOUBLE, ["-o", "folder.o"], 1, "cannot write 'folder.h'"),
        (DOUBLE, ["-o", "missing/model.o"], 1, "cannot write"),
        (
            "func.func @main(%x: i8) {\n vector.print %x : i8\n return }",
            [],
            1,
            "in.mlir:2:2: error",
        ),
        ("func.func @main(%x: tensor<*xf32>) { return }", [], 1, "give it a rank"),
        ("func.func @main(%x: memref<2x2xf32, strided<[1, 2]>>) { return }", [], 1, "row-major"),
    ],
)
def test_a_failure_leaves_files_as_they_were(text, flags, status, message, capsys):
    before = {"in.mlir": text, "model.o": "old", "model.h": "old", "folder.o": "old"}
    for name, content in before.items():
        Path(name).write_text(content)
    os.mkdir("folder.h")
    assert main(["compile", "in.mlir", "-o", "model.o", *flags]) == status
    assert message in capsys.readouterr().err
    assert {p.name: p.read_text() for p in Path().iterdir() if p.is_file()} == before
