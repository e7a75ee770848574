import operator
import random

import pytest
from support.single_ops import mlir_opt

from insitu.ir import AffineMap
from insitu.ir.affine import constant, dim, simplified, symbol
from insitu.syntax import parse_attribute, parse_module, print_module

d0, d1, d2 = map(dim, range(3))
INPUTS = {"d0": -7, "d1": 12, "s0": 5}
OPERATIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: -(-a // b),
}


def random_expression(rng, depth):
    """Its text, and its value at INPUTS."""
    if depth == 0:
        return rng.choice([*INPUTS.items(), ("6", 6), ("-4", -4)])
    word, (left, x) = rng.choice(list(OPERATIONS)), random_expression(rng, depth - 1)
    if word in "+-":
        right, y = random_expression(rng, rng.randrange(depth))
    else:
        right, y = rng.choice([("1", 1), ("2", 2), ("4", 4), ("6", 6), ("s0", 5)])
    return f"({left} {word} {right})", OPERATIONS[word](x, y)


def random_maps():
    rng = random.Random(0)
    cases = [random_expression(rng, rng.randint(1, 4)) for _ in range(1000)]
    return [(f"affine_map<(d0, d1)[s0] -> ({text})>", value) for text, value in cases]


def test_folding_and_printing_keep_the_value():
    inputs = list(INPUTS.values())
    for text, value in random_maps():
        map = parse_attribute(text)
        assert map.evaluate(inputs) == parse_attribute(str(map)).evaluate(inputs) == [value], text
        assert simplified(map.results[0]).evaluate(inputs, inputs[2:]) == value, text


def test_folding_is_that_of_mlir():
    text = f"module attributes {{my.maps = [{', '.join(text for text, _ in random_maps())}]}} {{}}"
    (expected,) = mlir_opt([text], "--allow-unregistered-dialect")
    assert print_module(parse_module(text)).splitlines() == expected.splitlines()


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (symbol(0) + d1 * 2 + 3 + d0 - d1, "d0 + d1 + s0 + 3"),
        ((d0 + d1 - d0) // 2 - d1 // 2, "0"),
        ((d0 * 2 + d1 + d0 * 2) % 4, "d1 mod 4"),
    ],
)
def test_like_terms_are_collected(expr, text):
    assert str(simplified(expr)) == text


def test_known_divisor():
    assert [e.known_divisor() for e in (d0 * 6 + 4, (d0 * 8) % 12, d0 + 2, constant(-9))] == [
        2,
        4,
        1,
        9,
    ]


def test_permutations():
    rotation = AffineMap.projection(3, [1, 2, 0])
    assert rotation.is_permutation
    assert rotation.compose(rotation.inverse()).is_identity
    assert AffineMap(3, 0, [d2, d0]).positions == (2, 0)
    assert AffineMap(2, 0, [d0, d0]).positions is None
    assert AffineMap(2, 0, [d0 + d1]).inverse() is None


def test_composition_keeps_both_maps_symbols():
    outer, inner = AffineMap(1, 1, [d0 * 2 + symbol(0)]), AffineMap(1, 1, [d0 - symbol(0)])
    assert outer.compose(inner).evaluate([10, 1, 3]) == [15]
