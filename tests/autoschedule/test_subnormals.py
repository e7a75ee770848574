"""Products of bf16 are summed in pairs only when no subnormal number can be lost."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.differential import assert_preserved, assert_same

import insitu
from insitu import targets
from insitu.autoschedule import apply_default_schedule
from insitu.syntax import parse_module, print_module

M, K, N = 61, 75, 83
V4 = targets.named("x86-64-v4")
WITH_PAIRS = V4._replace(features=f"{V4.features},+avx512bf16")


def product(weights=None, start="0.0", transposed=False):
    a, c = f"tensor<{M}x{K}xbf16>", f"tensor<{M}x{N}xf32>"
    b = f"tensor<{N}x{K}xbf16>" if transposed else f"tensor<{K}x{N}xbf16>"
    axes = ("m, k", "n, k" if transposed else "k, n", "m, n")
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in axes)
    data = "" if weights is None else weights.tobytes().hex()
    return f"""func.func @main(%a: {a}{"" if data else f", %b: {b}"}) -> {c} {{
      {f'%b = arith.constant dense<"0x{data}"> : {b}' if data else ""}
      %start = arith.constant {start} : f32
      %e = tensor.empty() : {c}
      %z = linalg.fill ins(%start : f32) outs(%e : {c}) -> {c}
      %p = linalg.contract indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%z : {c}) -> {c}
      %r = linalg.negf ins(%p : {c}) outs(%e : {c}) -> {c}
      return %r : {c}
    }}"""


def factors(left, right):
    """Small integers times these powers of two, so that every order of summing is exact."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (M, K)) * 2.0**left, rng.integers(-3, 4, (K, N)) * 2.0**right
    return a.astype(bfloat16), b.astype(bfloat16)


def expected(a, b):
    with np.errstate(invalid="ignore"):
        return [-(a.astype(float) @ b.astype(float)).astype(np.float32)]


# Plain numbers, the least that are safe, subnormal sums, and subnormal factors.
SCALES = [(0, 0), (-56, -56), (-70, -70), (-130, 40), (40, -130)]


@pytest.mark.parametrize("transposed", [False, True])
def test_nothing_is_taken_for_zero(transposed):
    program = insitu.compile(product(transposed=transposed), check=True)
    cases = [factors(*scales) for scales in SCALES]
    cases += [factors(0, 0), factors(0, 0)]
    cases[-2][0][-1], cases[-2][0][-1, -1] = 0, 2.0**-130
    cases[-1][0][3, 4], cases[-1][1][5, 6] = np.inf, np.nan
    for a, b in cases:
        assert_same(program(a, b.T.copy() if transposed else b), expected(a, b))


@pytest.mark.parametrize("scales", [(0, 0), (40, -130)])
def test_constant_weights_are_tested_at_compile_time(scales):
    a, b = factors(*scales)
    assert_same(insitu.compile(product(b))(a), expected(a, b))


def test_against_the_interpreter():
    def schedule(module):
        apply_default_schedule(module, WITH_PAIRS, False)

    module = assert_preserved(product(), factors(0, 0), schedule)
    assert "vector.contract" in print_module(module)


@pytest.mark.parametrize(("start", "strict_fp"), [("1.0e-40", False), ("0.0", True)])
def test_other_sums_are_widened(start, strict_fp):
    module = parse_module(product(start=start))
    apply_default_schedule(module, WITH_PAIRS, strict_fp)
    assert "vector.contract" not in print_module(module)
