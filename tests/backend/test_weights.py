"""Weights that a model holds by reference reach machine code without becoming text."""

import ctypes

import numpy as np
import pytest
from support.native import program_of
from support.tools import require

from insitu import targets
from insitu.backend import standalone
from insitu.backend.objects import llvm_calls
from insitu.ir import DenseResourceAttr
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.runtime.memory import aligned_bytes
from insitu.syntax import parse_module

COUNT = 1 << 18
TYPE = f"memref<{COUNT}xi32>"
TEXT = f"""
memref.global "private" KIND @table : {TYPE} = dense_resource<table>
func.func @main(%i: index) -> i32 {{
  %table = memref.get_global @table : {TYPE}
  %r = memref.load %table[%i] : {TYPE}
  return %r : i32
}}"""
OPTIONS = Options(targets.host())


@pytest.fixture
def weights(monkeypatch):
    """Meanwhile LLVM is given no text that could hold them."""
    parse = llvm_calls._parse

    def parse_short_text(text, *rest):
        assert len(text) < COUNT // 8
        return parse(text, *rest)

    monkeypatch.setattr(llvm_calls, "_parse", parse_short_text)
    array = aligned_bytes(4 * COUNT).view(np.int32)
    array[:] = np.arange(COUNT) * 3
    return array


def lowered(weights, kind):
    module = parse_module(TEXT.replace("KIND", kind))
    value = module.body.first.props["initial_value"]
    assert isinstance(value, DenseResourceAttr)
    value.resource.data = memoryview(weights).cast("B")
    return stages.lower(module, OPTIONS)


def test_the_jit_keeps_them_though_the_model_changes(weights):
    program, last = program_of(lowered(weights, "constant"), OPTIONS), weights[-1]
    weights[:] = 0
    assert program(COUNT - 1) == [last]


@pytest.mark.parametrize("kind", ["constant", ""])
def test_they_are_copied_into_an_object(weights, kind, tmp_path):
    require("cc")
    path, result = str(tmp_path / "net.so"), ctypes.c_int32()
    standalone.write_all(standalone.build(lowered(weights, kind), path, "net", "shared"))
    for index in (0, 1, COUNT - 1):
        assert ctypes.CDLL(path).net(ctypes.c_int64(index), ctypes.byref(result), None) == 0
        assert result.value == weights[index]
