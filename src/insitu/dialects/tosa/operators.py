"""TOSA's operators on tensors."""

from __future__ import annotations

from ... import ir
from ...ir import Operation, Prop, define
from ..common import props
from ..common.constraints import BOOL, INTEGER_LIKE, TENSOR, containing, variadic
from ..stablehlo.declaring import refuse
from .declaring import ONE_VALUE, declare, enum, ranked
from .shapes import SHAPE, shape_of_rank

_BOOLS = containing(TENSOR, BOOL)
_ONE, _TWO = {"input1": TENSOR}, {"input1": TENSOR, "input2": TENSOR}
_AXIS = {"axis": props.restricted(props.I32, "that is not negative", lambda axis: axis >= 0)}
_NAN_MODE = {"nan_mode": enum("nan_mode").defaulting_to("PROPAGATE")}
_LOCAL_BOUND = {"local_bound": props.BOOL.defaulting_to(False)}
_SUMS = (ir.I32, ir.IntegerType(48), ir.I64, ir.F16, ir.F32)
_ACC_TYPE = {"acc_type": props.restricted(props.TYPE, "of an accumulator", _SUMS.__contains__)}
_NUMBER = props.attribute("integer or float attribute", ir.IntegerAttr, ir.FloatAttr)


def _integers(count: int, least: int | None = None) -> Prop:
    return props.restricted(
        props.I64_ARRAY,
        f"of {count} values" + f" from {least} on" * (least is not None),
        lambda values: len(values) == count and (least is None or min(values) >= least),
    )


def _window(rank: int, name: str) -> dict[str, Prop]:
    return {name: _integers(rank, 1), "stride": _integers(rank, 1), "pad": _integers(2 * rank, 0)}


def _convolution(names: str, rank: int, window: dict[str, Prop]) -> None:
    data = {"input": ranked(rank + 2), "weight": ranked(rank + 2), "bias": ranked(1)}
    zeros = {"input_zp": ONE_VALUE, "weight_zp": ONE_VALUE}
    declare(names, data | zeros, window | _ACC_TYPE | _LOCAL_BOUND)


_convolution("conv2d depthwise_conv2d", 2, _window(2, "dilation"))
_convolution("conv3d", 3, _window(3, "dilation"))
_convolution("transpose_conv2d", 2, {"out_pad": _integers(4), "stride": _integers(2, 1)})
declare("matmul", {"a": ranked(3), "b": ranked(3), "a_zp": ONE_VALUE, "b_zp": ONE_VALUE})
_ZERO_POINTS = {"input_zp": ONE_VALUE, "output_zp": ONE_VALUE}
declare("avg_pool2d", {"input": ranked(4)} | _ZERO_POINTS, _window(2, "kernel") | _ACC_TYPE)
declare("max_pool2d", {"input": ranked(4)}, _window(2, "kernel") | _NAN_MODE)
_SPECTRUM = {"output_real": ranked(3), "output_imag": ranked(3)}
declare("rfft2d", {"input_real": ranked(3)}, _LOCAL_BOUND, results=_SPECTRUM)
declare(
    "fft2d",
    {"input_real": ranked(3), "input_imag": ranked(3)},
    {"inverse": props.BOOL} | _LOCAL_BOUND,
    results=_SPECTRUM,
)

declare("erf sigmoid tanh cast", {"input": TENSOR})
declare("abs bitwise_not ceil clz cos exp floor identity log reciprocal rsqrt sin", _ONE)
declare("add sub intdiv pow bitwise_and bitwise_or bitwise_xor", _TWO)
declare("logical_left_shift logical_right_shift", _TWO)
declare("arithmetic_right_shift", _TWO, {"round": props.BOOL})
declare("maximum minimum", _TWO, _NAN_MODE)
declare("equal greater greater_equal", _TWO, results={"output": _BOOLS})
declare("logical_not", {"input1": _BOOLS})
declare("logical_and logical_or logical_xor", {"input1": _BOOLS, "input2": _BOOLS})
declare("select", {"input1": _BOOLS, "input2": TENSOR, "input3": TENSOR})
declare("clamp", {"input": TENSOR}, {"min_val": _NUMBER, "max_val": _NUMBER} | _NAN_MODE)
declare("mul", _TWO | {"shift": ONE_VALUE})
declare("negate", _ONE | {"input1_zp": ONE_VALUE, "output_zp": ONE_VALUE})
declare("table", _ONE | {"table": ranked(1)})
declare(
    "rescale",
    {"input": TENSOR, "multiplier": ranked(1), "shift": ranked(1)} | _ZERO_POINTS,
    dict.fromkeys(("scale32", "per_channel", "input_unsigned", "output_unsigned"), props.BOOL)
    | {"rounding_mode": enum("rounding_mode")},
)
declare(
    "apply_scale",
    dict.fromkeys(("value", "multiplier", "shift"), INTEGER_LIKE),
    {"rounding_mode": enum("rounding_mode")},
    results={"output": INTEGER_LIKE},
)

declare("reduce_all reduce_any", {"input": _BOOLS}, _AXIS)
declare("reduce_product reduce_sum", {"input": TENSOR}, _AXIS)
declare("argmax reduce_max reduce_min", {"input": TENSOR}, _AXIS | _NAN_MODE)

declare("concat", {"input1": variadic(TENSOR)}, _AXIS)
declare("pad", _ONE | {"padding": SHAPE, "pad_const": ONE_VALUE})
declare("reshape", _ONE | {"shape": SHAPE})
declare("reverse", _ONE, _AXIS)
declare("slice", _ONE | {"start": SHAPE, "size": SHAPE})
declare("tile", _ONE | {"multiples": SHAPE})
declare("transpose", _ONE, {"perms": props.I32_ARRAY})
declare("gather", {"values": ranked(3), "indices": ranked(2)})
declare(
    "scatter",
    {"values_in": ranked(3), "indices": ranked(2), "input": ranked(3)},
    results={"values_out": TENSOR},
)
declare(
    "resize",
    {"input": ranked(4), "scale": shape_of_rank(4)}
    | dict.fromkeys(("offset", "border"), shape_of_rank(2)),
    {"mode": enum("mode")},
)


def _verify_const(op: Operation) -> None:
    given, type = op.props["values"].type, op.result.type
    fits = isinstance(given, ir.TensorType) and not ir.is_unranked(type)
    op.require(fits and given.shape == type.shape, f"has values of type '{given}' for '{type}'")


declare("const", {}, {"values": props.TYPED}, format=None, verify=_verify_const)
declare(
    "custom",
    {"input_list": variadic(TENSOR)},
    dict.fromkeys(("operator_name", "domain_name", "implementation_attrs"), props.STRING),
    results={"output_list": variadic(TENSOR)},
    traits=[],
)
for _name in ("matmul_t_block_scaled", "cast_from_block_scaled", "cast_to_block_scaled"):
    define(f"tosa.{_name}", **refuse("block-scaled types are no part of TOSA 1.0"))
