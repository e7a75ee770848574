"""A model as a program that PyTorch has exported. Its loops are unrolled."""

import torch
from torch.nn import functional

from .graphs import Writer, is_open

_BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "max": torch.maximum}
_HALVES = {"f16": torch.float16, "bf16": torch.bfloat16}


class _Torch(Writer):
    def constant(self, _, data):
        return torch.from_numpy(data.copy())

    def halves(self, _, data, element):
        return torch.from_numpy(data.astype("f")).to(_HALVES[element]).float()

    def half(self, _, x, element, squares):
        x = x.to(_HALVES[element])
        return (x * x if squares else x).float()

    def unary(self, _, x, kind):
        return getattr(torch, kind)(x)

    def binary(self, _, x, y, kind):
        return _BINARY[kind](x, y)

    def reduce(self, _, x, kind, axes):
        return getattr(torch, kind.replace("max", "amax"))(x, axes, keepdim=True)

    def softmax(self, _, x):
        return x.softmax(-1)

    def layer_norm(self, _, x, gain, epsilon):
        return functional.layer_norm(x, gain.shape, gain, eps=epsilon)

    def attention(self, _, q, k, v, is_causal):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    def reshape(self, node, x, kept):
        return x.reshape(*x.shape[:kept], *node.shape[kept:])

    def transpose(self, _, x, order):
        return x.permute(order)

    def slice(self, _, x, axis, start, stop):
        return x.narrow(axis, start, stop - start)

    def concatenate(self, _, x, y, axis):
        return torch.cat([x, y], axis)

    def take(self, _, x, indices, axis):
        return (
            x.index_select(axis, indices)
            if axis or x.ndim > 2
            else functional.embedding(indices, x)
        )

    def update(self, _, x, row, at):
        return x.index_copy(0, at[:1].long(), row)

    def matmul(self, _, x, y, transposed):
        return functional.linear(x, y) if transposed else x @ y

    def convolution(self, _, x, weight, windows, groups=1):
        _, *steps = zip(*windows)
        x = functional.conv2d(
            x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1), None, *steps, groups
        )
        return x.permute(0, 2, 3, 1)

    def depthwise(self, node, x, weight, windows):
        return self.convolution(node, x, weight, windows, node.shape[-1])

    def pool(self, _, x, kind, windows):
        pool = functional.max_pool2d if kind == "max" else functional.avg_pool2d
        return pool(x.permute(0, 3, 1, 2), *list(zip(*windows))[:3]).permute(0, 2, 3, 1)


class _Module(torch.nn.Module):
    def __init__(self, entry):
        super().__init__()
        self.run = lambda *arguments: _forward(self, entry, arguments)
        for variable in entry.stores:
            name, initial = variable.attributes.values()
            self.register_buffer(name, torch.tensor(initial))

    def forward(self, *arguments):
        return self.run(*arguments)


def _forward(module, entry, arguments):
    buffers = {each: getattr(module, each.attributes["name"]) for each in entry.stores}
    writer = _Torch([*zip(entry.inputs, arguments), *((x, y.clone()) for x, y in buffers.items())])
    results = tuple(map(writer.value, entry.results))
    for variable, new in entry.stores.items():
        buffers[variable].copy_(writer.value(new))
    return results


def write(case, _):
    (entry,) = case.entries
    dims = {name: torch.export.Dim(name) for name in case.most}
    examples = tuple(
        torch.zeros(
            [case.most.get(n, n) for n in x.shape], dtype=torch.int32 if x.is_index else None
        )
        for x in entry.inputs
    )
    shapes = tuple({i: dims[n] for i, n in enumerate(x.shape) if is_open(n)} for x in entry.inputs)
    return torch.export.export(_Module(entry), examples, dynamic_shapes=(shapes,) if dims else None)
