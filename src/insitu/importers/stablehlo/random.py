"""`rng_bit_generator`: the counter-based generators Philox 4x32-10 and Threefry 2x32-20.

The state is a 64-bit key, and then a counter. Each count gives a block of 32-bit words. A result
of 64 bits takes two words, and any other takes one. They are laid out as XLA lays them out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...dialects import affine, tensor
from ...dialects.common.slices import Index
from ...ir import Builder, IntegerType, Value
from ...ir.affine import constant, dim
from .arithmetic import FUNCTIONS
from .conversion import Site, rule
from .emitting import compute, dims, element_at, empty, loop_index, reshape, with_element
from .scalars import Scalar, index_scalar
from .shapes import listed_indices

_WORD, _DOUBLE_WORD = IntegerType(32, "u"), IntegerType(64, "u")
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _words(*doubles: Scalar) -> list[Scalar]:
    return [half.to(_WORD) for double in doubles for half in (double, double >> 32)]


def _philox(key: list[Scalar], block: list[Scalar]) -> list[Scalar]:
    for _ in range(10):
        first, third = block[0].like(0xD2511F53), block[2].like(0xCD9E8D57)
        block = [
            FUNCTIONS["mulhi"](block[2], third) ^ block[1] ^ key[0],
            block[2] * third,
            FUNCTIONS["mulhi"](block[0], first) ^ block[3] ^ key[1],
            block[0] * first,
        ]
        key = [key[0] + 0x9E3779B9, key[1] + 0xBB67AE85]
    return block


def _threefry(key: list[Scalar], block: list[Scalar]) -> list[Scalar]:
    key = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    x, y = block[0] + key[0], block[1] + key[1]
    for group in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[1 - group % 2]:
            x += y
            y = (y << rotation | y >> 32 - rotation) ^ x
        x, y = x + key[group % 3], y + key[(group + 1) % 3] + group
    return [x, y]


def _product(builder: Builder, sizes: Sequence[Index]) -> Index:
    return affine.apply(builder, math.prod(dims(range(len(sizes))), start=constant(1)), sizes)


def _around_paired_axis(builder: Builder, shape: Sequence[Index]) -> list[Index]:
    """Threefry's two words are neighbours along the first even axis, or else the longest one.

    Gives the number of elements before that axis, along it, and after it.
    """

    def around(axis: int) -> list[Index]:
        return [_product(builder, shape[:axis]), shape[axis], _product(builder, shape[axis + 1 :])]

    if not shape:
        return [1, 1, 1]
    if len(fixed := [size for size in shape if isinstance(size, int)]) == len(shape):
        return around(fixed.index(next((size for size in fixed if size % 2 == 0), max(fixed))))
    best = [index_scalar(builder, n) for n in around(0)]
    for axis in range(1, len(shape)):
        other = [index_scalar(builder, n) for n in around(axis)]
        is_better = (best[1] & 1).equals(1) & ((other[1] & 1).equals(0) | (other[1] > best[1]))
        best = list(map(is_better.select, other, best))
    return [size.value for size in best]


@rule("dynamic_rng_bit_generator", dynamic=True)
@rule("rng_bit_generator")
def _random_bits(site: Site) -> list[Value]:
    builder, (state, *_), type = site.builder, site.operands, site.op.results[1].type
    site.op.require(type.element is not ir.INDEX, "is not supported on 'index'")
    shape: Sequence[Index] = (
        type.static_shape
        if type.is_static
        else [
            size if fixed is None else fixed
            for fixed, size in zip(type.shape, listed_indices(site, 1))
        ]
    )
    is_threefry = site.props["rng_algorithm"] == "THREE_FRY"
    generate, block_words = (_threefry, 2) if is_threefry else (_philox, 4)
    width, count = ir.bit_width(type.element), _product(builder, shape)
    per_block = block_words // 2 if width == 64 else block_words
    # A block fills neighbours along the middle axis, at whose end the rest of it is dropped.
    is_paired = is_threefry and per_block > 1
    sizes = _around_paired_axis(builder, shape) if is_paired else [1, count, 1]
    blocks = affine.apply(
        builder, dim(0) * ((dim(1) + (per_block - 1)) // per_block) * dim(2), sizes
    )
    dropped = affine.apply(builder, -dim(0) % per_block, sizes[1:2])
    counter = _WORD if isinstance(count, int) and count < 1 << 31 else _DOUBLE_WORD

    def number(inner: Builder, size: Index, type: ir.Type = counter) -> Scalar | int:
        return size if isinstance(size, int) else Scalar(inner, size).to(type)

    # In a state of two, the key is also the high half of the counter.
    length = state.type.element_count
    site.op.require(length == 2 or not is_threefry, "needs a state of two integers for THREE_FRY")
    parts = [element_at(builder, state, [position % length]) for position in range(3)]

    def advanced(inner: Builder, count: Scalar | int) -> list[Scalar]:
        low, high = (Scalar(inner, part, _DOUBLE_WORD) for part in parts[1:])
        total = low + count
        return [total, high + (total < low).to(_DOUBLE_WORD)]

    def element(inner: Builder, _: list[Value]) -> Value:
        # One flat loop fills its vectors whatever the shape, and words divide faster than doubles.
        flat, along, after = (
            loop_index(inner, 0).to(counter),
            *(number(inner, n) for n in sizes[1:]),
        )
        index = flat / after
        if sizes[0] != 1 and dropped != 0:
            index += index / along * number(inner, dropped)
        block = (index / per_block * after + flat % after).to(_DOUBLE_WORD)
        key = _words(Scalar(inner, parts[0], _DOUBLE_WORD))
        choices = generate(key, _words(*advanced(inner, block)))
        if width == 64:
            wide = [word.to(_DOUBLE_WORD) for word in choices]
            choices = [low | high << 32 for low, high in zip(wide[::2], wide[1::2])]
        chosen = choices[0]
        for position, choice in enumerate(choices[1:], 1):
            chosen = (index % per_block).equals(position).select(choice, chosen)
        return chosen.to(IntegerType(width)).bitcast(type.element).value

    if count == 0:
        return [state, empty(builder, shape, type.element)]
    bits = compute(builder, [count], type.element, [], element)
    if type.is_static:
        bits = reshape(builder, bits, type.static_shape)
    elif type.rank > 1:
        bits = tensor.expand(builder, bits, (tuple(range(type.rank)),), shape)
    for position, part in zip(
        range(1, length), advanced(builder, number(builder, blocks, _DOUBLE_WORD))
    ):
        state = with_element(builder, state, [position], part.value)
    return [state, bits]
