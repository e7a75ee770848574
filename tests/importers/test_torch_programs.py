"""State, open sizes, control flow and errors of PyTorch modules."""

import pickle
import random
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.pytorch import assert_same_calls, module_of, torch

import insitu
from insitu.importers.torch.export import export

nn, Dim = torch.nn, torch.export.Dim
X = torch.arange(6.0).view(2, 3) - 2


@torch.library.custom_op("insitu_tests::first", mutates_args=())
def first(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("insitu_tests::second", mutates_args=())
def second(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


first.register_fake(torch.empty_like)
second.register_fake(torch.empty_like)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4096, 8), persistent=False)
        self.register_buffer("length", torch.tensor(4090))
        self.words = nn.Embedding(10, 8)

    def forward(self, tokens):
        places = self.length + torch.arange(tokens.shape[0])
        self.rows.index_copy_(0, places, self.words(tokens))
        self.length += tokens.shape[0]
        return {"total": self.rows.sum(0), "count": tokens.shape[0]}


def test_a_cache_is_updated_in_place_until_it_is_full():
    tokens, count = torch.tensor([1, 5, 9]), Dim("count", min=1, max=4)
    calls = (tokens,), (tokens[:1],), (tokens[1:],)
    fast = assert_same_calls(Cache(), *calls, dynamic_shapes=[{0: count}], threads=1)
    assert fast.program.arena_bytes < 4096 < fast.program.state_bytes
    assert [port.name for port in fast.program.outputs] == ["total", "count"]
    with pytest.raises(insitu.ExecutionError, match=r"(?s)out of bounds.*self\.rows\.index_copy_"):
        fast(tokens[:1])
    with pytest.raises(insitu.InsituError, match="count"):
        fast(tokens.repeat(2))
    fast.reset()
    again = pickle.loads(pickle.dumps(fast.program))
    assert again(tokens.numpy())[0].tolist() == fast(tokens)["total"].tolist()


def test_state_outside_of_buffers_is_followed():
    total = torch.zeros(3)

    def forward(self, x):
        old = self.pair[0]
        self.pair = (self.pair[1], old + x)
        self.holder.rows[0][1:].add_(x[1:])
        self.inner.buffer = self.inner.buffer * 2 + x
        self.last = x.t()  # Nothing reads it.
        return old, self.holder.rows[0] + self.inner.buffer

    inner = nn.Module()
    inner.register_buffer("buffer", torch.ones(2, 3))
    holder = SimpleNamespace(rows=[X * 2])
    module = module_of(forward, pair=(X + 1, X - 1), holder=holder, inner=inner, last=None)
    assert_same_calls(module, (X,), (X * 3,), (X,), (-X,))
    assert module.last is None and torch.equal(holder.rows[0], X * 2)
    fast = insitu.from_torch(module_of(lambda x: total.add_(x) * 1), X[0])
    assert [fast(X[0])[0] for _ in range(2)] == [-2, -4] and not total.any()


def counts(self, x):
    self.state += 1
    return x * self.state


def appends(self, x):
    self.state.append(x)
    return sum(self.state)


def grows(self, x):
    self.state = x if self.state is None else torch.cat([self.state, x])
    return self.state * 1


@pytest.mark.parametrize(
    ("forward", "state"), [(counts, 0), (appends, []), (grows, None), (grows, X)]
)
def test_other_state_is_refused(forward, state):
    module = module_of(forward, state=state)
    with pytest.raises(insitu.CompileError, match="changes 'state' in a way"):
        insitu.from_torch(module, X)
    assert module.state is state and not (isinstance(state, list) and state)


def test_pythons_random_numbers_are_refused():
    with pytest.raises(insitu.CompileError, match="changes 'random'"):
        insitu.from_torch(module_of(lambda x: x * random.random()), X)


def test_state_that_shares_memory_is_refused():
    whole = torch.zeros(2, 3)
    module = module_of(lambda self, x: self.row.add_(x[0]) + self.whole, whole=whole, row=whole[0])
    with pytest.raises(insitu.CompileError, match="updates 'row', which shares its memory"):
        insitu.from_torch(module, X)


def test_inputs_are_written_back():
    module = module_of(lambda x, y: (y.sum() + x[0].mul_(2), x - 1))
    fast = assert_same_calls(module, (X, -X), (X.t().contiguous().t(), X))
    with pytest.raises(insitu.InputError, match="written to, and overlaps argument 1"):
        fast(X, X)
    assert_same_calls(module, (X, -X), donate=0)


def test_tied_weights_are_held_once():
    words, head = nn.Embedding(512, 64), nn.Linear(64, 512, bias=False)
    head.weight = words.weight
    model = export(nn.Sequential(words, head), (torch.tensor([3]),), {}).model
    (data,) = model.portable().weights.values()
    assert torch.frombuffer(data, dtype=torch.float32).data_ptr() == words.weight.data_ptr()


def test_derived_sizes_and_guards():
    def forward(x, y):
        return x.view(-1, 2).sum(1) + y, x[1:] if y.shape[0] % 3 else x

    half = Dim("half", max=9)
    calls = [(torch.randn(2 * n), torch.randn(n)) for n in (4, 5, 2)]
    fast = assert_same_calls(module_of(forward), *calls, dynamic_shapes=[[[Dim.AUTO], [Dim.AUTO]]])
    with pytest.raises(insitu.ExecutionError, match="is compiled for"):
        fast(torch.ones(12), torch.ones(6))
    shapes = {"args": ({0: 2 * half + 1},)}
    module = module_of(lambda x: x[1:].view(-1, 2) * x[-1])
    fast = assert_same_calls(module, (torch.randn(7),), (torch.randn(11),), dynamic_shapes=shapes)
    with pytest.raises(insitu.InsituError):
        fast(torch.ones(8))


def test_a_size_of_one_that_export_does_not_trace():
    module = module_of(lambda x: x + 1 if x.shape[0] > 1 else x)
    with pytest.raises(insitu.CompileError, match="another path when 'rows' is 1"):
        insitu.from_torch(module, X, dynamic_shapes=[[{0: Dim("rows", min=1)}]])
    fast = insitu.from_torch(module, X, dynamic_shapes=[[{0: Dim.AUTO}]])
    with pytest.raises(insitu.ExecutionError, match=">= 2"):
        fast(X[:1])


def test_branches_loops_and_numbers_from_data():
    def forward(x, n):
        y = torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x * 2, (x,))
        _, y = torch.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * 2 + x), (n * 0, y))
        return y * x[0, 0].item(), x[:, : n.item()], x[:, n.item() - 3]

    calls = (X, torch.tensor(2)), (-X, torch.tensor(5)), (X, torch.tensor(0))
    fast = assert_same_calls(module_of(forward), *calls)
    with pytest.raises(insitu.ExecutionError):
        fast(X, torch.tensor(6))


def test_trusted_indices_are_not_checked():
    module, at = module_of(lambda x, at: x[at]), torch.tensor([-1, 0])
    assert (
        "out of bounds"
        not in insitu.from_torch(module, (X, at), trust_indices=True).program.llvm_ir
    )


def test_one_error_lists_all_unsupported_ops():
    class Inner(nn.Module):
        def forward(self, x):
            return second(first(x))

    with pytest.raises(insitu.CompileError) as raised:
        insitu.from_torch(nn.Sequential(nn.ReLU(), Inner()), X)
    assert raised.value.message.endswith("supported: insitu_tests.first, insitu_tests.second")
    line = Inner.forward.__code__.co_firstlineno + 1
    assert [(str(at), at.node.scope) for _, at in raised.value.notes] == [
        (f"{__file__}:{line}", "1")
    ] * 2


def test_the_backend_of_torch_compile():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    backend = EntryPoint("", project["entry-points"]["torch_dynamo_backends"]["insitu"], "").load()
    module = module_of(lambda self, x: self.fc(x).view(x.shape[0] * 2).relu(), fc=nn.Linear(3, 2))
    fast = torch.compile(module, backend=backend, dynamic=True, options={"threads": 1})
    for x in (X, X.repeat(2, 1)):
        torch.testing.assert_close(fast(x), module(x))
        module.fc.weight.data *= 2
    with pytest.raises(insitu.InputError, match="is for inference"):
        fast(X).sum().backward()
