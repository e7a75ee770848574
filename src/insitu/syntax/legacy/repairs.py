"""Mends ops that parse as today's, but keep to rules that have since changed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir import Block, Builder, Operation, Region, Type, Value
from ...ir.rewrite import Rules
from ...ir.views import dialect_of

_INTEGRAL = (ir.IntegerType, ir.IndexType)


def converted(builder: Builder, value: Value, type: Type) -> Value:
    """A signed conversion between scalars. Any other value is left for the verifier to refuse."""
    source = value.type
    if source is type or not all(isinstance(t, (*_INTEGRAL, ir.FloatType)) for t in (source, type)):
        return value
    from_integer, to_integer = isinstance(source, _INTEGRAL), isinstance(type, _INTEGRAL)
    growth = ir.bit_width(type) - ir.bit_width(source)
    if ir.INDEX in (source, type):
        if not (from_integer and to_integer):
            return converted(builder, converted(builder, value, ir.I64), type)
        name = "index_cast"
    elif from_integer != to_integer:
        name = "sitofp" if from_integer else "fptosi"
    elif from_integer:
        name = "extsi" if growth > 0 else "trunci"
    elif growth == 0:
        return converted(builder, converted(builder, value, ir.F32), type)
    else:
        name = "extf" if growth > 0 else "truncf"
    return builder.value(f"arith.{name}", [value], type)


def passing_through(
    builder: Builder, name: str, source: Value, output: Value, types: Sequence[Type]
) -> Operation:
    """A linalg op whose body yields its input."""
    body = Block([source.type.element, output.type.element])
    builder.inside(body).op("linalg.yield", body.args[:1])
    return builder.op(name, [[source], [output]], types, regions=[Region([body])])


def expand_shape(builder: Builder, op: Operation) -> Operation:
    """Works out the `output_shape`. A group could have only one dynamic size."""
    source, type, groups = op.operands[0], op.result.type, op.props["reassociation"]
    if groups is None or (groups and [i for g in groups for i in g] != list(range(type.rank))):
        raise op.error("requires a 'reassociation' that lists the result's dimensions in order")

    def index(value: int) -> Value:
        return builder.value("arith.constant", value=ir.IntegerAttr(value, ir.INDEX))

    sizes = []
    for axis, group in enumerate(groups):
        known = [size for position in group if (size := type.shape[position]) is not None]
        if len(known) == len(group):
            continue
        if len(known) < len(group) - 1 or 0 in known:
            raise op.error(f"needs an 'output_shape' to tell the sizes in group {axis}")
        size = builder.value(f"{dialect_of(type)}.dim", [source, index(axis)])
        if math.prod(known) != 1:
            size = builder.value("arith.divsi", [size, index(math.prod(known))])
        sizes.append(size)
    return builder.op(
        f"{dialect_of(type)}.expand_shape",
        [source, sizes],
        [type],
        reassociation=groups,
        static_output_shape=type.shape,
    )


def _replace(op: Operation, new: Operation) -> bool:
    new.attrs.update(op.attrs)
    op.replace_with(new.results)
    return True


def _has_shape(op: Operation, operands: int, results: int) -> bool:
    return (len(op.operands), len(op.results)) == (operands, results) and not op.regions


def _fill_of_another_type(builder: Builder, op: Operation) -> bool:
    if op.segments != (1, 1):
        return False
    value, output = op.operands
    cast = converted(builder, value, output.type.element)
    types = [result.type for result in op.results]
    return cast is not value and _replace(
        op, passing_through(builder, op.name, cast, output, types)
    )


def _missing_output_shape(builder: Builder, op: Operation) -> bool:
    if op.props["static_output_shape"] is not None or not _has_shape(op, 1, 1):
        return False
    is_ranked = isinstance(op.result.type, ir.TensorType | ir.MemRefType)
    return is_ranked and _replace(op, expand_shape(builder, op))


def _dim_of_tensor(builder: Builder, op: Operation) -> bool:
    if not _has_shape(op, 2, 1) or not isinstance(op.operands[0].type, ir.BaseTensorType):
        return False
    return _replace(op, builder.op("tensor.dim", op.operands, [op.result.type]))


def _yield_in_pad(builder: Builder, op: Operation) -> bool:
    if op.results or op.parent_op is None or op.parent_op.name != "tensor.pad":
        return False
    return _replace(op, builder.op("tensor.yield", op.operands))


def _type_attribute(builder: Builder, op: Operation) -> bool:
    type = op.attrs.get("type")
    if op.props["function_type"] is not None or not isinstance(type, ir.TypeAttr):
        return False
    if isinstance(type.value, ir.FunctionType):
        op.props["function_type"] = type.value
        del op.attrs["type"]
    return "type" not in op.attrs


def _map_without_output(builder: Builder, op: Operation) -> bool:
    """The body did not see the output."""
    blocks = [block for region in op.regions for block in region.blocks]
    if len(blocks) != 1 or len(blocks[0].args) != len(op.operands) - 1:
        return False
    blocks[0].add_arg(op.operands[-1].type.element).loc = op.loc
    return True


def _separate_reductions(builder: Builder, op: Operation) -> bool:
    """An `scf.parallel` had an `scf.reduce` for each result, and ended in an empty `scf.yield`."""
    blocks = [block for region in op.regions for block in region.blocks]
    if len(blocks) != 1 or (last := blocks[0].last) is None:
        return False
    ends = [inner for inner in blocks[0].ops if inner.name == "scf.reduce"]
    if last.name == "scf.yield" and not last.operands:
        ends.append(last)
    if last not in ends or (ends == [last] and last.name == "scf.reduce"):
        return False
    values = [value for end in ends for value in end.operands]
    regions = [region.take() for end in ends for region in end.regions]
    Builder.before(last).op("scf.reduce", [values], regions=regions)
    for end in ends:
        end.erase()
    return True


REPAIRS: Rules = {
    "linalg.fill": _fill_of_another_type,
    "tensor.expand_shape": _missing_output_shape,
    "memref.expand_shape": _missing_output_shape,
    "memref.dim": _dim_of_tensor,
    "linalg.yield": _yield_in_pad,
    "linalg.map": _map_without_output,
    "scf.parallel": _separate_reductions,
    "func.func": _type_attribute,
}
