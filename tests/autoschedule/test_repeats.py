import random

import numpy as np
import pytest
from support import layers, open_networks
from support.differential import assert_same, reference

import insitu
from insitu import targets
from insitu.autoschedule import steps
from insitu.autoschedule.repeats import scheduling
from insitu.errors import ExecutionError
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.provenance import purpose_at, sources_at
from insitu.syntax import parse_module

ROWS, WIDTH = 12, 32


def network(count, rows=ROWS, tied=(), same=()):
    """Residual layers of two products, each with weights, a bias and a scale of its own."""
    rng, lines = np.random.default_rng(1), []
    x, w, b = f"tensor<{rows}x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>", f"tensor<{WIDTH}xf32>"
    maps = ", ".join(f"affine_map<(i, j) -> ({at})>" for at in ("i, j", "j", "i, j", "i, j"))

    def weights(name, type, *shape):
        data = rng.normal(0, 0.2, shape).astype(np.float32).tobytes().hex()
        return f'{name} = arith.constant dense<"0x{data}"> : {type}'

    for i in range(count):
        first, second = f"%w{0 if i in tied else i}", f"%{'w' if i in same else 'u'}{i}"
        lines += [
            weights(f"%w{i}", w, WIDTH, WIDTH),
            weights(f"%u{i}", w, WIDTH, WIDTH),
            weights(f"%b{i}", b, WIDTH),
            f"%s{i} = arith.constant {0.5 + i / 16} : f32",
            f"%p{i} = linalg.matmul ins(%x{i}, {first} : {x}, {w}) outs(%zeros : {x}) -> {x}",
            f"%q{i} = linalg.matmul ins(%p{i}, {second} : {x}, {w}) outs(%zeros : {x}) -> {x}",
            f"""%x{i + 1} = linalg.generic {{indexing_maps = [{maps}],
              iterator_types = ["parallel", "parallel"]}}
              ins(%q{i}, %b{i}, %x{i} : {x}, {b}, {x}) outs(%blank : {x}) {{
              ^bb0(%q: f32, %b: f32, %x: f32, %o: f32):
                %t = arith.addf %q, %b : f32
                %v = arith.mulf %t, %s{i} : f32
                %r = arith.subf %v, %x : f32
                linalg.yield %r : f32 }} -> {x}""",
        ]
    return f"""func.func @main(%x0: {x}) -> {x} {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x0, %c0 : {x}
      %zero = arith.constant 0.0 : f32
      %blank = tensor.empty({"%rows" * (rows == "?")}) : {x}
      %zeros = linalg.fill ins(%zero : f32) outs(%blank : {x}) -> {x}
      {chr(10).join(lines)}
      return %x{count} : {x} }}"""


def rows_of(count):
    return np.random.default_rng(0).normal(size=(count, WIDTH)).astype(np.float32)


@pytest.fixture
def shared(monkeypatch):
    """Even one repeat is shared. Lists the sizes of the groups, or 0 where that was given up."""
    found, share = [], scheduling._First.share

    def counting(first, instances):
        found.append(len(first._fragments) * share(first, instances))
        return bool(found[-1])

    monkeypatch.setattr(scheduling, "_FEWEST_SPARED", 1)
    monkeypatch.setattr(scheduling._First, "share", counting)
    return found


def compiled(text, **options):
    return insitu.compile(text, threads=1, cache=False, **options)


def test_the_steps_follow_the_distinct_layers(monkeypatch):
    counts, run = [], steps.Steps.run
    monkeypatch.setattr(steps.Steps, "run", lambda *given: counts.append(0) or run(*given))
    for count in (7, 12):
        stages.lower(parse_module(network(count)), Options(targets.host()))
        counts.append(1)
    few = counts.index(1)
    assert len(counts) - few - 2 <= few + 1 < 12


@pytest.mark.parametrize("wiring", [{}, {"tied": (1, 3), "same": (2, 4)}])
def test_each_layer_keeps_its_weights_and_its_scale(shared, wiring):
    text = network(6, **wiring)
    program = compiled(text, check=True)
    assert shared and all(shared)
    assert_same(program(rows_of(ROWS)), reference(text, [rows_of(ROWS)]), tolerance=1e-4)


def test_open_sizes(shared):
    text = network(4, "?")
    program = compiled(text, heap=False)
    assert shared and all(shared)
    for count in (1, 23):
        assert_same(program(rows_of(count)), reference(text, [rows_of(count)]), tolerance=1e-4)


def test_the_plan_and_the_sources_are_those_of_separate_layers(monkeypatch, shared):
    def described():
        seen = []

        def observe(module, entries):
            for op in module.walk():
                if op.name in ("memref.alloc", "memref.copy", "scf.for", "arith.mulf"):
                    lines = sorted(place.line for place in sources_at(op.loc))
                    seen.append((op.name, lines, str(getattr(purpose_at(op.loc), "kind", ""))))

        lowered = stages.lower(parse_module(network(4)), Options(targets.host()), None, observe)
        return sorted(seen), lowered.arena.size

    together = described()
    assert shared
    monkeypatch.setattr(scheduling, "_FEWEST_SPARED", 1000)
    assert together == described()


def test_a_failure_names_its_own_layer(shared):
    x, lines = "tensor<16x32xi32>", []
    for i in range(3):
        lines += [
            f"%p{i} = linalg.matmul ins(%x{i}, %w : {x}, tensor<32x32xi32>) outs(%z : {x}) -> {x}",
            f"%x{i + 1} = arith.divsi %p{i}, %d{i} : {x}",
        ]
    head = f"func.func @main(%x0: {x}, %w: tensor<32x32xi32>, %d0: {x}, %d1: {x}, %d2: {x}) -> {x}"
    zeros = f"%z = arith.constant dense<0> : {x}"
    program = compiled("\n".join([f"{head} {{", zeros, *lines, f"return %x3 : {x} }}"]))
    ones = np.ones((16, 32), np.int32)
    assert shared
    for layer in range(3):
        with pytest.raises(ExecutionError) as failure:
            program(ones, np.ones((32, 32), np.int32), *(ones * (i != layer) for i in range(3)))
        assert failure.value.location.line == 4 + 2 * layer


def test_what_is_known_of_one_input_is_not_assumed_of_another(shared):
    """The first product starts from zeros, and the second from what the first gives."""
    x = "tensor<32x32xf32>"
    starts = ["%z", "%r0", "%a", "%r2"]
    lines = [
        f"%r{i} = linalg.matmul ins(%a, %b{i} : {x}, {x}) outs({start} : {x}) -> {x}"
        for i, start in enumerate(starts)
    ]
    text = f"""func.func @main(%a: {x}, {", ".join(f"%b{i}: {x}" for i in range(4))}) -> ({x}, {x}) {{
      %z = arith.constant dense<0.0> : {x}
      {chr(10).join(lines)}
      return %r1, %r3 : {x}, {x} }}"""
    inputs = list(rows_of(5 * 32).reshape(5, 32, 32))
    assert_same(compiled(text)(*inputs), reference(text, inputs), tolerance=1e-4)


def test_code_that_reaches_beyond_its_segment_is_not_shared(monkeypatch, shared):
    monkeypatch.setattr(scheduling, "_is_closed", lambda *_: False)
    text = network(3)
    assert_same(compiled(text)(rows_of(ROWS)), reference(text, [rows_of(ROWS)]), tolerance=1e-4)
    assert shared and not any(shared)


class _Towers(layers.Layers):
    def weights(self, shape, element):
        return self.constant(self.numbers.integers(-3, 4, shape), element)


def check_towers(seed):
    """The same random layers several times over, with other inputs and weights."""
    graph, results = _Towers(seed), []
    for _ in range(3):
        rng = graph.rng = random.Random(seed)
        x = graph.argument(graph.sizes(rng.choice([2, 3]), 4000), rng.choice(["f32", "f32", "i8"]))
        graph.values = [x]
        for layer in rng.choices(list(layers._LAYERS), layers._LAYERS.values(), k=3):
            if x.shape and x.array.size <= 8000:
                graph.values.append(x := layer(graph, x))
        results.append(x)
    parameters = ", ".join(f"{value.name}: {value.type}" for value in graph.arguments)
    names, types = ", ".join(v.name for v in results), ", ".join(v.type for v in results)
    lines = "\n".join([*graph.lines, f"return {names} : {types}"])
    program = compiled(f"func.func @main({parameters}) -> ({types}) {{\n{lines}\n}}", check=True)
    found = program(*(value.typed_array() for value in graph.arguments))
    assert_same(found, [value.typed_array() for value in results])


def check_open_blocks(seed):
    """The same random layers one after another, on images of open sizes."""
    net = open_networks._Network(seed)
    x = net.argument(1, "%h", 9, 16)
    net.lines += [
        "%one = arith.constant 1 : index",
        f"%h = tensor.dim {x}, %one : tensor<1x?x9x16xi32>",
    ]
    for _ in range(3):
        net.rng, net.activations = random.Random(seed), [x]
        for step in net.rng.sample([net.stencil, net.skip, net.centre, net.rotate], 2):
            reads = [(step(x), "n, i, j, c"), (net.argument(16, 16), "c, k")]
            x = net.generic(reads, net.shapes[x], open_networks._MULTIPLY_ADD, "c")
    body = "\n".join(["%seven = arith.constant 7 : i32", *net.lines, f"return {net.typed(x)}"])
    parameters = ", ".join(map(net.typed, net.arguments))
    text = f"func.func @main({parameters}) -> tensor<1x?x9x16xi32> {{\n{body}\n}}"
    shapes = ([5 if n == "%h" else n for n in net.shapes[name]] for name in net.arguments)
    numbers = np.random.default_rng(seed)
    inputs = [numbers.integers(-3, 4, shape).astype(np.int32) for shape in shapes]
    assert_same(compiled(text, heap=False)(*inputs), reference(text, inputs))


@pytest.mark.parametrize("seed", range(4))
def test_random_towers(shared, seed):
    check_towers(seed)


def test_random_open_blocks(shared):
    check_open_blocks(0)
