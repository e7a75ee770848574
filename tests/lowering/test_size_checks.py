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
    with pytest.raises(insitu.ExecutionError, match="argument 0 of @main is too small"):
        program(*ones(5, 3, 4))


M = "tensor<?x?xf32>"
QUARTERS = f"""%zero = arith.constant 0 : index
  %four = arith.constant 4 : index
  %size = tensor.dim %a, %zero : {V}
  %rows = arith.divui %size, %four : index
  %r = tensor.expand_shape %a [[0, 1]] output_shape [%rows, 4] : {V} into"""


@pytest.mark.parametrize(
    ("type", "body", "result", "right", "wrong", "message"),
    [
        (
            M,
            f"%r = tensor.concat dim(0) %a, %b : ({M}, {M}) ->",
            M,
            [(2, 3), (1, 3)],
            [(2, 3), (2, 50)],
            "argument 0 of @main and argument 1 of @main disagree in dimension 1",
        ),
        (
            V,
            f"%r = tensor.concat dim(0) %a, %b : ({V}, {V}) ->",
            "tensor<8xf32>",
            [5, 3],
            [5, 4],
            "do not add up to 8",
        ),
        (V, QUARTERS, "tensor<?x4xf32>", [8, 1], [7, 1], "argument 0 of @main does not split"),
        (
            V,
            f"%r = tensor.extract_slice %b[1] [4] [2] : {V} to",
            "tensor<4xf32>",
            [1, 8],
            [1, 7],
            "argument 1 of @main is too small",
        ),
        (
            V,
            f"%c = tensor.cast %a : {V} to tensor<4xf32>\n"
            "%r = tensor.insert_slice %c into %b[3] [4] [1] : tensor<4xf32> into",
            V,
            [4, 7],
            [4, 6],
            "argument 1 of @main is too small",
        ),
    ],
    ids=["concat across", "concat along", "expand_shape", "extract_slice", "insert_slice"],
)
def test_ops_that_move_data_check_dynamic_sizes(type, body, result, right, wrong, message):
    program = insitu.compile(f"""func.func @main(%a: {type}, %b: {type}) -> {result} {{
      {body} {result}
      return %r : {result}
    }}""")
    assert (program(*ones(*right))[0] == 1).all()
    with pytest.raises(insitu.ExecutionError, match=message):
        program(*ones(*wrong))
