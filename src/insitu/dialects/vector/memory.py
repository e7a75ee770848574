"""Loads and stores of whole vectors: plain, masked, indexed and compressed."""

from __future__ import annotations

from ... import ir
from ...ir import Constraint, Operation, Type, define
from ...ir.layouts import row_major_strides, strided_layout
from ...syntax import Directive, Parser, Printer
from ..common import props
from ..common.constraints import (
    ANY_INTEGER,
    BOOL,
    INDEX,
    INDICES,
    RANKED_MEMREF,
    RANKED_TENSOR,
    VECTOR,
    containing,
    one_of,
    optional,
)
from ..common.shapes import verify_indices
from .types import MASK, RANKED, is_scalable, scalar_of, vectors

_ALIGNMENT = {"alignment": props.ALIGNMENT}
_HINTS = {"nontemporal": props.BOOL.optional(), **_ALIGNMENT}
_READS, _WRITES = ir.MemoryEffects(reads=("base",)), ir.MemoryEffects(writes=("base",))


def _moved_type(op: Operation) -> Type:
    is_store = "valueToStore" in op.definition.operands
    return op.operand("valueToStore").type if is_store else op.result.type


def _check_access(op: Operation, indices: str = "indices") -> None:
    base, vector = op.operand("base").type, _moved_type(op)
    if base.element is not vector.element:
        raise op.error(f"the elements of {base} and {vector} must have the same type")
    verify_indices(op, "base", indices)


# Whole vectors.


def _verify_plain(op: Operation) -> None:
    base, vector = op.operand("base").type, _moved_type(op)
    assert isinstance(base, ir.MemRefType)
    if base.rank and (vector.element_count > 1 or is_scalable(vector)):
        layout = strided_layout(base)
        if layout is None or layout.strides[-1] != 1:
            raise op.error("the last dimension of the memref must have unit stride")
    if not isinstance(base.element, ir.VectorType):
        op.require(base.rank >= vector.rank, "the memref has a lower rank than the vector")
        _check_access(op)
    elif base.element is not vector:
        raise op.error(f"a memref of {base.element} can only be accessed with that type")
    else:
        verify_indices(op, "base")


def _show_hints(printer: Printer, op: Operation) -> str:
    return printer.attr_dict(op, () if op.props["nontemporal"] else ("nontemporal",))


_HINT_ATTRIBUTES = Directive(Parser.attr_dict, _show_hints, spaced=False)

define(
    "vector.load",
    operands={"base": RANKED_MEMREF, "indices": INDICES},
    results={"result": VECTOR},
    props=_HINTS,
    effects=_READS,
    format=["$base [ $indices ]", _HINT_ATTRIBUTES, ": type($base) , type($result)"],
    verify=_verify_plain,
)
define(
    "vector.store",
    operands={"valueToStore": VECTOR, "base": RANKED_MEMREF, "indices": INDICES},
    props=_HINTS,
    effects=_WRITES,
    format=[
        "$valueToStore , $base [ $indices ]",
        _HINT_ATTRIBUTES,
        ": type($base) , type($valueToStore)",
    ],
    verify=_verify_plain,
)


# Chosen lanes.


def _verify_masked(op: Operation) -> None:
    _check_access(op)
    if op.operand("mask").type.shape != _moved_type(op).shape:
        raise op.error("the mask must have the shape of the vector")


def _verify_compressed(op: Operation) -> None:
    _check_access(op)
    if op.operand("mask").type.shape[0] != _moved_type(op).shape[0]:
        raise op.error("the mask must be as long as the vector")


_FIXED_MASK = containing(
    vectors("fixed-length vector of rank 1 or more", lambda t: t.rank > 0 and not is_scalable(t)),
    BOOL,
)

for _load, _store, _mask, _verify in (
    ("maskedload", "maskedstore", MASK, _verify_masked),
    ("expandload", "compressstore", _FIXED_MASK, _verify_compressed),
):
    define(
        f"vector.{_load}",
        operands={"base": RANKED_MEMREF, "indices": INDICES, "mask": _mask, "pass_thru": RANKED},
        results={"result": "pass_thru"},
        props=_ALIGNMENT,
        effects=_READS,
        format="$base [ $indices ] , $mask , $pass_thru attrs"
        " : type($base) , type($mask) , type($pass_thru) into type($result)",
        verify=_verify,
    )
    define(
        f"vector.{_store}",
        operands={"base": RANKED_MEMREF, "indices": INDICES, "mask": _mask, "valueToStore": RANKED},
        props=_ALIGNMENT,
        effects=_WRITES,
        format="$base [ $indices ] , $mask , $valueToStore attrs"
        " : type($base) , type($mask) , type($valueToStore)",
        verify=_verify,
    )


def _verify_indexed(op: Operation) -> None:
    _check_access(op, "offsets")
    for name in ("indices", "mask"):
        if op.operand(name).type.shape != _moved_type(op).shape:
            raise op.error(f"'{name}' must have the shape of the vector")


_INDEXED_OPERANDS = {
    "base": one_of(RANKED_MEMREF, RANKED_TENSOR),
    "offsets": INDICES,
    "indices": containing(RANKED, one_of(ANY_INTEGER, INDEX)),
    "mask": MASK,
}

define(
    "vector.gather",
    operands={**_INDEXED_OPERANDS, "pass_thru": RANKED},
    results={"result": "pass_thru"},
    props=_ALIGNMENT,
    effects=_READS,
    format="$base [ $offsets ] _ [ $indices ] , $mask , $pass_thru attrs"
    " : type($base) , type($indices) , type($mask) , type($pass_thru) into type($result)",
    verify=_verify_indexed,
)


@define(
    "vector.scatter",
    operands={**_INDEXED_OPERANDS, "valueToStore": RANKED},
    results={"result": optional(RANKED_TENSOR)},
    props=_ALIGNMENT,
    effects=_WRITES,
    format="$base [ $offsets ] _ [ $indices ] , $mask , $valueToStore attrs"
    " : type($base) , type($indices) , type($mask) , type($valueToStore) [[ -> type($result)^ ]]",
)
def _verify_scatter(op: Operation) -> None:
    _verify_indexed(op)
    base = op.operand("base").type
    if op.results and isinstance(base, ir.TensorType) and op.result.type is not base:
        raise op.error("must return the type of its base")


# Scalars seen as vectors.


_STATIC_MEMREF = Constraint(
    "statically shaped memref", lambda type: isinstance(type, ir.MemRefType) and type.is_static
)


@define(
    "vector.type_cast",
    operands={"memref": _STATIC_MEMREF},
    results={"result": RANKED_MEMREF},
    traits=[ir.PURE, ir.VIEW],
    format="$memref attrs : type($memref) to type($result)",
)
def _verify_type_cast(op: Operation) -> None:
    source, result = types = op.operands[0].type, op.result.type
    assert isinstance(source, ir.MemRefType) and isinstance(result, ir.MemRefType)
    for type in (source, result):
        layout = strided_layout(type)
        if layout is None or layout.offset != 0 or layout.strides != row_major_strides(type.shape):
            raise op.error(f"expects the identity layout, but got {type}")
    op.require(source.space is result.space, "cannot change the memory space")
    if scalar_of(source.element) is not scalar_of(result.element):
        raise op.error("cannot change the underlying scalar type")
    if len({type.shape + type.element.shape for type in types}) > 1:
        raise op.error("the shapes of memref and element together must stay the same")
