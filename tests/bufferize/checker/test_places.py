"""What is said of places with constant bounds is compared with their sets of elements."""

import itertools
import random

import numpy as np

from insitu.analysis.indices import Linear
from insitu.bufferize.checker import places
from insitu.bufferize.checker.places import Place, Range
from insitu.ir import INDEX, Value

ROOT = Value(INDEX, None)
ELEMENTS = np.arange(36).reshape(6, 6)


def forms(numbers):
    return [Linear(number) for number in numbers]


WHOLE = Place(ROOT, (places.whole_box(forms(ELEMENTS.shape)),))


def random_place(rng):
    place, elements = WHOLE, ELEMENTS
    for _ in range(rng.randint(0, 3)):
        if rng.random() < 0.25:
            elements = elements.reshape(rng.choice([(-1,), elements.shape[::-1], (1, -1)]))
            place = places.reshaped(place, forms(elements.shape))
            continue
        slices = []
        for extent in elements.shape:
            start = rng.choice((0, rng.randrange(extent)))
            slices.append(range(start, rng.randint(start + 1, extent), rng.choice((1, 1, 2))))
        elements = elements[np.ix_(*slices)]
        place = places.sliced(place, [Range(*forms((s.start, len(s), s.step))) for s in slices])
    return place, elements


def elements_of(place):
    """Ranges that an axis keeps from earlier views restrict it too."""
    elements = ELEMENTS
    for box in place.boxes:
        elements = elements.reshape([size.constant for size in box.extents])
        chosen = [set.intersection(*map(indices, axis)) for axis in box.axes]
        elements = elements[np.ix_(*(np.array(sorted(each), int) for each in chosen))]
    return set(elements.flat)


def indices(part):
    offset, size, stride = (form.constant for form in part)
    return set(range(offset, offset + size * stride, stride))


def test_every_answer_is_on_the_safe_side():
    rng = random.Random(0)
    samples = [random_place(rng) for _ in range(70)]
    for (left, ours), (right, theirs) in itertools.product(samples, repeat=2):
        a, b = set(ours.flat), set(theirs.flat)
        assert elements_of(left) == a
        assert places.overlap(left, right) or not a & b
        assert not places.covers(left, right) or a >= b
        assert not places.same(left, right) or list(ours.flat) == list(theirs.flat)
        assert set().union(*map(elements_of, places.without(left, right))) >= a - b
        if both := places.joined(left, right):
            assert elements_of(both) >= a | b


def test_symbolic_neighbours_are_apart():
    start = Linear(0, {Value(INDEX, None): 1})
    rows = [
        places.sliced(WHOLE, [Range(start + shift, Linear(2)), Range(Linear(0), Linear(6))])
        for shift in range(3)
    ]
    assert places.overlap(rows[0], rows[1])
    assert not places.overlap(rows[0], rows[2])
