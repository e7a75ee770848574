import numpy as np
import pytest
from support.bufferized import check_native, check_one_shot
from support.differential import assert_preserved

from insitu.lowering import decompose

GRID = np.arange(24, dtype=np.float32).reshape(4, 3, 2)
PAIRS = np.array([[3, 1], [0, 0], [2, 1]], np.int32)
G, P = "tensor<4x3x2xf32>", "tensor<3x2xi32>"
CASES = {
    "gather": (f"tensor.gather %g[%p] gather_dims([0, 2]) : ({G}, {P}) -> {{}}", "tensor<3x1x3x1xf32>"),
    "gather without units": (f"tensor.gather %g[%p] gather_dims([0, 2]) : ({G}, {P}) -> {{}}", "tensor<3x3xf32>"),
    "scatter": (f"tensor.scatter %s into %g[%p] scatter_dims([0, 2]) unique : (tensor<3x3xf32>, {G}, {P}) -> {{}}", G),
    "bitcast": (f"tensor.bitcast %g : {G} to {{}}", "tensor<4x3x2xi32>"),
    "bitcast to unsigned": (f"tensor.bitcast %g : {G} to {{}}", "tensor<4x3x2xui32>"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_values_are_kept(name):
    op, type = CASES[name]
    text = f"""func.func @main(%g: {G}, %p: {P}, %s: tensor<3x3xf32>) -> {type} {{
      %r = {op.format(type)}
      return %r : {type}
    }}"""
    inputs = [GRID, PAIRS, -np.arange(9, dtype=np.float32).reshape(3, 3)]
    module = assert_preserved(text, inputs, decompose)
    assert op.split()[0] not in {op.name for op in module.walk()}
    check_one_shot(text, inputs)
    check_native(text, inputs)
