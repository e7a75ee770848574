import random
import re

import pytest
from support import open_networks
from support.differential import assert_preserved, assert_same, reference
from support.emulated import require_emulator
from support.native import program_of
from support.row_networks import Network, generate

import insitu
from insitu import autoschedule
from insitu.autoschedule.layers import row_loops
from insitu.autoschedule.line_buffers import Lines
from insitu.autoschedule.steps import Steps
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.schedule.chains import Chain, link_of, timetable
from insitu.schedule.nest import Nest, Refusal
from insitu.syntax import parse_module
from insitu.targets import named


def any_plans(block, seed):
    """Valid plans that no cost model would choose."""
    pick, loops, plans, taken = random.Random(seed).choice, row_loops(block), {}, set()
    for op in reversed(loops):
        link = link_of(op, loops[op])
        if op in taken or not link or not (chain := Chain(link)).is_consistent:
            continue
        for _ in range(pick([0, 2, 5, 8, 30])):
            chain.extend()
        inputs = [*enumerate(chain.inputs), (None, None)]
        valid = [
            Lines(link.loop, rows, len(chain.links), index, pick([None, 2, 3]), band)
            for rows in (1, 2, 3, 4)
            for index, source in inputs
            for band in (None, rows * pick([1, 2, 5]))
            if timetable(chain, rows, source, band)
        ]
        plans[op] = pick(valid)
        taken |= chain.links.keys()
    return plans


def check_any_plans(seed):
    def transform(module):
        block = module.body.ops[0].body
        for op, plan in any_plans(block, seed).items():
            Steps(named("x86-64-v3"), False).run(plan, Nest(op))

    assert_preserved(*generate(seed), transform)


def check_native(seed, monkeypatch, target="host"):
    monkeypatch.setattr(autoschedule, "plan_line_buffers", lambda block, _: any_plans(block, seed))
    text, inputs = generate(seed)
    program = insitu.compile(
        text, target=target, check=True, io_in_arena=seed % 2 == 0, cache=False
    )
    assert_same(program(*inputs), reference(text, inputs))


@pytest.mark.parametrize("seed", range(25))
def test_any_plan_keeps_the_values(seed):
    check_any_plans(seed)


@pytest.mark.parametrize("seed", range(25, 31))
def test_the_checker_confirms_any_plan(seed, monkeypatch):
    check_native(seed, monkeypatch)


@pytest.mark.parametrize(("seed", "target"), [(32, "cortex-m4"), (34, "rv32imc")])
def test_any_plan_runs_on_a_board(seed, target, monkeypatch):
    require_emulator(target)
    check_native(seed, monkeypatch, target)


@pytest.mark.parametrize("seed", range(10))
def test_any_plan_keeps_the_values_at_any_size(seed):
    text, arguments = open_networks.generate(seed)

    def transform(module):
        for op, plan in any_plans(module.body.ops[0].body, seed).items():
            Steps(named("x86-64-v3"), False).run(plan, Nest(op))

    for sizes in ((1, 7, 3), (2, 1, 4), (1, 0, 2)):
        assert_preserved(text, arguments(*sizes), transform)


def network(*layers, order="nhwc"):
    """Of 8 channels on 48 by 24 pixels, which take 36 KiB. It ends in their sums."""
    net = Network(0, "f32", order)
    x = y = "%x", 48, 24, 8
    for layer in layers:
        y = net.clamped(net.window(y, **layer))
    return net.program(x, net.summed(y))


IMAGE = 48 * 24 * 8 * 4
DEPTHWISE, HALVING, WIDENING = {"size": 3}, {"size": 3, "stride": 2}, {"size": 1, "channels": 16}


@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 5), (6, 1)])
def test_layers_too_large_for_the_cache_run_in_it_by_default(batch, threads):
    net = Network(0, "f32", "nhwc", batch)
    x = "%x", 47, 24, 4
    y = net.clamped(net.window(net.clamped(net.window(x, 1, channels=32)), 3))
    text, inputs = net.program(x, net.clamped(net.window(y, 1, channels=4), x))
    target, wide = named("host")._replace(l2_bytes=64 << 10), 47 * 24 * 32 * 4
    options = Options(target, check=True, threads=threads)
    assert 'step "lines"' in stages.default_schedule_text(parse_module(text), options)
    lowered = stages.lower(parse_module(text), options)
    assert lowered.arena.size < threads * wide // 3
    assert len(lowered.arena.frames) == 1 + (threads > 1)  # Of the loop over bands.
    assert_same(program_of(lowered, options)(*inputs), reference(text, inputs))


@pytest.mark.parametrize("order", ["nhwc", "nchw"])
def test_no_tensor_of_a_chain_exists_whole(order):
    text, inputs = network({"size": 3, "channels": 8}, WIDENING, DEPTHWISE, order=order)
    program = insitu.compile(text, max_arena=IMAGE // 3, check=True, threads=1)
    assert program.arena_bytes <= IMAGE // 3
    assert "lines" in {buffer.kind for buffer in program.report.buffers}
    assert_same(program(*inputs), reference(text, inputs))


@pytest.mark.parametrize(
    ("layer", "io_in_arena", "largest"),
    [(DEPTHWISE, True, IMAGE), (HALVING, True, IMAGE), (WIDENING, False, 2 * IMAGE)],
)
def test_a_layer_writes_over_its_input(layer, io_in_arena, largest, monkeypatch):
    monkeypatch.setattr(autoschedule.line_buffers, "_MOST_LAYERS", 1)
    text, inputs = network(DEPTHWISE, layer)
    most = largest + IMAGE // 4
    program = insitu.compile(text, max_arena=most, io_in_arena=io_in_arena, check=True, threads=1)
    assert program.arena_bytes <= most
    assert_same(program(*inputs), reference(text, inputs))


def test_the_least_arena_is_told_and_can_be_had():
    text, _ = network(DEPTHWISE, WIDENING)
    with pytest.raises(insitu.CompileError, match="cannot be made to fit 100 bytes") as caught:
        insitu.compile(text, max_arena=100, threads=1)
    least = int(re.search(r"the least is (\d+)", caught.value.message)[1])
    assert "linalg" in caught.value.location.excerpt()
    assert insitu.compile(text, max_arena=least, threads=1).arena_bytes <= least < IMAGE // 4


def test_a_limit_that_is_met_changes_nothing():
    text, _ = network(DEPTHWISE, DEPTHWISE)
    size = insitu.compile(text, threads=1).arena_bytes
    assert insitu.compile(text, threads=1, max_arena=size).arena_bytes == size > IMAGE // 2


def test_a_microcontroller_overwrites_by_default_unless_a_limit_leaves_room():
    def arena(**options):
        settings = Options(named("cortex-m4"), io_in_arena=True, **options)
        return stages.lower(parse_module(text), settings).arena.size

    text, _ = network({"size": 3, "channels": 8}, {"size": 3, "channels": 8})
    assert arena() < 1.25 * IMAGE < 2 * IMAGE <= arena(max_arena=3 * IMAGE)


def test_memory_is_saved_in_a_microcontrollers_smallest_networks_too():
    net = Network(0, "f32", "nhwc")
    x = y = "%x", 24, 4, 4
    for _ in range(2):
        y = net.clamped(net.window(y, size=3, channels=4))
    text, _ = net.program(x, net.summed(y))
    speed, memory = (
        insitu.compile(text, target="cortex-m4", io_in_arena=True, optimize=goal).arena_bytes
        for goal in ("speed", "memory")
    )
    assert memory < 0.9 * speed < 0.9 * 4096


def test_saving_memory_never_takes_more_of_it(monkeypatch):
    def wasteful(block, steps):
        window = next(iter(row_loops(block)))
        return {window: Lines(1, 1, 2, turns=30)} if steps.saves_memory else {}

    monkeypatch.setattr(autoschedule, "plan_line_buffers", wasteful)
    net, x = Network(0, "f32"), ("%x", 8, 4, 4)
    text, _ = net.program(x, net.summed(net.clamped(net.window(x, 3))))
    speed, memory = (
        stages.lower(parse_module(text), Options(named("host"), saves_memory=saves)).arena.size
        for saves in (False, True)
    )
    assert memory == speed


def test_a_script_can_hold_the_step():
    text, inputs = network(DEPTHWISE, HALVING)
    script = stages.default_schedule_text(
        parse_module(text), Options(named("host"), max_arena=9000)
    )
    assert 'step "lines"' in script
    program = insitu.compile(text, schedule=script, threads=1)
    assert program.arena_bytes <= 9000
    assert_same(program(*inputs), reference(text, inputs))


def test_a_limit_needs_a_number_and_bounded_sizes():
    text = """func.func @main(%a: tensor<?xf32>, %i: index) -> f32 {
      %e = math.exp %a : tensor<?xf32>
      %n = tensor.insert_slice %a into %e[%i][3][1] : tensor<?xf32> into tensor<?xf32>
      %r = tensor.extract %n[%i] : tensor<?xf32>
      return %r : f32
    }""".replace("[3]", "[%i]")
    with pytest.raises(insitu.CompileError, match="needs a bound on every open size"):
        insitu.compile(text, max_arena=4096)
    assert insitu.compile(text, max_arena=4096, sizes={"arg0_dim0": (1, 99)}).arena_bytes <= 4096
    for wrong in (-1, 1.5, "4k", True):
        with pytest.raises(insitu.InputError, match="max_arena must be a number of bytes"):
            insitu.compile(text, max_arena=wrong)


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        (Lines(7, 1, 1), "cannot run row by row"),
        (Lines(1, 5, 3), "does not divide"),
        (Lines(1, 0, 3), "above 0"),
        (Lines(1, 2, 3, band=3), "does not divide"),
        (Lines(1, 1, 9), "has to be 1 to 3"),
        (Lines(1, 1, 3, 1), "names no input"),
    ],
)
def test_a_wrong_plan_is_refused(plan, reason):
    module = parse_module(network(DEPTHWISE)[0])
    *_, clamp, _ = row_loops(module.body.ops[0].body)
    with pytest.raises(Refusal, match=reason):
        Steps(named("x86-64-v3"), False).run(plan, Nest(clamp))
