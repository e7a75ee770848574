"""From PyTorch to StableHLO: `torch.export`, its decompositions, and then a table of ATen ops.

| Module | Gives |
|---|---|
| `table`, `ops` | The rules, and how to write one. These do not import PyTorch |
| `promotion` | The types in which PyTorch computes |
| `export` | From a module to an `ExportedProgram` that takes and returns tensors alone |
| `hidden_state` | What a module keeps outside of its buffers |
| `archive`, `replay`, `expressions` | From a `.pt2` file to an `ExportedProgram`, safely |
| `program` | The `Model` of an `ExportedProgram`: its function, with its state and names |
| `walk`, `symbols`, `tensors`, `origins` | Its graph's nodes, sizes, weights and source lines |

Until the table covers what torch-mlir did, `from_torch` uses it only with INSITU_OWN_TORCH=1.
"""

from typing import Any

from .. import import_extra


def import_torch() -> Any:
    return import_extra("torch", "reading a PyTorch model", "pip install 'insitu[torch]'")
