"""The ops of networks against eager PyTorch. Each test is one module, since exporting is slow."""

import pytest
from support.pytorch import assert_same_calls, module_of, torch

import insitu

nn, F, Dim = torch.nn, torch.nn.functional, torch.export.Dim


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def each_of(*layers):
    return module_of(lambda self, *x: [layer(*x) for layer in self.all], all=nn.ModuleList(layers))


def test_convolutions_and_norms():
    module = each_of(
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
        nn.Conv2d(4, 2, 2, padding="same", padding_mode="circular"),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3), nn.InstanceNorm1d(2, affine=True)),
        nn.BatchNorm2d(4),  # In training, so its statistics are state.
        nn.GroupNorm(2, 4),
        nn.LayerNorm((7, 6)),
        nn.RMSNorm(6),
        nn.LogSoftmax(1),
    )
    fast = assert_same_calls(module, (torch.randn(2, 4, 7, 6),), (torch.randn(2, 4, 7, 6),))
    assert fast.program.state_bytes


def test_pooling_and_padding():
    def forward(x):
        return (
            F.max_pool2d(x, 3, 2, 1, (1, 2), ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(torch.where(x == x, x * 9, 0).long(), 3, 2, 1, ceil_mode=True),
            F.avg_pool3d(x, 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_max_pool2d(x, (3, 4), return_indices=True),
            F.pad(x, (2, -1, 0, 1), value=3),
            F.pad(x, (3, -4, 1, 2), "reflect"),
            F.pad(x, (-1, 2, 2, 0), "replicate"),
        )

    x = torch.randn(1, 2, 7, 6).round()
    x[0, 0, 2:4, 2] = torch.nan
    assert_same_calls(module_of(forward), (x,))


def test_interpolation():
    def forward(x):
        cases = [("nearest", 1.1), ("nearest", 2.1), ("nearest-exact", 0.7), ("bilinear", 1.1)]
        return (
            [F.interpolate(x, scale_factor=scale, mode=mode) for mode, scale in cases],
            F.interpolate(x, (9, 4), mode="bicubic", align_corners=True),
            F.interpolate(x, (3, 9), mode="bilinear", antialias=True),
            F.interpolate(x[0], scale_factor=2),
        )

    calls = [(torch.randn(1, 2, rows, 6),) for rows in (7, 12, 130)]
    assert_same_calls(module_of(forward), *calls, dynamic_shapes=[[{2: Dim.DYNAMIC}]])


def test_attention_on_any_length():
    def forward(self, q, k):
        attend, mask = F.scaled_dot_product_attention, q[0, 0, :, :1] + k[0, 0, :, 0] > 1
        return (
            attend(q, k, k * 2, mask, enable_gqa=True),
            attend(q, k[:, :1], k[:, :1], is_causal=True, scale=0.3),
            self.layer(q[0]),
        )

    module = module_of(forward, layer=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval())
    calls = [(torch.randn(1, 4, n, 8), torch.randn(1, 2, 5, 8)) for n in (3, 1, 9)]
    assert_same_calls(module, *calls, dynamic_shapes=[[{2: Dim("tokens", max=16)}, None]])


def test_recurrent_layers_are_loops():
    module = each_of(
        nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2, batch_first=True),
        nn.GRU(3, 4),
        nn.RNN(3, 4, nonlinearity="relu", bias=False),
    )
    calls = (torch.randn(6, 2, 3),), (torch.randn(1, 9, 3),)
    assert_same_calls(module, *calls, dynamic_shapes=[[{0: Dim("steps"), 1: Dim("batch")}]])


def test_half_floats_are_summed_in_f32():
    module = each_of(nn.Linear(512, 4), nn.LayerNorm(512), nn.Softmax(-1), nn.AvgPool1d(512)).half()
    x = torch.rand(2, 512).half()
    fast = insitu.from_torch(module, x)
    torch.testing.assert_close(fast(x), module(x))
    assert "double" not in fast.program.llvm_ir


@pytest.mark.parametrize("keys", [6, 12])
def test_nan_among_few_keys_is_as_in_eager(keys):
    attend = module_of(F.scaled_dot_product_attention)
    query, key = torch.randn(1, 2, 2, 4), torch.randn(1, 2, keys, 4)
    fast, value = insitu.from_torch(attend, (query, key, key.clone())), key.clone()
    key[0, 0, 1, 0] = torch.nan
    torch.testing.assert_close(fast(query, key, value), attend(query, key, value), equal_nan=True)
    query[0, 1, 0, 0] = torch.nan
    torch.testing.assert_close(fast(query, key, value), attend(query, key, value), equal_nan=True)
