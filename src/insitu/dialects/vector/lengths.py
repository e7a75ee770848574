"""Vector lengths: the `vscale` that a function assumes, and the active length of a region.

Inside `vector.set_vl %n`, only the first `%n` lanes of each scalable dimension are active. The
others touch no memory, join no reduction and divide nothing, and their results are undefined.
"""

from __future__ import annotations

from ... import ir
from ...errors import CompileError, InputError
from ...ir import Operation, Type, define
from ..common import props
from ..common.constraints import INDEX, VALUES
from ..common.control import arrow_results, verify_branches
from .masks import MASKABLE, mask_type
from .reductions import contraction_space
from .types import dimensions, is_scalable

VSCALE = "insitu.vscale"  # On a function: the value for which its code is specialized.
GRANULE_BITS = 128  # The length of a vector register when `vscale` is 1.
MOST_VSCALE = 512

# Elementwise ops that may fail. None does on operands of 1, which is what idle lanes are given.
FALLIBLE = frozenset(
    f"arith.{stem}{sign}i" for stem in ("div", "ceildiv", "floordiv", "rem") for sign in "su"
) | {"insitu.in_bounds"}
_LOADS = ("vector.load", "vector.maskedload")
_STORES = ("vector.store", "vector.maskedstore", "vector.scatter")


def vscale_for(vector_bits: object) -> int:
    most = MOST_VSCALE * GRANULE_BITS
    if type(vector_bits) is not int or vector_bits % GRANULE_BITS or not 0 < vector_bits <= most:
        raise InputError(
            f"the vector length must be a multiple of {GRANULE_BITS} bits, up to {most}, "
            f"but is {vector_bits!r}"
        )
    return vector_bits // GRANULE_BITS


def recorded_vscale(function: Operation) -> int | None:
    value = function.attrs.get(VSCALE)
    if value is None:
        return None
    if not isinstance(value, ir.IntegerAttr) or not 0 < value.value <= MOST_VSCALE:
        raise function.error(f"needs an integer from 1 to {MOST_VSCALE} for '{VSCALE}'")
    return value.value


def program_vscale(module: Operation, requested: int | None, default: int = 1) -> int:
    """The one `vscale` of a run. A record binds only where scalable code is left under it."""
    records = {op: n for op in module.body.ops if (n := recorded_vscale(op)) is not None}
    binding = [op for op in records if any(map(depends_on_vscale, op.walk()))]
    for function in binding:
        if (ours := records[function]) != (first := records[binding[0]]):
            other = binding[0].props["sym_name"]
            message = f"this function assumes a vscale of {ours}, but @{other} assumes {first}"
            raise CompileError(message, function.loc)
    return records[binding[0]] if binding else requested or next(iter(records.values()), default)


def holds_scalable(type: Type) -> bool:
    if isinstance(type, ir.ShapedType):
        return is_scalable(type) or holds_scalable(type.element)
    if isinstance(type, ir.FunctionType):
        return any(map(holds_scalable, (*type.inputs, *type.results)))
    return isinstance(type, ir.TupleType) and any(map(holds_scalable, type.types))


def depends_on_vscale(op: Operation) -> bool:
    """Whether the op itself, apart from those in its regions, brings in a scalable length."""
    types = [result.type for result in op.results]
    types += [value for value in op.props.values() if isinstance(value, Type)]
    for region in op.regions:
        types += [argument.type for block in region.blocks for argument in block.args]
    return op.name == "vector.vscale" or any(map(holds_scalable, types))


def mixes_lengths(op: Operation) -> bool:
    """Whether a contraction has an iterator that is scalable in only some operands.

    MLIR accepts that, but it has a meaning only if `vscale` is 1.
    """
    if op.name != "vector.contract":
        return False
    space = contraction_space(op)
    return any(
        dimensions(operand.type) != [space[iterator] for iterator in map.positions]
        for operand, map in zip(op.operands, op.props["indexing_maps"])
    )


def limited_lanes(op: Operation) -> tuple[Operation, ir.VectorType] | None:
    """The `vector.set_vl` that limits `op`, and the type of the mask that would do the same."""
    if op.name in MASKABLE:
        type: Type = mask_type(op)
    elif op.name in _LOADS or op.name in FALLIBLE:
        type = op.result.type
    elif op.name in _STORES:
        type = op.operand("valueToStore").type
    else:
        return None
    if not isinstance(type, ir.VectorType) or not is_scalable(type):
        return None
    scope = next((outer for outer in op.ancestors() if outer.name == "vector.set_vl"), None)
    return (scope, type.with_element(ir.I1)) if scope else None


@define(
    "vector.get_vl",
    operands={"requested": INDEX},
    results={"granted": INDEX},
    props={"vector_type": props.TYPE},
    traits=[ir.PURE],
    format="$requested attrs : $vector_type",
    result_name="vl",
)
def _verify_get(op: Operation) -> None:
    type = op.props["vector_type"]
    if not isinstance(type, ir.VectorType) or type.rank != 1:
        raise op.error(f"expects a 1-D vector type, but got '{type}'")


@define(
    "vector.set_vl",
    operands={"length": INDEX},
    results={"results": VALUES},
    regions={"body": ir.RegionSpec(terminator="vector.yield", implicit_terminator=True)},
    format=["$length", arrow_results(parenthesized=True), "$body attrs"],
    traits=[ir.RUNS_ONCE, ir.MASKING],
)
def _verify_set(op: Operation) -> None:
    verify_branches(op)
    for inner in op.walk():
        # The length would reach the callee's ops only if they happened to be inlined.
        if inner.has(ir.CALL):
            raise inner.error("cannot stand inside 'vector.set_vl'")
        if inner.name in ("vector.load", "vector.store") and is_scalable(
            inner.operand("base").type.element
        ):
            raise inner.error("cannot access a memref of scalable vectors inside 'vector.set_vl'")
