"""Where eager's result follows from the steps of its kernels: ties, NaN and infinities."""

import math

import pytest
from support.pytorch import assert_same_calls, module_of, torch

import insitu

F, nan, inf = torch.nn.functional, math.nan, math.inf


def tied(length):
    """Rows with ever fewer ties, and a masked one. A rise and fall makes partitions uneven."""
    torch.manual_seed(length)
    x = torch.cat([torch.randint(n, (8, length)) for n in (1, 2, 5, 40, 10**6)]).float()
    x[-1, 2:], x[9, ::3], x[-2] = -inf, nan, (torch.arange(length) - length // 2).abs()
    return x


def test_ties_fall_as_in_eager():
    def forward(x):
        return (
            (x.topk(3), x.topk(150, largest=False), x[:, :9].topk(4, sorted=False), x.topk(2, 0)),
            (x.kthvalue(70), x[:, :5].kthvalue(2), x.nan_to_num().mode()),
        )

    assert_same_calls(module_of(forward), (tied(200),))


def test_ties_in_rows_of_any_length():
    module, length = module_of(lambda x: x.topk(2)), torch.export.Dim("length", min=3, max=300)
    calls = [(tied(n),) for n in (20, 3, 127, 128)]
    assert_same_calls(module, *calls, dynamic_shapes=(({1: length},),))


def test_attention_of_a_query_whose_scores_are_all_nan():
    def arguments(keys):
        q, k, v = torch.randn(1, 2, 3, 8), torch.randn(1, 2, keys, 8), torch.randn(1, 2, keys, 8)
        q[0, 0, 1, 0] = k[0, 1, 0, 0] = v[0, 0, 1, 2] = nan
        return q, k, v

    torch.manual_seed(0)
    module = module_of(lambda q, k, v: F.scaled_dot_product_attention(q, k, v))
    length = {2: torch.export.Dim("length", min=2, max=300)}
    calls = map(arguments, (20, 3, 4, 7, 8, 15, 16))
    assert_same_calls(module, *calls, dynamic_shapes=(({}, length, length),))
    assert_same_calls(module, arguments(6))


def test_attention_and_means_of_what_is_not_finite():
    def forward(q, k):
        attend = F.scaled_dot_product_attention
        return (
            (attend(q, k, k, is_causal=True), attend(q, k, k), attend(q[0], k[0], k[0])),
            torch.native_group_norm(q[0, :, :, :2].contiguous(), None, None, 2, 3, 2, 3, 1e-5),
            torch.native_layer_norm(q, [16], None, None, 1e-5),
        )

    torch.manual_seed(0)
    q, k = torch.randn(1, 2, 3, 16), torch.randn(1, 2, 3, 16)
    q[0, 0, 0, 1], q[0, 0, 1, 1], q[0, 1, 2, :2] = nan, inf, torch.tensor([inf, -inf])
    fast = assert_same_calls(module_of(forward), (q, k))
    q[0, 1, 0, -1] = inf
    with pytest.raises(insitu.InsituError, match="no defined mean"):
        fast(q, k)
