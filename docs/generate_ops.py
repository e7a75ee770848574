"""Writes ops.md from the tables of rules: `python docs/generate_ops.py`."""

from __future__ import annotations

from pathlib import Path

from insitu import lowering
from insitu.backend import codegen
from insitu.bufferize.scope import can_bufferize
from insitu.importers.onnx.ops import RULES as ONNX_RULES
from insitu.importers.torch import ops as torch_ops  # noqa: F401
from insitu.importers.torch.table import RULES as TORCH_RULES
from insitu.interpret.rules import find_rule
from insitu.ir import TERMINATOR, OpDef
from insitu.ir.definition import definitions_in
from insitu.schedule.transform.rules import rule_kinds

DIALECTS = (
    "builtin func arith math complex index ub cf scf affine tensor memref linalg vector "
    "bufferization shape ml_program"
)
HEAD = """# Ops

`python docs/generate_ops.py` writes this page from the tables of rules.

Every op here is parsed, verified and printed, in custom and generic form. *Interpreted* and
*Native* say whether it runs. A structure, such as a terminator or a global, has no code of its
own: it runs as part of the op that holds or uses it. *On tensors* says how an op on tensors
becomes buffer code. An op that cannot run gets a located error, as do the element types and
variants that [the interpreter](internals/interpreter.md) and [native code](usage.md) list as
limits.
StableHLO's ops are on [their own page](mlir/stablehlo.md).
"""
STRUCTURES = (
    "builtin.module",
    "func.func",
    "memref.global",
    "ml_program.global",
    "shape.func",
    "shape.function_library",
    "linalg.index",
    "tensor.parallel_insert_slice",
)


def row(op: OpDef) -> str:
    name = op.name
    if TERMINATOR in op.traits or name in STRUCTURES:
        return f"| `{name}` | structure | structure | |"
    if name.startswith("ml_program."):
        return f"| `{name}` | yes | yes | [state](models/state.md) |"
    if name.startswith("complex."):
        return f"| `{name}` | {'yes' if find_rule(name) else 'no'} | [yes](models/complex.md) | |"
    decomposed, bufferized = name in lowering.decomposed_ops(), can_bufferize(name)
    is_tensor_only = name.startswith(("tensor.", "bufferization.")) and bufferized
    native = name in codegen.RULES or name in lowering.lowered_ops() or decomposed or is_tensor_only
    tensors = "bufferized" if bufferized else "decomposed" if decomposed else ""
    words = ["yes" if runs else "no" for runs in (find_rule(name), native)]
    return f"| `{name}` | {' | '.join(words)} | {tensors} |".replace("|  |", "| |")


def transform_section() -> str:
    kinds, rows = rule_kinds(), []
    for op in sorted(definitions_in("transform"), key=lambda op: op.name):
        if TERMINATOR in op.traits or op.name == "transform.named_sequence":
            kind = "structure"
        elif (consumed := kinds[op.name]) is None:
            kind = "patterns"
        else:
            kind = "consumes " + (", ".join(f"`{name}`" for name in consumed) or "nothing")
        rows.append(f"| `{op.name}` | {kind} |\n")
    head = "These ops are applied to a program, as its [schedule](mlir/scheduling.md)."
    return f"## transform\n\n{head}\n\n| Op | When applied |\n|---|---|\n{''.join(rows)}"


def onnx_section() -> str:
    domains = dict[str, list[str]]()
    for name in sorted(ONNX_RULES):
        domain, _, op = name.rpartition(".")
        domains.setdefault(domain or "ai.onnx", []).append(f"`{op}`")
    rows = "".join(f"| {domain} | {', '.join(ops)} |\n" for domain, ops in domains.items())
    head = (
        "[ONNX models](models/onnx.md) may have these ops. Any other that the `onnx` package\n"
        "defines by a function of them, such as `AffineGrid`, is expanded."
    )
    return f"## ONNX\n\n{head}\n\n| Domain | Ops |\n|---|---|\n{rows}"


def torch_section() -> str:
    spaces = dict[str, dict[str, None]]()
    for name in sorted(TORCH_RULES):
        space, _, op = name.rpartition("::")
        spaces.setdefault(space or "aten", {})[f"`{op.partition('.')[0]}`"] = None
    del spaces["python"]  # Arithmetic on sizes.
    rows = "".join(f"| {space} | {', '.join(ops)} |\n" for space, ops in spaces.items())
    head = (
        "[PyTorch models](models/pytorch.md) may have these ops, and any other that PyTorch\n"
        "decomposes into them, such as `conv2d` or `silu`."
    )
    return f"## PyTorch\n\n{head}\n\n| Namespace | Ops |\n|---|---|\n{rows}"


def page() -> str:
    sections = [HEAD]
    for dialect in DIALECTS.split():
        rows = "\n".join(map(row, sorted(definitions_in(dialect), key=lambda op: op.name)))
        header = "| Op | Interpreted | Native | On tensors |\n|---|---|---|---|"
        sections.append(f"## {dialect}\n\n{header}\n{rows}\n")
    return "\n".join([*sections, onnx_section(), torch_section(), transform_section()])


if __name__ == "__main__":
    Path(__file__).with_name("ops.md").write_text(page())
