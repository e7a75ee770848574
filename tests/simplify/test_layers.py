import numpy as np
import pytest
from support.differential import assert_same, reference

import insitu
from insitu import importers
from insitu.dialects import func
from insitu.errors import ExecutionError
from insitu.simplify import layers
from insitu.syntax import parse_module, print_module

X, W, N = "tensor<16x8xf32>", "tensor<8x8xf32>", "tensor<4x8xi32>"


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(layers, "_SHORTEST_RUN", 16)
    monkeypatch.setattr(layers, "_SHORTEST_PART", 5)


def layer(i, weight=None, skip=None, scale=0.5):
    return f"""
      %s{i} = stablehlo.constant dense<{scale}> : tensor<f32>
      %b{i} = stablehlo.broadcast_in_dim %s{i}, dims = [] : (tensor<f32>) -> {X}
      %p{i} = stablehlo.dot_general %x{i}, {weight or f"%w{i}"}, contracting_dims = [1] x [0]
          : ({X}, {W}) -> {X}
      %t{i} = stablehlo.tanh %p{i} : {X}
      %m{i} = stablehlo.multiply %t{i}, %b{i} : {X}
      %x{i + 1} = stablehlo.subtract {skip or f"%x{i}"}, %m{i} : {X}"""


def program(bodies, returned=()):
    rng, count = np.random.default_rng(0), len(bodies)
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in [(16, 8), *[(8, 8)] * count]]
    weights = "".join(f", %w{i}: {W}" for i in range(count))
    results = [f"%x{count}", *returned]
    types = ", ".join([X] * len(results))
    end = f"\nreturn {', '.join(results)} : {types}\n}}"
    return f"func.func @main(%x0: {X}{weights}) -> ({types}) {{{''.join(bodies)}{end}", inputs


def interpreted(module, inputs):
    importers.lower_to_linalg(module)
    return reference(print_module(module), inputs)


def calls_after_sharing(text, inputs):
    module = parse_module(text)
    layers.share_layers(module, func.functions(module))
    calls = sum(op.name == "func.call" for op in module.walk())
    assert_same(interpreted(module, inputs), interpreted(parse_module(text), inputs))
    return calls


def test_equal_layers_become_calls():
    assert calls_after_sharing(*program([layer(i) for i in range(21)])) == 10


@pytest.mark.parametrize("seed", range(12))
def test_layers_that_differ_in_wiring_or_constants(seed):
    rng = np.random.default_rng(seed)

    def sometimes(choice, otherwise=None):
        return choice if rng.random() < 0.06 else otherwise

    def skip(i):
        return sometimes(f"%x{rng.integers(i + 1)}", f"%x{max(i - seed % 3, 0)}")

    bodies = [layer(i, sometimes("%w0"), skip(i), sometimes(0.25, 0.5)) for i in range(40)]
    returned = filter(None, (sometimes(f"%t{i}") for i in range(40)))
    assert calls_after_sharing(*program(bodies, returned))


def test_layers_with_constant_weights_stay():
    rng, bodies = np.random.default_rng(1), []
    for i in range(21):
        weights = rng.normal(size=(8, 8)).astype(np.float32).tobytes().hex()
        bodies.append(
            f'\n%c{i} = stablehlo.constant dense<"0x{weights}"> : {W}{layer(i, f"%c{i}")}'
        )
    assert calls_after_sharing(*program(bodies)) == 0


def test_the_arena_and_the_sources_stay(monkeypatch):
    text, inputs = program([layer(i) for i in range(11)])
    shared = insitu.compile(text, threads=1, cache=False, check=True)
    assert_same(shared(*inputs), interpreted(parse_module(text), inputs), tolerance=1e-5)
    assert any("layers" in name for name in shared._generated.routines)
    kernels = shared.profile(*inputs, seconds=0).kernels
    named = " ".join(f"{source} " for kernel in kernels for source in kernel.sources)
    for number, line in enumerate(text.splitlines(), 1):
        assert "dot_general" not in line or f":{number} " in named
    monkeypatch.setattr(layers, "_SHORTEST_RUN", 1 << 20)
    assert shared.arena_bytes <= insitu.compile(text, threads=1, cache=False).arena_bytes


def test_a_failure_names_its_own_line():
    divisions = (f"%x{i + 1} = arith.divsi %x{i}, %d{i} : {N}" for i in range(32))
    divisors = "".join(f", %d{i}: {N}" for i in range(32))
    lines = [f"func.func @main(%x0: {N}{divisors}) -> {N} {{", *divisions, f"return %x32 : {N}}}"]
    inputs = [np.full((4, 8), i != 20, np.int32) for i in range(33)]
    with pytest.raises(ExecutionError, match=":21:"):
        insitu.compile("\n".join(lines), cache=False)(*inputs)
