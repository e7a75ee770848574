"""Products of tensors, convolutions, and the two ops of linear algebra."""

from __future__ import annotations

from ...ir import Operation
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import of_rank
from . import attributes, check
from .attributes import FALSE_BY_DEFAULT, OPTIONAL_AXES, ConvDimensions, DotDimensions
from .check import agree, listed, without
from .declaring import INTEGERS, ONE_TYPE, OPERANDS, SIGNATURE, TENSOR, clause, declare, usual_form
from .elementwise import tensor_of
from .windows import Window, windows

_PAIR = {"lhs": TENSOR, "rhs": TENSOR}
_PRECISION = {"precision_config": attributes.PRECISIONS}
_WINDOW_PROPS = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


def dot_dimensions(op: Operation) -> DotDimensions:
    """Of `dot` or `dot_general`."""
    plain = DotDimensions((), (), (op.operands[0].type.rank - 1,), (0,))
    numbers: DotDimensions = op.props.get("dot_dimension_numbers", plain)
    return numbers


def _parse_dot_dimensions(parser: Parser, state: OpState) -> None:
    def axes() -> tuple[int, ...]:
        return tuple(parser.delimited("[", parser.integer))

    def pair(keyword: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        for token in (",", keyword, "="):
            parser.expect(token)
        left = axes()
        parser.expect("x")
        return left, axes()

    batching = pair("batching_dims") if parser.peek() == "batching_dims" else ((), ())
    state.props["dot_dimension_numbers"] = DotDimensions(*batching, *pair("contracting_dims"))


def _show_dot_dimensions(printer: Printer, op: Operation) -> str:
    lists = list(map(list, dot_dimensions(op)))
    batching = f", batching_dims = {lists[0]} x {lists[1]}" if lists[0] else ""
    return f"{batching}, contracting_dims = {lists[2]} x {lists[3]}"


def _verify_dot(op: Operation) -> None:
    (lhs, rhs), numbers = (value.type for value in op.operands), dot_dimensions(op)
    left, right = numbers[0] + numbers[2], numbers[1] + numbers[3]
    check.distinct_axes(op, "the batching and contracting dimensions of 'lhs'", left, lhs.rank)
    check.distinct_axes(op, "the batching and contracting dimensions of 'rhs'", right, rhs.rank)
    for noun, ours, theirs in (("batching", *numbers[:2]), ("contracting", *numbers[2:])):
        if not agree([lhs.shape[axis] for axis in ours], [rhs.shape[axis] for axis in theirs]):
            raise op.error(f"has {noun} dimensions of different sizes in '{lhs}' and '{rhs}'")
    batch = [lhs.shape[axis] for axis in numbers.lhs_batching_dimensions]
    shape = batch + without(lhs.shape, left) + without(rhs.shape, right)
    check.result(op, shape, op.result.type.element)


declare(
    "dot_general",
    operands=_PAIR,
    props={
        "dot_dimension_numbers": attributes.DOT,
        **_PRECISION,
        "algorithm": attributes.ALGORITHM,
    },
    format=[
        OPERANDS,
        Directive(
            _parse_dot_dimensions, _show_dot_dimensions, ["dot_dimension_numbers"], spaced=False
        ),
        clause("precision", "precision_config"),
        clause("algorithm", "algorithm"),
        "attrs :",
        SIGNATURE,
    ],
    verify=_verify_dot,
)
declare(
    "dot",
    operands=dict.fromkeys(_PAIR, of_rank(TENSOR, 1, 2)),
    props=_PRECISION,
    format=usual_form(precision="precision_config"),
    verify=_verify_dot,
)


def _parse_convolution(parser: Parser, state: OpState) -> None:
    def entry() -> None:
        if parser.token not in _WINDOW_PROPS:
            raise parser.expected(f"one of {', '.join(_WINDOW_PROPS)}")
        name = _WINDOW_PROPS[parser.advance()]
        parser.expect("=")
        parser.prop(state, name)

    start, text = parser.start, ""
    for separator in ("x", "->", ","):
        if parser.token != "[":
            raise parser.expected("'['")
        text += parser.balanced() + separator
        parser.expect(separator)
    try:
        state.props["dimension_numbers"] = ConvDimensions.read(text[:-1])
    except ValueError:
        raise parser.error(f"expected {attributes.CONV.description}", start) from None
    parser.expect("window")
    parser.expect("=")
    parser.delimited("{", entry)


def _show_convolution(printer: Printer, op: Operation) -> str:
    entries = (
        f"{keyword} = {printer.prop(op, name)}"
        for keyword, name in _WINDOW_PROPS.items()
        if op.props[name] is not None
    )
    return f"{op.props['dimension_numbers'].spell()}, window = {{{', '.join(entries)}}}"


def convolution_windows(op: Operation) -> list[Window]:
    shape = op.operands[1].type.shape
    sizes = [shape[axis] for axis in op.props["dimension_numbers"].kernel_spatial_dimensions]
    return windows(op, sizes, "lhs_dilation", "rhs_dilation")


_CONVOLUTION_PROPS = {
    "dimension_numbers": attributes.CONV,
    **dict.fromkeys(("window_strides", "lhs_dilation", "rhs_dilation"), OPTIONAL_AXES),
    "padding": attributes.PADDING,
    "window_reversal": attributes.FLAGS,
    "feature_group_count": props.I64,
    "batch_group_count": props.I64,
    **_PRECISION,
}


@declare(
    "convolution",
    operands=_PAIR,
    props=_CONVOLUTION_PROPS,
    format=[
        "(",
        OPERANDS,
        ") dim_numbers =",
        Directive(
            _parse_convolution, _show_convolution, ["dimension_numbers", *_WINDOW_PROPS.values()]
        ),
        "attrs :",
        SIGNATURE,
    ],
)
def _verify_convolution(op: Operation) -> None:
    layouts, rank = op.props["dimension_numbers"].layouts(), op.result.type.rank
    for value, axes in zip([*op.operands[:2], op.result], layouts):
        if not len(axes) == value.type.rank == rank:
            raise op.error(f"has a layout of {len(axes)} axes for '{value.type}'")
        check.distinct_axes(op, "a layout", axes, rank)
    slides = convolution_windows(op)
    listed(op, "window_reversal", rank - 2, False)
    batch, features, *space = (op.operands[0].type.shape[axis] for axis in layouts[0])
    inputs, outputs = (op.operands[1].type.shape[axis] for axis in layouts[1][:2])
    feature_groups, batch_groups = op.props["feature_group_count"], op.props["batch_group_count"]
    if min(feature_groups, batch_groups) != 1:
        raise op.error("needs positive group counts, of which at least one is 1")
    if not agree([features], [inputs and inputs * feature_groups]):
        raise op.error(f"has {features} input features, not {feature_groups} groups of {inputs}")
    if (outputs or 0) % (feature_groups * batch_groups) or (batch or 0) % batch_groups:
        raise op.error("has a group count that does not divide its batch or its output features")
    if len(op.operands) > 2:
        check.has_entries(op, op.operands[2:], rank - 2, 2)
        space = [None] * len(space)
    sizes = [batch and batch // batch_groups, outputs, *map(Window.positions, slides, space)]
    check.result(op, [sizes[layouts[2].index(a)] for a in range(rank)], op.result.type.element)


declare(
    "dynamic_conv",
    operands=_PAIR | {"padding": INTEGERS},
    props={name: prop for name, prop in _CONVOLUTION_PROPS.items() if name != "padding"},
    verify=_verify_convolution,
)


def _verify_matrices(op: Operation) -> None:
    a, b = op.operands[0].type, op.operands[-1].type
    op.require(a.rank >= 2 and agree(a.shape[-2:-1], a.shape[-1:]), "needs square matrices")
    check.same_element(op, op.operands)
    shared = -2 if op.props.get("left_side", True) else -1
    if a.rank != b.rank or not agree(a.shape[:-1], (*b.shape[:-2], b.shape[shared])):
        raise op.error(f"cannot solve '{a}' for '{b}'")
    check.result(op, b.shape)


declare(
    "cholesky",
    operands={"a": tensor_of("fc")},
    props={"lower": FALSE_BY_DEFAULT},
    format=usual_form(ONE_TYPE, lower="lower"),
    verify=_verify_matrices,
)
declare(
    "triangular_solve",
    operands=dict.fromkeys("ab", tensor_of("fc")),
    props={
        **dict.fromkeys(("left_side", "lower", "unit_diagonal"), props.BOOL),
        "transpose_a": attributes.enum("transpose", ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")),
    },
    verify=_verify_matrices,
)
