"""Signed and unsigned tensors are alike inside the compiler, but not for a donation."""

import numpy as np
import pytest

import insitu

BODY = """
  %b = stablehlo.convert %a : (tensor<4xui32>) -> tensor<4xi32>
  %signed = stablehlo.negate %b : tensor<4xi32>
  %unsigned = stablehlo.add %a, %a : tensor<4xui32>"""


def test_the_result_of_the_same_sign_gets_the_buffer():
    types = "tensor<4xi32>, tensor<4xui32>"
    ending = f"return %signed, %unsigned : {types}"
    text = f"func.func @main(%a: tensor<4xui32>) -> ({types}) {{ {BODY}\n{ending} }}"
    signed, unsigned = insitu.compile(text, donate=0)(given := np.arange(4, dtype=np.uint32))
    assert signed.tolist() == [0, -1, -2, -3]
    assert unsigned is given and given.tolist() == [0, 2, 4, 6]


def test_one_of_the_other_sign_does_not():
    ending = "return %signed : tensor<4xi32>"
    text = f"func.func @main(%a: tensor<4xui32>) -> tensor<4xi32> {{ {BODY}\n{ending} }}"
    with pytest.raises(insitu.CompileError, match="no tensor result of its type"):
        insitu.compile(text, donate=0)
