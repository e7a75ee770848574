import io
import json
import zipfile

from ..pytorch import torch

SUFFIX = ".pt2"

_READ = ("model.json", "_config.json")
_IGNORED = ("metadata", "device", "layout", "requires_grad", "torch_version")


class _Layers(torch.nn.Conv1d):
    def forward(self, x):
        return super().forward(x).repeat(1, 2, 1).view(-1, 4).sum(1)


class _Counts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total += x[0]
        return torch.arange(3) * x[:, :3]


def _saved(module, x, shapes=None):
    program = torch.export.export(module, (x,), dynamic_shapes=shapes)
    torch.export.save(program, file := io.BytesIO())
    return {"model.pt2": file.getvalue()}


def originals():
    torch.manual_seed(0)
    rows = ({0: torch.export.Dim("rows", max=9)},)
    return [[_saved(_Layers(2, 2, 2), torch.ones(1, 2, 3)), _saved(_Counts(), torch.ones(2, 3), rows)]]  # fmt: skip


class _Fields(dict):
    """Damage passes over the fields that decide no value."""

    def __iter__(self):
        return (key for key in self.keys() if key not in _IGNORED)


def unpacked(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return {
        name: json.loads(content, object_hook=_Fields) if name.endswith(_READ) else content
        for name, content in members.items()
    }


def packed(tree):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in tree.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return file.getvalue()


def peer(path, model, arguments):
    return model.runtime().run("main", arguments)
