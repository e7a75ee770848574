"""Transform ops that make vector code, specialize it, and rewrite it."""

from __future__ import annotations

from ... import ir
from ...ir import Operation, define
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import optional
from .declaring import (
    HANDLE,
    PARAM,
    POSITIVE,
    SCALABLE_FLAGS,
    SIZES,
    STATIC_SIZES,
    declare,
    declare_action,
    declare_patterns,
    flags,
    number_or_operand,
    size_list,
    switch,
    verify_size_list,
)

VECTOR_SIZES = ("vector_sizes", "static_vector_sizes", "scalable_sizes")


define(
    "transform.structured.vectorize",
    operands={"target": HANDLE, "vector_sizes": SIZES},
    props={
        "static_vector_sizes": STATIC_SIZES,
        "scalable_sizes": SCALABLE_FLAGS,
        **flags(
            "vectorize_nd_extract",
            "assume_dynamic_dims_match_vec_sizes",
            "create_named_contraction",
        ),
    },
    format=[
        "$target [[",
        size_list(*VECTOR_SIZES, keyword="vector_sizes"),
        "^ ]] attrs : type($target) [[ , type($vector_sizes)^ ]]",
    ],
    verify=lambda op: verify_size_list(op, *VECTOR_SIZES),
)
declare(
    "structured.vectorize_children_and_apply_patterns",
    props=flags(
        "fold_type_extensions_into_contract",
        "vectorize_padding",
        "vectorize_nd_extract",
        "flatten_1d_depthwise_conv",
        "disable_multi_reduction_to_contract_patterns",
        "disable_transfer_permutation_map_lowering_patterns",
    ),
)
declare("structured.hoist_redundant_vector_transfers", props=flags("verify_non_zero_trip"))
declare("structured.hoist_redundant_vector_broadcasts")
for _name in (
    "loop.hoist_loop_invariant_subsets",
    "insitu.forward_transfers",
    "insitu.hoist_transfers",
    "vector.propagate_bounds",
):
    declare_action(_name)
declare("vector.split_masked_loop", results={"unmasked": HANDLE, "remainder": HANDLE})


@define(
    "transform.vector.fix_vscale",
    operands={"target": HANDLE, "parameter": optional(PARAM)},
    props={"value": props.I64.optional()},
    format=[
        "$target to",
        number_or_operand("value", "parameter"),
        "attrs : type($target) [[ , type($parameter)^ ]]",
    ],
)
def _verify_vscale(op: Operation) -> None:
    if (op.optional("parameter") is None) == (op.props["value"] is None):
        raise op.error("needs either a value or a parameter")


for _name in (
    "cast_away_vector_leading_one_dim",
    "drop_inner_most_unit_dims_from_xfer_ops",
    "drop_unit_dims_with_shape_cast",
    "elementwise_to_vector",
    "fold_arith_extension",
    "interleave_to_shuffle",
    "lower_bitcast",
    "lower_broadcast",
    "lower_create_mask",
    "lower_gather",
    "lower_interleave",
    "lower_masked_transfers",
    "lower_masks",
    "lower_outerproduct",
    "lower_scan",
    "lower_shape_cast",
    "materialize_masks",
    "rank_reducing_subview_patterns",
    "reduction_to_contract",
    "rewrite_narrow_types",
    "sink_mem_ops",
    "sink_ops",
    "transfer_permutation_patterns",
    "unroll_from_elements",
    "unroll_to_elements",
):
    declare_patterns(f"vector.{_name}")
declare_patterns("linalg.pad_vectorization")
declare_patterns("tensor.fold_tensor_subset_ops_into_vector_transfers")


def _with_options(name: str, **options: ir.Prop) -> None:
    """`name = value` for each option that is given, in any order."""

    def parse(parser: Parser, state: OpState) -> None:
        while (key := parser.token) in options:
            parser.expect(key)
            parser.expect("=")
            parser.prop(state, key)

    def show(printer: Printer, op: Operation) -> str:
        given = (key for key, prop in options.items() if op.props[key] != prop.default)
        return " ".join(f"{key} = {printer.prop(op, key)}" for key in given)

    declare_patterns(f"vector.{name}", Directive(parse, show, tuple(options)), **options)


_OLDER_STRATEGIES = {"matmulintrinsics": "llvmintr", "flat_transpose": "llvmintr"}


def _strategy(default: str, *cases: str) -> ir.Prop:
    def parse(parser: Parser) -> str:
        written = parser.keyword_or_string()
        return cases[cases.index(_OLDER_STRATEGIES.get(written, written))]

    return props.integer_enum(cases, ir.I32).defaulting_to(default)._replace(parse=parse)


_RANK = POSITIVE.defaulting_to(1)
_with_options(
    "lower_contraction",
    lowering_strategy=_strategy("outerproduct", "dot", "llvmintr", "outerproduct", "parallelarith"),
)
_with_options(
    "lower_multi_reduction",
    lowering_strategy=_strategy("innerparallel", "innerparallel", "innerreduction"),
)
_with_options(
    "lower_transpose",
    lowering_strategy=_strategy("eltwise", "eltwise", "llvmintr", "shuffle_1d", "shuffle_16x16"),
    avx2_lowering_strategy=switch(),
)
_with_options("lower_transfer", max_transfer_rank=_RANK)
_with_options("transfer_to_scf", max_transfer_rank=_RANK, full_unroll=switch())
_with_options(
    "split_transfer_full_partial",
    split_transfer_strategy=_strategy(
        "linalg-copy", "none", "vector-transfer", "linalg-copy", "force-in-bounds"
    ),
)
