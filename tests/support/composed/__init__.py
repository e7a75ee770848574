"""Small models, each written in one of the source formats and compiled with a mix of options.

| Module | Its job |
|---|---|
| `graphs` | A model in no format, and the walk that every writer shares |
| `models` | A random one |
| `numbers` | Its values by NumPy, and how far rounding may move them |
| `as_mlir`, `as_onnx`, `as_tflite`, `as_jax`, `as_torch` | It in each format |
| `cases` | What a seed picks: a source, a model, options and calls |
| `from_c` | Those calls on a saved object |
| `checking` | Compiled code against the interpreter, and the interpreter against NumPy |
"""
