"""The rule for a `vector.contract`, which `lowering/vectors/dots.py` has found instructions for."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...dialects import vector
from ...dialects.arm_sme import LOCALLY_STREAMING, STREAMING
from ...ir import Operation, Type, Value, bit_width
from ...lowering.vectors.dots import dot_instruction, tiles_of
from ...lowering.vectors.moves import Numbers, numbered
from ...targets.instructions import Dot, Match
from .combine import combine
from .function import Function, rule
from .lanes import numbering, origins, part, rearrange, reinterpreted, splat, unwidened
from .reductions import as_llvm_float
from .values import Held, Reg, Scalable, constant, element_of

_Call = Callable[[Function, Dot, Reg, Reg, Reg], Reg]  # The sums, and then the factors.


@rule("vector.contract")
def _contract(fn: Function, op: Operation) -> Held:
    (*factors, acc), match = op.operands, dot_instruction(op, fn.target)
    assert match is not None
    dot, sizes = match.dot, [size for size, _ in vector.contraction_space(op)]
    *axes, kept = (map.positions for map in op.props["indexing_maps"])
    terms = [_terms(factor, own, kept, sizes, dot.ways) for factor, own in zip(factors, axes)]
    sides = list(zip(factors, terms))[:: -1 if match.is_swapped else 1]
    rows, types = fn.rows(acc), (dot.left, dot.right)
    if isinstance(lanes := rows[0].lanes, Scalable):
        words = [_scalable(fn, *side, type, lanes) for side, type in zip(sides, types)]
        return [_sum_scalable(fn, match, *each) for each in zip(rows, *words)]

    tiles = tiles_of(op, match)
    picks = [tiles] * 2 if dot.rows == 1 else [tiles[:, :: dot.columns], tiles[:, : dot.columns]]
    operands = [
        _registers(fn, factor, numbers.reshape(-1, *numbers.shape[-2:])[pick], type)
        for (factor, numbers), pick, type in zip(sides, picks, types)
    ]
    streams = any({STREAMING, LOCALLY_STREAMING} & outer.attrs.keys() for outer in op.ancestors())
    call = _without_neon if streams and fn.target.has("sme") else _call
    # Row by row, which is the order that needs the fewest registers. LLVM mostly keeps it.
    sums, count = zip(rearrange(fn, rows, tiles), *operands), -(-lanes // dot.columns)
    results = []
    for block in tiles.reshape(-1, count * dot.lanes):
        totals = [_sum(fn, match, call, *each) for each in itertools.islice(sums, count)]
        results += rearrange(fn, totals, np.unique(block, return_index=True)[1].reshape(-1, lanes))
    return results


def _terms(
    factor: Value, axes: Sequence[int], kept: Sequence[int], sizes: Sequence[int], ways: int
) -> Numbers:
    """For each sum, step and way, a lane of the factor. -1 stands for a zero that fills a step."""
    order = [*kept, *(i for i in range(len(sizes)) if i not in kept)]
    numbers = numbering(factor.type).transpose([axes.index(i) for i in order if i in axes])
    numbers = numbers.reshape([sizes[i] if i in axes else 1 for i in order])
    shape = [sizes[i] for i in kept]
    numbers = np.broadcast_to(numbers, [sizes[i] for i in order]).reshape(*shape, -1)
    zeros = np.full([*shape, -numbers.shape[-1] % ways], -1)
    return np.concatenate([numbers, zeros], -1).reshape(*shape, -1, ways)


def _registers(fn: Function, factor: Value, numbers: Numbers, type: Type) -> Iterator[list[Reg]]:
    """For each tile of sums, an operand for each step. `numbers` is [tile, sum, step, way]."""
    rows, is_signed = unwidened(fn, fn.rows(factor))
    _, count, steps, ways = numbers.shape
    lines = list(map(tuple, numbers.transpose(0, 2, 1, 3).reshape(-1, count * ways).tolist()))
    distinct = list(dict.fromkeys(lines))
    sources = [*rows, constant(rows[0].element, 0, 0)]
    wholes = dict(zip(distinct, rearrange(fn, sources, np.array(distinct))))

    @functools.cache
    def operand(line: tuple[int, ...]) -> Reg:
        row = wholes[line]
        bits = row.bits * ways
        if line == line[:ways] * count and bits in (16, 32, 64):  # One load broadcasts them all.
            present = part(fn, row, 0, ways - line[:ways].count(-1))
            (source, first), lanes = origins(present)[0], list(origins(present))
            if source.fetch and lanes == [(source, first + i) for i in range(len(lanes))]:
                present = source.fetch(first, len(lanes))
            word = reinterpreted(fn, present, f"i{row.bits * present.lanes}", 0)
            row = reinterpreted(fn, splat(fn, fn.resize(word, bits, False), count), *row.kind)
        return as_llvm_float(fn, fn.resize(row, bit_width(type), is_signed), type)

    for start in range(0, len(lines), steps):
        yield list(map(operand, lines[start : start + steps]))


def _sum(
    fn: Function, match: Match, call: _Call, acc: Reg, left: Sequence[Reg], right: Sequence[Reg]
) -> Reg:
    dot, pairs = match.dot, list(zip(left, right))
    is_widened = acc.element != element_of(dot.total)
    total = constant(element_of(dot.total), acc.lanes, 0) if is_widened else acc
    for start in range(0, len(pairs), match.run):
        if dot.widening:
            total = _widened_pairs(fn, dot, total, pairs[start : start + match.run])
        else:
            total = call(fn, dot, total, *pairs[start])
    return fn.binary("add", acc, fn.resize(total, acc.bits, True)) if is_widened else total


def _widened_pairs(fn: Function, dot: Dot, total: Reg, pairs: Sequence[tuple[Reg, Reg]]) -> Reg:
    halves = [fn.call("i16", 2 * dot.lanes, f"llvm.{dot.intrinsic}", *pair) for pair in pairs]
    narrow = functools.reduce(functools.partial(fn.binary, "add"), halves)
    wide = fn.call(*total.kind, f"llvm.{dot.widening}", narrow, narrow.like(1))
    return fn.binary("add", total, wide)


def _call(fn: Function, dot: Dot, total: Reg, left: Reg, right: Reg) -> Reg:
    if dot.is_scalable and not isinstance(total.lanes, Scalable):  # In the first 128 bits.
        wide = _call(fn, dot, *(_in_scalable(fn, reg) for reg in (total, left, right)))
        return fn.call(*total.kind, "llvm.vector.extract", wide, "i64 0")
    if dot.accumulates:
        return fn.intrinsic(dot.intrinsic, total, left, right)
    products = fn.call(*total.kind, f"llvm.{dot.intrinsic}", left, right)
    return combine(fn, "add", dot.total, total, products)


def _in_scalable(fn: Function, reg: Reg) -> Reg:
    return fn.intrinsic(
        "vector.insert", Reg(reg.element, Scalable(reg.lanes), "undef"), reg, "i64 0"
    )


def _without_neon(fn: Function, dot: Dot, total: Reg, left: Reg, right: Reg) -> Reg:
    """The same sums by plain arithmetic, for streaming mode."""
    sums, factors = numbered([dot.lanes]), []
    picks = (sums, sums) if dot.rows == 1 else divmod(sums, dot.columns)
    for reg, type, pick in zip((left, right), (dot.left, dot.right), picks):
        wide = fn.resize(reg, total.bits, getattr(type, "signedness", "") != "u")
        factors.append(rearrange(fn, [wide], pick * dot.ways + numbered([dot.ways, 1])))
    for pair in zip(*factors):
        total = fn.binary("add", total, fn.binary("mul", *pair))
    return total


def _scalable(
    fn: Function, factor: Value, numbers: Numbers, type: Type, lanes: Scalable
) -> list[list[Reg]]:
    """For each row of sums, a register for each step, whose lanes hold the ways as fields."""
    rows, is_signed = unwidened(fn, fn.rows(factor))
    sources, (steps, ways) = [*rows, constant(rows[0].element, 0, 0)], numbers.shape[-2:]
    bits = bit_width(type)

    @functools.cache
    def words(lines: tuple[tuple[int, ...], ...]) -> Reg:
        if all(len(set(line)) == 1 for line in lines):
            (word,) = rearrange(fn, sources, np.array(lines)[:, 0])
            word = fn.resize(word, bits, is_signed)
            return splat(fn, reinterpreted(fn, word, f"i{bits * ways}", 0), lanes)
        fields = [
            fn.resize(r, bits, is_signed) for r in rearrange(fn, sources, np.array(lines), lanes)
        ]
        fields = [fn.resize(field, bits * ways, False) for field in fields]
        shifted = [fn.binary("shl", field, bits * way) for way, field in enumerate(fields)]
        return functools.reduce(functools.partial(fn.binary, "or"), shifted)

    table = numbers.reshape(-1, lanes, steps, ways).transpose(0, 2, 3, 1).tolist()
    return [[words(tuple(map(tuple, step))) for step in row] for row in table]


def _sum_scalable(
    fn: Function, match: Match, acc: Reg, left: Sequence[Reg], right: Sequence[Reg]
) -> Reg:
    """A long row is summed register by register."""
    dot, whole = match.dot, acc
    narrow, lanes = element_of(dot.left), Scalable(dot.lanes)

    @functools.cache
    def register(row: Reg, start: int) -> Reg:
        return fn.call(row.element, lanes, "llvm.vector.extract", row, f"i64 {start}")

    for start in range(0, acc.lanes, dot.lanes):
        factors = [
            [
                reinterpreted(fn, register(r, start), narrow, Scalable(lanes * dot.ways))
                for r in side
            ]
            for side in (left, right)
        ]
        total = _sum(fn, match, _call, register(acc, start), *factors)
        whole = fn.intrinsic("vector.insert", whole, total, f"i64 {start}")
    return whole
