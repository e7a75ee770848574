"""The ops that rewrite one linalg or tensor op, other than by tiling."""

from __future__ import annotations

from contextlib import suppress

from ...dialects import linalg
from ...dialects.common.slices import constant_int
from ...dialects.transform.structured import MULTIPLES, PACKED_SIZES
from ...errors import CompileError
from ...ir import (
    Builder,
    DialectAttr,
    FloatAttr,
    IntegerAttr,
    Operation,
    StringAttr,
    TypedAttr,
    Use,
    Value,
)
from ...ir.rewrite import rewrite_op
from ...lowering import composites, linalg_loops, tensors
from ...syntax.parser import parse_attribute
from .. import materialize
from ..collapse import collapse, obstacle
from ..expand import pack_loops, split_reduction_loop
from ..fuse_elementwise import fuse_elementwise, is_elementwise
from ..interchange import interchange
from ..loops import is_scf_for
from ..nest import Nest
from ..pack import pack
from ..pad import pad, zeros_obstacle
from ..prefetch import hoist_pad
from ..separate import separate
from ..split_reduction import split_reduction
from .rules import Outcome, Step, each, primitive

_COPIES_BACK = ("bufferization.materialize_in_destination", "linalg.copy", "none")


def _constants(step: Step, name: str) -> list[int]:
    sizes = [constant_int(size) for size in step.indices(name, f"static_{name}")]
    if None in sizes:
        raise step.fail(f"expects '{name}' to be known when the schedule runs")
    return [size for size in sizes if size is not None]


@each("transform.structured.generalize")
def _generalize(step: Step) -> Outcome:
    Nest.given_to("generalize", step.target)
    return rewrite_op(step.target, tensors.TO_GENERIC) or [step.target]


@each("transform.structured.interchange")
def _interchange(step: Step) -> Outcome:
    order = step.op.props["iterator_interchange"]
    return [interchange(step.target, order) if order else step.target]


@each("transform.structured.convert_to_loops")
def _to_loops(step: Step) -> Outcome:
    if (made := rewrite_op(step.target, linalg_loops.TO_LOOPS)) is None:
        raise step.fail("expected a structured linalg op on memrefs")
    loops = [op for op in made if is_scf_for(op)]
    while loops and is_scf_for(loops[-1].body.ops[0]):
        loops.append(loops[-1].body.ops[0])
    return [loops]


def _decomposed(step: Step, name: str) -> list[Operation]:
    made = rewrite_op(step.target, composites.LOWERINGS) if step.target.name == name else None
    if made is None:
        raise step.fail(f"expected a '{name}'")
    return made


@each("transform.structured.decompose_interface")
def _decompose(step: Step) -> Outcome:
    return [_decomposed(step, "linalg.softmax")[-1:]]


@each("transform.structured.lower_pack")
def _lower_pack(step: Step) -> Outcome:
    made = {op.name: op for op in _decomposed(step, "linalg.pack")}
    return list(map(made.get, ("tensor.pad", "tensor.expand_shape", "linalg.transpose")))


@each("transform.structured.lower_unpack")
def _lower_unpack(step: Step) -> Outcome:
    made = {op.name: op for op in _decomposed(step, "linalg.unpack")}
    names = ("tensor.empty", "linalg.transpose", "tensor.collapse_shape", "tensor.extract_slice")
    return list(map(made.get, names))


@each("transform.structured.flatten_elementwise")
def _flatten(step: Step) -> Outcome:
    op, nest = step.target, Nest.given_to("flatten", step.target)
    count = len(nest.sizes)
    reasons = (obstacle(nest, loop, loop + 1) for loop in range(count - 1))
    if reason := next(filter(None, reasons), None if is_elementwise(nest) else "it reduces"):
        raise step.fail(f"cannot flatten '{op.name}': {reason}")
    for _ in range(count - 1):
        op = collapse(op, 0, 1)
    return [op]


@each("transform.structured.promote")
def _promote(step: Step) -> Outcome:
    props, op = step.op.props, step.target
    if props["use_full_tiles_by_default"] or any(props["use_full_tile_buffers"]):
        raise step.fail("cannot compute on the whole of a partly filled tile: pad it instead")
    views = [i for i, value in enumerate(op.operands) if value.defined_by("memref.subview")]
    return [
        materialize.promote(
            op,
            props["operands_to_promote"] or views,
            on_stack=bool(props["use_alloca"]),
            space=props["memory_space"],
            alignment=props["alignment"],
        )
    ]


def _fillers(step: Step, nest: Nest, loops: list[int]) -> list[int | float | TypedAttr]:
    """The values that are given, or else zeros, if those leave the results alone."""
    given, operands = step.op.props["padding_values"], nest.op.operands
    if not given:
        if reason := zeros_obstacle(nest, loops):
            raise step.fail(f"needs 'padding_values': {reason}")
        return [0] * len(operands)
    values: list[int | float | TypedAttr] = []
    for value, operand in zip(given, operands):
        if isinstance(value, DialectAttr) and value.name == "ub.poison":  # Any value will do.
            values.append(0)
            continue
        if isinstance(value, StringAttr):
            with suppress(CompileError):
                value = parse_attribute(f"{value.value} : {operand.type.element}")
        if not isinstance(value, IntegerAttr | FloatAttr) or value.type is not operand.type.element:
            raise step.op.error(
                f"expects a padding value of type '{operand.type.element}', got {value}"
            )
        values.append(value)
    return [*values, *given[len(operands) :]]


@each("transform.structured.pad")
def _pad(step: Step) -> Outcome:
    props, nest = step.op.props, Nest.given_to("pad", step.target)
    loops = list(props["padding_dimensions"] or range(len(nest.sizes)))
    multiples = step.indices(*MULTIPLES) or [1] * len(loops)
    if len(multiples) != len(loops):
        raise step.op.error("expects as many multiples as padding_dimensions")
    if props["copy_back_op"] not in _COPIES_BACK:
        raise step.op.error(f"expects 'copy_back_op' to be one of {', '.join(_COPIES_BACK)}")
    if any(list(order) != sorted(order) for order in props["transpose_paddings"]):
        step.state.warn(step.op, "ignores 'transpose_paddings': use `hoist_pad ... transpose by`")
    outputs, uses = nest.outputs, [list(result.uses) for result in nest.op.results]
    inputs = set(nest.op.operands)
    always = [i for i, flag in enumerate(props["nofold_flags"]) if flag]
    padded = pad(nest.op, dict(zip(loops, multiples)), _fillers(step, nest, loops), always)
    pads = [value.defined_by("tensor.pad") for value in padded.operands if value not in inputs]
    copies = [
        _copy_back(step, users, output)
        for users, output in zip(uses, outputs)
        if users and props["copy_back_op"] != "none"
    ]
    return [padded, pads, copies]


def _copy_back(step: Step, uses: list[Use], output: Value) -> Operation:
    """Put a result where the op had it before it was padded."""
    result = uses[0][0].operands[uses[0][1]]
    assert result.op is not None
    builder = Builder.after(result.op)
    if step.op.props["copy_back_op"] == "linalg.copy":
        copy = linalg.build_named(builder, "linalg.copy", [result], [output])
    else:
        copy = builder.op(_COPIES_BACK[0], [result, output], [output.type])
    for user, position in uses:
        user.set_operand(position, copy.result)
    return copy


@each("transform.structured.hoist_pad")
def _hoist_pad(step: Step) -> Outcome:
    depth, order = step.op.props["num_loops"], step.op.props["transpose"]
    return [hoist_pad(step.target, depth, order) if depth else step.target]


@each("transform.structured.split_reduction")
def _split_reduction(step: Step) -> Outcome:
    props = step.op.props
    if props["use_scaling_algorithm"]:
        raise step.op.error("splits only by reshaping: remove 'use_scaling_algorithm'")
    fills, partial, merge = split_reduction_loop(
        step.target, props["split_factor"], props["insert_split_dimension"], props["inner_parallel"]
    )
    blanks = [blank for fill in fills if (blank := fill.operands[1].op)]
    if props["use_alloc"]:
        blanks = [materialize.allocated(blank) for blank in blanks]
    return [blanks, fills, partial, merge]


@each("transform.structured.pack")
def _pack_loops(step: Step) -> Outcome:
    return [pack_loops(step.target, step.indices(*PACKED_SIZES))]


@each("transform.insitu.split_reduction")
def _split_ways(step: Step) -> Outcome:
    if len(ways := _constants(step, "ways")) != 1:
        raise step.op.error("expects one number of ways")
    return split_reduction(step.target, step.op.props["loop"], ways[0])


@each("transform.insitu.pack")
def _pack(step: Step) -> Outcome:
    props, widths = step.op.props, _constants(step, "widths")
    if len(widths) != len(props["panels"]):
        raise step.op.error("expects a width for each loop that is cut into panels")
    return pack(step.target, props["operand"], props["order"], dict(zip(props["panels"], widths)))


primitive(
    "transform.structured.rewrite_in_destination_passing_style", materialize.to_destination_style
)
primitive("transform.structured.insert_slice_to_copy", materialize.insertion_to_copy)
primitive("transform.insitu.collapse", collapse, "outer", "inner")
primitive("transform.insitu.fuse_elementwise", fuse_elementwise)
primitive("transform.insitu.separate", separate)
