"""Simplifies and expands the ops that free buffers: `bufferization.dealloc` and `realloc`."""

from __future__ import annotations

from functools import reduce

from ...dialects import arith, func, memref, scf
from ...dialects.common.slices import Slice, index_value, merge
from ...ir import FRESH, I1, Builder, Operation, Value
from ...ir.rewrite import Outcome, Rewriter, rewrite
from ...ir.views import view_root
from ...lowering.memrefs import BUFFERIZATION
from ...simplify.driver import apply_rules
from ...simplify.folds.bufferization import RULES

_DEALLOC = "bufferization.dealloc"


def simplify_deallocations(root: Operation) -> None:
    """Decide at compile time what each `bufferization.dealloc` would compare at run time."""
    apply_rules(root, {_DEALLOC: [*RULES[_DEALLOC], _split]})


def _split(rewriter: Rewriter, op: Operation) -> Outcome:
    """Give each set of buffers that may share an allocation an op of its own."""
    buffers, conditions, retained = map(op.group, ("memrefs", "conditions", "retained"))
    bases = {value: view_root(value) for value in (*buffers, *retained)}
    new = {base for base in bases.values() if base.defined_as(FRESH)}
    # What control flow or a call hands on may be any of the others.
    if not all(
        b in new or func.function_taking(b) or b.defined_by("memref.get_global")
        for b in bases.values()
    ):
        return None
    groups: dict[Value | None, tuple[list[Value], list[Value], list[Value]]] = {}
    for buffer, condition in zip(buffers, conditions):
        group = groups.setdefault(bases[buffer] if bases[buffer] in new else None, ([], [], []))
        group[0].append(buffer)
        group[1].append(condition)
    for kept in retained:
        if found := groups.get(bases[kept] if bases[kept] in new else None):
            found[2].append(kept)
    flags: dict[Value, Value] = {}
    for base, (members, owned, keepers) in groups.items():
        if base is not None and keepers:
            either = reduce(lambda a, b: rewriter.value("arith.ori", [a, b]), owned)
            flags.update(dict.fromkeys(keepers, either))
        elif (members, keepers) == (buffers, retained):
            return None
        else:
            flags.update(zip(keepers, rewriter.op(_DEALLOC, [members, owned, keepers]).results))
    return [flags.get(kept) or arith.constant(rewriter, 0, I1) for kept in retained]


def lower_deallocations(root: Operation) -> None:
    rewrite(root, {_DEALLOC: BUFFERIZATION[_DEALLOC]})


def expand_reallocations(root: Operation, emit_deallocs: bool) -> None:
    def expand(builder: Builder, op: Operation) -> list[Value]:
        source, type = op.operands[0], op.result.type
        (old,), (new,) = memref.sizes(builder, source), merge(type.shape, op.operands[1:])
        sizes = [index_value(builder, old), index_value(builder, new)]
        choice = scf.build_if(builder, builder.value("arith.cmpi", sizes, predicate="ult"), [type])
        grows, fits = (builder.inside(region.blocks[0]) for region in choice.regions)
        larger = grows.value("memref.alloc", [op.operands[1:]], type, **op.props)
        # A size that is static would be out of bounds where this branch is never taken.
        kept = Slice([0], [sizes[0] if type.is_static else old], [1])
        grows.op("memref.copy", [source, memref.subview(grows, larger, kept)])
        if emit_deallocs:
            grows.op("memref.dealloc", [source])
        grows.op("scf.yield", [larger])
        box = Slice([0], [new], [1])
        view = fits.value("memref.reinterpret_cast", [source, *box.operands()], type, **box.props())
        fits.op("scf.yield", [view])
        return choice.results

    rewrite(root, {"memref.realloc": expand})
