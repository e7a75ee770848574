"""`rng_bit_generator`: the counter-based generators Philox 4x32-10 and Threefry 2x32-20.

The state is a 64-bit key, and then a counter. Each count gives a block of 32-bit words. A result
of 64 bits takes two words, and any other takes one. They are laid out as XLA lays them out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ir
from ...ir import Builder, IntegerType, Value
from .arithmetic import FUNCTIONS
from .conversion import Site, rule
from .emitting import compute, element_at, empty, loop_index, reshape, with_element
from .scalars import Scalar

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


def _around_paired_axis(shape: Sequence[int]) -> list[int]:
    """Threefry's two words are neighbours along the first even axis, or else the longest one.

    Gives the number of elements before that axis, along it, and after it.
    """
    if not shape:
        return [1, 1, 1]
    axis = shape.index(next((size for size in shape if size % 2 == 0), max(shape)))
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


@rule("rng_bit_generator")
def _random_bits(site: Site) -> list[Value]:
    builder, (state,), type = site.builder, site.operands, site.op.results[1].type
    site.op.require(type.element is not ir.INDEX, "is not supported on 'index'")
    is_threefry = site.props["rng_algorithm"] == "THREE_FRY"
    generate, block_words = (_threefry, 2) if is_threefry else (_philox, 4)
    width, count = ir.bit_width(type.element), type.element_count
    per_block = block_words // 2 if width == 64 else block_words
    # A block fills neighbours along the middle axis, at whose end the rest of it is dropped.
    is_paired = is_threefry and per_block > 1
    sizes = _around_paired_axis(type.static_shape) if is_paired else [1, count, 1]
    blocks = -(-sizes[1] // per_block)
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
        flat = loop_index(inner, 0).to(_WORD if count < 1 << 31 else _DOUBLE_WORD)
        index = flat / sizes[2]
        if sizes[0] > 1 and (dropped := -sizes[1] % per_block):
            index += index / sizes[1] * dropped
        block = (index / per_block * sizes[2] + flat % sizes[2]).to(_DOUBLE_WORD)
        key = _words(Scalar(inner, parts[0], _DOUBLE_WORD))
        choices = generate(key, _words(*advanced(inner, block)))
        if width == 64:
            wide = [word.to(_DOUBLE_WORD) for word in choices]
            choices = [low | high << 32 for low, high in zip(wide[::2], wide[1::2])]
        chosen = choices[0]
        for position, choice in enumerate(choices[1:], 1):
            chosen = (index % per_block).equals(position).select(choice, chosen)
        return chosen.to(IntegerType(width)).bitcast(type.element).value

    if not count:
        return [state, empty(builder, type.static_shape, type.element)]
    bits = reshape(builder, compute(builder, [count], type.element, [], element), type.static_shape)
    for position, part in zip(range(1, length), advanced(builder, sizes[0] * blocks * sizes[2])):
        state = with_element(builder, state, [position], part.value)
    return [state, bits]
