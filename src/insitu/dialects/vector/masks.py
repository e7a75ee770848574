"""Making masks, and `vector.mask`, which applies one to the single op in its region."""

from __future__ import annotations

from ... import ir
from ...ir import Block, Operation, Value, define
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import ANY, INDICES, VALUES, optional
from ..common.control import define_yield, parse_arrow, show_arrow
from .reductions import contraction_space
from .transfers import transfer_mask_type, transferred_type
from .types import ANY_MASK, MASK, dimensions, vector_of

_COMPUTING = ("contract", "multi_reduction", "outerproduct", "reduction")
_ACCESSING = ("gather", "transfer_read", "transfer_write")
MASKABLE = frozenset(f"vector.{name}" for name in (*_COMPUTING, *_ACCESSING))


def masked_op(mask: Operation) -> Operation | None:
    """The op inside a `vector.mask`, which may also be empty."""
    return mask.body.terminator.prev


def mask_of(op: Operation) -> Value | None:
    """The mask of the `vector.mask` in which `op` stands."""
    parent = op.parent_op
    return parent.operands[0] if parent is not None and parent.name == "vector.mask" else None


def mask_type(op: Operation) -> ir.VectorType:
    """The type of mask that a maskable op takes."""
    if op.name in ("vector.transfer_read", "vector.transfer_write"):
        return transfer_mask_type(transferred_type(op), op.props["permutation_map"])
    if op.name == "vector.contract":
        return vector_of(contraction_space(op), ir.I1)
    is_reduction = op.name in ("vector.reduction", "vector.multi_reduction")
    return vector_of(dimensions((op.operands[0] if is_reduction else op.result).type), ir.I1)


@define(
    "vector.create_mask",
    operands={"operands": INDICES},
    results={"result": ANY_MASK},
    traits=[ir.SPECULATABLE],
    format="$operands attrs : type($result)",
)
def _verify_create_mask(op: Operation) -> None:
    if len(op.operands) != (count := max(op.result.type.rank, 1)):
        raise op.error(f"needs {count} operands for {op.result.type}")


@define(
    "vector.constant_mask",
    results={"result": ANY_MASK},
    props={"mask_dim_sizes": props.I64_ARRAY},
    traits=[ir.SPECULATABLE],
    format="$mask_dim_sizes attrs : type($result)",
)
def _verify_constant_mask(op: Operation) -> None:
    sizes, dims = op.props["mask_dim_sizes"], dimensions(op.result.type) or [(1, False)]
    if len(sizes) != len(dims):
        raise op.error(f"needs {len(dims)} sizes for {op.result.type}")
    for size, (limit, scalable) in zip(sizes, dims):
        if not 0 <= size <= limit:
            raise op.error(f"size {size} is out of bounds for a dimension of {limit}")
        if scalable and size not in (0, limit):
            raise op.error("must set all or none of a scalable dimension")
    if any(sizes) and not all(sizes):
        raise op.error("if one size is zero, all must be")


def _parse_body(parser: Parser, state: OpState) -> None:
    region = parser.region(state)
    block = region.blocks[-1] if region.blocks else region.append(Block())
    if block.last is None or block.last.name != "vector.yield":
        block.insert(
            ir.create("vector.yield", block.last.results if block.last else (), loc=state.loc)
        )
    state.regions["maskRegion"] = [region]


def _show_body(printer: Printer, op: Operation) -> str:
    """The op on one line, without the names of its results."""
    inner = op.body.ops[0]
    text = printer.operation(inner).removesuffix(printer.location(inner.loc))
    return f"{{ {text.partition(' = ')[2] if inner.results else text} }}"


def _parse_results(parser: Parser, state: OpState) -> None:
    state.types["results"] = results = parse_arrow(parser)
    if state.operands.get("passthru"):
        if not results:
            raise state.error("needs a result if it has a passthru")
        state.types["passthru"] = results[:1]


@define(
    "vector.mask",
    operands={"mask": MASK, "passthru": optional(ANY)},
    results={"results": VALUES},
    regions={"maskRegion": ir.RegionSpec(terminator="vector.yield")},
    traits=[ir.PURE, ir.RUNS_ONCE, ir.MASKING, ir.WRAPPER],
    format=[
        "$mask [[ , $passthru^ ]]",
        Directive(_parse_body, _show_body),
        "attrs : type($mask)",
        Directive(_parse_results, show_arrow, spaced=False),
    ],
)
def _verify_mask(op: Operation) -> None:
    inner, yielded = masked_op(op), op.body.terminator.operands
    if op.body.args:
        raise op.error("its region cannot have arguments")
    if [value.type for value in yielded] != [result.type for result in op.results]:
        raise op.error("must return the types that its region yields")
    if inner is None:
        return
    op.require(inner.prev is None, "can mask only one operation")
    if inner.name not in MASKABLE:
        raise op.error(f"cannot mask '{inner.name}'")
    op.require(yielded == inner.results, "must yield the results of the masked operation")
    # The type of the mask follows from an op that is itself well-formed.
    if inner.definition.verify is not None:
        inner.definition.verify(inner)
    if op.operands[0].type is not (expected := mask_type(inner)):
        raise op.error(f"expects a mask of type {expected} for '{inner.name}'")
    if passthru := op.optional("passthru"):
        if inner.name != "vector.transfer_read":
            raise op.error(f"'{inner.name}' takes no passthru")
        if passthru.type is not inner.result.type:
            raise op.error("the passthru must have the type of the result")


define_yield("vector.yield")
