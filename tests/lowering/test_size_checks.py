import numpy as np
import pytest

import insitu

V = "tensor<?xf32>"


def ones(*sizes):
    return [np.ones(size, np.float32) for size in sizes]


def test_sizes_that_disagree_are_an_error():
    program = insitu.compile(f"""func.func @main(%a: {V}, %b: {V}) -> {V} {{
      %r = arith.addf %a, %b : {V}
      return %r : {V}
    }}""")
    assert program(*ones(5, 5))[0].tolist() == [2] * 5
    with pytest.raises(insitu.ExecutionError, match=r"2:12: error: .* disagree"):
        program(*ones(4, 2))


def test_a_window_may_not_run_past_its_input():
    program = insitu.compile(f"""func.func @main(%x: {V}, %w: {V}, %y: {V}) -> {V} {{
      %r = linalg.conv_1d ins(%x, %w : {V}, {V}) outs(%y : {V}) -> {V}
      return %r : {V}
    }}""")
    assert program(*ones(6, 3, 4))[0].tolist() == [4] * 4
    assert program(*ones(1, 3, 0))[0].size == 0
    with pytest.raises(insitu.ExecutionError, match="operand 0 is too small"):
        program(*ones(5, 3, 4))
