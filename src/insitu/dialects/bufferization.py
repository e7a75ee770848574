"""The bufferization dialect: the ops that stand between tensors and buffers."""

from __future__ import annotations

from .. import ir
from ..ir import ON_HEAP, PURE, Derived, MemoryEffects, Operation, define
from .common import props
from .common.constraints import BOOL, INDEX, INDICES, MEMREF, TENSOR, one_of, optional, variadic
from .common.shapes import verify_compatible, verify_dynamic_sizes, verify_same_element


def _verify_conversion(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    verify_same_element(op, source, result)
    shapes = [None if ir.is_unranked(type) else type.shape for type in (source, result)]
    if shapes[0] != shapes[1]:
        raise op.error(f"requires the same shape in '{source}' and '{result}'")


_ACCESS = "[[ restrict $restrict^ ]] [[ writable $writable^ ]]"
_ACCESS_PROPS = {"restrict": props.FLAG, "writable": props.FLAG}
define(
    "bufferization.to_tensor",
    operands={"buffer": MEMREF},
    results={"result": TENSOR},
    props=_ACCESS_PROPS,
    effects=MemoryEffects(reads=("buffer",)),
    format=f"$buffer {_ACCESS} attrs : type($buffer) to type($result)",
    verify=_verify_conversion,
)
define(
    "bufferization.to_buffer",
    operands={"tensor": TENSOR},
    results={"buffer": MEMREF},
    props={"read_only": props.FLAG},
    traits=[PURE],
    format="$tensor [[ read_only $read_only^ ]] attrs : type($tensor) to type($buffer)",
    verify=_verify_conversion,
)


@define(
    "bufferization.materialize_in_destination",
    operands={"source": TENSOR, "dest": one_of(TENSOR, MEMREF)},
    results={"result": optional(TENSOR)},
    props=_ACCESS_PROPS,
    effects=MemoryEffects(writes=("dest",)),
    format=f"$source in {_ACCESS} $dest attrs : signature($source, $dest -> $result)",
)
def _verify_materialize(op: Operation) -> None:
    source, dest = (operand.type for operand in op.operands)
    if TENSOR.accepts(dest):
        if [result.type for result in op.results] != [dest]:
            raise op.error(f"expected one result of the destination's type '{dest}'")
        if op.props["restrict"] or op.props["writable"]:
            raise op.error("takes 'restrict' and 'writable' only for a memref destination")
    elif op.results:
        raise op.error("has no result when its destination is a memref")
    elif not op.props["writable"]:
        raise op.error("requires 'writable' for a memref destination")
    if ir.is_unranked(source) != ir.is_unranked(dest):
        raise op.error(f"requires both or neither of '{source}' and '{dest}' to be ranked")
    verify_compatible(op, source, dest)


@define(
    "bufferization.alloc_tensor",
    operands={"dynamic_sizes": INDICES, "copy": optional(TENSOR), "size_hint": optional(INDEX)},
    results={"result": TENSOR},
    props={"memory_space": props.ATTRIBUTE.optional()},
    types={"copy": "result"},
    effects=MemoryEffects(allocates=("result",)),
    format="~ ( $dynamic_sizes ) [[ copy ( $copy^ ) ]] [[ size_hint ~ = ~ $size_hint^ ]] attrs"
    " : type($result)",
)
def _verify_alloc_tensor(op: Operation) -> None:
    if op.optional("copy") is None:
        if ir.is_unranked(op.result.type):
            raise op.error("can make an unranked tensor only as a copy")
        verify_dynamic_sizes(op, "dynamic_sizes")
    elif op.span("dynamic_sizes"):
        raise op.error("takes no dynamic sizes when it copies a tensor")


define(
    "bufferization.dealloc_tensor",
    operands={"tensor": TENSOR},
    format="$tensor attrs : type($tensor)",
)
define(
    "bufferization.clone",
    operands={"input": MEMREF},
    results={"output": MEMREF},
    effects=MemoryEffects(reads=("input",), allocates=("output",)),
    format="$input attrs : type($input) to type($output)",
    verify=lambda op: verify_compatible(op, op.operands[0].type, op.result.type),
    traits=[ON_HEAP, ir.FRESH],
)


@define(
    "bufferization.dealloc",
    operands={
        "memrefs": variadic(MEMREF),
        "conditions": variadic(BOOL),
        "retained": variadic(MEMREF),
    },
    results={"updatedConditions": variadic(BOOL)},
    types={"updatedConditions": Derived(("retained",), lambda types: [ir.I1] * len(types))},
    effects=MemoryEffects(frees=("memrefs",)),
    format="[[ _ ( $memrefs^ : type($memrefs) ) if _ ( $conditions ) ]]"
    " [[ retain _ ( $retained^ : type($retained) ) ]] attrs",
)
def _verify_dealloc(op: Operation) -> None:
    if len(op.span("memrefs")) != len(op.span("conditions")):
        raise op.error("expected one condition for each memref")
