"""A program calls no function but the runner's and those that the user names."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.tools import require

import insitu
from insitu.cli.main import main

B = "memref<?xf32>"
LIBRARY = """#include <stdbool.h>
#include <stdint.h>
double scale(float *x, int64_t n, int8_t by, bool negates) {
  for (int64_t i = 0; i < n; i++) x[i] *= negates ? -by : by;
  return FACTOR * n;
}"""
SCALES = f"""func.func private @scale({B}, i8, i1) -> f64
func.func @main(%x: {B}, %by: i8) -> f64 {{
  %true = arith.constant true
  %r = call @scale(%x, %by, %true) : ({B}, i8, i1) -> f64
  return %r : f64
}}"""


def calling(name, attributes=""):
    return f"""func.func private @"{name}"(f32) -> f32 {attributes}
    func.func @main(%x: f32) -> f32 {{
      %r = call @"{name}"(%x) : (f32) -> f32
      return %r : f32
    }}"""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def library(name, factor):
    Path("scale.c").write_text(LIBRARY)
    flags = ["-shared", "-fPIC", "-O2", f"-DFACTOR={factor}", "scale.c", "-o", name]
    subprocess.run([require("cc"), *flags], check=True)
    return name


@pytest.mark.parametrize("name", ["cbrtf", "llvm.fabs.f32", "insitu_host_call", "\\01cbrtf"])
def test_a_function_that_is_not_named_is_refused(name):
    with pytest.raises(insitu.CompileError, match=r":3:\d+: error: .* --extern"):
        insitu.compile(calling(name), extern="sinf")


@pytest.mark.parametrize("name", ["llvm.fabs.f32", "insitu_host_call", "\x01f", 'f"', "", 3])
def test_only_names_of_c_can_be_given(name):
    with pytest.raises(insitu.InputError, match="external function"):
        insitu.compile(calling("f"), extern=[name])


def test_a_schedule_cannot_read_a_file():
    Path("notes.txt").write_text("private words")
    text = """func.func @main() { return }
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%m: !transform.any_op {transform.consumed}) {
        transform.apply_registered_pass "transform-preload-library"
          with options = {"transform-library-paths" = "notes.txt"}
          to %m : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }"""
    with pytest.raises(insitu.CompileError, match="only the command line") as caught:
        insitu.compile(text)
    assert "private" not in str(caught.value)


def test_a_programs_own_function_does_not_replace_that_of_the_c_library():
    text = """func.func private @sinf(%x: f32) -> f32 attributes {no_inline} { return %x : f32 }
    func.func @main(%x: f32) -> f32 {
      %y = call @sinf(%x) : (f32) -> f32
      %r = math.sin %y : f32
      return %r : f32
    }"""
    assert insitu.compile(text, strict_fp=True)(1.0)[0] == pytest.approx(np.sin(1))


def test_the_c_library_needs_no_link_and_the_name_is_part_of_the_cache_key():
    assert insitu.compile(calling("cbrtf"), extern="cbrtf", cache="cache")(27.0) == [3]
    with pytest.raises(insitu.CompileError, match="--extern"):
        insitu.compile(calling("cbrtf"), cache="cache")


def test_each_program_calls_into_its_own_library():
    for factor in (1, 2):
        link = library(f"lib{factor}.so", factor)
        program = insitu.compile(SCALES, extern=["scale"], link=link, cache="cache")
        x = np.arange(3, dtype=np.float32)
        assert program(x, -2) == [3 * factor]
        assert x.tolist() == [0, 2, 4]


def test_what_cannot_be_found_or_passed_is_said():
    with pytest.raises(insitu.InputError, match=r"cannot find the function 'scale'.* --link"):
        insitu.compile(SCALES, extern="scale")
    with pytest.raises(insitu.InputError, match="cannot load the library"):
        insitu.compile(SCALES, extern="scale", link="./absent.so")
    with pytest.raises(insitu.CompileError, match="argument 1 is passed as 'i3'"):
        insitu.compile(SCALES.replace("i8", "i3"), extern="scale")


def test_the_commands_take_the_flags(capsys):
    Path("p.mlir").write_text(SCALES)
    named, linked = ["p.mlir", "--extern", "scale"], ["--link", library("libscale.so", 5)]
    assert main(["run", *named, *linked, "--input", "[1, 2]", "--input", "1"]) == 0
    assert "10" in capsys.readouterr().out
    assert main(["compile", *named, "-o", "model.o"]) == 0
    assert "which you provide: scale." in Path("model.h").read_text()
    assert "U scale" in subprocess.check_output([require("nm"), "model.o"], text=True)
    assert main(["compile", *named, *linked, "-o", "libmodel.so"]) == 0
    assert b"libscale.so" in Path("libmodel.so").read_bytes()
    assert main(["compile", *named, "-o", "scale.o"]) == 1
    assert "cannot have that name itself" in capsys.readouterr().err
