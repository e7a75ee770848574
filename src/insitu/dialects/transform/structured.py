"""`transform.structured`: the ops that tile, fuse and otherwise rewrite linalg ops."""

from __future__ import annotations

from ... import ir
from ...ir import Operation, define
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.format import distribute_types
from ..common import props
from ..common.constraints import optional
from ..common.shapes import is_permutation
from .declaring import (
    HANDLE,
    HANDLES,
    INTEGER_LIST,
    NUMBERS,
    SCALABLE_FLAGS,
    SIZE,
    SIZE_LIST,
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

_MAPPING = props.array_of(props.attribute("device mapping", ir.DialectAttr)).optional()
PACKED_SIZES = ("packed_sizes", "static_packed_sizes", "scalable_sizes")
_PERMUTATION = props.restricted(NUMBERS, "that is a permutation", is_permutation)


def _handles(*names: str) -> dict[str, ir.Constraint]:
    return dict.fromkeys(names, HANDLE)


def _named_after_groups(op: Operation) -> list[str]:
    groups = op.groups()
    return [
        name if not i else "" for name in op.definition.results for i in range(len(groups[name]))
    ]


# Tiling and fusion.


def _packed_or_listed(name: str) -> Directive:
    """`name [4, %p]`, or `name *(%handle)` for one handle that holds the whole list."""
    listed = size_list(name, f"static_{name}", f"scalable_{name}", name, in_mlir=False)
    packed = f"packed_{name}"

    def parse(parser: Parser, state: OpState) -> None:
        if parser.token == name and parser.peek() == "*":
            parser.advance()
            parser.advance()
            state.operands[packed] = parser.delimited("(", parser.operand)
        elif parser.token == name:
            listed.parse(parser, state)

    def show(printer: Printer, op: Operation) -> str:
        if op.span(packed):
            return f" {name} *({printer.names(op.group(packed))})"
        return f" {listed.show(printer, op)}" if op.props[f"static_{name}"] else ""

    return Directive(parse, show, listed.binds, spaced=False)


def _assigned(name: str, scalable: str = "") -> list[str | Directive]:
    """`name = [4, %p]`, or nothing."""
    return [f"[[ {name} =", size_list("sizes", name, scalable, in_mlir=False), "^ ]]"]


def _parse_old_fuse_attributes(parser: Parser, state: OpState) -> None:
    """Until LLVM 21, the lists were attributes, and the flags took a value."""
    names = ("apply_cleanup", "use_forall")
    entries: dict[str, ir.Attribute] = {}
    while parser.token in names:
        flag = parser.advance()
        parser.expect("=")
        entries[flag] = parser.attribute()
    entries |= parser.dictionary() if parser.token == "{" else {}
    for name in entries.keys() & {"tile_sizes", "tile_interchange"}:
        try:
            state.props[f"static_{name}"] = INTEGER_LIST.decode(entries.pop(name))
        except ValueError:
            raise state.error(f"expects a list of integers for '{name}'") from None
    for flag in names:
        if entries.get(flag) in (ir.TRUE, ir.FALSE):
            state.props[flag] = entries.pop(flag) is ir.TRUE or None
    state.add_attributes(entries)


@declare(
    "structured.tile_using_for",
    [
        "$target",
        size_list("dynamic_sizes", "static_sizes", "scalable_sizes", "tile_sizes"),
        "[[ interchange = $interchange^ ]]",
    ],
    {"target": HANDLE, "dynamic_sizes": SIZES},
    {"tiled_linalg_op": HANDLE, "loops": HANDLES},
    props={
        "static_sizes": STATIC_SIZES,
        "interchange": _PERMUTATION,
        "scalable_sizes": SCALABLE_FLAGS,
    },
    result_name=_named_after_groups,
)
def _verify_tile_using_for(op: Operation) -> None:
    verify_size_list(op, "dynamic_sizes", "static_sizes", "scalable_sizes")
    count = sum(size != 0 for size in op.props["static_sizes"])
    if len(op.results) - 1 != count:
        raise op.error(
            f"expected number of loops to tile ({count}) to match number of `loops` results "
            f"({len(op.results) - 1})"
        )


@declare(
    "structured.tile_using_forall",
    [
        "$target",
        _packed_or_listed("num_threads"),
        _packed_or_listed("tile_sizes"),
        "[[ ( mapping = $mapping^ ) ]]",
    ],
    {
        "target": HANDLE,
        "num_threads": SIZES,
        "tile_sizes": SIZES,
        "packed_num_threads": optional(SIZE),
        "packed_tile_sizes": optional(SIZE),
    },
    _handles("tiled_op", "forall_op"),
    props={
        "static_num_threads": STATIC_SIZES,
        "static_tile_sizes": STATIC_SIZES,
        "scalable_num_threads": SCALABLE_FLAGS,
        "scalable_tile_sizes": SCALABLE_FLAGS,
        "mapping": _MAPPING,
    },
)
def _verify_tile_using_forall(op: Operation) -> None:
    given = 0
    for name in ("num_threads", "tile_sizes"):
        verify_size_list(op, name, f"static_{name}", f"scalable_{name}")
        given += bool(op.props[f"static_{name}"]) + len(op.span(f"packed_{name}"))
    op.require(given == 1, "expects exactly one list, of either num_threads or tile_sizes")


declare(
    "structured.tile_reduction_using_for",
    [
        "$target [[ reduction_dims = $reduction_dims^ ]] by tile_sizes =",
        size_list("sizes", "tile_sizes", "scalable_sizes", in_mlir=False),
    ],
    {"target": HANDLE, "sizes": SIZES},
    {"fill_op": HANDLES, **_handles("split_op", "combining_op", "for_op")},
    props={
        "reduction_dims": INTEGER_LIST,
        "tile_sizes": SIZE_LIST,
        "scalable_sizes": SCALABLE_FLAGS,
    },
    verify=lambda op: verify_size_list(op, "sizes", "tile_sizes", "scalable_sizes"),
    result_name=_named_after_groups,
)


_OLD_COMMA = Directive(lambda parser, _: parser.accept(","), lambda *_: "", spaced=False)


@declare(
    "structured.tile_reduction_using_forall",
    [
        "$target [[ reduction_dims = $reduction_dims^ ]] by",
        *_assigned("num_threads"),
        _OLD_COMMA,
        *_assigned("tile_sizes", "scalable_sizes"),
        _OLD_COMMA,
        "[[ mapping = $mapping^ ]]",
    ],
    {"target": HANDLE, "sizes": SIZES},
    {"fill_op": HANDLES, **_handles("split_op", "combining_op", "forall_op")},
    props={
        "reduction_dims": INTEGER_LIST,
        "num_threads": STATIC_SIZES,
        "tile_sizes": STATIC_SIZES,
        "scalable_sizes": SCALABLE_FLAGS,
        "mapping": _MAPPING,
    },
    result_name=_named_after_groups,
)
def _verify_reduction_forall(op: Operation) -> None:
    wanted = (*op.props["num_threads"], *op.props["tile_sizes"]).count(None)
    if wanted != len(op.span("sizes")):
        raise op.error(f"expected {wanted} dynamic sizes, but has {len(op.span('sizes'))}")
    if len(op.props["scalable_sizes"]) not in (0, len(op.props["tile_sizes"])):
        raise op.error("expected as many entries in 'scalable_sizes' as in 'tile_sizes'")


@declare(
    "structured.fuse",
    [
        "$target [[",
        size_list("tile_sizes", "static_tile_sizes", "scalable_tile_sizes", "tile_sizes", False),
        "^ ]] [[",
        size_list("tile_interchange", "static_tile_interchange", keyword="interchange"),
        "^ ]]",
        Directive(_parse_old_fuse_attributes, lambda *_: "", spaced=False),
    ],
    {"target": HANDLE, "tile_sizes": SIZES, "tile_interchange": SIZES},
    {"transformed": HANDLE, "loops": HANDLES},
    props={
        "static_tile_sizes": STATIC_SIZES,
        "static_tile_interchange": STATIC_SIZES,
        "scalable_tile_sizes": SCALABLE_FLAGS,
        **flags("apply_cleanup", "use_forall"),
    },
    result_name=_named_after_groups,
)
def _verify_fuse(op: Operation) -> None:
    verify_size_list(op, "tile_sizes", "static_tile_sizes", "scalable_tile_sizes")
    verify_size_list(op, "tile_interchange", "static_tile_interchange")


declare(
    "structured.fuse_into_containing_op",
    "$producer_op into $containing_op",
    _handles("producer_op", "containing_op"),
    _handles("fused_op", "new_containing_op"),
)

# Splitting.


def _sizes_signature(results: list[str]) -> Directive:
    """`(handle) -> size` or `handle, size`. One type stands for all results."""

    def parse(parser: Parser, state: OpState) -> None:
        if parser.token == "(":
            type = parser.function_type()
            types = [*type.inputs, *type.results]
        else:
            types = parser.types()
        if len(types) != 2:
            raise state.error("expects the type of its handle, and one for all of its results")
        state.types["target"] = types[:1]
        distribute_types(state, results, types[1:] * len(results))

    def show(printer: Printer, op: Operation) -> str:
        handle, size = printer.types_of(op.operands), printer.types_of(op.results[:1])
        return f"({handle}) -> {size}"

    return Directive(parse, show)


define(
    "transform.structured.split",
    operands={"target": HANDLE, "dynamic_chunk_sizes": optional(SIZE)},
    results={"split_list": "target"},
    props={"dimension": props.I64, "static_chunk_sizes": props.I64, "multiway": props.FLAG},
    format=[
        "$target after",
        number_or_operand("static_chunk_sizes", "dynamic_chunk_sizes", props.DYNAMIC),
        "attrs : type($target) [[ , type($dynamic_chunk_sizes)^ ]]",
    ],
)
for _name, _results, _extra in (
    (
        "multitile_sizes",
        ["low_size", "high_size", "split_point"],
        {"divisor": props.I64.defaulting_to(1)},
    ),
    ("continuous_tile_sizes", ["tile_sizes", "chunk_sizes"], {}),
):
    define(
        f"transform.structured.{_name}",
        operands={"target": HANDLE},
        results=dict.fromkeys(_results, SIZE),
        props={"dimension": props.I64, "target_size": props.I64, **_extra},
        format=["$target attrs :", _sizes_signature(_results)],
    )
declare(
    "structured.split_reduction",
    results=_handles("init_or_alloc_op", "fill_op", "split_linalg_op", "combining_linalg_op"),
    props={
        "split_factor": props.I64.defaulting_to(0),
        "insert_split_dimension": props.I64.defaulting_to(0),
        **flags("inner_parallel", "use_scaling_algorithm", "use_alloc"),
    },
)

# Rewriting one op.

for _name in (
    "generalize",
    "scalarize",
    "convert_to_loops",
    "decompose_interface",
    "rewrite_in_destination_passing_style",
    "flatten_elementwise",
    "insert_slice_to_copy",
):
    declare(f"structured.{_name}")
declare(
    "structured.interchange",
    "$target [[ iterator_interchange = $iterator_interchange^ ]]",
    props={"iterator_interchange": _PERMUTATION},
)
declare(
    "structured.pack",
    ["$target packed_sizes =", size_list(*PACKED_SIZES, in_mlir=False)],
    {"target": HANDLE, "packed_sizes": SIZES},
    props={"static_packed_sizes": STATIC_SIZES, "scalable_sizes": SCALABLE_FLAGS},
    verify=lambda op: verify_size_list(op, *PACKED_SIZES),
)
declare(
    "structured.lower_pack",
    results=_handles("pad_op", "expand_shape_op", "transpose_op"),
    props={"lowerPadLikeWithInsertSlice": switch(True)},
)
declare(
    "structured.lower_unpack",
    results=_handles("empty_op", "transpose_op", "collapse_shape_op", "extract_slice_op"),
    props={"lowerUnpadLikeWithExtractSlice": switch(True)},
)
MULTIPLES = ("pad_to_multiple_of", "static_pad_to_multiple_of", "scalable_multiples")
declare(
    "structured.pad",
    [
        "$target [[",
        size_list(*MULTIPLES, keyword="pad_to_multiple_of", in_mlir=False),
        "^ ]]",
    ],
    {"target": HANDLE, "pad_to_multiple_of": SIZES},
    _handles("padded", "pad", "copy"),
    props={
        "padding_values": props.array_of(props.ATTRIBUTE).defaulting_to(()),
        "padding_dimensions": INTEGER_LIST,
        "static_pad_to_multiple_of": STATIC_SIZES,
        "scalable_multiples": SCALABLE_FLAGS,
        "nofold_flags": INTEGER_LIST,
        "transpose_paddings": props.array_of(INTEGER_LIST).defaulting_to(()),
        "copy_back_op": props.STRING.defaulting_to("bufferization.materialize_in_destination"),
    },
    verify=lambda op: verify_size_list(op, *MULTIPLES),
)
declare(
    "structured.hoist_pad",
    "$target by $num_loops loops [[ , transpose by $transpose^ ]]",
    props={"num_loops": props.I64, "transpose": _PERMUTATION},
)
declare(
    "structured.promote",
    props={
        "operands_to_promote": INTEGER_LIST,
        "use_full_tile_buffers": props.array_of(props.BOOL).defaulting_to(()),
        **flags("use_full_tiles_by_default", "use_alloca"),
        "memory_space": props.ATTRIBUTE.optional(),
        "alignment": props.I64.optional(),
    },
)
declare_action("structured.eliminate_empty_tensors")

for _name in (
    "linalg.tiling_canonicalization",
    "linalg.decompose_pack_unpack",
    "linalg.decompose_pad",
    "linalg.erase_unnecessary_inputs",
    "linalg.fold_unit_extent_dims_via_reshapes",
    "linalg.fold_unit_extent_dims_via_slices",
    "tensor.fold_tensor_subset_ops",
    "tensor.merge_consecutive_insert_extract_slice",
    "tensor.decompose_concat",
    "tensor.reassociative_reshape_folding",
    "scf.for_loop_canonicalization",
    "memref.resolve_ranked_shaped_type_result_dims",
):
    declare_patterns(_name)
declare_patterns("tensor.fold_tensor_empty", fold_single_use_only=switch())
