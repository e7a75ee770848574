"""Ops that compute indices from indices."""

from __future__ import annotations

from ...ir import FALSE, PURE, UNIT, Operation, define
from ..common import props
from ..common.constraints import INDEX, INDICES
from ..common.slices import mixed_list
from .scopes import Scope, in_affine_loop
from .syntax import map_inputs


def _verify_extreme(op: Operation) -> None:
    map = op.props["map"]
    if len(op.operands) != map.input_count:
        raise op.error("operand count and affine map dimension and symbol count must match")
    op.require(map.results, "affine map expects at least one result")


def _verify_apply(op: Operation) -> None:
    _verify_extreme(op)
    map = op.props["map"]
    op.require(len(map.results) == 1, "mapping must produce one value")
    if map.symbol_count and in_affine_loop(op):
        scope = Scope(op)
        if any(scope.forbids_as_symbol(value) for value in op.operands[map.dim_count :]):
            raise op.error("dimensional operand cannot be used as a symbol")


def _verify_basis(op: Operation) -> None:
    """The basis may leave out the outermost extent, which the result does not depend on."""
    basis, count = op.props["static_basis"], len(op.groups()["multi_index"])
    if count not in (len(basis), len(basis) + 1):
        raise op.error("needs a basis element for each index, except perhaps the first")
    if basis.count(None) != len(op.span("dynamic_basis")):
        raise op.error("mismatch between dynamic and static basis")
    is_divided = op.name == "affine.delinearize_index"
    if is_divided and any(extent is not None and extent <= 0 for extent in basis):
        raise op.error("no basis element may be statically non-positive")


for _name, _group, _verify in (
    ("apply", "mapOperands", _verify_apply),
    ("min", "operands", _verify_extreme),
    ("max", "operands", _verify_extreme),
):
    define(
        f"affine.{_name}",
        operands={_group: INDICES},
        results={"result": INDEX},
        props={"map": props.AFFINE_MAP},
        traits=[PURE],
        format=["$map", map_inputs("map", _group), "attrs"],
        verify=_verify,
    )

# Unlike other flags, it is spelled `false` in generic form when it is not set.
_DISJOINT = props.FLAG._replace(
    decode=lambda value: value is UNIT or props.BOOL.decode(value),
    encode=lambda is_set: UNIT if is_set else FALSE,
    default=False,
)
_BASIS = mixed_list("dynamic_basis", "static_basis", "(")
define(
    "affine.delinearize_index",
    operands={"linear_index": INDEX, "dynamic_basis": INDICES},
    results={"multi_index": INDICES},
    props={"static_basis": props.STATIC_SIZES},
    traits=[PURE],
    format=["$linear_index into", _BASIS, "attrs : type($multi_index)"],
    verify=_verify_basis,
)
define(
    "affine.linearize_index",
    operands={"multi_index": INDICES, "dynamic_basis": INDICES},
    results={"linear_index": INDEX},
    props={"static_basis": props.STATIC_SIZES, "disjoint": _DISJOINT},
    traits=[PURE],
    format=[
        "[[ disjoint $disjoint^ ]] _ [ $multi_index ] by",
        _BASIS,
        "attrs : type($linear_index)",
    ],
    verify=_verify_basis,
)
