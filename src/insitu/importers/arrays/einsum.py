"""Einstein's notation, as products of two operands at a time, from left to right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ...analysis.indices import Size
from ...dialects.stablehlo.attributes import DotDimensions
from .advanced import pick
from .array import Array

Labels = list[str]  # A letter for each axis, or for one of an ellipsis its place from the end.
Term = tuple[Array, Labels]

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"


def einsum(equation: str, *operands: Array) -> Array:
    builder = operands[0].builder
    inputs, output = _parsed(equation, operands)
    sizes = dict[str, Size]()
    for x, labels in zip(operands, inputs):
        for label, size in zip(labels, x.shape):
            known = sizes.get(label, 1)
            if label.isalpha() and 1 not in (known, size):
                sizes[label] = builder.require_equal(known, size, f"sizes of '{label}'")
            else:
                (sizes[label],) = builder.common_shape([known], [size])
    terms = [_diagonal(x, labels) for x, labels in zip(builder.promote(*operands), inputs)]
    terms = [_stretched(term, sizes) for term in terms]
    later = Counter(label for _, labels in terms[1:] for label in labels) + Counter(output)
    total = _summed(terms[0], later)
    for term in terms[1:]:
        later -= Counter(term[1])
        total = _product(total, _summed(term, [*later, *total[1]]), later)
    return total[0].transpose([total[1].index(label) for label in output])


def _parsed(equation: str, operands: Sequence[Array]) -> tuple[list[Labels], Labels]:
    error, text = operands[0].builder.source.error, equation.replace(" ", "")
    left, arrow, right = text.partition("->")
    written = left.split(",")
    if len(written) != len(operands) or not all(re.fullmatch(_TERM, t) for t in (*written, right)):
        raise error(f"cannot apply the equation {equation!r} to {len(operands)} operands")

    def spelled_out(term: str, unnamed: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(str(-i) for i in range(unnamed if dots else 0, 0, -1)), *after]

    counts = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, written)]
    inputs = list(map(spelled_out, written, counts))
    if any(len(labels) != x.ndim for x, labels in zip(operands, inputs)):
        raise error(f"has operands whose ranks do not fit the equation {equation!r}")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = spelled_out(right, max(counts))
    if len(set(output)) < len(output) or any(c.isalpha() and c not in left for c in right):
        raise error(f"has a result in {equation!r} with a label that is new, or repeated")
    return inputs, output


def _diagonal(x: Array, labels: Labels) -> Term:
    """With each label only once."""
    for label in dict.fromkeys(labels):
        axes = [axis for axis, other in enumerate(labels) if other == label]
        if len(axes) > 1:
            others = [axis for axis in range(x.ndim) if axis not in axes]
            x, labels = x.transpose(axes + others), [label, *(labels[axis] for axis in others)]
            x = x.with_shape([*x.shape[:1] * len(axes), *x.shape[len(axes) :]], "repeated sizes")
            x = pick(x, dict.fromkeys(range(len(axes)), x.builder.iota(x.shape[:1])))
    return x, labels


def _stretched(term: Term, sizes: dict[str, Size]) -> Term:
    x, labels = term
    pairs = list(zip(labels, x.shape))
    x = x.with_shape([sizes[label] if label.isalpha() and n != 1 else n for label, n in pairs])
    return x.broadcast_to([sizes[label] for label in labels]), labels


def _summed(term: Term, needed: Collection[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    if axes:
        x = x.widened().sum(axes).astype(x.element)
    return x, [label for label in labels if label in needed]


def _product(left: Term, right: Term, needed: Collection[str]) -> Term:
    (a, ours), (b, theirs) = left, right
    shared = [label for label in ours if label in theirs]
    batch, summed = ([c for c in shared if (c in needed) == is_kept] for is_kept in (True, False))
    labels = batch + [label for label in ours + theirs if label not in shared]
    sizes = dict(zip(ours + theirs, a.shape + b.shape))
    numbers = DotDimensions(
        *(tuple(map(own.index, group)) for group in (batch, summed) for own in (ours, theirs))
    )
    shape = [sizes[label] for label in labels]
    return a.builder.make("dot_general", [a, b], shape, dot_dimension_numbers=numbers), labels
