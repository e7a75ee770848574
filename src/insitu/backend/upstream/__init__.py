"""The code generator's output in MLIR's LLVM dialect, with the conventions of upstream's lowering.

`function.py` has what differs inside a function, `descriptors.py` how values cross a call, and
`dialect.py` spells the resulting LLVM IR as MLIR.
"""

from __future__ import annotations

from ...dialects import func
from ...ir import Operation
from ...targets import Target
from ..codegen.module import max_rank
from ..codegen.output import Generated
from . import printing, symbols  # noqa: F401
from .calls import C_INTERFACE, define_function, prototypes_of
from .dialect import as_llvm_dialect
from .function import Prototype, UpstreamFunction


def llvm_dialect_text(module: Operation, target: Target, bare_pointers: bool = False) -> str:
    """Every symbol of a module that is ready for code generation, under its own name."""
    output, functions = Generated(target, max_rank(module)), func.functions(module)
    prototypes: dict[str, Prototype | None] = {}

    def start() -> UpstreamFunction:
        return UpstreamFunction(output, prototypes, bare_pointers)

    prototypes.update(prototypes_of(start(), module))
    definitions = [symbols.define_global(op) for op in module.body.ops if symbols.is_global(op)]
    for function in functions:
        definitions += define_function(start, function)
    attributes = {op.props["sym_name"]: _attributes(op) for op in functions}
    return as_llvm_dialect(output, definitions, attributes)


def _attributes(function: Operation) -> list[str]:
    found = [C_INTERFACE] * (C_INTERFACE in function.attrs)
    found += ["no_inline"] * bool(function.props["no_inline"])
    if visibility := function.props["sym_visibility"]:
        found.append(f'sym_visibility = "{visibility}"')
    return found
