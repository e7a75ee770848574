"""Finds the sums of outer products in a two-dimensional expression, and emits them on tiles."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ....dialects import arm_sme
from ....dialects.vector.building import interleave
from ....ir import Builder, FloatType, Type, Value, bit_width
from ....targets import Target
from . import nodes
from .lines import Lines
from .nodes import TRUE, Along, Apply, At, Coordinate, Node

_SUMS = {"arith.addf": "add", "arith.addi": "add", "arith.subf": "sub", "arith.subi": "sub"}
_PLAIN = "arm_sme.outerproduct"
_TO_LINE: tuple[list[Coordinate], ...] = ([Along(0), At(0)], [At(0), Along(0)])


class Term(NamedTuple):
    """One outer product. Each pair is for the rows and the columns, as nodes along axis 0."""

    kind: str
    factors: tuple[Node, Node]
    masks: tuple[Node, Node]
    widening: str | None  # The op that could take its factors before they are extended.


class Products:
    def __init__(self, target: Target, strict_fp: bool) -> None:
        self.target = target
        self.strict_fp = strict_fp

    def split(self, node: Node) -> tuple[Node, list[Term]]:
        """The initial value, and the terms that instructions can add to it, in order."""
        terms = []
        while found := next(self._last_terms(node), None):
            node, term = found
            terms.append(term)
        return node, terms[::-1]

    def _last_terms(self, node: Node) -> Iterator[tuple[Node, Term]]:
        if not isinstance(node, Apply):
            return
        fuses = not (self.strict_fp and isinstance(node.element, FloatType))
        operands = node.operands
        readings: list[tuple[Node, str, Node, Node]] = []
        if node.name == "math.fma":
            readings = [(operands[2], "add", _product(node), TRUE)]
        elif node.name == "arith.select":
            mask, chosen, acc = operands
            fma = chosen if isinstance(chosen, Apply) and chosen.name == "math.fma" else None
            if fma and fma.operands[2] == acc:
                readings = [(acc, "add", _product(fma), mask)]
        elif fuses and (kind := _SUMS.get(node.name)):
            orders = [operands, operands[::-1]] if kind == "add" else [operands]
            readings = [(acc, kind, addend, TRUE) for acc, addend in orders]
        for acc, kind, addend, mask in readings:
            if term := self._term(kind, addend, mask, fuses):
                yield acc, term

    def _term(self, kind: str, addend: Node, mask: Node, may_regroup: bool) -> Term | None:
        conditions = nodes.conjuncts(mask)
        if isinstance(addend, Apply) and addend.name == "arith.select":
            if not nodes.is_zero(addend.operands[2], either_sign=True):
                return None
            conditions += nodes.conjuncts(addend.operands[0])
            addend = addend.operands[1]
        if not isinstance(addend, Apply) or addend.name not in ("arith.mulf", "arith.muli"):
            return None
        left, right = addend.operands
        if 1 in nodes.varying(left) or 0 in nodes.varying(right):
            left, right = right, left
        if 1 in nodes.varying(left) or 0 in nodes.varying(right):
            return None
        if any(len(nodes.varying(condition)) > 1 for condition in conditions):
            return None
        widening = self._widening(kind, left, right) if may_regroup else None
        if not widening and not self._has(_PLAIN, addend.element):
            return None
        rows, columns = (
            nodes.remap(nodes.every([c for c in conditions if other not in nodes.varying(c)]), to)
            for other, to in zip((1, 0), _TO_LINE)
        )
        factors = nodes.remap(left, _TO_LINE[0]), nodes.remap(right, _TO_LINE[1])
        return Term(kind, factors, (rows, columns), widening)

    def _has(self, name: str, source: Type) -> bool:
        return self.target.has(arm_sme.feature_for(name, source) or "")

    def _widening(self, kind: str, left: Node, right: Node) -> str | None:
        if not isinstance(left, Apply) or not isinstance(right, Apply):
            return None
        source = left.operands[0].element
        name = arm_sme.widening_for(kind, (left.name, right.name), source, left.element)
        fits = name and source is right.operands[0].element and self._has(name, source)
        return name if fits else None

    def add(self, builder: Builder, tiles: list[Value], down: int, terms: list[Term]) -> None:
        """Update the tiles, of which there are `down` rows."""
        element, counts = tiles[0].type.element, (down, len(tiles) // down)
        for group in _groups(terms):
            name = group[0].widening
            if name is None or (len(group) == 1 and self._has(_PLAIN, element)):
                name = _PLAIN
            is_masked = any(mask != TRUE for term in group for mask in term.masks)
            sides = []
            for i, count in enumerate(counts):
                lines = partial(_operands, builder, name, count=count, element=element)
                factors = lines([term.factors[i] for term in group])
                masks = lines([term.masks[i] for term in group]) if is_masked else []
                sides.append(itertools.zip_longest(factors, masks))
            props = {"kind": group[0].kind} if name == _PLAIN else {}
            for i, ((lhs, rows), (rhs, columns)) in enumerate(itertools.product(*sides)):
                operands = [lhs, rhs, rows, columns, tiles[i]]
                tiles[i] = builder.value(name, operands, tiles[i].type, **props)


def _product(fma: Apply) -> Node:
    return nodes.apply("arith.mulf", fma.operands[:2], fma.element)


def _groups(terms: Sequence[Term]) -> Iterator[list[Term]]:
    """Runs of terms that one instruction can sum."""

    def key(term: Term) -> object:
        factor = term.factors[0]
        if not term.widening or not isinstance(factor, Apply):
            return None
        # An idle lane counts as zero, which must not meet an infinity in a lane that is not idle.
        edges = [[c for c in nodes.conjuncts(mask) if nodes.varying(c)] for mask in term.masks]
        is_float = isinstance(factor.element, FloatType)
        return term.widening, factor.operands[0].element, is_float and edges

    for _, run in itertools.groupby(terms, key):
        alike = list(run)
        ways = arm_sme.WIDENING[alike[0].widening].ways if alike[0].widening else 1
        yield from (alike[i : i + ways] for i in range(0, len(alike), ways))


def _word_of(lines: Sequence[Node], element: Type) -> Node | None:
    """The integer as wide as `element` whose bits are these factors, from the lowest up."""
    words, bits = set[Node](), bit_width(lines[0].element)
    for way, line in enumerate(lines):
        if isinstance(line, Apply) and line.name == "arith.bitcast":
            line = line.operands[0]
        if not isinstance(line, Apply) or line.name != "arith.trunci":
            return None
        (word,) = line.operands
        if way:
            shift = nodes.constant(way * bits, word.element)
            if not isinstance(word, Apply) or (word.name, word.operands[-1]) != (
                "arith.shrui",
                shift,
            ):
                return None
            word = word.operands[0]
        words.add(word)
    fills = len(lines) * bits == bit_width(element) == bit_width(word.element)
    return word if fills and len(words) == 1 else None


def _operands(
    builder: Builder, name: str, lines: list[Node], count: int, element: Type
) -> list[Value]:
    """Factors or masks, interleaved as `name` takes them, for each of `count` tiles."""
    side = arm_sme.side(element)
    if name == _PLAIN:
        return [Lines(builder, i * side, side).vector(lines[0]) for i in range(count)]
    ways = arm_sme.WIDENING[name].ways
    if lines[0].element is element:
        lines = [line.operands[0] for line in lines if isinstance(line, Apply)]
    if word := _word_of(lines, element):
        type = arm_sme.slice_of(lines[0].element)
        words = [Lines(builder, i * side, side).vector(word) for i in range(count)]
        return [builder.value("vector.bitcast", [each], type) for each in words]
    lines = lines + [nodes.constant(0, lines[0].element)] * (ways - len(lines))
    # Two tiles' worth at a time fills the registers that are interleaved.
    together, found = 2 - count % 2, list[Value]()
    for first in range(0, count, together):
        evaluator = Lines(builder, first * side, together * side)
        zipped = nodes.held(interleave(builder, [evaluator.vector(line) for line in lines]))
        found += [Lines(builder, i * side * ways, side * ways).get(zipped) for i in range(together)]
    return found
