"""Fusion through views, seams, gathers and loops keeps values, and leaves no large temporary."""

import numpy as np
import pytest
from support import array_programs
from support.array_programs import Writer
from support.differential import assert_same
from support.stablehlo import lowered

import insitu
from insitu import interpret
from insitu.autoschedule import apply_default_schedule
from insitu.cli.main import main
from insitu.ir import verify
from insitu.targets import named


def compiled(case, **options):
    program = insitu.compile(case.text, threads=1, **options)
    assert_same(program(*case.inputs), case.results, case.text)
    return program


@pytest.mark.parametrize("seed", range(24))
def test_random_array_code(seed):
    compiled(array_programs.generate(seed), check=seed % 2 == 0)


@pytest.mark.parametrize("seed", range(100, 150, 5))
def test_the_schedule_is_valid_ir(seed):
    case = array_programs.generate(seed)
    module = lowered(case.text)
    apply_default_schedule(module, named("x86-64-v3")._replace(l1_bytes=512), False)
    verify(module)
    if sum(x.size for x in case.results) < 4000:
        assert_same(interpret.run(module, "main", case.inputs), case.results, case.text)


def rolled(w):
    x = w.argument([70, 90])
    return w.binary("subtract", w.roll(x, 0, 1), w.roll(x, 1, 89))


def padded(w):
    p = w.pad(w.argument([70, 90]), [(1, 1), (0, 0)], 2)
    return w.binary("add", w.slice(p, 0, 0, 70), w.slice(p, 0, 2, 72))


def second_differences(w):
    x = w.argument([70, 90])
    for size in (90, 89):
        x = w.binary("subtract", w.slice(x, 1, 1, size), w.slice(x, 1, 0, size - 1))
    return x


def bag_of_rows(w):
    return w.reduce("add", w.take(w.argument([50, 90]), 0, 300), [0])


def few_of_many(w):
    x = w.argument([9000])
    return w.take(w.binary("multiply", x, x), 0, 100)


def reshaped_between(w):
    x = w.argument([40, 6, 32])
    rows = w.reshape(
        w.binary("multiply", x, w.broadcast(w.argument([6]), [1], x.data.shape)), [40, 192]
    )
    return w.reduce("add", w.binary("add", rows, w.argument([40, 192])), [1])


def reversed_sum(w):
    x = w.argument([70, 90])
    return w.reduce("add", w.binary("multiply", w.reverse(x, [0, 1]), x), [0])


def a_few_rounds(w):
    x = w.argument([70, 90])
    return w.reduce("add", w.loop(x, 3, lambda y: w.binary("add", y, x)), [1])


def long_rows(w):
    x = w.argument([3, 20_000], 0, 2)
    for name in ("maximum", "add"):
        shifted = w.binary("subtract", x, w.broadcast(w.reduce(name, x, [1]), [0], x.data.shape))
        x = (
            w.binary("multiply", shifted, x)
            if name == "add"
            else w.binary("multiply", shifted, shifted)
        )
    return x


def planes(w):
    x = w.argument([3, 5, 27, 27])
    return w.binary("subtract", x, w.broadcast(w.reduce("add", x, [0, 2, 3]), [1], x.data.shape))


def channels(w):
    x = w.argument([50, 60, 3])
    return w.binary("add", x, w.broadcast(w.argument([3]), [2], x.data.shape))


def forces(w):
    points, shape = w.argument([150, 3], 0, 2), [150, 150, 3]
    apart = w.binary(
        "subtract", w.broadcast(points, [0, 2], shape), w.broadcast(points, [1, 2], shape)
    )
    distances = w.reduce("add", w.binary("multiply", apart, apart), [2])
    return w.reduce("add", w.binary("multiply", apart, w.broadcast(distances, [0, 1], shape)), [1])


MODELS = [
    forces,
    rolled,
    padded,
    second_differences,
    bag_of_rows,
    few_of_many,
    reshaped_between,
    reversed_sum,
    a_few_rounds,
    long_rows,
    planes,
    channels,
]


@pytest.mark.parametrize("model", MODELS)
def test_no_large_temporary_is_left(model):
    w = Writer()
    assert compiled(w.finish(model(w))).arena_bytes <= 12 << 10


@pytest.mark.parametrize("model", [rolled, long_rows, planes, channels])
def test_the_emitted_schedule_gives_the_same_code(model, tmp_path):
    w, source, script = Writer(), tmp_path / "model.mlir", tmp_path / "schedule.mlir"
    source.write_text(w.finish(model(w)).text)
    assert main(["compile", str(source), "--emit", "schedule", "-o", str(script)]) == 0
    assert insitu.compile(source, schedule=script).llvm_ir == insitu.compile(source).llvm_ir


@pytest.mark.parametrize("model", [bag_of_rows, reversed_sum])
def test_rows_are_loaded_and_not_gathered(model):
    w = Writer()
    assert "masked.gather" not in compiled(w.finish(model(w))).llvm_ir


@pytest.mark.parametrize("donate", [(), (0, 1)])
def test_results_that_share_their_arguments_take_one_pass(donate):
    w = Writer()
    weights, mean, gradient = (w.argument([90, 128]) for _ in range(3))
    mean = w.binary("add", mean, w.binary("multiply", gradient, gradient))
    case = w.finish(w.binary("subtract", weights, w.binary("maximum", mean, gradient)), mean)
    assert compiled(case, donate=donate, check=True).arena_bytes == 0
    module = lowered(case.text)
    apply_default_schedule(module, named("x86-64-v3"), False)
    loops = [op for op in module.walk() if op.name == "scf.for"]
    assert [len(loop.results) for loop in loops] == [2, 2]


def test_the_small_temporaries_of_a_loop_are_in_registers():
    w = Writer()

    def step(y):
        total = w.broadcast(w.reduce("maximum", y, [0]), [1], [3, 3])
        return w.binary("subtract", w.roll(w.binary("minimum", y, total), 1, 1), total)

    case = w.finish(w.loop(w.argument([3, 3]), 9, step))
    assert compiled(case, check=True).arena_bytes <= np.zeros([3, 3], np.float32).nbytes
