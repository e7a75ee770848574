"""Loops over memrefs: what each kind of nest becomes, and that its values stay."""

import numpy as np
import pytest
from support import loop_nests

import insitu
from insitu import interpret
from insitu.pipeline.settings import Options
from insitu.pipeline.stages import lower
from insitu.syntax import parse_module, print_module
from insitu.targets import named

ROW, GRID = "memref<200xf32>", "memref<24x24xf32>"


def function(body, types, extra=""):
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types))
    numbers = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 24, 200))
    return f"func.func @main({arguments}{extra}) {{\n{numbers}{body}\nreturn }}"


def lowered(text, **options):
    options = Options(target=named("x86-64-v3"), **{"threads": 1} | options)
    return print_module(lower(parse_module(text), options).module)


def check(text, shapes, *scalars, **options):
    program = insitu.compile(text, **{"threads": 1} | options)
    sizes = [int(np.prod(shape)) for shape in shapes]
    for starts in (np.cumsum([1, *sizes]), range(len(sizes)), range(len(sizes), 0, -1)):
        pools = [np.random.default_rng(0).integers(-2, 3, sum(sizes) + 4).astype("f") for _ in "ab"]
        ours, theirs = (
            [pool[at : at + n].reshape(shape) for at, n, shape in zip(starts, sizes, shapes)]
            for pool in pools
        )
        program(*ours, *scalars)
        with np.errstate(all="ignore"):
            interpret.run(parse_module(text), "main", [*theirs, *scalars])
        assert np.array_equal(*pools)


@pytest.mark.parametrize("seed", range(24))
def test_random_nests(seed):
    loop_nests.check(seed)


def product(type, bound, term="%p"):
    """As a C front end leaves it: the sum is a carried value. Terms are 0 or 1, and so exact."""
    return f"""
    %zero = arith.constant 0.0 : f32
    affine.for %i = 0 to {bound} {{ affine.for %j = 0 to {bound} {{
      %sum = affine.for %k = 0 to {bound} iter_args(%s = %zero) -> f32 {{
        %x = affine.load %b[%i, %k] : {type}
        %y = affine.load %c[%k, %j] : {type}
        %less = arith.cmpf olt, %x, %y : f32
        %p = arith.uitofp %less : i1 to f32
        %t = arith.addf %s, {term} : f32
        affine.yield %t : f32
      }}
      affine.store %sum, %a[%i, %j] : {type}
    }} }}"""


def test_a_triple_loop_gets_a_register_tile():
    text = function(product(GRID, 13), [GRID] * 3)
    assert "memref.distinct_objects" in lowered(text)
    check(text, [(24, 24)] * 3)


def test_open_sizes_are_tested_once_and_overruns_still_fail():
    type = "memref<?x?xf32>"
    text = function(product(type, "%n"), [type] * 3, ", %n: index")
    assert "memref.distinct_objects" in lowered(text)
    check(text, [(11, 12), (13, 11), (11, 11)], 11)
    program, arrays = insitu.compile(text, threads=1), np.zeros((3, 20, 20), "f")
    for short in range(3):
        for count, shape in ((20, (19, 20)), (20, (20, 19)), (1 << 62, (20, 20))):
            given = [np.zeros(shape, "f") if i == short else a for i, a in enumerate(arrays)]
            with pytest.raises(insitu.ExecutionError, match="out of bounds"):
                program(*given, count)


def test_indices_from_data_are_checked_in_each_lane():
    body = """
    scf.for %i = %c0 to %c200 step %c1 {
      %at = memref.load %c[%i] : memref<200xindex>
      %x = memref.load %b[%at] : memref<200xf32>
      %y = math.exp %x : f32
      memref.store %y, %a[%i] : memref<200xf32>
    }"""
    text = function(body, [ROW, ROW, "memref<200xindex>"])
    assert "xf32>" in next(line for line in lowered(text).splitlines() if "math.exp" in line)
    program, table = insitu.compile(text, threads=1), np.linspace(0, 1, 200, dtype="f")
    out, places = np.zeros(200, "f"), np.arange(200)[::-1].copy()
    program(out, table, places)
    np.testing.assert_allclose(out, np.exp(table[::-1]), 1e-6)
    places[77] = 1 << 40
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(out, table, places)


@pytest.mark.parametrize("trust_indices", [False, True])
def test_a_hash_that_wraps_around_is_no_stride(trust_indices):
    body = f"""
    %factor = arith.constant {1 << 62} : index
    %bits = arith.constant 57 : index
    scf.for %i = %c0 to %c200 step %c1 {{
      %hash = arith.muli %i, %factor : index
      %at = arith.shrui %hash, %bits : index
      %x = memref.load %a[%at] : {ROW}
      %y = memref.load %b[%i] : {ROW}
      %sum = arith.addf %x, %y : f32
      memref.store %sum, %a[%at] : {ROW}
    }}"""
    check(function(body, [ROW] * 2), [(200,)] * 2, trust_indices=trust_indices)


THIRD = pow(3, -1, 1 << 64) - (1 << 64)  # Three times this wraps around to 1.


@pytest.mark.parametrize("trust_indices", [False, True])
@pytest.mark.parametrize(
    ("step", "stored", "loaded", "x"),
    [
        (1 << 33, f"i muli {1 << 31}", f"i muli {1 << 31}", 0),
        (1, "x muli 3", "i muli 0 addi 1", THIRD),
        (1, "i muli 3 addi 3 addi 1", "x addi i muli 3", THIRD),
        (1, "x addi i muli 4 floordivsi 4 addi 1", "i", 1 << 62),
        (1, "x muli 4 addi i addi 1", "x muli 8 addi i", 1 << 62),
        (1, "x muli x addi i addi 1", "i", 1 << 32),
        (1, "x addi 1 minsi 60 addi x addi 2 addi i", "i", (1 << 63) - 1),
    ],
)
def test_small_factors_may_wrap_around_too(step, stored, loaded, x, trust_indices):
    """An index is a first value, and then ops with their right operands."""

    def index(name, words):
        first, *rest = words.split()
        lines = [f"%{name}0 = arith.addi %{first}, %c0 : index"]
        for n, (op, right) in enumerate(zip(rest[::2], rest[1::2])):
            if right.isdigit():
                lines.append(f"%{name}k{n} = arith.constant {right} : index")
                right = f"{name}k{n}"
            lines.append(f"%{name}{n + 1} = arith.{op} %{name}{n}, %{right} : index")
        return "\n".join([*lines, f"%{name} = arith.addi %{name}{len(rest) // 2}, %c0 : index"])

    body = f"""
    %step = arith.constant {step} : index
    %end = arith.constant {64 * step} : index
    %one = arith.constant 1.0 : f32
    scf.for %i = %c0 to %end step %step {{
      {index("s", stored)}
      {index("l", loaded)}
      %old = memref.load %a[%l] : {ROW}
      %new = arith.addf %old, %one : f32
      memref.store %new, %a[%s] : {ROW}
    }}"""
    check(function(body, [ROW], ", %x: index"), [(200,)], x, trust_indices=trust_indices)


def row_loop(*statements):
    """Each adds the elements that it names after the first, and stores the sum in the first."""
    lines = []
    for n, statement in enumerate(statements):
        target, left, right = (
            f"%{place.replace('i', '%i ')} : {ROW}" for place in statement.split()
        )
        lines += [f"%x{n} = affine.load {left}", f"%y{n} = affine.load {right}"]
        lines += [f"%s{n} = arith.addf %x{n}, %y{n} : f32", f"affine.store %s{n}, {target}"]
    return function("affine.for %i = 8 to 64 {\n" + "\n".join(lines) + "}", [ROW] * 3)


@pytest.mark.parametrize(
    ("statements", "is_wide"),
    [
        (["a[i] a[i+1] b[i]"], True),
        (["a[i] a[i-1] b[i]"], False),
        (["a[i] a[i-8] b[i]"], True),
        (["a[i] a[i-7] b[i]"], False),
        (["a[i+64] a[i] b[199-i]"], True),
        (["a[i] b[i-1] c[i]", "b[i] b[i+1] c[i]"], True),
        (["a[i] b[i-1] c[i]", "b[i] a[i] c[i]"], False),
        (["a[i] a[0] b[i]"], True),
        (["a[i] a[30] b[i]"], False),
        (["a[0] a[0] b[i]"], True),
        (["a[0] a[0] a[i]"], True),
        (["a[9] a[9] a[i]"], False),
        (["c[0] a[i] b[i]", "a[i] c[0] c[0]"], True),
        (["a[i] b[3*i] b[3*i+1]", "c[i] c[i+1] c[i+2]"], True),
        (["a[i] b[2*i+72] b[2*i+73]", "c[i] c[i+1] c[i+2]"], True),
    ],
)
def test_dependences_decide(statements, is_wide):
    text = row_loop(*statements)
    assert ("vector<" in lowered(text)) == is_wide
    check(text, [(200,)] * 3)


@pytest.mark.parametrize("statement", ["a[0] a[0] b[i]", "a[i] a[i-1] b[i]"])
def test_strict_fp_keeps_the_order_of_a_sum(statement):
    text = row_loop(statement).replace(
        "affine.store %s0", "%t = arith.addf %s0, %y0 : f32\naffine.store %t"
    )
    ours = list(np.random.default_rng(0).normal(size=(3, 200)).astype("f"))
    theirs = [array.copy() for array in ours]
    insitu.compile(text, threads=1, strict_fp=True)(*ours)
    interpret.run(parse_module(text), "main", theirs)
    assert np.array_equal(ours, theirs)


def test_a_recurrence_adds_its_last_value_last():
    text = row_loop("a[i] a[i-1] b[i]").replace(
        "affine.store %s0", "%t = arith.subf %y0, %s0 : f32\naffine.store %t"
    )
    check(text, [(200,)] * 3)


@pytest.mark.parametrize("threads", [1, 2])
def test_parallel_loops(threads):
    type = "memref<2500xf32>"
    body = f"""
    %n = arith.constant 2499 : index
    %zero = arith.constant 0.0 : f32
    %sum = scf.parallel (%i) = (%c1) to (%n) step (%c1) init (%zero) -> f32 {{
      %x = memref.load %b[%i] : {type}
      scf.reduce(%x : f32) {{
      ^bb0(%l: f32, %r: f32):
        %t = arith.addf %l, %r : f32
        scf.reduce.return %t : f32
      }}
    }}
    affine.parallel (%i) = (0) to (2500) {{
      %x = affine.load %a[%i] : {type}
      %y = arith.addf %x, %sum : f32
      affine.store %y, %a[%i] : {type}
    }}"""
    text = function(body, [type] * 2)
    code = lowered(text, threads=threads)
    assert "vector.reduction" in code and "vector.transfer_write" in code
    check(text, [(2500,)] * 2, threads=threads, check=True)


@pytest.mark.parametrize("above", ["%b[%i - 1, %j]", "%a[%i - 1, %j + 1]"])
def test_long_rows_of_a_stencil_are_jammed_and_aligned(above):
    type = "memref<7x203xf32>"
    body = f"""
    affine.for %i = 1 to 6 {{ affine.for %j = 1 to 202 {{
      %x = affine.load {above} : {type}
      %y = affine.load %b[%i, %j] : {type}
      %z = affine.load %b[%i + 1, %j] : {type}
      %s = arith.subf %x, %y : f32
      %t = arith.addf %s, %z : f32
      affine.store %t, %a[%i, %j] : {type}
    }} }}"""
    text = function(body, [type] * 2)
    code = lowered(text)
    assert "arith.divui %intptr" in code
    assert (code.count("vector.transfer_write") > 2) == above.startswith("%b")
    check(text, [(7, 203)] * 2)


def test_rows_that_overlap_each_other_keep_their_order():
    body = """
    %view = memref.reinterpret_cast %a to offset: [0], sizes: [24, 24], strides: [%s, 1]
        : memref<900xf32> to VIEW
    affine.for %j = 0 to 24 { affine.for %i = 0 to 24 {
      %x = affine.load %view[%i, %j] : VIEW
      %y = affine.load %b[%i, %j] : memref<24x24xf32>
      %z = arith.subf %y, %x : f32
      affine.store %z, %view[%i, %j] : VIEW
    } }""".replace("VIEW", "memref<24x24xf32, strided<[?, 1]>>")
    text = function(body, ["memref<900xf32>", GRID], ", %s: index")
    assert "vector<" in lowered(text)
    for stride in (3, 30):
        check(text, [(900,), (24, 24)], stride)
