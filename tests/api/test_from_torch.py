"""`insitu.from_torch` against eager PyTorch."""

from collections import namedtuple

import pytest
from support.pytorch import module_of, torch

import insitu

nn = torch.nn

Pair = namedtuple("Pair", "mean positive")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_matches(compiled, model, *args, **kwargs):
    with torch.no_grad():
        expected = model(*args, **kwargs)
    torch.testing.assert_close(compiled(*args, **kwargs), expected, atol=1e-5, rtol=1e-4)


def test_convolutions_with_batch_norm():
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    layers = [nn.Conv2d(3, 8, 3, 2, 1), norm, nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(72, 5)).eval()
    compiled = insitu.from_torch(model, torch.zeros(2, 3, 12, 12), check=True)
    assert_matches(compiled, model, torch.randn(2, 3, 12, 12, requires_grad=True))
    assert_matches(compiled, model, torch.randn(2, 12, 12, 3).permute(0, 3, 1, 2))
    assert "sqrt" not in compiled.program.llvm_ir
    with pytest.raises(insitu.InputError, match=r"argument 0 has shape \(1, 3, 12, 12\)"):
        compiled(torch.zeros(1, 3, 12, 12))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(6, 8)
        self.head = nn.Linear(8, 20)
        self.head.weight = self.words.weight
        self.register_buffer("positions", torch.arange(6), persistent=False)
        self.mask = torch.ones(6, 6, dtype=torch.bool).tril()  # Neither parameter nor buffer.

    def forward(self, batch, *, scale, shift):
        x = (self.words(batch["ids"]) + self.places(self.positions))[None]
        x = nn.functional.scaled_dot_product_attention(x, x, x, self.mask) * scale + shift
        return {"logits": self.head(x), "loss": None, "more": [Pair(x.mean(), shift > 0), 3]}


def test_structured_arguments_and_results():
    model, ids, shift = Encoder().eval(), torch.randint(20, (2, 6)), torch.randn(8)
    compiled = insitu.from_torch(model, ({"ids": ids},), {"shift": shift, "scale": 2.0})
    assert "positions" not in model.state_dict()
    assert_matches(compiled, model, {"ids": ids.flip(1)}, scale=2.0, shift=-shift)
    assert type(compiled({"ids": ids}, shift=shift, scale=2.0)["more"][0]) is Pair
    with pytest.raises(insitu.InputError, match=r"compiled for 2\.0, but got 3\.0"):
        compiled({"ids": ids}, shift=shift, scale=3.0)
    with pytest.raises(insitu.InputError, match="not arranged as the examples"):
        compiled({"ids": ids}, scale=2.0)
    with pytest.raises(insitu.ExecutionError, match="index that is out of bounds"):
        compiled({"ids": ids + 20}, shift=shift, scale=2.0)


def test_dtypes_and_an_example_given_twice():
    model = module_of(lambda a, b, c, d: (a - b, c.float() / 2, c + 1, d * 2, a))
    x, pixels = torch.randn(4), torch.tensor([0, 127, 128, 254], dtype=torch.uint8)
    compiled = insitu.from_torch(model, (x, x, pixels, x.bfloat16()))
    assert_matches(compiled, model, x, torch.randn(4), pixels, x.bfloat16())


def test_arithmetic_on_narrow_types():
    def forward(x, halves):
        sums = halves.cumsum(0), halves.softmax(0)
        return x.sum(), x.max(0), x // 3, x * 2 + 1, x.to(torch.int8) // 7, model.offset - x, sums

    model, x = module_of(forward), torch.tensor([0, 5, 200, 255], dtype=torch.uint8)
    model.register_buffer("offset", x.flip(0), persistent=False)
    inputs = x, torch.ones(512, dtype=torch.bfloat16)
    assert_matches(insitu.from_torch(model, inputs, strict_fp=True), model, *inputs)


def test_scans_sorts_scatters_and_clamps():
    def forward(x, rows):
        sorts = x.sort(1), x.sort(1, descending=True)
        scatters = x.index_put((rows,), x[:3]), x.scatter_add(1, (rows % 2)[None], x)
        clamps = x.clamp(-0.5, 1), x.clamp_min(0), x.clamp_max(0), rows.clamp(0, 1)
        return x.cumsum(1), x.cumprod(0), rows.cumsum(0), x[1].topk(2), sorts, scatters, clamps

    x, rows = torch.randn(4, 7), torch.tensor([2, -1, 0])
    x[0, 2:6] = torch.tensor([1, torch.nan, 1, torch.nan])
    compiled = insitu.from_torch(module_of(forward), (x, rows), check=True)
    torch.testing.assert_close(compiled(x, rows), forward(x, rows), equal_nan=True)
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        compiled(x, rows + 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Dropout(), r"draws random numbers.*call \.eval\(\)"),
        (
            lambda: module_of(lambda x: x if x.sum() > 0 else -x),
            r"test_from_torch.py:\d+: .*torch\.cond",
        ),
        (lambda: module_of(lambda x: object()), "a result of Model is of type object"),
        (lambda: module_of(lambda x: None), "returns no tensor"),
        (lambda: torch.relu, "expected a torch.nn.Module"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(insitu.InsituError, match=message):
        insitu.from_torch(make(), torch.ones(2, 3))


def test_a_lazy_negation_is_read_rightly_and_never_donated():
    given = torch.tensor([1 - 2j, 3 + 4j]).conj().imag
    assert insitu.from_torch(torch.nn.ReLU(), given)(given).tolist() == [2, 0]
    with pytest.raises(insitu.InputError, match="negated"):
        insitu.from_torch(torch.nn.ReLU(), given, donate=0)(given)


@pytest.mark.parametrize("track_running_stats", [False, True])
def test_a_batch_norm_subtracts_a_large_mean_before_it_scales(track_running_stats):
    x = 10_000 + torch.tensor([-1.5, -0.5, 0.5, 1.5]).repeat(2, 3, 1)
    norm = torch.nn.BatchNorm1d(3, momentum=1, track_running_stats=track_running_stats)
    norm.requires_grad_(False)(x)
    got = insitu.from_torch(norm.eval(), x)(x)
    torch.testing.assert_close(got, norm.double()(x.double()).float(), atol=1e-5, rtol=0)
