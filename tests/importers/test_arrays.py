"""The array builder, against NumPy."""

import numpy as np
import pytest
from support.arrays import text_of

import insitu
from insitu import ir
from insitu.importers import arrays as xp

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 5, 6)).astype(np.float32)
BOTH = pytest.mark.parametrize("dynamic", [(), (0, 1)], ids=["static", "dynamic"])


def check(function, inputs, dynamic, expected=None):
    found = insitu.compile(text_of(lambda *xs: function(xp, *xs), inputs, dynamic))(*inputs)
    for ours, theirs in zip(found, expected or function(np, *inputs), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@BOTH
def test_operators(dynamic):
    def f(m, x, i, row):
        floats = [2 - x * row, x / i, 1 / x, abs(x) ** 0.5, x // 0.3, x % -0.7, m.maximum(x, 0)]
        integers = [i // 3, i % -3, (i << 2 | 1) >> 1, ~i ^ 5, i + x.shape[0]]
        return [*floats, *integers, m.where((x > 0) & (i != 2), x, -1), m.tril(x, 1), m.triu(i)]

    check(f, [X, RNG.choice([-7, -3, 2, 5], X.shape).astype(np.int32), X[0, :1]], dynamic)


KEYS = [
    *np.s_[1, -1, 1:, :-1, 2:100, -100:2, 3:1, 9:, ::2, ::-1, ::-3, 2::-2, :0:-1, 1:3:-2, None],
    *(np.s_[..., 2], np.s_[1, 2, 3], np.s_[:, None, -2, 1::2], np.s_[1:3, ::-2, None]),
]


@BOTH
@pytest.mark.parametrize("x", [X, RNG.integers(0, 128, X.shape, np.uint8)], ids=["f32", "ui8"])
def test_indexing(x, dynamic):
    def updated(key):
        copy = x.copy()
        copy[key] = x[key] * 2
        return copy

    def f(_, x):
        return [x[key] for key in KEYS] + [x.updated(key, x[key] * 2) for key in KEYS]

    check(f, [x], dynamic, [x[key] for key in KEYS] + list(map(updated, KEYS)))


@BOTH
def test_shapes_and_reductions(dynamic):
    def f(m, x, at):
        shapes = [x.reshape([x.shape[0], -1]), x.reshape([-1, 3]), x.transpose([2, 0, 1]), x.mT]
        joined = [m.concatenate([x, x[:, :2]], 1), m.stack([x, -x], -1)]
        padded = m.pad(x, [(1, 0), (0, x.shape[0]), (2, 1)])
        reduced = [x.sum(), x.max(1, keepdims=True), x.mean((0, 2)), x.prod(-1), (x > -1).all(0)]
        products = [x @ x.mT, x @ x[0].mT, x @ x[0, 0], x[0, :, 0] @ x, x[0].mT @ x]
        taken = [m.take(x, at[0], 1), m.take_along_axis(x, at, 1), m.argmax(x, 1), m.argmin(x, -1)]
        return [*shapes, *joined, padded, *reduced, *products, *taken]

    check(f, [X, RNG.integers(0, 5, (4, 3, 1), np.int32)], dynamic)


@BOTH
def test_control_flow(dynamic):
    def f(_, x):
        def add_row(i, x):
            return x.updated(i, x[i] + x[i - 1])

        def halve(state):
            return state[0] / 2, state[1] + 1

        start = x, x.builder.array(0, ir.I32)
        return [
            xp.fori(1, x.shape[0], add_row, x),
            *xp.while_loop(lambda state: abs(state[0]).max() > 0.5, halve, start),
            xp.cond(x[0, 0, 0] > 0, lambda: x[:2], lambda: x),
            x[x.builder.array(99, ir.I32)] + x.builder.constant(X[0, 0]),
            x.builder.eye(x.shape[0], 3, ir.F32),
        ]

    expected = [X.cumsum(0), X / 8, 3, X[:2], X[3] + X[0, 0], np.eye(4, 3)]
    check(f, [X], dynamic, expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + x.mT, "cannot broadcast the shapes"),
        (lambda x: x @ x, "inner sizes that differ: 6 and 5"),
        (lambda x: x[4], "element 4 of an axis of size 4"),
        (lambda x: x.sum(3), "distinct axes"),
        (lambda x: x.reshape([7, -1]), "numbers of elements"),
    ],
)
def test_what_does_not_fit_is_refused(function, message):
    with pytest.raises(insitu.InsituError, match=message):
        text_of(function, [X])


def test_a_slice_is_updated_where_it_lies():
    def scale_rows(x, y):
        return xp.fori(0, 8, lambda i, x: x.updated(i, x[i] * 2 + y), x)

    x, y = np.ones((8, 1000), np.float32), np.arange(1000, dtype=np.float32)
    program = insitu.compile(text_of(scale_rows, [x, y], (1,)), donate=0, check=True)
    np.testing.assert_array_equal(program(x.copy(), y)[0], x * 2 + y)
    assert not program.report.copies
