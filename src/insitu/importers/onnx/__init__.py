"""ONNX models, as a table of rules over the array builder. `site` says how a rule is written.

| Module | Its job |
|---|---|
| `model` | `OnnxModel`: the entry, with its names and open sizes |
| `files` | Mapping a model's file and its external data |
| `tensors`, `elements` | Tensors as NumPy arrays; element types |
| `schemas` | What each node means, and whether it is well-formed |
| `graphs` | Emitting graphs and functions, node by node |
| `site`, `ops/` | The table of rules |

The rules need no `onnx` package.
"""
