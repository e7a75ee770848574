"""TFLite models, as a table of rules over the array builder. `site` says how a rule is written.

| Module | Its job |
|---|---|
| `model` | `TfliteModel`: an entry for each signature, with its names, scales and open sizes |
| `schema` | The file as plain records, with every index checked |
| `constants` | A tensor's bytes as a NumPy array, also if they are packed or sparse |
| `graphs` | Emitting a subgraph, op by op |
| `variables` | What a model keeps between calls |
| `micro` | TFLite Micro as the peer of `insitu verify` |
| `site`, `ops/` | The table of rules |
| `integer_math` | The exponentials, reciprocals and roots of TFLite Micro's integer kernels |

TFLite Micro's reference kernels define the integer results, down to the precision in which they
divide scales. That is f64, but for the bounds of activations and for tables of floats.
"""
