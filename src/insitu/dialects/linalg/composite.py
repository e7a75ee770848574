"""Ops that stand for several structured ones: softmax, and the steps of Winograd convolution."""

from __future__ import annotations

from collections.abc import Callable

from ... import ir
from ...ir import PURE, MemoryEffects, Operation, Shape, define
from ..common import props
from ..common.constraints import ARRAY, RANKED_TENSOR, of_rank, variadic
from ..common.shapes import verify_compatible, verify_same_element
from .verifiers import verify_destinations

# F(m, r) gives tiles of m outputs from a filter of size r.
_ALGORITHMS = {"F_2_3": (2, 3), "F_4_3": (4, 3), "F_2_5": (2, 5)}


@define(
    "linalg.softmax",
    operands={"input": ARRAY, "output": ARRAY},
    results={"result": variadic(RANKED_TENSOR)},
    props={"dimension": props.I64},
    effects=MemoryEffects(reads=("input", "output"), writes=("output",)),
    format="attrs dimension ( $dimension ) ins ( $input : type($input) )"
    " outs ( $output : type($output) ) [[ -> type($result)^ ]]",
)
def _verify_softmax(op: Operation) -> None:
    source, output = (operand.type for operand in op.operands)
    verify_compatible(op, source, output)
    verify_destinations(op, [output])
    if not 0 <= op.props["dimension"] < source.rank:
        raise op.error(f"expected a dimension from 0 to {source.rank - 1}")


# Each of these gives the shape of a step's output. A spatial size of 1 is left untransformed.


def _filter_transform(op: Operation, shape: Shape, m: int, r: int) -> Shape:
    filters, height, width, channels = shape
    if (height, width) not in ((r, r), (r, 1), (1, r)):
        raise op.error(f"expected a filter of {r} by {r}, {r} by 1 or 1 by {r}")
    return (*(m + r - 1 if size == r else 1 for size in (height, width)), channels, filters)


def _input_transform(op: Operation, shape: Shape, m: int, r: int) -> Shape:
    batch, *sizes, channels = shape
    tiles, counts = [], []
    for size, tile in zip(sizes, op.operands[1].type.shape):
        is_plain = tile == 1 and size is not None
        tiles.append(1 if is_plain else m + r - 1)
        counts.append(size if size is None or is_plain else (size - (r - 1)) // m)
    return (*tiles, *counts, batch, channels)


def _output_transform(op: Operation, shape: Shape, m: int, r: int) -> Shape:
    sizes = []
    for tile, count in zip(shape[:2], shape[2:4]):
        if count is not None and tile not in (None, 1, m + r - 1):
            raise op.error(f"expected tiles of size {m + r - 1} or 1")
        sizes.append(None if tile is None or count is None else count * (1 if tile == 1 else m))
    return (shape[4], *sizes, shape[5])


def _winograd(
    step: str, source: str, ranks: tuple[int, int], output_shape: Callable[..., Shape]
) -> None:
    def verify(op: Operation) -> None:
        given, output = (operand.type for operand in op.operands)
        verify_same_element(op, given, output)
        expected = output.with_shape(output_shape(op, given.shape, *_ALGORITHMS[op.props["fmr"]]))
        if not ir.compatible_shapes(output, expected):
            raise op.error(f"expected '{output}' to be '{expected}'")

    define(
        f"linalg.winograd_{step}_transform",
        operands={
            source: of_rank(RANKED_TENSOR, ranks[0]),
            "output": of_rank(RANKED_TENSOR, ranks[1]),
        },
        results={"result": RANKED_TENSOR},
        props={"fmr": props.integer_enum(tuple(_ALGORITHMS), ir.I32)},
        types={"result": "output"},
        traits=[PURE],
        format=f"attrs fmr ( $fmr ) ins ( ${source} : type(${source}) )"
        " outs ( $output : type($output) ) -> type($result)",
        verify=verify,
    )


_winograd("filter", "filter", (4, 4), _filter_transform)
_winograd("input", "input", (4, 6), _input_transform)
_winograd("output", "value", (6, 4), _output_transform)
