import numpy as np

from ..survival import in_a_child
from ..tools import require_module

jax = require_module("jax")
schema = require_module("jax._src.export.serialization_generated")

SUFFIX = ".jax"
HAS_THREADS = True  # Once it is used, a fork would hang.

peer = None  # XLA hangs under a cap on memory.


def _layer(x, unused):
    return jax.nn.relu(x @ np.arange(6, dtype="f").reshape(3, 2)).sum(0)


def _scan(x):
    return jax.lax.scan(lambda total, row: (total + row, total), x[0], x)


def originals():
    return in_a_child(_exported)


def _exported():
    jax.config.update("jax_traceback_in_locations_limit", 0)  # So that a seed is one file.
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    fixed = jax.ShapeDtypeStruct((2, 3), np.float32)
    exports = [
        jax.export.export(jax.jit(_layer), platforms=["cpu"])(rows, fixed),
        jax.export.export(jax.jit(_scan), platforms=["cuda", "cpu"])(fixed),
    ]
    return [[{"model.jax": bytes(each.serialize())} for each in exports]]


def unpacked(data):
    """The format has no writer for damaged fields, so they are views of the file's own bytes."""
    root, fields = schema.Exported.GetRootAs(data := bytearray(data)), {}
    for name in vars(schema.Exported):
        if name.endswith("AsNumpy") and isinstance(view := getattr(root, name)(), np.ndarray):
            fields[name] = view
    return _Views(data, fields)


class _Views(dict):
    def __init__(self, data, fields):
        super().__init__(fields)
        self._data = data

    def __setitem__(self, key, new):
        self[key][: len(new)] = new[: len(self[key])]


def packed(tree):
    return bytes(tree._data)
