"""Pieces of text for short programs on vectors of four."""

import numpy as np

V, M = "tensor<4xf32>", "tensor<4x4xf32>"
X = np.array([-4, 3, -1, 6], np.float32)
W = (np.arange(16, dtype=np.float32).reshape(4, 4) % 3) - 1
N = np.array(3, np.int64)
CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<4xf32>
"""


def binary(name, op, left, right, into="%e", type=V):
    return f"{name} = linalg.{op} ins({left}, {right} : {type}, {type}) outs({into} : {type}) -> {type}\n"


def matvec(name, vector):
    return f"""{name}_z = linalg.fill ins(%zero : f32) outs(%e : {V}) -> {V}
      {name} = linalg.matvec ins(%w, {vector} : {M}, {V}) outs({name}_z : {V}) -> {V}\n"""


def main(body, results=V):
    return f"func.func @main(%x: {V}, %w: {M}, %n: index) -> ({results}) {{{CONSTANTS}{body}}}"


SQUARE = binary("%t", "mul", "%x", "%x")
IS_ODD = "%bit = arith.remui %n, %c2 : index\n%odd = arith.cmpi eq, %bit, %c1 : index\n"
