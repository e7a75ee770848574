"""The long tail of ATen against eager PyTorch. Each test is one module, since exporting is slow."""

import math

import pytest
from support.pytorch import assert_same_calls, module_of, torch

import insitu

F, Dim, T, nan, inf = torch.nn.functional, torch.export.Dim, torch.tensor, math.nan, math.inf


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_open_rows(forward, *calls):
    """The first axis of each input is one open size."""
    rows = {0: Dim("rows", min=2, max=64)}
    return assert_same_calls(module_of(forward), *calls, dynamic_shapes=((rows,) * len(calls[0]),))


def test_elementwise_at_the_edges():
    def forward(x, y):
        unary = "sign signbit frac frexp round trunc log10 digamma erfinv i0 angle isinf"
        binary = "floor_divide remainder fmod fmax copysign hypot nextafter logical_xor"
        special = "ndtri erfcx i1e spherical_bessel_j0 bessel_j1 bessel_y0 modified_bessel_k1"
        return (
            [getattr(torch, name)(x) for name in unary.split()],
            [getattr(torch, name)(x[:, None], y) for name in binary.split()],
            [getattr(torch.special, name)(x) for name in special.split()],
            torch.igammac(x[:, None].abs(), y),
            torch.polygamma(2, x),
            torch.special.legendre_polynomial_p(x[1:], 3),
            x.round(decimals=1),
            x.half() // 0.3,
            x.view(torch.int16),
            x[3:].byte(),
            F.celu(x, 2.0),
        )

    x = T([nan, inf, -inf, 0.0, -0.0, 1e-40, 1e-5, 0.7, 1.0, 2.5, -8.4, 30.0])
    assert_same_calls(module_of(forward), (x, T([nan, inf, 0.0, 0.1, -3.0, 28.0])))


def test_integers():
    def forward(x, y):
        return (
            (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x.gcd(y), x.lcm(y)),
            (x << y, x >> y, ~x ^ 5, x.to(torch.uint8) // 7, x.int().cumsum(0), (x > 0).max(0)),
            (x.bool().sort(), x.float().ldexp(y), x.to(torch.int8).view(torch.uint8)),
            torch.linspace(4.3, -3, 50, dtype=torch.int64),
            torch.logspace(0, 3, 4, dtype=torch.int64),
        )

    x = T([2**53 + 1, -7, 7, 0, -(2**40)])
    fast = assert_same_calls(module_of(forward), (x, T([3, 2, -2, 70, 12])))
    with pytest.raises(insitu.InsituError, match="divides an integer by zero"):
        fast(x, x)


def test_rolls():
    def forward(x):
        by_a_size = x.roll(x.shape[0], 2)
        return x.roll((-4, 7, 5), (1, -1, 0)), x.roll(3, 1), x.roll(-2), x[0].roll(5), by_a_size

    with_open_rows(forward, (torch.randn(4, 3, 5),), (torch.randn(7, 3, 5),))


def test_reductions_and_sorting_with_open_sizes():
    def forward(x):
        return (
            (x.max(0), x.argmin(), x.amin(1), x.prod(0), (x > 0).all(0), x.norm(3, 0)),
            (torch.std_mean(x, 0), x.cumsum(0), x.cummax(0), x.logcumsumexp(0), x.median(0)),
            (x.nanmedian(), x.sort(dim=0, descending=True, stable=True), x.topk(2, 0).values),
            (x.kthvalue(2, 0).values, x.nan_to_num().mode(1), torch.cdist(x, x, 1)),
            (torch.searchsorted(x[:, 0].sort().values, x), x.histc(4, -1, 2)),
        )

    x = torch.randn(7, 3).round()
    x[2, 1], x[4, 2] = nan, inf
    with_open_rows(forward, (torch.randn(5, 3),), (x,))


def test_scatters_with_open_sizes():
    def forward(x, at):
        wide = at[:, None].expand(-1, 2)
        return (
            (x.scatter(0, wide, 2.0), x.scatter_add(-2, wide, x), x.index_add(0, at, x, alpha=2)),
            [x.scatter_reduce(0, wide, x, how, include_self=False) for how in ("mean", "amax")],
            (x.index_fill(0, -at, 3), x.take(-at), x.put(at, x[:, 0], accumulate=True)),
            (x.masked_scatter(x > 0, x * 2), x.unfold(0, 2, 1), x.flatten().as_strided([2], [3])),
            F.embedding_bag(at, x, T([0, 1, 1]), mode="max"),
        )

    x = torch.randn(4, 3)
    fast = with_open_rows(forward, (x, T([1, 3, 1, 0])), (torch.randn(3, 3), T([2, 2, 0])))
    for bad in (4, -1, 2**40):
        with pytest.raises(insitu.InsituError, match="out of bounds"):
            fast(x, T([0, 1, bad, 2]))


def test_sizes_that_depend_on_data():
    def forward(x, counts):
        return (
            (x[x > 0], x[:, x[0] > 0], x.relu().nonzero(), x.masked_select(x > 1)),
            x.index_put((x > 0,), x[x > 0] * 2),
            x.unique(return_inverse=True, return_counts=True),
            x.unique_consecutive(dim=0, return_counts=True),
            (x.repeat_interleave(counts, 0), counts.bincount()),
        )

    calls = (torch.randn(3, 4).round(), T([2, 0, 3])), (-torch.ones(3, 4), T([0, 0, 0]))
    assert_same_calls(module_of(forward), *calls)


def test_strided_views():
    def forward(x):
        written = x.t() * 2
        written.diagonal(1).add_(1)
        return written, written.as_strided((2, 2), (1, 3), 1), x.clone().fill_diagonal_(5.0)

    assert_same_calls(module_of(forward), (torch.randn(3, 4),))
    gaps = module_of(lambda x: (x + 1)[:, ::2].as_strided([3], [1]))
    with pytest.raises(insitu.CompileError, match="without gaps"):
        insitu.from_torch(gaps, torch.ones(3, 4))


def test_grid_sample_and_margin_losses():
    def forward(x, grid, at):
        ways = ("bilinear", "reflection", False), ("nearest", "border", True)
        ways += ("bicubic", "reflection", True), ("bilinear", "zeros", False)
        scores = x[0, 0].log()
        losses = F.multi_margin_loss(scores, at[:, 0]), F.multilabel_margin_loss(scores, at)
        return [F.grid_sample(x, grid, *way) for way in ways], losses

    inputs = torch.randn(1, 2, 3, 4), torch.randn(1, 3, 2, 2) * 2, T([[1, 2, -1, 0]] * 3)
    assert_same_calls(module_of(forward), inputs)


def test_complex_numbers_and_transforms():
    def forward(x):
        z = torch.fft.rfft2(x, norm="ortho")
        return z.conj() * z.angle(), z.conj().imag, torch.fft.irfft(z, 7), torch.fft.ifft(x)

    x = torch.randn(2, 3, 6)
    fast = with_open_rows(forward, (x,), (torch.randn(3, 3, 6),))
    with pytest.raises(insitu.InsituError, match="not defined for an infinity"):
        fast(x / 0)


def test_linear_algebra():
    def forward(a, b):
        linalg, positive = torch.linalg, a @ a.mT
        return (
            (linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.slogdet(a)),
            (b.cholesky_solve(linalg.cholesky(positive)), linalg.eigvalsh(positive)),
            (linalg.lu(b), linalg.qr(b, "complete"), linalg.pinv(b), linalg.matrix_exp(a)),
        )

    a, b = torch.randn(2, 3, 3) + 3 * torch.eye(3), torch.randn(2, 3, 2)
    fast = assert_same_calls(module_of(forward), (a, b))
    with pytest.raises(insitu.InsituError, match="singular"):
        fast(a * 0, b)


def test_a_determinant_of_an_infinity_is_not_guessed():
    fast = insitu.from_torch(module_of(torch.linalg.det), a := torch.randn(3, 3))
    torch.testing.assert_close(fast(a), torch.linalg.det(a))
    a[1, 1] = inf
    with pytest.raises(insitu.ExecutionError, match="without NaN or infinities"):
        fast(a)
