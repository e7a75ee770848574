"""The conversion to the LLVM dialect, under the many names that `mlir-opt` has for its parts.

There is one conversion, that of the code generator, and it takes all dialects at once. So any of
these flags asks for it, and it runs after the last other pass.
"""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING

from ...ir import UNIT, ComplexType, Operation
from .definition import Option, Pass, choice, flag, integer

if TYPE_CHECKING:
    from ...targets import Target

_SYMBOLS = ("func.func", "memref.global", "llvm.func", "llvm.mlir.global")


def _convert(
    module: Operation,
    use_bare_ptr_memref_call_conv: bool = False,
    reassociate_fp_reductions: bool = False,
    **_always_met: object,
) -> str:
    from ...backend.upstream import llvm_dialect_text
    from ...importers import split_complex
    from ...ir.rewrite import rewrite
    from ...lowering import lower_for_codegen
    from ...lowering.strings import CONSTANTS
    from ...lowering.vectors.hardware import settle_lengths
    from ...lowering.vectors.stage import lower_vectors
    from ...schedule.transform import erase_schedule
    from .conversion import reconcile_casts

    erase_schedule(module, wrappers=True)
    _refuse_unconvertible(module)
    reconcile_casts(module)
    rewrite(module, CONSTANTS)
    split_complex(module, strict_fp=True)
    settle_lengths(module, [], target := _target_for(module), None)
    lower_for_codegen(module)
    lower_vectors(module, target, strict_fp=not reassociate_fp_reductions)
    return llvm_dialect_text(module, target, use_bare_ptr_memref_call_conv)


def _refuse_unconvertible(module: Operation) -> None:
    from ...dialects import func
    from ...ir import BaseTensorType

    for op in module.walk():
        # The verifier lets an unknown op end a block, and it would be taken for a return.
        if not op.definition.registered or (op.parent_op is module and op.name not in _SYMBOLS):
            raise op.error("cannot be converted to the LLVM dialect")
        types = [result.type for result in op.results]
        if op.name == "func.func":
            types = [*func.signature(op).inputs, *func.signature(op).results]
            is_internal = op.props["sym_visibility"] == "private" and not func.is_external(op)
            if not is_internal and any(isinstance(type, ComplexType) for type in types):
                raise op.error("passes a complex number by value; pass its parts, or a memref")
        if any(isinstance(type, BaseTensorType) for type in types):
            remedy = '--one-shot-bufferize="bufferize-function-boundaries"'
            raise op.error(f"still has tensors at the conversion to LLVM; add {remedy}")


def _target_for(module: Operation) -> Target:
    """One without special instructions, since the processor is chosen by the next tool."""
    from ...dialects.vector.types import is_scalable
    from ...ir.bodies import defined_values
    from ...targets import host, named

    if any(is_scalable(value.type) for op in module.walk() for value in defined_values(op)):
        return named("sve")
    return named("neon") if host().arch == "aarch64" else named("x86-64-v3").without("avx2")


def _request_c_wrappers(op: Operation) -> None:
    for function in (inner for inner in op.walk() if inner.name == "func.func"):
        function.attrs = {**function.attrs, "llvm.emit_c_interface": UNIT}


def _warn(name: str, op: Operation, **options: object) -> None:
    message = f"--{name} is left to the conversion to LLVM, which this pipeline does not have"
    print(f"warning: {message}", file=sys.stderr)


def _final(name: str, *options: Option, aliases: tuple[str, ...] = ()) -> Pass:
    summary = "End by converting all to the LLVM dialect"
    return Pass(name, summary, _convert, options, aliases, nests=True, prints=True)


def _left(name: str, *options: Option) -> Pass:
    summary = "Left to the conversion to the LLVM dialect"
    return Pass(name, summary, partial(_warn, name), options, nests=True, is_left_to_llvm=True)


_INDEX_WIDTH = choice("index-bitwidth", "An index always has 64 bits", ("0", "64"))

PASSES = [
    _final("convert-to-llvm", aliases=("convert-std-to-llvm", "test-lower-to-llvm")),
    _final(
        "convert-func-to-llvm",
        flag("use-bare-ptr-memref-call-conv", "Pass a static memref as one pointer"),
        _INDEX_WIDTH,
    ),
    _final(
        "finalize-memref-to-llvm",
        flag("use-aligned-alloc", "Memory always comes from aligned_alloc"),
        _INDEX_WIDTH,
        aliases=("convert-memref-to-llvm",),
    ),
    _final(
        "convert-vector-to-llvm",
        flag("reassociate-fp-reductions", "Let sums of floats be reordered"),
        flag("enable-arm-sve", "Scalable vectors are always for SVE"),
    ),
    *(_final(f"convert-{name}-to-llvm", _INDEX_WIDTH) for name in ("arith", "cf", "index", "ub")),
    *(_final(f"convert-{name}-to-llvm") for name in ("math", "complex", "linalg")),
    Pass(
        "llvm-request-c-wrappers",
        "Mark each function llvm.emit_c_interface",
        _request_c_wrappers,
        local=True,
    ),
    _left(
        "convert-vector-to-scf",
        flag("full-unroll", "Rows are always unrolled"),
        integer("target-rank", "Transfers always become rows"),
    ),
    _left(
        "arith-expand",
        *(flag(f"include-{type}", "Always included") for type in ("bf16", "f8e8m0", "f4e2m1")),
    ),
    *map(
        _left,
        (
            "memref-expand",
            "expand-strided-metadata",
            "fold-memref-alias-ops",
            "lower-vector-mask",
            "lower-vector-multi-reduction",
            "convert-math-to-libm",
            "convert-math-to-funcs",
            "convert-complex-to-standard",
            "convert-complex-to-libm",
            "llvm-legalize-for-export",
        ),
    ),
]
