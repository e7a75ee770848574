"""TensorFlow's common ops. They have only the generic form.

Their shapes depend on the values of constant operands, so the frontend checks those as it lowers.
"""

from __future__ import annotations

from collections.abc import Sequence

from .. import ir
from ..ir import PURE, Constraint, Operation, Prop, define
from .common import props
from .common.constraints import ANY_INTEGER, FLOAT, TENSOR, containing, one_of, variadic

_FLOATS = containing(TENSOR, FLOAT)
_NUMBERS = containing(TENSOR, one_of(FLOAT, ANY_INTEGER))
_AXES = containing(TENSOR, Constraint("i32 or i64", lambda type: type in (ir.I32, ir.I64)))


def _choice(*cases: str) -> Prop:
    return props.restricted(props.STRING, f"among {', '.join(cases)}", cases.__contains__)


_OFF = props.BOOL.defaulting_to(False)
_INTEGERS = props.array_of(props.I64)
_STEPS = props.restricted(_INTEGERS, "of 4 positive values", lambda v: len(v) == 4 and min(v) > 0)
_FORMAT = {"data_format": _choice("NHWC", "NCHW").defaulting_to("NHWC")}
_WINDOW = _FORMAT | {"strides": _STEPS, "padding": _choice("SAME", "VALID")}
_PADDED_WINDOW = _WINDOW | {
    "padding": _choice("SAME", "VALID", "EXPLICIT"),
    "explicit_paddings": _INTEGERS.defaulting_to(()),
}


def _one_element_type(op: Operation) -> None:
    groups = op.groups()
    data = (name for name, kind in op.definition.operands.items() if kind is not _AXES)
    for operand in (operand for name in data for operand in groups[name]):
        if operand.type.element is not op.result.type.element:
            found = f"'{operand.type.element}' and '{op.result.type.element}'"
            raise op.error(f"requires one element type for operands and result, but has {found}")


def _declare(
    names: Sequence[str], operands: dict[str, Constraint], result: str, **properties: Prop
) -> None:
    for name in names:
        define(
            f"tf.{name}",
            operands=operands,
            results={result: TENSOR},
            props=properties,
            traits=[PURE],
            verify=None if name == "Cast" else _one_element_type,
        )


_PAIR = {"x": _NUMBERS, "y": _NUMBERS}

_declare(["Const"], {}, "output", value=props.TYPED)
_declare(["Identity"], {"input": TENSOR}, "output")
_declare(["Cast"], {"x": _NUMBERS}, "y", Truncate=_OFF)
_declare(["AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum"], _PAIR, "z")
_declare(["Neg"], {"x": _NUMBERS}, "y")
_declare(["Exp", "Tanh", "Sigmoid"], {"x": _FLOATS}, "y")
_declare(["Relu", "Relu6"], {"features": _NUMBERS}, "activations")
_declare(["Softmax"], {"logits": _FLOATS}, "softmax")
_declare(["BiasAdd"], {"value": _NUMBERS, "bias": _NUMBERS}, "output", **_FORMAT)
_declare(["MatMul"], {"a": _NUMBERS, "b": _NUMBERS}, "product", transpose_a=_OFF, transpose_b=_OFF)
_declare(["BatchMatMulV2"], _PAIR, "output", adj_x=_OFF, adj_y=_OFF)
_declare(
    ["Conv2D", "DepthwiseConv2dNative"],
    {"input": _NUMBERS, "filter": _NUMBERS},
    "output",
    dilations=_STEPS.defaulting_to((1, 1, 1, 1)),
    **_PADDED_WINDOW,
)
_declare(["MaxPool"], {"input": _NUMBERS}, "output", ksize=_STEPS, **_PADDED_WINDOW)
_declare(["AvgPool"], {"value": _FLOATS}, "output", ksize=_STEPS, **_WINDOW)
_declare(
    ["Sum", "Mean", "Max"],
    {"input": _NUMBERS, "reduction_indices": _AXES},
    "output",
    keep_dims=_OFF,
)
_declare(["Reshape"], {"tensor": TENSOR, "shape": _AXES}, "output")
_declare(["Transpose"], {"x": TENSOR, "perm": _AXES}, "y")
_declare(["ConcatV2"], {"values": variadic(TENSOR), "axis": _AXES}, "output")
_declare(["Pad"], {"input": _NUMBERS, "paddings": _AXES}, "output")
