"""The passes on loops and on their accesses."""

from __future__ import annotations

from .definition import Option, Pass, choice, flag, list_of

_DISTINCT = flag("distinct-arguments", "Assume that no two memref arguments overlap")
_LANES = {str(1 << n): 1 << n for n in range(1, 11)}


def _count(text: str) -> int:
    if not 0 < (number := int(text)) < 2**31:
        raise ValueError
    return number


def _counted(name: str, summary: str, default: int | None) -> Option:
    return Option(name, summary, "N>0", _count, default)


def _on_loops(name: str, summary: str, function: str, *options: Option) -> Pass:
    return Pass(name, summary, f"insitu.lowering.loops:{function}", options, local=True)


PASSES = [
    Pass(
        "affine-loop-fusion",
        "Join affine loops of equal bounds that use the same buffer",
        "insitu.simplify.loop_fusion:fuse_affine_loops",
        [_DISTINCT],
        local=True,
    ),
    _on_loops(
        "affine-loop-tile",
        "Tile perfect nests of affine loops, as deep as their accesses allow",
        "tile_nests",
        _counted("tile-size", "The trips in a tile of each loop", 32),
        list_of("tile-sizes", "Those of the first loops", _count)._replace(form="N>0,..."),
        _DISTINCT,
    ),
    _on_loops(
        "affine-loop-unroll",
        "Unroll the innermost affine loops",
        "unroll_innermost",
        Option(
            "unroll-factor",
            "Copies of the body; -1 for all trips",
            "N>0|-1",
            lambda text: -1 if text == "-1" else _count(text),
            4,
        ),
        flag("unroll-full", "Unroll all trips, if their number is a constant"),
        _counted("unroll-full-threshold", "Unroll fully only up to this many trips", None),
        _counted("unroll-num-reps", "How many levels of loops to unroll", 1),
    ),
    _on_loops(
        "affine-loop-unroll-jam",
        "Unroll the outermost affine loops, and join the copies of the loops inside",
        "unroll_and_jam",
        _counted("unroll-jam-factor", "Copies of the body", 4),
        _DISTINCT,
    ),
    _on_loops(
        "affine-super-vectorize",
        "Run the trips of the innermost affine loops in the lanes of vectors",
        "vectorize_innermost",
        Option("virtual-vector-size", "The number of lanes", "2|4|...|1024", _LANES.__getitem__, 8),
        choice("test-fastest-varying", "Vectors always follow the innermost loop", ("0",)),
        flag("vectorize-reductions", "Also loops that carry values; their sums are reordered"),
        _DISTINCT,
    ),
    _on_loops(
        "affine-parallelize",
        "Turn affine loops with independent trips into affine.parallel",
        "parallelize",
        _counted("max-nested", "The most parallel loops inside each other", None),
        _DISTINCT,
    ),
    _on_loops("affine-loop-coalescing", "Make one loop of a perfect nest", "coalesce_nests"),
    _on_loops("affine-loop-normalize", "Count affine loops from 0 by 1", "normalize_loops"),
    _on_loops("scf-for-loop-peeling", "Split off the partial last step of scf.for", "peel_loops"),
    _on_loops("scf-forall-to-for", "Turn scf.forall into scf.for", "foralls_to_for"),
    _on_loops("scf-forall-to-parallel", "Turn scf.forall into scf.parallel", "foralls_to_parallel"),
    Pass(
        "affine-scalrep",
        "Replace an affine load by the value that its block last stored or loaded there",
        "insitu.simplify.affine_accesses:forward_accesses",
        [_DISTINCT],
        local=True,
    ),
    Pass(
        "normalize-memrefs",
        "Move the affine maps of layouts into the indices of accesses",
        "insitu.lowering.layouts:normalize_memrefs",
    ),
]
