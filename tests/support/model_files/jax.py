import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from insitu.workers import Aborted, call_in_worker

from ..survival import in_a_child
from ..tools import require_module
from . import Text

jax = require_module("jax")
jnp, lax = jax.numpy, jax.lax
mlir = require_module("jax.interpreters.mlir")
ir = require_module("jax.extend.mlir.ir")
stablehlo = require_module("jax.extend.mlir.dialects.stablehlo")

SUFFIX = ".jax"
HAS_THREADS = True  # Once it is used, a fork would hang.
RUN_SHARE = 0.5


def _layer(x, unused, y):
    return jax.nn.relu(x @ np.arange(6, dtype="f").reshape(3, 2)).sum(0) - y[0, 1:]


def _scan(x):
    return lax.scan(lambda total, row: (total + row, total), x[0], x)


def _windows(x):
    kernel = np.arange(8, dtype="f").reshape(2, 1, 2, 2) - 3
    y = lax.conv_general_dilated(x[None, None], kernel, (1, 2), [(1, 1), (2, 0)])
    return lax.reduce_window(y, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 1), "SAME")


def _moves(x, unused, at):
    y = lax.pad(x.T[::-1], 7.0, [(1, -1, 1), (0, 2, 0)])
    return x[:, at], x.at[:, at].add(1), lax.dynamic_slice(y, (at[0], at[1]), (2, 2)), jnp.sort(x)


def originals():
    return in_a_child(_exported)


def _exported():
    jax.config.update("jax_traceback_in_locations_limit", 0)  # So that a seed is one file.
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    fixed, at = jax.ShapeDtypeStruct((2, 3), np.float32), jax.ShapeDtypeStruct((2,), np.int32)
    exports = [
        jax.export.export(jax.jit(_layer), platforms=["cpu"])(rows, fixed, fixed),
        jax.export.export(jax.jit(_scan), platforms=["cuda", "cpu"])(fixed),
        jax.export.export(jax.jit(_windows), platforms=["cpu"])(fixed),
        jax.export.export(jax.jit(_moves), platforms=["cpu"])(fixed, at, at),
    ]
    return [[{"model.jax": bytes(each.serialize())} for each in exports]]


class _Fields(dict):
    exported = None


def unpacked(data):
    exported = jax.export.deserialize(data)
    with mlir.make_ir_context() as context:
        module = stablehlo.deserialize_portable_artifact(context, exported.mlir_module_serialized)
    tree = _Fields(text=Text(module), platforms=list(exported.platforms))
    tree["module_kept_var_idx"] = list(map(int, exported.module_kept_var_idx))
    for side in ("in_avals", "out_avals"):
        avals = getattr(exported, side)
        tree[side] = [{"shape": list(aval.shape), "dtype": aval.dtype.name} for aval in avals]
    tree.exported = exported
    return tree


def packed(tree):
    fields = {key: tuple(value) for key, value in tree.items() if key != "text"}
    try:
        for side in ("in_avals", "out_avals"):
            fields[side] = tuple(jax.core.ShapedArray(x["shape"], x["dtype"]) for x in tree[side])
        module = ir.Module.parse(tree["text"], mlir.make_ir_context())
        artifact = stablehlo.serialize_portable_artifact(module, stablehlo.get_current_version())
        changed = dataclasses.replace(tree.exported, mlir_module_serialized=artifact, **fields)
        return bytes(changed.serialize())
    except Exception as error:  # JAX writes only what it finds valid.
        raise ValueError from error


def peer(path, model, arguments):
    script = str(Path(__file__).with_name("jax_peer.py"))
    with contextlib.suppress(Aborted):
        return call_in_worker(script, "call", path.read_bytes(), arguments)
    return None
