"""The passes that take a program from one level to the next."""

from __future__ import annotations

from ...ir import Operation
from .definition import Pass, UsageError, flag, integer


def _fuse_elementwise(op: Operation) -> None:
    from ...schedule.fuse_elementwise import fuse_elementwise_ops
    from ...simplify import canonicalize

    fuse_elementwise_ops(op)
    canonicalize(op)


def _fold_unit_dims(root: Operation, use_rank_reducing_slices: bool) -> None:
    from ...schedule.units import drop_unit_loops

    for op in (op for op in reversed(root.walk()) if op.name == "linalg.generic"):
        drop_unit_loops(op, reshape=not use_rank_reducing_slices)


def _lower_pads(root: Operation) -> None:
    from ...schedule.materialize import to_destination_style

    for pad in (op for op in reversed(root.walk()) if op.name == "tensor.pad"):
        to_destination_style(pad)


def reconcile_casts(op: Operation) -> None:
    from ...simplify.driver import apply_rules
    from ...simplify.folds.scalars import RULES

    name = "builtin.unrealized_conversion_cast"
    if any(inner.name == name for inner in op.walk()):
        apply_rules(op, {name: RULES[name]})


def _lowering(name: str, summary: str, function: str, *aliases: str) -> Pass:
    return Pass(name, summary, f"insitu.lowering.stages:{function}", aliases=aliases, local=True)


PASSES = [
    Pass(
        "convert-shape-to-std",
        "Turn shape ops into arith, scf, cf and tensor ops",
        "insitu.lowering.shapes:lower_shapes",
        nests=True,
    ),
    _lowering(
        "convert-elementwise-to-linalg",
        "Turn arith and math ops on ranked tensors into linalg.generic",
        "elementwise_to_linalg",
    ),
    _lowering(
        "linalg-generalize-named-ops", "Turn named linalg ops into linalg.generic", "generalize"
    ),
    Pass(
        "linalg-fuse-elementwise-ops",
        "Compute elementwise linalg ops inside their consumers",
        _fuse_elementwise,
        local=True,
    ),
    Pass(
        "linalg-fold-unit-extent-dims",
        "Drop the loops of one trip from linalg.generic",
        _fold_unit_dims,
        [flag("use-rank-reducing-slices", "Drop the axes of tensors by slices, not reshapes")],
        local=True,
    ),
    _lowering(
        "convert-linalg-to-loops", "Turn linalg ops on memrefs into scf.for", "linalg_to_loops"
    ),
    _lowering(
        "convert-linalg-to-affine-loops",
        "Turn linalg ops on memrefs into affine.for",
        "linalg_to_affine_loops",
    ),
    _lowering(
        "convert-linalg-to-parallel-loops",
        "Turn linalg ops on memrefs into scf.parallel, and scf.for for their reductions",
        "linalg_to_parallel_loops",
    ),
    Pass(
        "convert-tensor-to-linalg",
        "Turn tensor.pad into a fill and an insertion",
        _lower_pads,
        local=True,
    ),
    _lowering(
        "affine-expand-index-ops",
        "Turn affine.linearize_index and delinearize_index into arith",
        "expand_index_ops",
    ),
    _lowering("convert-scf-to-cf", "Turn scf ops into branches", "scf_to_cf", "convert-scf-to-std"),
    _lowering("lower-affine", "Turn affine ops into arith, scf, memref and vector", "lower_affine"),
    _lowering(
        "convert-bufferization-to-memref",
        "Turn bufferization.clone and dealloc into memref ops",
        "bufferization_to_memref",
    ),
    Pass(
        "reconcile-unrealized-casts",
        "Remove the unrealized_conversion_cast ops that undo each other",
        reconcile_casts,
        local=True,
    ),
]


def _legalize_to_linalg(op: Operation) -> None:
    from ...dialects.insitu import FFT
    from ...importers import lower_to_linalg

    lower_to_linalg(op)
    if any(inner.name == FFT for inner in op.walk()):  # Upstream has no such op.
        from ...autoschedule.fft import expand_transforms
        from ...targets import host

        expand_transforms(op, host())


FRONTEND_PASSES = [
    Pass(
        "tf-to-hlo-pipeline",
        "Turn TensorFlow ops into StableHLO",
        "insitu.importers.tensorflow:lower_to_stablehlo",
    ),
    Pass(
        "stablehlo-legalize-to-linalg",
        "Turn StableHLO, MHLO and CHLO ops into linalg, tensor, arith and scf",
        _legalize_to_linalg,
        aliases=("hlo-legalize-to-linalg", "mhlo-legalize-to-std"),
    ),
    Pass(
        "tosa-to-linalg-pipeline",
        "Turn TOSA ops into linalg, tensor, arith, scf and ml_program",
        _legalize_to_linalg,
    ),
    Pass(
        "split-complex",
        "Turn complex values into real and imaginary planes, and into their bits in memory",
        "insitu.importers:split_complex",
    ),
]


def _fix_vscale(op: Operation, value: int | None) -> None:
    from ...dialects.vector.lengths import MOST_VSCALE
    from ...lowering.vectors.fixing import fix_vscale

    if value is None or not 0 < value <= MOST_VSCALE:
        raise UsageError(f"--fix-vscale needs value=N, from 1 to {MOST_VSCALE}")
    fix_vscale([op], value)


VECTOR_PASSES = [
    Pass(
        "fix-vscale",
        "Make vscale a constant and scalable vectors fixed, and propagate the bounds",
        _fix_vscale,
        [integer("value", "The value of vscale")],
        local=True,
    ),
    Pass(
        "propagate-bounds",
        "Remove the minimums, loops, masks and bounds checks that bounds and divisibility decide",
        "insitu.lowering.vectors.propagation:propagate_bounds",
        local=True,
    ),
    Pass(
        "lower-vector-length",
        "Turn vector.get_vl into arithmetic and vector.set_vl into masks",
        "insitu.lowering.vectors.active_length:lower_vector_length",
        local=True,
    ),
]
