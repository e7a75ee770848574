import re

import numpy as np
import pytest
from support import networks
from support.differential import assert_same, reference
from support.emulated import require_recent_qemu
from support.native import program_of
from support.settings import check_under, random_setting

import insitu
from insitu import targets
from insitu.api import profiling
from insitu.backend import shared_kernels
from insitu.backend.objects import optimize
from insitu.dialects import func
from insitu.dialects.arm_sme import NEW_ZA
from insitu.errors import ExecutionError
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module

ROWS, WIDTH = 24, 48
X, W = f"tensor<{ROWS}x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
INPUT = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
_SPLAT = r"\1_1 = arith.constant \2 : f32\n\1 = tensor.splat \1_1[%rows] : \3"


def network(scales, offsets=None):
    """Residual layers, each with weights of its own."""
    rng, lines = np.random.default_rng(1), []
    for i, (scale, floor) in enumerate(zip(scales, offsets or [0.0] * len(scales))):
        weights = rng.normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float32).tobytes().hex()
        lines += [
            f'%w{i} = arith.constant dense<"0x{weights}"> : {W}',
            f"%s{i} = arith.constant dense<{scale}> : {X}",
            f"%f{i} = arith.constant dense<{floor}> : {X}",
            f"%p{i} = linalg.matmul ins(%x{i}, %w{i} : {X}, {W}) outs(%zero : {X}) -> {X}",
            f"%q{i} = arith.mulf %p{i}, %s{i} : {X}",
            f"%r{i} = arith.maximumf %q{i}, %f{i} : {X}",
            f"%x{i + 1} = arith.subf %r{i}, %x{i} : {X}",
        ]
    zero, end = f"%zero = arith.constant dense<0.0> : {X}", f"return %x{len(scales)} : {X}"
    return "\n".join([f"func.func @main(%x0: {X}) -> {X} {{", zero, *lines, end, "}"])


def compiled(text, target="host", **options):
    """The program, and for each shared kernel its calls."""
    options = Options(targets.named(target), **options)
    lowered = stages.lower(parse_module(text), options)
    program, calls = program_of(lowered, options), {}
    for op in lowered.module.walk():
        if op.name == "func.call" and op.props["callee"].startswith("kernel."):
            calls.setdefault(func.callee(op), []).append(op)
    return program, calls


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(shared_kernels, "_LEAST_WORK", 0)


def lines_of(program):
    return sum(routine.size for routine in program._generated.routines.values())


def test_code_follows_the_distinct_layers():
    scales = [0.5 + i / 16 for i in range(8)]
    (few, _), (many, calls) = compiled(network(scales[:3])), compiled(network(scales))
    assert {len(each) for each in calls.values()} == {8}
    assert lines_of(many) < 1.3 * lines_of(few)
    assert_same(many(INPUT), reference(network(scales), [INPUT]), tolerance=1e-4)


def test_constants_that_choose_instructions_keep_layers_apart():
    text = network([0.5] * 5, [0.0, -1.0, 0.0, -1.0, 0.25])
    program, calls = compiled(text)
    assert {len(each) for each in calls.values()} == {2}
    assert_same(program(INPUT), reference(text, [INPUT]), tolerance=1e-4)


def test_threads_share_kernels(eager):
    target = targets.host()
    target = target._replace(
        costs=target.costs._replace(thread_start=2, thread_join=0, thread_wake=0)
    )
    text, options = network([0.5, 0.25, 0.75]), Options(target, threads=2)
    lowered = stages.lower(parse_module(text), options)
    program = program_of(lowered, options)
    assert program._generated.tasks and "func.kernel.0" in program._generated.routines
    assert_same(program(INPUT), reference(text, [INPUT]), tolerance=1e-4)


def test_sme_shares_kernels(eager, monkeypatch):
    require_recent_qemu()
    monkeypatch.setattr(optimize, "_LINES_FOR_A_CORE", 1)
    text = network([0.5, 0.25, 0.75])
    program, calls = compiled(text, "apple-m4")
    shared = [len(each) for kernel, each in calls.items() if NEW_ZA in kernel.attrs]
    routines = program._generated.routines.values()
    assert shared and shared == [3 for each in routines if "aarch64_new_za" in each.attributes]
    assert_same(program(INPUT), reference(text, [INPUT]), tolerance=1e-4)


def test_a_profile_tells_the_layers_apart():
    text = network([0.5] * 4)
    profile = insitu.compile(text, threads=1, cache=False).profile(INPUT, seconds=0)
    products = [n for n, line in enumerate(text.splitlines(), 1) if "matmul" in line]
    sources = [{str(source) for source in kernel.sources} for kernel in profile.kernels]
    for line in products:
        assert sum(any(f":{line}" in source for source in each) for each in sources) == 1


def test_the_copies_that_a_profile_compiles_share_kernels_too(monkeypatch):
    sizes, generate = [], profiling.generate

    def measured(lowered):
        generated = generate(lowered)
        sizes.append(sum(routine.size for routine in generated.routines.values()))
        return generated

    monkeypatch.setattr(profiling, "generate", measured)
    text = network([0.5] * 6).replace(f"{ROWS}x{WIDTH}", f"?x{WIDTH}")
    text = re.sub(r"(%\w+) = arith.constant dense<([\d.]+)> : (.*)", _SPLAT, text)
    rows = (
        f"%axis = arith.constant 0 : index\n%rows = tensor.dim %x0, %axis : tensor<?x{WIDTH}xf32>"
    )
    text = text.replace("{\n", f"{{\n{rows}\n", 1)
    program = insitu.compile(text, threads=1, sizes={"arg0_dim0": (1, ROWS)}, cache=False)
    profile = program.profile(INPUT, seconds=0)
    assert len(sizes) == 2 and max(sizes) < 2 * lines_of(program)
    products = [kernel.operations for kernel in profile.kernels if "matmul" in kernel.name]
    assert len(products) == 6 and len(set(products)) == 1
    assert products[0] >= 2 * ROWS * WIDTH * WIDTH


def loops(body, pairs, type="memref<64xi32>"):
    """A loop for each pair of a source and a target."""
    start = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n"
    start += "%n = arith.constant 63 : index\n%k = arith.constant 840 : i32\n"
    nests = (
        f"""scf.for %i = %c0 to %n step %c1 {{
          %j = arith.addi %i, %c1 : index
          %x = memref.load {source}[%i] : {type}
          %y = {body} : i32
          memref.store %y, {target}[%j] : {type}
        }}"""
        for source, target in pairs
    )
    head = f"func.func @main(%a: {type}, %b: {type}, %c: {type}) {{\n"
    return head + start + "\n".join(nests) + "\nreturn\n}"


def test_arguments_that_may_overlap_are_not_marked_apart(eager):
    text = loops("arith.addi %x, %k", [("%a", "%b"), ("%b", "%c"), ("%c", "%c"), ("%a", "%a")])
    program, calls = compiled(text)
    assert sorted(map(len, calls.values())) == [2, 2]
    (both,) = (kernel for kernel in calls if len(kernel.body.args) == 2)
    assert not any(func.argument_attributes(both))
    same, expected = np.zeros(64, np.int32), 840 * np.arange(64)
    program(same, same, same)
    assert (same == expected).all()


def test_a_failure_names_its_own_line(eager):
    text = loops("arith.divsi %k, %x", [("%a", "%c"), ("%b", "%c")])
    program, _ = compiled(text)
    line = max(n for n, each in enumerate(text.splitlines(), 1) if "divsi" in each)
    with pytest.raises(ExecutionError, match=f":{line}:"):
        program(np.ones(64, np.int32), np.zeros(64, np.int32), np.zeros(64, np.int32))


def twice(text):
    """The program on two sets of arguments."""
    main = func.functions(parse_module(text))[-1]
    assert main.props["sym_name"] == "main"
    inputs, results = func.signature(main).inputs, func.signature(main).results
    heads, calls, returned = [], [], []
    for copy in "ab":
        heads += [f"%{copy}{i}: {type}" for i, type in enumerate(inputs)]
        given = ", ".join(f"%{copy}{i}" for i in range(len(inputs)))
        calls.append(f"%{copy}:{len(results)} = call @{copy}({given}) : {func.signature(main)}")
        returned += [f"%{copy}#{i}" for i in range(len(results))]
    types = ", ".join(map(str, results * 2))
    return "\n".join(
        [
            *(text.replace("@main", f"private @{copy}") for copy in "ab"),
            f"func.func @main({', '.join(heads)}) -> ({types}) {{",
            *calls,
            f"return {', '.join(returned)} : {types}\n}}",
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_generated_networks(eager, seed):
    text, inputs, *_ = networks.generate(seed)
    text, inputs = twice(text), [*inputs, *(np.flip(each).copy() for each in inputs)]
    program = check_under(random_setting(seed), text, inputs, reference(text, inputs))
    assert "func.kernel.0" in program._generated.routines
