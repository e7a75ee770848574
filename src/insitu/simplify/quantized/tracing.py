"""Follows narrow integers forwards, through their conversions and through ops that move elements.

    pad(reshape(dequantize(%q)), 0.0)   is   dequantize(pad(reshape(%q), %zero))

The ops on `%q` are made on the way. Those that no rewrite comes to use are dead code.
"""

from __future__ import annotations

from ...dialects import affine, arith, linalg, tensor
from ...dialects.common.slices import Slice, merge
from ...ir import ELEMENTWISE, PURE, RESHAPE, Builder, Operation, TensorType, Value
from ...ir.affine import constant, dim
from .lookups import rearranged, rearranging_read
from .scaled import NARROW, as_scaled, resized
from .terms import (
    Call,
    Load,
    Term,
    emit,
    emit_scalar,
    evaluate,
    loads,
    loops_of,
    moved,
    number,
    parts,
    pinned,
    renumbered,
    whole,
    with_loads,
)

_MOST_PARTS = 48  # Of a term. It keeps the work for each op bounded.
_SMALL = 256  # Elements.
CONVERSIONS = tuple(f"arith.{stem}" for stem in ("extsi", "extui", "trunci", "sitofp", "uitofp"))


def is_plain(op: Operation) -> bool:
    """Whether it is a structured op with one result, on dense tensors of scalars."""
    if not linalg.is_structured(op) or len(op.results) != 1:
        return False
    types = [value.type for value in op.operands]
    if any(getattr(type, "encoding", None) or type.element.rank for type in types):
        return False
    is_dense = all(isinstance(type, TensorType) or type is type.element for type in types)
    return is_dense and 0 not in linalg.loop_ranges(op)


def is_elementwise(op: Operation) -> bool:
    return is_plain(op) and linalg.indexing_maps(op)[-1].is_permutation


def axes_of(value: Value) -> set[int]:
    return loops_of(whole(value))


def _without_repeats(value: Value) -> Load:
    """Importers write out small constants, also those that are a scale for each channel."""
    load = whole(value)
    is_small = value.type.is_static and value.type.rank > 1 and value.type.element_count <= _SMALL
    if not is_small or (entries := evaluate(load)) is None or not entries.size:
        return load
    bits = entries.view(f"u{entries.itemsize}") if entries.itemsize <= 8 else entries
    repeats = [(bits == bits.take([0], axis)).all() for axis in range(bits.ndim)]
    pairs = zip(load.at, repeats, entries.shape)
    return Load(value, tuple(constant(0) if same and n > 1 else e for e, same, n in pairs))


class Tracer:
    """Has for some tensors the term that gives their elements, over their own axes."""

    def __init__(self) -> None:
        self.terms: dict[Value, Term] = {}

    def term(self, value: Value, depth: int = 4) -> Term:
        if isinstance(value.type, TensorType):
            splat = arith.uniform(value)
            if splat is not None:
                return Call("arith.constant", (), value.type.element, {"value": splat})
            return self.terms.get(value) or _without_repeats(value)
        if read := value.defined_by("tensor.extract"):
            known = self.terms.get(read.operands[0])
            return with_loads(known, pinned) if known and not loops_of(known) else Load(value)
        op = value.defined_by("arith.constant", *CONVERSIONS)
        if op is None or not depth or (op.operands and value.type in NARROW):
            return Load(value)
        operands = tuple(self.term(operand, depth - 1) for operand in op.operands)
        return Call(op.name, operands, value.type, op.props)

    def in_body(self, op: Operation, value: Value) -> Term | None:
        """A scalar of a structured op's body, over the op's loops."""
        known: dict[Value, Term] = {}
        for operand, argument, map in zip(op.operands, op.body.args, linalg.indexing_maps(op)):
            if argument.uses:
                known[argument] = moved(self.term(operand), map.results)
        for inner in op.body.ops[:-1]:
            is_lanewise = inner.has(ELEMENTWISE) and inner.has(PURE) and len(inner.results) == 1
            if len(known) > _MOST_PARTS or not (is_lanewise or inner.name == "arith.constant"):
                return None
            operands = tuple(known.get(x) or self.term(x) for x in inner.operands)
            known[inner.result] = Call(inner.name, operands, inner.result.type, inner.props)
        return known.get(value) or self.term(value)

    def of_elementwise(self, op: Operation) -> Term | None:
        maps = linalg.indexing_maps(op)
        if not all(expr.is_leaf for map in maps for expr in map.results):
            return None
        term, inverse = self.in_body(op, op.body.terminator.operands[0]), maps[-1].inverse()
        if term is None or inverse is None or len(parts(term)) > _MOST_PARTS:
            return None
        return moved(term, inverse.results)

    def visit(self, op: Operation) -> None:
        term = None
        if is_elementwise(op):
            term = self.of_elementwise(op)
            term = term if term and _is_worth_following(term) else self._rearranged(op)
        elif op.name == "tensor.splat":
            term = self.term(op.operands[0])
        elif op.operands and (source := self.terms.get(op.operands[0])):
            if op.name == "tensor.pad":
                term = self._padded(op, source)
            elif op.name == "tensor.cast":
                term = source if op.result.type.rank == op.operands[0].type.rank else None
            elif op.has(RESHAPE) or op.name == "tensor.extract_slice":
                term = _viewed(op, source)
        if term is not None:
            self.terms[op.result] = term
        else:
            self.terms.pop(op.result, None)

    def _rearranged(self, op: Operation) -> Term | None:
        read = rearranging_read(op)
        source = self.terms.get(read.operands[0]) if read else None
        return rearranged(op, read, source) if read and source and as_scaled(source) else None

    def _padded(self, op: Operation, term: Term) -> Term | None:
        builder, scaled = Builder.before(op), as_scaled(term)
        if scaled is None or tensor.padding_number(op) != 0 or not scaled.has_code_for_zero:
            return None
        padded = set(tensor.padded_axes(op))
        if any(loops_of(load) & padded for load in loads(term) if load != scaled.codes):
            return None
        zero = resized(scaled.zero or number(0, scaled.codes.type), scaled.codes.type)
        codes = whole(pad_codes(builder, op, scaled.codes, zero))
        return with_loads(term, lambda load: codes if load == scaled.codes else pinned(load))


def pad_codes(builder: Builder, pad: Operation, codes: Load, padding: Term) -> Value:
    """What `pad` does, to other elements and with other padding."""
    sizes = tensor.sizes(builder, pad.operands[0])
    source, (low, high) = emit(builder, codes, sizes), tensor.pad_amounts(pad)
    type = pad.result.type.with_element(codes.type)
    if not loops_of(padding):
        return tensor.pad(builder, source, low, high, emit_scalar(builder, padding), type)
    total = dim(0) + dim(1) + dim(2)
    shape = [affine.apply(builder, total, triple) for triple in zip(low, sizes, high)]
    box = Slice(low, sizes, [1] * len(sizes))
    filled = tensor.insert_slice(
        builder, source, emit(builder, with_loads(padding, pinned), shape), box
    )
    return tensor.cast(builder, filled, type)


def codes_of(term: Term) -> Load | None:
    """The narrow tensor of which the term is a function, if all else that it loads is smaller."""
    loops = loops_of(term)
    full = [load for load in loads(term) if loops_of(load) == loops]
    return full[0] if len(full) == 1 and loops and full[0].type in NARROW else None


def joint_of(term: Term) -> Operation | None:
    """The concatenation of which the term is a function, if nothing else uses that."""
    full = [load for load in loads(term) if loops_of(load)]
    if len(full) != 1 or full[0] != whole(value := full[0].value) or len(value.uses) != 1:
        return None
    return value.defined_by("tensor.concat") if value.type.element not in NARROW else None


def _is_worth_following(term: Term) -> bool:
    """A function of narrow integers, up to the next such; or what a scale or a zero may be."""
    if isinstance(term, Load) or not term.operands:
        return True
    if term.type in NARROW:
        return not loops_of(term)
    calls = (part for part in parts(term) if isinstance(part, Call) and part.operands)
    return bool(codes_of(term) or joint_of(term)) or all(c.name in CONVERSIONS for c in calls)


def _viewed(view: Operation, term: Term) -> Term | None:
    source, result = view.operands[0], view.result
    if not isinstance(result.type, TensorType):
        return None
    if not loops_of(term):
        return with_loads(term, pinned)
    before, after = sorted(axes_of(source)), sorted(axes_of(result))
    keeps_sizes = [source.type.shape[a] for a in before] == [result.type.shape[a] for a in after]
    if view.name in tensor.REASSOCIATIONS and keeps_sizes:
        places = dict(zip(before, map(dim, after)))
        return moved(term, [places.get(axis, constant(0)) for axis in range(source.type.rank)])
    if isinstance(term, Load) or (codes := codes_of(term)) is None:
        return None
    builder, new = Builder.before(view), dict[Load, Load | None]()
    for load in loads(term):
        if load == codes:
            narrow = emit(builder, load, tensor.sizes(builder, source))
            copy = builder.insert(view.clone({source: narrow}))
            copy.result.type = result.type.with_element(load.type)
            new[load] = whole(copy.result)
        else:
            new[load] = _viewed_parameter(builder, view, load) if loops_of(load) else pinned(load)
    return with_loads(term, lambda load: new[load] or load) if all(new.values()) else None


def _viewed_parameter(builder: Builder, view: Operation, load: Load) -> Load | None:
    """The same view of a scale or a zero point, on the axes along which that changes."""
    source, result, loops = view.operands[0], view.result, loops_of(load)
    if view.name in tensor.REASSOCIATIONS:
        pairs = [((axis,), group) for axis, group in enumerate(view.props["reassociation"])]
        is_expansion = view.name == "tensor.expand_shape"
        pairs = pairs if is_expansion else [(group, axis) for axis, group in pairs]
    elif not view.has(RESHAPE) and source.type.rank == result.type.rank:
        pairs = [((axis,), (axis,)) for axis in range(source.type.rank)]
    else:
        return None
    pairs = [pair for pair in pairs if loops.intersection(pair[0])]
    before, after = ([axis for pair in pairs for axis in pair[side]] for side in (0, 1))
    if axes_of(source) <= set(before):
        return None  # It would be as large as the tensor.
    sizes = tensor.sizes(builder, source)
    small = emit(builder, renumbered(load, before), [sizes[axis] for axis in before])
    if view.name == "tensor.collapse_shape":
        small = tensor.collapse(
            builder, small, tuple(tuple(map(before.index, g)) for g, _ in pairs)
        )
    elif view.name == "tensor.expand_shape":
        shape = merge(view.props["static_output_shape"], view.operands[1:])
        groups = tuple(tuple(map(after.index, group)) for _, group in pairs)
        small = tensor.expand(builder, small, groups, [shape[axis] for axis in after])
    else:
        box = Slice.of(view)
        lists = ([entries[axis] for axis in before] for entries in box)
        small = tensor.extract_slice(builder, small, Slice(*lists))
    return Load(small, tuple(map(dim, after)))
