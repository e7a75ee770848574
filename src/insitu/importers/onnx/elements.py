"""ONNX's element types, by their numbers in `TensorProto.DataType`."""

from __future__ import annotations

from ... import ir
from ...ir import FloatType, IntegerType, Type

ELEMENTS: dict[int, Type] = {
    1: ir.F32,
    2: IntegerType(8, "u"),
    3: IntegerType(8),
    4: IntegerType(16, "u"),
    5: IntegerType(16),
    6: ir.I32,
    7: ir.I64,
    9: ir.I1,
    10: ir.F16,
    11: ir.F64,
    12: IntegerType(32, "u"),
    13: IntegerType(64, "u"),
    14: ir.ComplexType(ir.F32),
    15: ir.ComplexType(ir.F64),
    16: ir.BF16,
}
# A constant may have one of these, until it is converted.
NARROW: dict[int, Type] = {
    17: FloatType("f8E4M3FN"),
    18: FloatType("f8E4M3FNUZ"),
    19: FloatType("f8E5M2"),
    20: FloatType("f8E5M2FNUZ"),
    21: IntegerType(4, "u"),
    22: IntegerType(4),
    23: FloatType("f4E2M1FN"),
    24: FloatType("f8E8M0FNU"),
    25: IntegerType(2, "u"),
    26: IntegerType(2),
}
STORED = ELEMENTS | NARROW
CODES = {element: code for code, element in STORED.items()}
