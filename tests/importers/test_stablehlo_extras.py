"""StableHLO's ops that JAX does not emit: `rng` and `torch_index_select`."""

import numpy as np
import pytest
from support.differential import assert_same

import insitu


@pytest.mark.parametrize(
    ("axis", "batch", "shape"), [(2, 1, "2x3x5"), (1, 1, "2x5x4"), (1, 0, "2x2x5x4")]
)
def test_index_select(axis, batch, shape):
    text = f"""func.func @main(%x: tensor<2x3x4xf32>, %i: tensor<2x5xi32>) -> tensor<{shape}xf32> {{
      %r = "stablehlo.torch_index_select"(%x, %i) {{dim = {axis}, batch_dims = {batch}}}
          : (tensor<2x3x4xf32>, tensor<2x5xi32>) -> tensor<{shape}xf32>
      return %r : tensor<{shape}xf32>
    }}"""
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    at = np.int32([[2, 0, 1, 1, 0], [1, 2, 2, 0, 1]])
    rows = np.stack([np.take(row, i, axis - 1) for row, i in zip(x, at)])
    assert_same(insitu.compile(text)(x, at), [rows if batch else np.take(x, at, axis)])


def test_random_numbers():
    draws = [("f32", "UNIFORM"), ("f32", "NORMAL"), ("i32", "UNIFORM")]
    lines = "\n".join(
        f"%r{i} = stablehlo.rng %a{t}, %b{t}, %n, distribution = {kind}"
        f" : (tensor<{t}>, tensor<{t}>, tensor<1xi64>) -> tensor<4000x{t}>"
        for i, (t, kind) in enumerate(draws)
    )
    types = ", ".join(f"tensor<4000x{t}>" for t, _ in draws)
    program = insitu.compile(f"""
    func.func @main(%af32: tensor<f32>, %bf32: tensor<f32>, %ai32: tensor<i32>, %bi32: tensor<i32>)
        -> ({types}) {{
      %n = stablehlo.constant dense<4000> : tensor<1xi64>
      {lines}
      return %r0, %r1, %r2 : {types}
    }}""")
    bounds = np.float32(-1), np.float32(3), np.int32(-2), np.int32(3)
    uniform, normal, whole = first = program(*bounds)
    assert -1 <= uniform.min() < -0.9 and 2.9 < uniform.max() < 3 and abs(uniform.mean() - 1) < 0.1
    assert abs(normal.mean() + 1) < 0.2 and abs(normal.std() - 3) < 0.2
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 0.1
    assert np.allclose(np.bincount(whole + 2), [800] * 5, atol=100)
    assert not np.array_equal(program(*bounds)[0], uniform)
    program.reset()
    assert_same(program(*bounds), first)
