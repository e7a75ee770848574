"""Models compiled with some sizes left open, beside the same models with static sizes.

python benchmarks/open_sizes.py [NAME]...

Both run on one thread, on the same arguments. A ratio of 1 means that open sizes cost nothing.
"""

import argparse
import statistics
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from measuring import WORKLOADS_FILE, Model, best_seconds, check, models_in

import insitu

# For each model, the sizes that are left open wherever an argument has them, and their names.
OPEN: dict[str, dict[int, str]] = {
    "gelu_chain": {512: "b", 1024: "n"},
    "softmax": {512: "b", 1024: "n"},
    "layernorm": {512: "b", 1024: "n"},
    "mlp": {64: "b"},
    "conv_block": {56: "h"},
    "mobilenet_block": {56: "h"},
    "jacobi": {256: "n + 2"},
    "attention": {320: "t"},
    "convolutions": {96: "h", 80: "w"},
    "column_softmax": {517: "b", 763: "n"},
    "rms_norm": {3: "b", 131: "t"},
    "batch_norm": {7: "b", 27: "h"},
    "middle_sums": {33: "b", 301: "t"},
    "argmax": {301: "b", 1003: "n"},
    "n_body": {501: "n"},
    "pooling": {3: "b"},
    "embedding": {7: "b", 129: "t"},
    "rotary": {257: "t"},
    "rotate_half": {131: "t"},
    "transposes": {67: "h", 45: "w"},
    "heat_3d": {37: "d", 41: "h", 43: "w"},
    "wave": {151: "h + 2", 203: "w + 2"},
    "conjugate_gradient": {95: "h", 110: "w"},
    "adam": {301: "b", 777: "n"},
    "bf16_swiglu": {301: "t"},
    "black_scholes": {100003: "n"},
    "norm_gradient": {301: "b"},
    "to_planes": {241: "h", 317: "w"},
    "unit_vectors": {50021: "n"},
    "long_softmax": {3: "b"},
    "upsample": {61: "h", 67: "w"},
}


def _normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [0.2 * rng.standard_normal(shape, np.float32) for shape in shapes]


def attention():
    def function(x, w_qkv, w_out):
        tokens = x.shape[0]
        q, k, v = (t.reshape(tokens, 4, 64) for t in jnp.split(x @ w_qkv, 3, -1))
        scores = jnp.einsum("qhd,khd->hqk", q, k) / 8
        weights = jax.nn.softmax(jnp.where(jnp.tri(tokens, dtype=bool), scores, -jnp.inf))
        return x + jnp.einsum("hqk,khd->qhd", weights, v).reshape(tokens, 256) @ w_out

    return function, _normal((320, 256), (256, 768), (256, 256))


def convolutions():
    def function(x, *filters):
        for weights in filters:
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.nn.relu(
                lax.conv_general_dilated(x, weights, (1, 1), "SAME", None, None, layout)
            )
        return x

    return function, _normal((1, 96, 80, 8), (3, 3, 8, 32), (3, 3, 32, 32), (1, 1, 32, 16))


def exported(function, arguments, names: dict[int, str]) -> str:
    scope = export.SymbolicScope()
    sizes = {size: export.symbolic_shape(name, scope=scope)[0] for size, name in names.items()}
    types = [jax.ShapeDtypeStruct([sizes.get(n, n) for n in a.shape], a.dtype) for a in arguments]
    return export.export(jax.jit(function, keep_unused=True))(*types).mlir_module()


def compare(name: str, model: Model) -> float:
    function, arguments = model()
    fixed, free = (
        insitu.compile(exported(function, arguments, names), threads=1)
        for names in ({}, OPEN[name])
    )
    results = jax.tree.leaves(fixed(*arguments))
    check(name, jax.tree.leaves(free(*arguments)), results)
    fixed_time, free_time = best_seconds(
        lambda: fixed(*arguments, out=results), lambda: free(*arguments, out=results)
    )
    print(
        f"{name:20} {fixed_time * 1e3:9.3f} {free_time * 1e3:9.3f} {fixed_time / free_time:6.2f}"
        f" {fixed.arena_bytes:12} {free.sizes(*arguments).arena_bytes:12}",
        flush=True,
    )
    return fixed_time / free_time


def all_models() -> dict[str, Model]:
    awkward = models_in(Path(__file__).with_name("awkward_models.py"))
    own = {model.__name__: model for model in (attention, convolutions)}
    return models_in(WORKLOADS_FILE) | awkward | own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    names, models = parser.parse_args().names or list(OPEN), all_models()
    if unknown := set(names) - OPEN.keys():
        parser.error(f"no model is named {unknown.pop()}")
    columns = (
        f"{'static ms':>9} {'open ms':>9} {'ratio':>6} {'static arena':>12} {'open arena':>12}"
    )
    print(f"{'model':20} {columns}")
    ratios = [compare(name, models[name]) for name in names]
    print(f"median {statistics.median(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
