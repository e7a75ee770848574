"""`transform.match.structured`, and the tests of a linalg op that stand in its body."""

from __future__ import annotations

from ...ir import TERMINATOR, Operation, RegionSpec, define
from ..common import props
from ..common.constraints import optional
from ..common.control import match_types
from .declaring import (
    ANYTHING,
    ANYTHINGS,
    FAILURE_MODE,
    HANDLE,
    PARAM,
    STRINGS,
    VALUE_HANDLE,
    declare,
    flags,
    positions,
    type_or_signature,
)

MATCH = "transform.match.structured"
_SUBJECT = {"operand_handle": HANDLE}


@define(
    MATCH,
    operands={"current": HANDLE},
    results={"outputs": ANYTHINGS},
    props={"failure_propagation_mode": FAILURE_MODE.optional()},
    regions={"body_region": RegionSpec("one", f"{MATCH}.yield", implicit_terminator=True)},
    format=[
        "[[ failures ( $failure_propagation_mode^ ) ]] $current :",
        type_or_signature("current", "outputs"),
        "keyword_attrs $body_region",
    ],
)
def _verify_match(op: Operation) -> None:
    if len(op.body.args) != 1 or not HANDLE.accepts(op.body.args[0].type):
        raise op.error("expects its body to take one handle to ops")
    match_types(op, "yielded value", op.body.terminator.operands, "result", op.results)


define(
    f"{MATCH}.yield",
    operands={"handles": ANYTHINGS},
    traits=[TERMINATOR],
    parents=[MATCH],
    format="[[ $handles^ ]] attrs [[ : type($handles)^ ]]",
)


@define(
    f"{MATCH}.body",
    operands=_SUBJECT,
    props={
        "reduction_position": props.I64.optional(),
        **flags("passthrough", "elementwise"),
        "contraction": STRINGS.optional(),
    },
    parents=[MATCH],
    format="$operand_handle attrs : type($operand_handle)",
)
def _verify_body(op: Operation) -> None:
    if sum(value is not None and value is not False for value in op.props.values()) != 1:
        raise op.error(f"expects exactly one of {', '.join(op.props)}")
    if op.props["contraction"] is not None and len(op.props["contraction"]) != 2:
        raise op.error("expects 'contraction' to name two ops")


for _name, _listed, _flags in (
    ("dim", "raw_dim_list", ("parallel", "reduction")),
    ("input", "raw_position_list", ("permutation", "projected_permutation")),
    ("init", "raw_position_list", ("permutation", "projected_permutation")),
):
    _list, _held = positions(_listed)
    define(
        f"{MATCH}.{_name}",
        operands=_SUBJECT,
        results={"result": optional(PARAM if _name == "dim" else ANYTHING)},
        props={**_held, **dict.fromkeys(_flags, props.FLAG)},
        parents=[MATCH],
        format=[
            "$operand_handle [",
            _list,
            "] attrs :",
            type_or_signature("operand_handle", "result"),
        ],
    )
for _name, _results in (
    ("rank", ["rank"]),
    ("num_inputs", ["result"]),
    ("num_inits", ["result"]),
    ("classify_contraction_dims", ["batch", "m", "n", "k"]),
):
    _params = dict.fromkeys(_results, PARAM)
    declare(f"match.structured.{_name}", "$operand_handle", _SUBJECT, _params, parents=[MATCH])
declare(
    "match.structured.result",
    "$operand_handle [ $position ] [[ any $any^ ]] [[ single $single^ ]]",
    _SUBJECT,
    {"result": ANYTHING},
    props={"position": props.I64, "any": props.FLAG, "single": props.FLAG},
    parents=[MATCH],
)
declare(
    "match.structured.elemental_bitwidth",
    "$operand_handle",
    {"operand_handle": VALUE_HANDLE},
    {"result": PARAM},
)
