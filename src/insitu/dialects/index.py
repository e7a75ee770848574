"""The index dialect."""

from __future__ import annotations

from .. import ir
from ..ir import COMMUTATIVE, PURE, Operation, define
from .arith import INTEGER_PREDICATES
from .common import props
from .common.constraints import ANY_INTEGER, BOOL, INDEX, one_of

_COMMUTATIVE = "add mul maxs maxu mins minu and or xor"
_ORDERED = "sub divs divu ceildivs ceildivu floordivs rems remu shl shrs shru"


def _verify_cast(op: Operation) -> None:
    if (op.operands[0].type is ir.INDEX) == (op.result.type is ir.INDEX):
        raise op.error("casts between index and an integer type, so exactly one must be index")


for _names, _traits in ((_COMMUTATIVE, [PURE, COMMUTATIVE]), (_ORDERED, [PURE])):
    for _name in _names.split():
        define(
            f"index.{_name}",
            operands={"lhs": INDEX, "rhs": INDEX},
            results={"result": INDEX},
            traits=_traits,
            format="$lhs , $rhs attrs",
        )
for _name in ("casts", "castu"):
    define(
        f"index.{_name}",
        operands={"input": one_of(ANY_INTEGER, INDEX)},
        results={"output": one_of(ANY_INTEGER, INDEX)},
        traits=[PURE],
        format="$input attrs : type($input) to type($output)",
        verify=_verify_cast,
    )
define(
    "index.cmp",
    operands={"lhs": INDEX, "rhs": INDEX},
    results={"result": BOOL},
    props={"pred": props.prefixed_enum("index", "cmp_predicate", INTEGER_PREDICATES)},
    traits=[PURE],
    format="$pred ( $lhs , $rhs ) attrs",
)
define("index.sizeof", results={"result": INDEX}, traits=[PURE], format="attrs")
define(
    "index.constant",
    results={"result": INDEX},
    props={"value": props.INDEX},
    traits=[PURE],
    format="attrs $value",
    result_name=lambda op: f"idx{op.props['value']}",
)
define(
    "index.bool.constant",
    results={"result": BOOL},
    props={"value": props.BOOL},
    traits=[PURE],
    format="attrs $value",
    result_name=lambda op: "true" if op.props["value"] else "false",
)
