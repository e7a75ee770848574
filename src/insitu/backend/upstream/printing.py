"""`vector.print`, as calls of MLIR's runner library."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...ir import BF16, F16, F32, F64, FloatType, IntegerType, Operation, Type, VectorType
from ..codegen.predicates import length
from ..codegen.values import Reg, Scalable, Unsupported, is_zero_extended, scalable_axis
from .function import UpstreamFunction, rule

_FLOATS: dict[Type, str] = {F16: "F16", BF16: "BF16", F32: "F32", F64: "F64"}


def _put(fn: UpstreamFunction, what: str, *arguments: Reg) -> None:
    fn.call_library("void", f"print{what}", *arguments)


def _print_scalar(fn: UpstreamFunction, reg: Reg, type: Type) -> None:
    if type in _FLOATS:
        _put(fn, _FLOATS[type], reg)
    elif isinstance(type, FloatType) or reg.bits > 64:
        raise Unsupported(f"printing '{type}' through MLIR's runner")
    else:
        is_signed = not is_zero_extended(type)
        is_i64 = is_signed or (isinstance(type, IntegerType) and type.width == 1)
        _put(fn, "I64" if is_i64 else "U64", fn.resize(reg, 64, is_signed))


def _print_rows(
    fn: UpstreamFunction, rows: Iterator[Reg], outer: Sequence[int], type: Type
) -> None:
    _put(fn, "Open")
    if outer:
        for position in range(outer[0]):
            if position:
                _put(fn, "Comma")
            _print_rows(fn, rows, outer[1:], type)
    else:
        row = next(rows)
        count = length(fn, row.lanes) if isinstance(row.lanes, Scalable) else row.lanes
        with fn.counting(count) as lane:
            with fn.only_if(fn.test("ne", lane, 0)):
                _put(fn, "Comma")
            element = fn.emit(row.element, 0, f"extractelement {row}, {fn.as_reg(lane)}")
            _print_scalar(fn, element, type)
    _put(fn, "Close")


@rule("vector.print")
def _print(fn: UpstreamFunction, op: Operation) -> None:
    if (text := op.props["stringLiteral"]) is not None:
        _put(fn, "String", fn.string(text))
        return
    for source in op.operands:
        type = source.type
        if not isinstance(type, VectorType):
            _print_scalar(fn, fn.scalar(source), type)
        elif scalable_axis(type) in (None, type.rank - 1):
            _print_rows(fn, iter(fn.rows(source)), type.static_shape[:-1], type.element)
        else:
            raise Unsupported(f"printing '{type}' through MLIR's runner")
    if (punctuation := op.props["punctuation"]) != "no_punctuation":
        _put(fn, punctuation.title())
