"""The index dialect."""

from __future__ import annotations

from typing import Any

from .. import ir
from ..ir import COMMUTATIVE, PURE, Constraint, Operation, define
from .arith import INTEGER_PREDICATES
from .common import props
from .common.constraints import ANY_INTEGER, BOOL, INDEX, one_of

_COMMUTATIVE = "add mul maxs maxu mins minu and or xor"
_ORDERED = "sub divs divu ceildivs ceildivu floordivs rems remu shl shrs shru"
_PAIR = {"lhs": INDEX, "rhs": INDEX}
_PREDICATE = props.prefixed_enum("index", "cmp_predicate", INTEGER_PREDICATES)


def _verify_cast(op: Operation) -> None:
    if (op.operands[0].type is ir.INDEX) == (op.result.type is ir.INDEX):
        raise op.error("casts between index and an integer type, so exactly one must be index")


def _declare(name: str, result: Constraint, format: str, *traits: str, **fields: Any) -> None:
    results = {"result": result}
    define(f"index.{name}", results=results, traits=[PURE, *traits], format=format, **fields)


for _names, _traits in ((_COMMUTATIVE, [COMMUTATIVE]), (_ORDERED, [])):
    for _name in _names.split():
        _declare(_name, INDEX, "$lhs , $rhs attrs", *_traits, operands=_PAIR)

for _name in ("casts", "castu"):
    define(
        f"index.{_name}",
        operands={"input": one_of(ANY_INTEGER, INDEX)},
        results={"output": one_of(ANY_INTEGER, INDEX)},
        traits=[PURE],
        format="$input attrs : type($input) to type($output)",
        verify=_verify_cast,
    )

_declare("cmp", BOOL, "$pred ( $lhs , $rhs ) attrs", operands=_PAIR, props={"pred": _PREDICATE})
_declare("sizeof", INDEX, "attrs")
for _name, _type, _value, _result_name in (
    ("constant", INDEX, props.INDEX, lambda op: f"idx{op.props['value']}"),
    ("bool.constant", BOOL, props.BOOL, lambda op: "true" if op.props["value"] else "false"),
):
    _declare(_name, _type, "attrs $value", props={"value": _value}, result_name=_result_name)
