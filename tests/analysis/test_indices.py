"""The engine of index facts, against brute force."""

import itertools
import operator
import pickle
import random

import numpy as np
import pytest

from insitu import interpret
from insitu.analysis.indices import (
    Dim,
    FunctionFacts,
    Interval,
    Linear,
    LinearForms,
    Prover,
    Ranges,
    known_divisor,
    maximum,
    minimum,
    symbol,
    upper_bound,
)
from insitu.analysis.indices.sizes import enclose, evaluate, spell
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module

N, M, I, X = (symbol(Dim(i, 0 if i < 2 else -1)) for i in range(4))  # noqa: E741
RULES = [
    *((rule, rule) for rule in (operator.add, operator.add, operator.sub, operator.mul)),
    (minimum, min),
    (maximum, max),
    (lambda a, b: a // maximum(b, 1), lambda a, b: a // max(b, 1)),
    (lambda a, b: a % maximum(b, 1), lambda a, b: a % max(b, 1)),
    (lambda a, b: a.ceildiv(maximum(b, 1)), lambda a, b: -(-a // max(b, 1))),
]


def value_at(form, point):
    return evaluate([form], lambda argument, _: point[argument])[0]


def test_forms_bounds_inequalities_and_divisors_hold_at_every_point():
    proved = bounded = 0
    for rng in map(random.Random, range(120)):
        ranges, step, first = Ranges(), rng.randint(1, 4), rng.randint(-2, 2)
        scale = rng.choice([1, 2, step])
        ranges.declare(N.as_term, 1, 4)
        ranges.declare_counter(I.as_term, first, N * scale + M, step)
        ranges.declare(X.as_term, I - 3, I + N)
        points = [
            (n, m, i, x)
            for n, m in itertools.product(range(1, 5), (0, 5))
            for i in range(first, n * scale + m, step)
            for x in (i - 3, i + n)
        ]
        pool = list(zip((N, M, I, X), zip(*points)))
        ends = [(min(column), max(column)) for column in zip(*points)]
        pool += [(Linear(c), [c] * len(points)) for c in (-3, 2, 4)]
        for symbolic, concrete in rng.choices(RULES, k=6):
            (a, xs), (b, ys) = rng.choices(pool, k=2)
            pool.append((symbolic(a, b), list(map(concrete, xs, ys))))
        for form, values in pool[7:]:
            least, most, divisor = ranges.least(form), ranges.most(form), ranges.divisor(form)
            assert least is None or least <= min(values)
            assert most is None or most >= max(values)
            lowest, highest = enclose(form, lambda at, _, ends=ends: ends[at])
            assert lowest <= min(values) and highest >= max(values)
            assert all(v % divisor == 0 if divisor else v == 0 for v in values)
            assert not ranges.divides(step, form) or all(v % step == 0 for v in values)
            low, high = ranges.bounds(form, lambda name: name.axis == 0)
            bounded += bool(low and high)
            for point, value in rng.sample(list(zip(points, values)), 4):
                assert value_at(form, point) == value
                assert value_at(low or form, point) <= value <= value_at(high or form, point)
            for other, others in pool:
                if ranges.at_least(form, other):
                    proved += 1
                    assert all(map(operator.ge, values, others))
    assert proved > 2000 and bounded > 700


def test_equal_sizes_have_one_form():
    assert (N + 1) * M == M + M * N
    assert minimum(N, M) == minimum(M, N) == pickle.loads(pickle.dumps(minimum(N, M)))
    assert (N * 8 + 9) // 4 == N * 2 + 2
    assert spell(M * N * 4 + 8, "arg{}_dim{}".format) == "4 * arg0_dim0 * arg1_dim0 + 8"


def test_a_declared_bound_makes_a_size_constant():
    ranges = Ranges()
    assert ranges.most(N * N * 4) is None
    ranges.declare(N.as_term, 1, 512)
    assert (ranges.least(N * N * 4), ranges.most(N * N * 4)) == (4, 1 << 20)


def test_a_flat_index_is_within_a_product_of_sizes():
    ranges = Ranges()
    ranges.declare_counter("row", 0, N)
    ranges.declare_counter("column", 0, M)
    assert ranges.at_least(N * M - 1, symbol("row") * M + symbol("column"))


def returned(text):
    function = lookup(parse_module(text), "main")
    return function, function.body.terminator.operands


def test_full_tiles_are_told_from_ragged_ones():
    function, _ = returned("""func.func @main(%t: tensor<?xf32>) {
      %c0 = arith.constant 0 : index  %c8 = arith.constant 8 : index
      %n = tensor.dim %t, %c0 : tensor<?xf32>
      %whole = affine.apply affine_map<(n) -> (n floordiv 8 * 8)>(%n)
      scf.for %i = %c0 to %whole step %c8 { %s = affine.min affine_map<(i, n) -> (8, n - i)>(%i, %n) }
      scf.for %i = %c0 to %n step %c8 { %s = affine.min affine_map<(i, n) -> (8, n - i)>(%i, %n) }
      return }""")
    full, ragged = (op.result for op in function.walk() if op.name == "affine.min")
    prover = Prover()
    assert (prover.least(prover.form(full)), prover.least(prover.form(ragged))) == (8, 1)
    assert (upper_bound(ragged), known_divisor(ragged.block.args[0])) == (8, 8)


def test_a_size_is_followed_through_updates_and_slices():
    function, (result,) = returned("""func.func @main(%t: tensor<?xf32>, %x: f32) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %t, %c0 : tensor<?xf32>
      %e = tensor.empty(%n) : tensor<?xf32>
      %f = linalg.fill ins(%x : f32) outs(%e : tensor<?xf32>) -> tensor<?xf32>
      %r = tensor.extract_slice %f[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32> }""")
    for prover in (Prover(), Prover(may_wrap=True)):
        assert prover.size(result, 0) == prover.size(function.body.args[0], 0)


def test_a_long_chain_of_choices_keeps_its_bounds():
    steps = "".join(
        f"""%w{i} = arith.addi %v{i}, %n : index
        %v{i + 1} = arith.select %c, %v{i}, %w{i} : index\n"""
        for i in range(300)
    )
    function, (result,) = returned(f"""func.func @main(%m: memref<?xi8>, %c: i1) -> index {{
      %v0 = arith.constant 0 : index  %n = memref.dim %m, %v0 : memref<?xi8>
      {steps} return %v300 : index }}""")
    assert FunctionFacts(function, [[Interval(N, N)]]).intervals(result)[0][:2] == (
        Linear(),
        N * 300,
    )


BINARY = ["addi", "subi", "muli", "minsi", "maxsi", "minui", "maxui", "andi"]
DIVISIONS = ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"]
MAPS = ["a * 4 floordiv 4", "(a + b) mod 8", "a ceildiv 3", "(a * 6 + b * 3) mod 3 + b"]
EDGES = [0, 1, -1, 7, -9, 1 << 31, 1 << 62, (1 << 63) - 1, -1 << 63]


def random_ops(rng, constants, names):
    lines = [f"%k{i} = arith.constant {n} : index" for i, n in enumerate(constants)]
    lines += [f"%d{n} = arith.constant {n} : index" for n in (1, 3, 8)]
    names = [*names, *(f"%k{i}" for i in range(len(constants)))]
    for name in (f"%v{i}" for i in range(8)):
        (a, b), d = rng.choices(names, k=2), rng.choice(["%d1", "%d3", "%d8"])
        shift, cast = rng.choice(["shli", "shrsi", "shrui"]), rng.choice(["", "ui"])
        choices = [
            *[f"{name} = arith.{rng.choice(BINARY)} {a}, {b} : index"] * 3,
            f"{name} = arith.{rng.choice(DIVISIONS)} {a}, {d} : index",
            f"{name} = arith.{shift} {a}, {d} : index",
            f"{name} = affine.apply affine_map<(a, b) -> ({rng.choice(MAPS)})>({a}, {b})",
            f"{name} = affine.min affine_map<(a, b) -> (a + 1, b * 2)>({a}, {b})",
            f"""{name}_n = arith.index_cast {a} : index to i32
            {name} = arith.index_cast{cast} {name}_n : i32 to index""",
        ]
        lines.append(rng.choice(choices))
        names.append(name)
    return "\n".join(lines), ", ".join(names[-8:]), ", ".join(["index"] * 8)


def run(function, arguments):
    return [int(n) for n in interpret.run(function.parent_op, "main", arguments)]


@pytest.mark.filterwarnings("ignore:overflow")
def test_what_is_proved_of_arithmetic_that_may_wrap_is_true():
    proved = 0
    for rng in map(random.Random, range(150)):
        body, names, types = random_ops(rng, rng.sample(EDGES, 2), ["%a", "%b"])
        function, results = returned(
            f"func.func @main(%a: index, %b: index) -> ({types}) {{ {body} return {names} : {types} }}"
        )
        runs = [run(function, list(map(np.int64, rng.choices(EDGES, k=2)))) for _ in range(8)]
        prover, linear = Prover(may_wrap=True), LinearForms()
        columns = list(zip(results, map(prover.exact, results), zip(*runs)))
        for value, form, numbers in columns:
            least, most = prover.least(form), prover.most(form)
            assert least is None or least <= min(numbers), body
            assert most is None or most >= max(numbers), body
            for other_value, other, others in columns:
                assert linear(value) != linear(other_value) or numbers == others, body
                if value is not other_value and prover.at_least(form, other):
                    proved += 1
                    assert all(map(operator.ge, numbers, others)), body
    assert proved > 1000


def test_bounds_through_loops_and_branches_hold():
    bounded = 0
    for rng in map(random.Random, range(80)):
        one, other = (f"arith.{rng.choice(BINARY[:2] + BINARY[3:5])}" for _ in range(2))
        a, b, c, d = rng.choices(["%i", "%t", "%n", "%c2"], k=4)
        function, (result,) = returned(f"""func.func @main(%m: memref<?xi8>) -> index {{
          %c0 = arith.constant 0 : index  %c2 = arith.constant 2 : index
          %n = memref.dim %m, %c0 : memref<?xi8>
          %r = scf.for %i = %c0 to %n step %c2 iter_args(%t = {rng.choice(["%n", "%c2"])}) -> index {{
            %is = arith.cmpi {rng.choice(["slt", "eq", "uge"])}, {a}, {b} : index
            %s = scf.if %is -> index {{ %x = {one} {a}, {c} : index  scf.yield %x : index }}
              else {{ %y = {other} {d}, {b} : index  scf.yield %y : index }}
            scf.yield %s : index }}
          return %r : index }}""")
        ((low, high, _),) = FunctionFacts(function, [[Interval(N, N)]]).intervals(result)
        bounded += bool(low and high)
        for n in (0, 1, 4, 9):
            (value,) = run(function, [np.zeros(n, np.int8)])
            assert low is None or value_at(low, [n]) <= value
            assert high is None or value_at(high, [n]) >= value
    assert bounded > 20
