"""The layers of networks, written once on the array builder. Importers map attributes onto them.

Any size may be open. Unless a function says otherwise, the batch and the channels are the first two
axes, and half-precision floats are computed in f32 and rounded once.

| Module | Gives |
|---|---|
| `windows` | `Window`: its reach, its positions and its padding along one axis |
| `convolution` | Plain, depthwise and transposed convolutions |
| `pooling` | Maxima with their places, sums and averages |
| `padding` | Reflected, repeated and wrapped edges |
| `resizing` | Interpolation along one axis |
| `activations` | GELU, ELU and the like |
| `norms` | Softmax, and the normalizations |
| `attention` | Attention with grouped heads and masks, and rotary embeddings |
| `sampling` | Grids, regions of interest, deformed convolutions, and patches |
| `recurrent` | Recurrent cells, and their loop |
| `unstable_sorts` | The order that other runtimes' unstable sorts give equal elements |
| `signals` | Fourier transforms, and frames |
| `random` | A generator in the program's state, and its distributions |
| `quantization` | To and from scaled integers |
| `fixed_point` | Rescaling and tables, in integers alone |
"""
