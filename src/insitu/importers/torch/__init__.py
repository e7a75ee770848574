"""From PyTorch to StableHLO: `torch.export`, its decompositions, and then a table of ATen ops.

| Module | Gives |
|---|---|
| `table`, `ops` | The rules, and how to write one. These do not import PyTorch |
| `promotion` | The types in which PyTorch computes |
| `export` | A module as a program that takes and returns tensors alone |
| `hidden_state`, `holders`, `size_one` | What `torch.export` misses of a module |
| `archive`, `replay`, `eager` | A `.pt2` file as a program, with no code of its own run |
| `tracing`, `interface`, `expressions` | The calls of PyTorch; the user's names; guards |
| `program`, `entry`, `open_sizes` | The `Model`, its function, and the checks that it starts with |
| `walk`, `symbols`, `tensors`, `origins` | A graph's nodes, sizes, weights and source lines |
"""

from typing import Any

from .. import import_extra


def import_torch() -> Any:
    return import_extra("torch", "reading a PyTorch model", "pip install 'insitu[torch]'")
