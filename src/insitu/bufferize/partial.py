"""Bufferization a dialect at a time. `docs/mlir/partial-bufferization.md` has the rules."""

from __future__ import annotations

from collections.abc import Collection

from ..analysis.hazards import Hazards
from ..errors import CompileError
from ..ir import Builder, Operation
from ..simplify.folds.bufferization import TO_BUFFER, TO_TENSOR
from .options import Options
from .stages import bufferize

_ON_TENSORS = {
    "memref.load": "tensor.extract",
    "memref.dim": "tensor.dim",
    "memref.rank": "tensor.rank",
    "shape.shape_of": "shape.shape_of",
}


def bufferize_only(module: Operation, chosen: Collection[str]) -> None:
    """`chosen` names dialects and single ops. Every cast and signature has the identity layout."""
    options = Options(
        dialects=chosen,
        allow_unknown_ops=True,
        boundary_layout="identity-layout-map",
        unknown_layout="identity-layout-map",
        alignment=None,
    )
    bufferize(module, options)


def _casts(module: Operation) -> list[Operation]:
    return [op for op in module.walk() if op.name in (TO_TENSOR, TO_BUFFER)]


def finalize(module: Operation) -> None:
    """Resolve the pairs of casts, and refuse a program that has any other cast."""
    written = {op.operands[0]: op.loc for op in reversed(_casts(module))}
    bufferize_only(module, ["bufferization"])
    if left := _casts(module):
        for cast in left:  # The bufferizer makes them anew, where they are used.
            cast.loc = written.get(cast.operands[0], cast.loc)
        first, *others = left
        notes = [(f"'{op.name}' is left too: {_why_left(op)}", op.loc) for op in others]
        message = f"'{first.name}' op is left after bufferization: {_why_left(first)}"
        raise CompileError(message, first.loc, notes)


def _why_left(cast: Operation) -> str:
    if cast.name == TO_TENSOR:
        return f"'{cast.result.users()[0].name}' still takes a tensor"
    tensor = cast.operands[0]
    if tensor.op is not None:
        return f"'{tensor.op.name}' still gives a tensor"
    return f"an argument in '{tensor.block.owner.name}' is still a tensor"


def forward_tensor_reads(root: Operation) -> None:
    """Read elements and shapes from the tensor that a buffer was cast from."""
    for function in (op for op in root.walk() if op.name == "func.func"):
        reads = [
            (op, cast)
            for op in function.walk()
            if op.name in _ON_TENSORS and (cast := op.operands[0].defined_by(TO_BUFFER))
        ]
        if not reads:
            continue
        hazards = Hazards(function)
        for op, cast in reads:
            if op.name != "memref.load" or _sees_tensor(hazards, cast, op):
                operands = [cast.operands[0], *op.operands[1:]]
                read = Builder.before(op).op(_ON_TENSORS[op.name], operands, [op.result.type])
                op.replace_with(read.results)


def _sees_tensor(hazards: Hazards, cast: Operation, load: Operation) -> bool:
    if load not in hazards.start:
        return False
    return bool(cast.props["read_only"]) or hazards.is_kept(cast.result, cast, [load])
