"""The LAPACK routines that JAX calls on a CPU, such as `@lapack_sgetrf_ffi`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ... import ir
from ...dialects import tensor
from ...dialects.stablehlo.check import agree
from ...ir import Operation, TensorType, Value
from ..arrays import Array, Arrays
from ..known import known_integers
from .cholesky import cholesky
from .eigh import eigh
from .lu import diagonal, first_zero, lu
from .qr import householder_product, multiply_by_q, pivoted_qr, qr
from .svd import svd, vector_shapes
from .triangular import triangular_solve
from .tridiagonal import tridiagonal_solve

_BROADCASTS = ("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim")
_PERTURBED = "tridiagonal_solve_perturbed_ffi"  # JAX's own, for every type.
_ELEMENTS = {"s": ir.F32, "d": ir.F64, "c": ir.ComplexType(ir.F32), "z": ir.ComplexType(ir.F64)}


class Call(NamedTuple):
    op: Operation

    def _setting(self, name: str) -> object:
        config = self.op.attrs.get("mhlo.backend_config") or self.op.attrs.get("backend_config")
        return dict(config.items).get(name) if isinstance(config, ir.DictAttr) else None

    def flag(self, name: str) -> bool:
        if not isinstance(given := self._setting(name), ir.IntegerAttr):
            raise self.op.error(f"needs the option '{name}', as true or false")
        return bool(given.value)

    def is_read(self, position: int) -> bool:
        """JAX selects NaN for a failure even in a result that it then drops."""
        users = (user for result in self.op.results[position:][:1] for user in result.users())
        return any(user.name != "stablehlo.select" or user.result.uses for user in users)

    def option(self, name: str, choices: str) -> str:
        """One of LAPACK's options, which are letters."""
        given = self._setting(name)
        if not (isinstance(given, ir.IntegerAttr) and given.value in map(ord, choices)):
            raise self.op.error(f"needs the option '{name}', as one of the letters {choices}")
        return chr(given.value)


class Routine(NamedTuple):
    run: Callable[..., Sequence[Array]]  # It gets the `Call`, and the operands.
    ranks: tuple[int, ...]  # Of its operands, without the batch axes.
    integers: tuple[int, ...] = ()  # The operands that are of i32.


def _before_broadcasts(value: Value) -> Value:
    while spread := value.defined_by(*_BROADCASTS):
        value = spread.operands[0]
    return value


def _drop_failure_test(factors: Value, info: Value) -> None:
    """JAX takes NaN for the factors unless `info >= 0`, which would need a second matrix.

    Only wrong arguments make it negative, and those are refused.
    """
    for user, position in list(factors.uses):
        if user.name != "stablehlo.select" or position != 1 or user.result.type is not factors.type:
            continue
        test = _before_broadcasts(user.operands[0]).defined_by("stablehlo.compare")
        if (
            test
            and test.props["comparison_direction"] == "GE"
            and test.operands[0] is info
            and known_integers(_before_broadcasts(test.operands[1])) == [0]
        ):
            user.replace_with([factors])


def _getrf(call: Call, a: Array) -> list[Array]:
    if len(results := call.op.results) == 3:
        _drop_failure_test(results[0], results[2])
    factors, pivots = lu(a)
    if pivots.shape[-1] == 0:
        return [factors, pivots, a.builder.zeros(a.shape[:-2], ir.I32)]
    return [factors, pivots + 1, first_zero(diagonal(factors))]


def _potrf(call: Call, a: Array) -> Sequence[Array]:
    return cholesky(a, call.option("uplo", "LU") == "L")


def _trsm(call: Call, a: Array, b: Array) -> list[Array]:
    transpose = call.option("trans_x", "NTC")
    found = triangular_solve(
        a,
        b,
        lower=call.option("uplo", "LU") == "L",
        left_side=call.option("side", "LR") == "L",
        transpose=transpose != "N",
        conjugate=transpose == "C",
        unit_diagonal=call.option("diag", "NU") == "U",
    )
    return [found]


def _gtsv(_: Call, *operands: Array) -> list[Array]:
    found = tridiagonal_solve(*operands)
    return [*found, first_zero(found[1])]


def _perturbed_gtsv(_: Call, below: Array, middle: Array, above: Array, b: Array) -> list[Array]:
    return tridiagonal_solve(below, middle, above, b, perturbs=True)[-1:]


def _geqp3(_: Call, a: Array, leading: Array) -> list[Array]:
    factors, order, taus = pivoted_qr(a, leading)
    return [factors, order + 1, taus]


def _ormqr(call: Call, a: Array, taus: Array, c: Array) -> list[Array]:
    return [multiply_by_q(a, taus, c, call.flag("left"), call.flag("transpose"))]


def _syevd(call: Call, a: Array) -> list[Array]:
    with_vectors = call.option("mode", "NV") == "V" and call.is_read(0)
    return eigh(a, call.option("uplo", "LU") == "L", with_vectors)


def _gesdd(call: Call, a: Array) -> list[Array]:
    mode = call.option("mode", "ASN")
    s, failures, *vectors = svd(a, mode == "A", mode != "N")
    if not vectors:  # They still have a shape, which may be either.
        given = [result.type.shape[-2:] for result in call.op.results[2:4]]
        is_full = all(len(shape) == 2 and shape[0] == shape[1] for shape in given)
        vectors = [a.builder.zeros(shape, a.element) for shape in vector_shapes(a, is_full)]
    return [a, s, *vectors, failures]


ROUTINES = {
    **dict.fromkeys(("gesdd", "gesvd"), Routine(_gesdd, (2,))),
    **dict.fromkeys(("orgqr", "ungqr"), Routine(lambda _, *x: [householder_product(*x)], (2, 1))),
    **dict.fromkeys(("ormqr", "unmqr"), Routine(_ormqr, (2, 1, 2))),
    **dict.fromkeys(("syevd", "heevd"), Routine(_syevd, (2,))),
    "geqp3": Routine(_geqp3, (2, 1), integers=(1,)),
    "geqrf": Routine(lambda _, a: qr(a), (2,)),
    "getrf": Routine(_getrf, (2,)),
    "gtsv": Routine(_gtsv, (1, 1, 1, 2)),
    "potrf": Routine(_potrf, (2,)),
    "trsm": Routine(_trsm, (2, 2)),
}


def routine_of(target: str) -> Routine | None:
    if target == _PERTURBED:
        return Routine(_perturbed_gtsv, (1, 1, 1, 2))
    match = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    return ROUTINES.get(match[1]) if match else None


def _element(op: Operation, target: str) -> ir.Type:
    if target != _PERTURBED:
        return _ELEMENTS[target.removeprefix("lapack_")[0]]
    given = (value.type.element for value in op.operands)
    return next((element for element in given if element in _ELEMENTS.values()), ir.F32)


def lower_call(op: Operation) -> list[Value] | None:
    """With symbolic sizes, the results' shapes follow the operands. They are not needed."""
    target = op.props["call_target_name"]
    if (routine := routine_of(target)) is None:
        return None
    arrays, element = Arrays.lowering(op), _element(op, target)
    given, shapes = op.operands[: len(routine.ranks)], op.operands[len(routine.ranks) :]
    if (
        len(given) < len(routine.ranks)
        or (shapes and "indices_of_shape_operands" not in op.attrs)
        or not all(isinstance(v.type, TensorType) for v in (*given, *op.results))
        or any(
            value.type.element is not (ir.I32 if i in routine.integers else element)
            for i, value in enumerate(given)
        )
    ):
        raise op.error(f"needs {len(routine.ranks)} tensors of '{element}' for @{target}")
    operands = list(map(arrays.wrap, given))
    extra = {x.ndim - rank for x, rank in zip(operands, routine.ranks)}
    if len(extra) > 1 or (batch_rank := extra.pop()) < 0:
        raise op.error(f"needs operands of ranks {list(routine.ranks)}, or batches, for @{target}")
    batch = operands[0].shape[:batch_rank]
    operands = [x.with_shape(batch + x.shape[batch_rank:], "batch sizes") for x in operands]
    found = [x.value for x in routine.run(Call(op), *operands)]
    if len(found) != len(op.results) or not all(
        new.type.element is old.type.element and agree(new.type.shape, old.type.shape)
        for new, old in zip(found, op.results)
    ):
        types = ", ".join(f"'{value.type}'" for value in found)
        raise op.error(f"needs results of the types {types} for @{target}")
    return [tensor.cast(arrays, new, old.type) for new, old in zip(found, op.results)]
