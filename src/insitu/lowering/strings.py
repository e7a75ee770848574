"""Calls of `printf` and its kin as `vector.print`, since a running program has no C library.

llvm.call @printf("x = %.2f", %x)    =>    vector.print str "x = "
                                           vector.print %x {insitu.format = "%.2f"}
"""

from __future__ import annotations

from ..dialects import func
from ..dialects.insitu import FORMAT
from ..ir import Builder, Operation, StringAttr, Value
from ..ir.rewrite import Rules, rewrite


def _constant(builder: Builder, op: Operation) -> list[Value]:
    from ..dialects.llvm import as_arith

    return [builder.value("arith.constant", [], op.result.type, value=as_arith(op))]


CONSTANTS: Rules = {"llvm.mlir.constant": _constant}


def lower_strings(module: Operation) -> None:
    rewrite(module, CONSTANTS)
    if not any(op.name.startswith("llvm.") for op in module.body.ops):
        return
    from ..analysis.strings import printed_by
    from ..dialects.llvm import POINTER

    for op in reversed(module.walk()):
        is_call = op.name == "func.call" and func.is_external(func.callee(op))
        if op.name == "llvm.call" or (is_call and any(v.type is POINTER for v in op.operands)):
            builder = Builder.before(op)
            for piece in printed_by(op):
                if isinstance(piece, str):
                    builder.op("vector.print", [], stringLiteral=piece)
                else:
                    printing = builder.op(
                        "vector.print", [piece.value], punctuation="no_punctuation"
                    )
                    printing.attrs = {FORMAT: StringAttr(piece.format)}
            op.erase()
        elif op.name in ("llvm.getelementptr", "llvm.mlir.addressof") and not op.result.uses:
            op.erase()
