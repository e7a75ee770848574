"""Rescaling in its short and its general form, against the definition in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from insitu import ir
from insitu.importers.arrays.evaluating import evaluated, new_function
from insitu.importers.arrays.folding import Folding
from insitu.importers.layers.fixed_point import WORD, Factor, rescale

HALF = Fraction(1, 2)


def defined(x, multiplier, shift):
    high = math.floor(Fraction(x * multiplier << max(shift, 0), 1 << 31) + HALF)
    size = math.floor(Fraction(abs(high), 1 << max(-shift, 0)) + HALF)
    return -size if high < 0 else size


@pytest.mark.parametrize("limits", [WORD, (-128, 127), (-7, 127)])
@pytest.mark.parametrize(
    ("most", "reals"),
    [
        (300, [0.5, 0.25, 0.125]),  # Many halves.
        (300, [3.7, 0.75, 0.3, 2**-4, 1e-7, 0]),
        (2**29 - 1, [0.999, 1.5 * 2**-23, 1.7 * 2**-28]),
        (2**31 - 1, [0.9, 2**-25, 1.9 * 2**-32]),
    ],
)
def test_rescale(most, reals, limits):
    random, factor = np.random.default_rng(0), Factor.of(reals)
    column = [*random.integers(-most, most, 60), *range(-20, 20), -most, most]
    x = np.repeat(np.array(column)[:, None], len(reals), 1)
    found = rescale(Folding(new_function()).constant(x, ir.I32), factor, -7, limits, (-most, most))
    exact = np.frompyfunc(defined, 3, 1)(*(each.astype(object) for each in (x, *factor)))
    assert np.array_equal(evaluated(found.value), np.clip(exact.astype(int) - 7, *limits))
