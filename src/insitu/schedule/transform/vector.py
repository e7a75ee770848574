"""Vectorizing, hoisting what vector code repeats, and fixing `vscale`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from ...dialects import linalg
from ...dialects.common.slices import constant_int
from ...dialects.transform.vector import VECTOR_SIZES
from ...dialects.vector.lengths import MOST_VSCALE
from ...dialects.vector.types import Dimension
from ...errors import CompileError
from ...ir import INDEX, ISOLATED, Block, Builder, Operation, Region
from ...ir.rewrite import Rules, RuleSet, rewrite_op
from ...lowering.vectors import (
    narrow,
    products,
    reductions,
    rows,
    sinking,
    slices,
    transfers,
    unit_dims,
)
from ...lowering.vectors.fixing import fix_vscale
from ...lowering.vectors.propagation import propagate_bounds
from ...simplify import canonicalize, cse
from ...simplify.driver import apply_rules
from .. import hoist
from ..forward import forward_transfers
from ..loops import peel
from ..materialize import to_destination_style
from ..nest import Nest, Refusal, body_ops
from ..vectorize import Promises, vectorize
from ..vectorize_moves import MOVES, vectorize_move
from .rules import Configured, Outcome, Step, each, in_place, patterns, rule
from .state import Silenceable, State

_MOST_LANES = 1 << 31  # LLVM counts a vector's elements in 32 bits.
_CONTRACTING = RuleSet.union([transfers.LOWER_PERMUTATIONS, products.TO_CONTRACT, sinking.SINK_OPS])


def _vectorize(op: Operation, dims: Sequence[Dimension], options: Operation) -> None:
    """`options` is the transform op that asks for it."""
    if op.name in MOVES:
        vectorize_move(op, dims)
        return
    nest, flags = Nest.given_to("vectorize", op), options.props
    if dims and len(dims) != len(nest.sizes):
        raise Refusal("vectorize", op, f"it needs {len(nest.sizes)} vector sizes, not {len(dims)}")
    extracts = (inner for inner in body_ops(op) if inner.name == "tensor.extract")
    if not flags["vectorize_nd_extract"] and any(e.operands[0].type.rank > 1 for e in extracts):
        raise Refusal("vectorize", op, "reading an n-D tensor in it needs 'vectorize_nd_extract'")
    vectorize(
        op,
        {loop: size for loop, (size, _) in enumerate(dims)},
        {loop for loop, (_, is_scalable) in enumerate(dims) if is_scalable},
        promises=Promises(True, flags.get("assume_dynamic_dims_match_vec_sizes", False)),
        as_asked=True,
        flat=flags.get("flatten_1d_depthwise_conv", False) and "depthwise_conv_1d" in op.name,
    )


@each("transform.structured.vectorize")
def _vectorize_one(step: Step) -> None:
    dims, target = [], step.target
    for size, is_scalable in step.sizes(*VECTOR_SIZES):
        if (number := constant_int(size)) is None:
            raise step.fail("needs vector sizes that are constants")
        dims.append((number, is_scalable))
    if (lanes := math.prod(size for size, _ in dims)) > _MOST_LANES:
        raise step.fail(f"would make vectors of {lanes} elements, over {_MOST_LANES}: tile first")
    if step.op.props["create_named_contraction"] and target.name in linalg.STRUCTURED:
        with _apart(target) as scope:
            _vectorize(target, dims, step.op)
            apply_rules(scope, _CONTRACTING)
    else:
        _vectorize(target, dims, step.op)


@contextlib.contextmanager
def _apart(op: Operation) -> Iterator[Operation]:
    """Put an op in a region of its own for a while, so that rules reach only what replaces it."""
    builder, block = Builder.before(op), Block()
    types = [result.type for result in op.results]
    scope = builder.op("scf.execute_region", (), types, regions=[Region([block])])
    for inner, outer in zip(op.results, scope.results):
        inner.replace_uses(outer)
    op.detach()
    block.insert(op)
    builder.inside(block).op("scf.yield", op.results)
    try:
        yield scope
    finally:
        rewrite_op(scope, {scope.name: lambda rewriter, _: rewriter.inline(block)})


def _isolated(step: Step) -> Operation:
    if not step.target.has(ISOLATED):
        raise step.fail("needs a target that is isolated from above, such as a function")
    return step.target


def _vectorize_pads(root: Operation) -> None:
    """Fold pads into the transfers that use them, and vectorize those that are inserted."""
    apply_rules(root, slices.FOLD_PADS)
    for op in root.walk():
        pad = op.operands[0].defined_by("tensor.pad") if op.name == "tensor.insert_slice" else None
        if pad and not pad.props["nofold"]:
            with contextlib.suppress(Refusal):
                vectorize_move(pad)


def _is_copy(insertion: Operation) -> bool:
    """What is computed only to be inserted is computed in its place, so it needs no vector."""
    source = insertion.operands[0]
    return source.op is None or bool(source.defined_by("tensor.extract_slice", "arith.constant"))


@each("transform.structured.vectorize_children_and_apply_patterns")
def _vectorize_children(step: Step) -> Outcome:
    """What has no vector form, or has dynamic sizes, stays as it is."""
    root, flags = _isolated(step), step.op.props

    def attempt(names: set[str] | frozenset[str]) -> None:
        for op in root.walk():
            if op.parent is not None and op.name in names:
                with contextlib.suppress(Refusal):
                    _vectorize(op, (), step.op)

    attempt(linalg.STRUCTURED | {"linalg.pack", "linalg.unpack"})
    _vectorize_pads(root)
    if flags["vectorize_padding"]:
        attempt({"tensor.pad"})
        for op in root.walk():
            if op.name == "tensor.pad" and op.parent is not None:
                to_destination_style(op)
        attempt(linalg.STRUCTURED)
    for op in root.walk():
        if op.name == "tensor.insert_slice" and op.parent is not None and _is_copy(op):
            with contextlib.suppress(Refusal):
                vectorize_move(op)
    sets: list[Rules] = [slices.FOLD_SLICES, sinking.SINK_OPS]
    if not flags["disable_transfer_permutation_map_lowering_patterns"]:
        sets.append(transfers.LOWER_PERMUTATIONS)
    if not flags["disable_multi_reduction_to_contract_patterns"]:
        sets.append(products.TO_CONTRACT)
    if flags["fold_type_extensions_into_contract"]:
        sets.append(products.FOLD_EXTENSIONS)
    apply_rules(root, RuleSet.union(sets))
    canonicalize(root, fold_tensors=False)
    return [root]


def _loops_inside_out(root: Operation) -> list[Operation]:
    return [op for op in reversed(root.walk()) if op.name == "scf.for"]


@each("transform.structured.hoist_redundant_vector_transfers")
def _hoist_transfers(step: Step) -> Outcome:
    cse(_isolated(step))
    for loop in _loops_inside_out(step.target):
        if not step.op.props["verify_non_zero_trip"] or hoist.always_runs(loop):
            hoist.hoist_subsets(loop)
            hoist.hoist_reads(loop)
    return [step.target]


@each("transform.structured.hoist_redundant_vector_broadcasts")
def _hoist_broadcasts(step: Step) -> Outcome:
    for loop in _loops_inside_out(step.target):
        hoist.hoist_broadcasts(loop)
    return [step.target]


@each("transform.loop.hoist_loop_invariant_subsets", consumes=False)
def _hoist_subsets(step: Step) -> None:
    for loop in _loops_inside_out(step.target):
        hoist.hoist_subsets(loop, buffers=False)


@rule("transform.vector.fix_vscale")
def _fix_vscale(state: State, op: Operation) -> None:
    parameter = op.optional("parameter")
    values = set(state.get(parameter)) if parameter else {op.props["value"]}
    if len(values) != 1 or not isinstance(value := values.pop(), int):
        raise Silenceable(op, "needs one integer as the value of vscale")
    if not 0 < value <= MOST_VSCALE:
        raise op.error(f"expects a vscale from 1 to {MOST_VSCALE}, not {value}")
    try:
        fix_vscale(state.get(op.operands[0]), value)
    except CompileError as error:
        error.notes.append(("while vscale was fixed here", op.loc))
        raise


@each("transform.vector.split_masked_loop")
def _split_masked_loop(step: Step) -> Outcome:
    """Peel the loop, and in its main part each inner loop on whose counter a mask depends.

    Only bodies are simplified, so both loops are still there for the new handles. Remainders
    are not split further, so a nest of depth d has d + 1 copies of its body.
    """
    main, remainder = peel(step.target)
    propagate_bounds(main)
    pending = list(main.body.ops)
    while pending:
        if (op := pending.pop()).name == "scf.for" and _drives_a_mask(op):
            op = peel(op)[0]
        pending += (inner for r in op.regions for block in r.blocks for inner in block.ops)
    for loop in (main, remainder):
        propagate_bounds(loop)
    return main, remainder


def _drives_a_mask(loop: Operation) -> bool:
    varying = {loop.body.args[0]}
    for op in loop.walk() if not loop.props["unsignedCmp"] else ():
        if not varying.isdisjoint(op.operands):
            if op.name == "vector.create_mask":
                return True
            varying.update(result for result in op.results if result.type is INDEX)
    return False


in_place("transform.insitu.hoist_transfers", hoist.hoist_transfers)
in_place("transform.insitu.forward_transfers", forward_transfers)
in_place("transform.vector.propagate_bounds", propagate_bounds)

patterns("linalg", pad_vectorization=_vectorize_pads)
patterns(
    "vector",
    cast_away_vector_leading_one_dim=unit_dims.DROP_LEADING_UNIT_DIMS,
    drop_inner_most_unit_dims_from_xfer_ops=unit_dims.DROP_TRAILING_UNIT_DIMS,
    drop_unit_dims_with_shape_cast=unit_dims.DROP_UNIT_DIMS,
    elementwise_to_vector=products.TO_OUTERPRODUCT,
    fold_arith_extension=products.FOLD_EXTENSIONS,
    interleave_to_shuffle=rows.INTERLEAVE_TO_SHUFFLE,
    lower_bitcast=rows.LOWER_BITCAST,
    lower_broadcast=rows.LOWER_BROADCAST,
    lower_contraction=Configured(reductions.lower_contraction, ["lowering_strategy"]),
    lower_create_mask=rows.LOWER_MASKS,
    lower_gather=transfers.LOWER_GATHER,
    lower_interleave=rows.LOWER_INTERLEAVE,
    lower_masked_transfers=transfers.LOWER_MASKED_TRANSFERS,
    lower_masks=rows.LOWER_MASKS,
    lower_multi_reduction=Configured(reductions.lower_multi_reduction, ["lowering_strategy"]),
    lower_outerproduct=reductions.LOWER_OUTERPRODUCT,
    lower_scan=reductions.LOWER_SCAN,
    lower_shape_cast=rows.LOWER_SHAPE_CAST,
    lower_transfer=Configured(transfers.lower_transfers, ["max_transfer_rank"]),
    lower_transpose=Configured(
        rows.lower_transpose, ["lowering_strategy", "avx2_lowering_strategy"]
    ),
    materialize_masks=rows.MATERIALIZE_MASKS,
    rank_reducing_subview_patterns=unit_dims.REDUCE_MEMREF_RANK,
    reduction_to_contract=products.TO_CONTRACT,
    rewrite_narrow_types=narrow.REWRITE_NARROW_TYPES,
    sink_mem_ops=sinking.SINK_MEMORY_OPS,
    sink_ops=sinking.SINK_OPS,
    split_transfer_full_partial=Configured(transfers.split_transfers, ["split_transfer_strategy"]),
    transfer_permutation_patterns=transfers.LOWER_PERMUTATIONS,
    transfer_to_scf=Configured(transfers.transfers_by_rows, ["max_transfer_rank", "full_unroll"]),
    unroll_from_elements=rows.UNROLL_FROM_ELEMENTS,
    unroll_to_elements=rows.UNROLL_TO_ELEMENTS,
)
