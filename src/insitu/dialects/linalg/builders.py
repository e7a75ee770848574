"""Making structured ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir import AffineMap, Block, Builder, MemRefType, Operation, Region, TensorType, Type, Value
from .bodies import element_type, named_body
from .structured import identity_maps


def _result_types(outputs: Sequence[Value]) -> list[Type]:
    return [value.type for value in outputs if isinstance(value.type, TensorType)]


def build_generic(
    builder: Builder,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    maps: Sequence[AffineMap],
    iterators: Sequence[str],
    body: Callable[[Builder, list[Value]], Sequence[Value]],
) -> Operation:
    """`body` gets one element of each operand, and returns one for each output."""
    block = Block(element_type(value.type) for value in (*inputs, *outputs))
    op = builder.op(
        "linalg.generic",
        [inputs, outputs],
        _result_types(outputs),
        regions=[Region([block])],
        indexing_maps=tuple(maps),
        iterator_types=tuple(iterators),
    )
    inner = builder.inside(block)
    inner.op("linalg.yield", [body(inner, list(block.args))])
    return op


def build_named(
    builder: Builder, name: str, inputs: Sequence[Value], outputs: Sequence[Value], **props: Any
) -> Operation:
    """An op whose body follows from its `name`, such as "linalg.matmul", and its element types."""
    types = [value.type for value in (*inputs, *outputs)]
    props = {key: tuple(v) if isinstance(v, list) else v for key, v in props.items()}
    if name == "linalg.elementwise":
        props.setdefault("indexing_maps", identity_maps(types))
    region = named_body(name, props, types, builder.loc)
    return builder.op(name, [inputs, outputs], _result_types(outputs), regions=[region], **props)


def fill(builder: Builder, scalar: Value, destination: Value) -> Operation:
    return build_named(builder, "linalg.fill", [scalar], [destination])


def build_elementwise(
    builder: Builder, op: Operation, operands: Sequence[Value], outputs: Sequence[Value]
) -> Operation:
    """The op on each element of `operands`, which may be tensors, buffers or scalars."""
    inputs = [value for value in operands if isinstance(value.type, TensorType | MemRefType)]
    rank = outputs[0].type.rank

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        given = iter(elements)
        scalars = [next(given) if operand in inputs else operand for operand in operands]
        types = [output.type.element for output in outputs]
        return inner.op(op.name, scalars, types, **op.props).results

    maps = [AffineMap.identity(rank)] * (len(inputs) + len(outputs))
    return build_generic(builder, inputs, outputs, maps, ["parallel"] * rank, body)
