"""Which loops run on the pool, and that they compute what one thread does."""

import re

import numpy as np
import pytest

import insitu
from insitu import targets
from insitu.bufferize.memory import arena
from insitu.dialects.insitu import thread_count
from insitu.errors import Source
from insitu.lowering.threads import stage
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.syntax import parse_module, print_module

N = 512
M = f"memref<{N}x{N}xf32>"


def spread(text, threads=3, schedule=None, **options):
    """The number of threads of each call on the pool."""
    options = Options(targets.named("x86-64-v3"), threads=threads, **options)
    module = stages.lower(parse_module(text), options, schedule).module
    parse_module(print_module(module))
    return [thread_count(op) for op in module.walk() if thread_count(op) > 1]


def randoms(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, dtype=np.float32) for shape in shapes]


def assert_same_as_one_thread(text, arguments, **options):
    outcomes = []
    for threads in (1, 3):
        copies = [np.copy(argument) for argument in arguments]
        results = insitu.compile(text, threads=threads, check=True, **options)(*copies)
        outcomes.append(results + copies)
    for expected, found in zip(*outcomes):
        np.testing.assert_array_equal(found, expected)


def matmul(m, n, k):
    a, b, c = (f"tensor<{x}x{y}xf32>" for x, y in ((m, k), (k, n), (m, n)))
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


@pytest.mark.parametrize("sizes", [(200, 512, 256), (333, 101, 257), (1, 2048, 1024)])
def test_a_large_matmul_is_spread(sizes):
    m, n, k = sizes
    assert_same_as_one_thread(matmul(*sizes), randoms((m, k), (k, n), (m, n)))
    assert m == 1 or spread(matmul(*sizes))


def test_small_work_and_one_thread_need_no_pool():
    assert not spread(matmul(32, 32, 32))
    assert not spread(matmul(512, 512, 512), threads=1)


@pytest.mark.parametrize("term", ["math.absf %x", "arith.divf %one, %x"])
def test_a_loop_of_open_length_is_spread_behind_its_tests(term):
    text = f"""func.func @main(%a: memref<?xf32>, %n: index) {{
      %one = arith.constant 1.0 : f32
      affine.for %i = 0 to %n {{
        %x = affine.load %a[%i] : memref<?xf32>
        %y = {term} : f32
        affine.store %y, %a[%i] : memref<?xf32>
      }}
      return
    }}"""
    assert spread(text)
    assert_same_as_one_thread(text, [*randoms(300_000), 299_999])


def test_dynamic_sizes_decide_at_run_time():
    text = matmul("?", "?", "?")
    program, alone = (insitu.compile(text, threads=n, check=True, heap=False) for n in (3, 1))
    assert spread(text)
    for m, n, k in [(0, 5, 3), (4, 0, 3), (1, 1, 1), (130, 1100, 70), (700, 33, 300)]:
        arguments = randoms((m, k), (k, n), (m, n))
        np.testing.assert_array_equal(program(*arguments)[0], alone(*arguments)[0])


def rows(body, loop=f"scf.for %i = %c1 to %c{N - 1} step %c1", marks="{llvm.noalias}"):
    return f"""func.func private @note(%x: f32) attributes {{no_inline}} {{
      vector.print %x : f32
      return
    }}
    func.func @main(%a: {M} {marks}, %b: {M} {marks}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c{N - 1} = arith.constant {N - 1} : index
      %c{N} = arith.constant {N} : index
      %shared = memref.alloc() : memref<{N}xf32>
      {loop} {{
        %up = arith.subi %i, %c1 : index
        %down = arith.addi %i, %c1 : index
        %half = affine.apply affine_map<(i) -> (i floordiv 2)>(%i)
        %held = affine.min affine_map<(i) -> (i, 300)>(%i)
        %free = affine.min affine_map<(i) -> (i, 600)>(%i)
        %own = memref.alloc() : memref<{N}xf32>
        scf.for %j = %c0 to %c{N} step %c1 {{
          {body}
        }}
        memref.dealloc %own : memref<{N}xf32>
      }}
      memref.dealloc %shared : memref<{N}xf32>
      return
    }}"""


def move(source, target):
    return f"""%x = memref.load {source} : {M}
      %y = arith.addf %x, %x : f32
      memref.store %y, {target} : {M}"""


def through(scratch):
    return f"""%x = memref.load %a[%i, %j] : {M}
      memref.store %x, {scratch}[%j] : memref<{N}xf32>
      %k = affine.apply affine_map<(j) -> (j floordiv 2)>(%j)
      %y = memref.load {scratch}[%k] : memref<{N}xf32>
      memref.store %y, %b[%i, %j] : {M}"""


def window(size):
    type = f"memref<{size}x{N}xf32, strided<[{N}, 1], offset: ?>>"
    return f"""%w = memref.subview %b[%i, 0] [{size}, {N}] [1, 1] : {M} to {type}
      %k = arith.remui %j, %c{size} : index
      %x = memref.load %a[%i, %j] : {M}
      %y = math.exp %x : f32
      memref.store %y, %w[%k, %j] : {type}"""


def flat(length):
    type = f"memref<{N * N}xf32>"
    return f"""%flat = memref.collapse_shape %b [[0, 1]] : {M} into {type}
      %k = affine.apply affine_map<(i, j) -> (i * {length} + j)>(%i, %j)
      %x = memref.load %a[%i, %j] : {M}
      %y = math.exp %x : f32
      memref.store %y, %flat[%k] : {type}"""


def swapping(firsts, yielded):
    """Three sweeps of a stencil from %p to %q."""
    head = f"""%c3 = arith.constant 3 : index
      %r:2 = scf.for %t = %c0 to %c3 step %c1 iter_args(%p = {firsts[0]}, %q = {firsts[1]}) -> ({M}, {M}) {{
      scf.for %i = %c1 to %c{N - 1} step %c1"""
    end = f"memref.dealloc %shared : memref<{N}xf32>"
    text = rows(move("%p[%up, %j]", "%q[%i, %j]"), head)
    return text.replace(end, f"scf.yield {yielded} : {M}, {M}\n}}\n{end}")


FORALL = f"scf.forall (%i) = (1) to ({N - 1}) step (1)"
PARALLEL = f"scf.parallel (%i) = (%c1) to (%c{N - 1}) step (%c1)"
INDEPENDENT = {
    "rows": rows(move("%a[%i, %j]", "%b[%i, %j]")),
    "in place": rows(move("%b[%i, %j]", "%b[%i, %j]")),
    "a stencil into another buffer": rows(move("%a[%up, %j]", "%b[%i, %j]")),
    "columns": rows(move("%a[%i, %j]", "%b[%j, %i]")),
    "a row that no trip writes": rows(
        move("%b[%i, %j]", "%b[%i, %j]") + f"\n%z = memref.load %a[%c0, %j] : {M}"
    ),
    "a clamp that never holds": rows(move("%a[%i, %j]", "%b[%free, %j]")),
    "its own scratch": rows(through("%own")),
    "a window of one row": rows(window(1)),
    "flat rows": rows(flat(N)),
    "buffers that swap": swapping(("%a", "%b"), "%q, %p"),
    "a forall": rows(move("%a[%i, %j]", "%b[%i, %j]"), FORALL, marks=""),
    "a parallel loop": rows(through("%own"), PARALLEL, marks=""),
}
DEPENDENT = {
    "reads the row before": rows(move("%b[%up, %j]", "%b[%i, %j]")),
    "reads the row after": rows(move("%b[%down, %j]", "%b[%i, %j]")),
    "reads a row that one trip writes": rows(move("%b[%c2, %j]", "%b[%i, %j]")),
    "transposes in place": rows(move("%b[%j, %i]", "%b[%i, %j]")),
    "writes one row": rows(move("%a[%i, %j]", "%b[%c0, %j]")),
    "writes each row twice": rows(move("%a[%i, %j]", "%b[%half, %j]")),
    "a clamp that holds": rows(move("%a[%i, %j]", "%b[%held, %j]")),
    "shared scratch": rows(through("%shared")),
    "windows that overlap": rows(window(2)),
    "flat rows that overlap": rows(flat(N - 1)),
    "arguments that may alias": rows(move("%a[%up, %j]", "%b[%i, %j]"), marks=""),
    "one buffer that swaps with itself": swapping(("%b", "%b"), "%q, %p"),
    "buffers that become one": swapping(("%a", "%b"), "%q, %q"),
    "a forall with shared scratch": rows(through("%shared"), FORALL),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_trips_are_spread(name):
    assert spread(INDEPENDENT[name]) == [3]
    assert_same_as_one_thread(INDEPENDENT[name], randoms((N, N), (N, N)))


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_trips_are_not(name):
    assert not spread(DEPENDENT[name])


def test_trips_that_meet_by_wrapping_around_are_not():
    far = f"""%far = arith.constant {1 << 62} : index
      %row = arith.muli %i, %far : index
      %wrapped = arith.muli %row, %c2 : index
      %same = arith.muli %wrapped, %c2 : index
      """
    assert not spread(rows(far + move("%a[%i, %j]", "%b[%same, %j]")), trust_indices=True)


@pytest.mark.parametrize("name", [name for name in DEPENDENT if "forall" not in name])
def test_the_checker_sees_dependent_trips(name, monkeypatch):
    monkeypatch.setattr(stage, "is_independent", lambda *arguments: True)
    with pytest.raises(insitu.CompileError, match="one trip may touch what another writes"):
        spread(DEPENDENT[name], check=True)


def test_the_checker_does_not_follow_trips_past_a_view():
    view = f"memref<{N - 2}x{N}xf32, strided<[{N}, 1]>>"
    row = f"memref<{N}xf32, strided<[1], offset: ?>>"
    text = rows(
        f"""%part = memref.subview %a[0, 0] [{N - 2}, {N}] [1, 1] : {M} to {view}
        %row = memref.subview %part[%i, 0] [1, {N}] [1, 1] : {view} to {row}
        %x = memref.load %row[%j] : {row}
        %y = arith.addf %x, %x : f32
        memref.store %y, %a[%i, %j] : {M}""",
        "scf.for %i = %c0 to %n step %c1",
    )
    assert spread(text.replace("@main(", "@main(%n: index, "), check=True)


@pytest.mark.parametrize(
    "effect",
    [
        "func.call @note(%x) : (f32) -> ()",
        f"%old = memref.atomic_rmw addf %x, %b[%i, %c0] : (f32, {M}) -> f32",
        """%bits = arith.fptoui %x : f32 to i64
           %size = arith.index_cast %bits : i64 to index
           %heap = memref.alloc(%size) : memref<?xf32>
           memref.store %x, %heap[%c0] : memref<?xf32>
           %z = memref.load %heap[%j] : memref<?xf32>
           memref.store %z, %b[%i, %j] : memref<512x512xf32>""",
    ],
)
def test_a_forall_that_prints_or_needs_atomics_or_the_heap_runs_in_order(effect):
    text = rows(f"%x = memref.load %a[%i, %j] : {M}\n{effect}", FORALL)
    if "%heap" in effect:
        code = insitu.compile(text, threads=3).llvm_ir
        assert set(re.findall(r"threads = .*constant i64 (\d+)", code)) == {"1"}
    else:
        assert not spread(text)


def test_each_thread_has_scratch_in_the_arena():
    sizes = [insitu.compile(rows(through("%own")), threads=n).arena_bytes for n in (1, 2, 5)]
    assert sizes == [4 * N, 2 * 4 * N, 5 * 4 * N]


def test_the_checker_sees_threads_that_lack_scratch(monkeypatch):
    monkeypatch.setattr(arena, "thread_count", lambda call: 1)
    with pytest.raises(insitu.CompileError, match="gives each of 2 threads 1024 bytes"):
        insitu.compile(rows(through("%own")), threads=2, check=True)


def test_nested_loops_with_few_trips_each_run_as_one():
    text = rows(
        f"""%row = affine.apply affine_map<(i, k) -> (i * 2 + k)>(%i, %k)
        %x = memref.load %a[%row, %j] : {M}
        %y = scf.for %t = %c0 to %c{N} step %c1 iter_args(%s = %x) -> f32 {{
          %n = arith.addf %s, %x : f32
          scf.yield %n : f32
        }}
        memref.store %y, %b[%row, %j] : {M}""",
        "scf.forall (%i, %k) in (3, 2)",
    ).replace("%own = memref.alloc() : memref<512xf32>", "")
    text = text.replace("memref.dealloc %own : memref<512xf32>", "")
    assert spread(text, threads=6) == [6]
    assert_same_as_one_thread(text, randoms((N, N), (N, N)))


def test_large_copies_and_scalar_ops_are_cut_up():
    type = "memref<1021x1000xf32>"
    text = f"""func.func @main(%a: {type} {{llvm.noalias}}, %b: {type} {{llvm.noalias}}) {{
      memref.copy %a, %b : {type} to {type}
      linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, 999 - j)>, affine_map<(i, j) -> (i, j)>],
                      iterator_types = ["parallel", "parallel"]}} ins(%b : {type}) outs(%a : {type}) {{
        ^bb0(%x: f32, %y: f32):
          linalg.yield %x : f32
      }}
      return
    }}"""
    assert spread(text) == [3, 3]
    assert_same_as_one_thread(text, randoms((1021, 1000), (1021, 1000)))


SUMS = """func.func @main(%a: memref<?x?xf32>, %n: memref<?x?xi32>) -> (f32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %half = arith.constant 0.5 : f32
  %least = arith.constant -7 : i32
  %rows = memref.dim %a, %c0 : memref<?x?xf32>
  %columns = memref.dim %a, %c1 : memref<?x?xf32>
  %r:2 = scf.parallel (%i, %j) = (%c1, %c0) to (%rows, %columns) step (%c1, %c3)
      init (%half, %least) -> (f32, i32) {
    %x = memref.load %a[%i, %j] : memref<?x?xf32>
    %y = memref.load %n[%i, %j] : memref<?x?xi32>
    scf.reduce(%x, %y : f32, i32) {
      ^bb0(%l: f32, %m: f32):
        %s = arith.addf %l, %m : f32
        scf.reduce.return %s : f32
    }, {
      ^bb0(%l: i32, %m: i32):
        %s = arith.maxsi %l, %m : i32
        scf.reduce.return %s : i32
    }
  }
  return %r#0, %r#1 : f32, i32
}"""


def test_a_parallel_reduction_rounds_alike_on_any_number_of_threads():
    assert spread(SUMS)
    assert not spread(SUMS, strict_fp=True)
    programs = [insitu.compile(SUMS, threads=n, check=True) for n in (2, 5, 5)]
    for shape in [(0, 4), (1, 4), (2, 1), (8, 20), (700, 901)]:
        (floats,) = randoms(shape)
        integers = (floats * 3 - 20).astype(np.int32)
        first, *others = (program(floats, integers) for program in programs)
        assert all(other == first for other in others)
        assert first[0] == pytest.approx(0.5 + floats[1:, ::3].sum(dtype=float), abs=1e-2)
        assert first[1] == integers[1:, ::3].max(initial=-7)


def test_a_failure_is_the_one_that_a_single_thread_meets():
    checks = f"""%x = memref.load %a[%i, %j] : {M}
      %y = memref.load %b[%i, %j] : {M}
      %p = arith.cmpf ord, %x, %x : f32
      %q = arith.cmpf ord, %y, %y : f32
      cf.assert %p, "first"
      cf.assert %q, "second" """
    assert spread(rows(checks, FORALL))
    program, (a, b) = insitu.compile(rows(checks, FORALL), threads=3), randoms((N, N), (N, N))
    program(a, b)
    a[171:], b[170, -1] = np.nan, np.nan
    for _ in range(20):
        with pytest.raises(insitu.ExecutionError, match="second"):
            program(a, b)


def test_a_schedules_forall_is_spread():
    schedule = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %op = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
        %tile, %loop = transform.structured.tile_using_forall %op num_threads [7, 0]
          : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
        transform.yield
      }
    }"""
    text, arguments = matmul(200, 256, 128), randoms((200, 128), (128, 256), (200, 256))
    assert spread(text, schedule=Source(schedule))
    assert_same_as_one_thread(text, arguments, schedule=schedule)


@pytest.mark.parametrize(("second", "is_spread"), [("%own", True), ("%shared", False)])
def test_an_inner_loop_may_swap_buffers_that_each_trip_makes(second, is_spread):
    row = f"memref<{N}xf32>"
    text = f"""func.func @main(%a: {M} {{llvm.noalias}}, %b: {M} {{llvm.noalias}}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = arith.constant {N} : index
      %shared = memref.alloc() : {row}
      scf.for %i = %c0 to %n step %c1 {{
        %first = memref.alloc() : {row}
        %own = memref.alloc() : {row}
        %start = memref.load %a[%i, %c0] : {M}
        memref.store %start, %first[%c0] : {row}
        %r:2 = scf.for %j = %c0 to %n step %c1 iter_args(%old = %first, %new = {second})
            -> ({row}, {row}) {{
          %x = memref.load %old[%c0] : {row}
          %y = memref.load %a[%i, %j] : {M}
          %sum = arith.addf %x, %y : f32
          memref.store %sum, %new[%c0] : {row}
          memref.store %x, %b[%i, %j] : {M}
          scf.yield %new, %old : {row}, {row}
        }}
        memref.dealloc %first : {row}
        memref.dealloc %own : {row}
      }}
      memref.dealloc %shared : {row}
      return
    }}"""
    assert bool(spread(text)) == is_spread
    a, b = randoms((N, N), (N, N))
    insitu.compile(text, threads=3, check=True)(a, b)
    sums = np.cumsum(np.hstack([a[:, :1], a[:, :-1]]), axis=1)
    np.testing.assert_array_equal(b, sums)
