"""torch-mlir's own ops, without PyTorch."""

import numpy as np
import pytest

import insitu
from insitu.syntax import parse_module, print_module

SCAN = """
func.func @main(%x: tensor<?x3xi32>, %last: tensor<?xi32>) -> (tensor<?x3xi32>, tensor<?xi32>) {
  %r:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : tensor<?x3xi32>)
      outs(%x, %last : tensor<?x3xi32>, tensor<?xi32>) {
  ^bb0(%total: i32, %next: i32):
    %sum = arith.addi %total, %next : i32
    tm_tensor.yield %sum : i32
  } -> tensor<?x3xi32>, tensor<?xi32>
  return %r#0, %r#1 : tensor<?x3xi32>, tensor<?xi32>
}"""
SCATTER = """
func.func @main(%x: tensor<4x2xi32>, %rows: tensor<3x1xi64>, %new: tensor<3x1x2xi32>) -> tensor<4x2xi32> {
  %r = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%new, %rows : tensor<3x1x2xi32>, tensor<3x1xi64>) outs(%x : tensor<4x2xi32>) {
  ^bb0(%update: i32, %old: i32):
    %less = arith.subi %old, %update : i32
    tm_tensor.yield %less : i32
  } -> tensor<4x2xi32>
  return %r : tensor<4x2xi32>
}"""
X = np.arange(6, dtype=np.int32)


def compiled(text):
    return insitu.compile(print_module(parse_module(text)), check=True)


def test_scan():
    totals, last = compiled(SCAN)(X.reshape(2, 3), X[:2])
    assert (totals.tolist(), last.tolist()) == ([[0, 1, 3], [3, 7, 12]], [3, 12])


def test_scatter_with_repeated_and_negative_rows():
    arguments = np.zeros((4, 2), np.int32), np.int64([[1], [-1], [1]]), X.reshape(3, 1, 2)
    assert compiled(SCATTER)(*arguments)[0].tolist() == [[0, 0], [-4, -6], [0, 0], [-2, -3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCAN.replace("true", "false"), "only if it is inclusive"),
        (SCAN.replace("dimension(1)", "dimension(2)"), "a dimension that its operands lack"),
        (SCATTER.replace("i64: 0", "i64: 2"), "a distinct axis"),
        (SCATTER.replace("3x1xi64", "2x1xi64"), "one update for each row"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(text)
