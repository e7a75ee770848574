"""The math that only newer releases of JAX emit, from text, so that any release tests it."""

import math

import numpy as np
import pytest
from support.stablehlo import check

import insitu

T = "tensor<4xf32>"


def program(op, result=T):
    return f"func.func @main(%x: {T}) -> {result} {{\n  %r = {op}\n  return %r : {result}\n}}"


def call(target):
    return f"stablehlo.custom_call @{target}(%x) : ({T}) -> {T}"


@pytest.mark.parametrize(
    ("op", "given", "expected"),
    [
        (f"stablehlo.exp2 %x : {T}", [0, 10, 100, -np.inf], [1, 1024, 2.0**100, 0]),
        (f"stablehlo.log2 %x : {T}", [8, 2.0**100, 0, -1], [3, 100, -np.inf, np.nan]),
        (call("cpu_lgamma_ffi"), [1, 5, 0, -2], [0, math.log(24), np.inf, np.inf]),
        (call("cpu_digamma_ffi"), [1, 0, -0.0, -2], [-np.euler_gamma, -np.inf, np.inf, np.nan]),
    ],
)
def test_values(op, given, expected):
    check(program(op), [np.float32(given)], [np.float32(expected)], 1e-7)


@pytest.mark.parametrize("strict_fp", [False, True])
def test_fma_rounds_once(strict_fp):
    text = f"""func.func @main(%x: {T}, %y: {T}) -> {T} {{
      %r = stablehlo.fma %x, %x, %y : {T}
      return %r : {T}
    }}"""
    x = np.float32([1.1, 2.3, 0.7, 1e10])
    (error,) = insitu.compile(text, strict_fp=strict_fp)(x, -(x * x))
    np.testing.assert_array_equal(error, np.float64(x) ** 2 - x * x)


def test_a_top_k_that_need_not_be_stable():
    text = f"""func.func @main(%x: {T}) -> tensor<2xi32> {{
      %v, %i = chlo.top_k(%x, k = 2, is_stable = false) : {T} -> (tensor<2xf32>, tensor<2xi32>)
      stablehlo.custom_call @dce_sink(%v) {{has_side_effect = true}} : (tensor<2xf32>) -> ()
      return %i : tensor<2xi32>
    }}"""
    check(text, [np.float32([1, 4, 2, 3])], [np.int32([1, 3])], 0)


@pytest.mark.parametrize(
    ("operands", "signature", "message"),
    [("", "()", "needs a tensor of floats"), ("%x", f"({T})", "the results")],
)
def test_a_malformed_call_is_refused(operands, signature, message):
    op = f"stablehlo.custom_call @cpu_lgamma_ffi({operands}) : {signature} -> tensor<3xf32>"
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(program(op, "tensor<3xf32>"))
