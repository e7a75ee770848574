"""The declarations of the structured ops, and of the ops in their bodies."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ... import ir
from ...ir import Block, Operation, Prop, define
from ..common import props
from ..common.constraints import ARRAY, INDEX, RANKED_TENSOR, SHAPED, TENSOR, VALUES, variadic
from . import syntax, verifiers
from .bodies import has_usual_body
from .named import ARITIES, MATMULS, NAMED, subscript_maps
from .structured import counters

_BODY = ir.RegionSpec(terminator="linalg.yield")
_MAPS = props.array_of(props.AFFINE_MAP)
_CAST = props.dialect_enum("linalg.type_fn", ("cast_signed", "cast_unsigned")).optional()
_ITERATOR = props.dialect_enum("linalg.iterator_type", ("parallel", "reduction"))


def _structured(name: str, **fields: Any) -> None:
    usual = {
        "operands": {"inputs": VALUES, "outputs": variadic(SHAPED)},
        "results": {"result_tensors": variadic(RANKED_TENSOR)},
        "regions": {"region": _BODY},
        "effects": ir.MemoryEffects(reads=("inputs", "outputs"), writes=("outputs",)),
        "counters": counters,
        "format": [syntax.NAMED],
        "fits_format": has_usual_body,
        "verify": verifiers.verify_named,
    }
    define(name, **usual | fields)


def _argument_names(output: str) -> Callable[[Operation, Block], list[str]]:
    return lambda op, _: ["in"] * len(op.span("inputs")) + [output] * len(op.span("outputs"))


def _window_steps(count: int) -> Prop:
    """Strides or dilations. When absent, they are all 1."""
    return props.restricted(
        props.attribute("dense elements attribute", ir.DenseAttr),
        f"of {count} positive i64 values",
        lambda value: (
            (value.type.shape, value.type.element) == ((count,), ir.I64) and min(value.values()) > 0
        ),
    ).optional()


def _named_fields(name: str) -> dict[str, Any]:
    if name in MATMULS:
        maps = _MAPS.defaulting_to(subscript_maps(name))
        return {"props": {"indexing_maps": maps, "cast": _CAST}, "verify": verifiers.verify_matmul}
    if name == "linalg.copy":
        return {"props": {"cast": _CAST}}
    if name == "linalg.fill":
        return {"verify": verifiers.verify_fill}
    # The convolutions that name no layout, such as conv_2d, take no steps.
    if NAMED[name].windows and name.count("_") > 1:
        steps = _window_steps(len(NAMED[name].windows))
        return {"props": {"strides": steps, "dilations": steps}}
    return {}


for _name in NAMED:
    _structured(_name, **_named_fields(_name))
_structured(
    "linalg.contract",
    props={"indexing_maps": _MAPS, "cast": _CAST},
    regions={"combiner": _BODY},
    verify=verifiers.verify_contract,
)
_structured(
    "linalg.elementwise",
    props={
        "kind": props.dialect_enum("linalg.elementwise_kind", tuple(ARITIES)),
        "indexing_maps": _MAPS.optional(),
    },
)
_structured(
    "linalg.generic",
    props={
        "indexing_maps": _MAPS,
        "iterator_types": props.array_of(_ITERATOR),
        "doc": props.STRING.optional(),
        "library_call": props.STRING.optional(),
    },
    format=[syntax.GENERIC],
    fits_format=None,
    verify=verifiers.verify_structured,
    argument_names=_argument_names("out"),
)
_structured(
    "linalg.map",
    operands={"inputs": variadic(ARRAY), "outputs": ARRAY},
    results={"result": variadic(TENSOR)},
    regions={"mapper": _BODY},
    format=[syntax.WITH_BODY],
    fits_format=None,
    verify=verifiers.verify_map,
    result_name="mapped",
    argument_names=_argument_names("init"),
)
_structured(
    "linalg.reduce",
    operands={"inputs": variadic(ARRAY), "outputs": variadic(ARRAY)},
    results={"results": variadic(TENSOR)},
    props={
        "dimensions": props.restricted(
            props.I64_ARRAY, "in increasing order", lambda v: all(a < b for a, b in pairwise(v))
        )
    },
    regions={"combiner": _BODY},
    segment_attribute=False,
    format=[syntax.WITH_BODY],
    fits_format=None,
    verify=verifiers.verify_reduce,
    result_name="reduced",
    argument_names=_argument_names("init"),
)
for _name, _list, _verify, _result in (
    ("linalg.transpose", "permutation", verifiers.verify_transpose, "transposed"),
    ("linalg.broadcast", "dimensions", verifiers.verify_broadcast, "broadcasted"),
):
    _structured(
        _name,
        operands={"inputs": ARRAY, "outputs": ARRAY},
        results={"result": variadic(TENSOR)},
        props={_list: props.I64_ARRAY},
        format=[syntax.MOVEMENT],
        verify=_verify,
        result_name=_result,
    )
define(
    "linalg.yield",
    operands={"values": VALUES},
    traits=[ir.SPECULATABLE, ir.TERMINATOR],
    format="[[ $values^ attrs : type($values) || attrs ]]",
    verify=verifiers.structured_parent,
)
define(
    "linalg.index",
    results={"result": INDEX},
    props={"dim": props.restricted(props.I64, "that is not negative", lambda dim: dim >= 0)},
    traits=[ir.SPECULATABLE],
    format="$dim attrs : type($result)",
    verify=verifiers.verify_index,
)
