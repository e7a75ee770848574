"""A result overwrites an input that dies at it, and no other."""

import random

import pytest
from support.bufferized import check_one_shot, check_whole_program, cost
from support.small_programs import CONSTANTS, IS_ODD, SQUARE, M, N, V, W, X, binary, main, matvec

HALF = "tensor<2xf32>"
PRODUCT = matvec("%p", "%x")
RETURN = f"return %r : {V}"


def callee(body, results=V):
    return f"func.func private @f(%a: {V}, %x: {V}, %w: {M}) -> ({results}) {{{CONSTANTS}{body}}}"


def gather(name, source, table):
    """Adds to each element of `source` the first element of `table`."""
    return f"""{name} = linalg.map ins({source} : {V}) outs(%e : {V}) (%v: f32, %old: f32) {{
      %first = tensor.extract {table}[%c0] : {V}
      %sum = arith.addf %v, %first : f32
      linalg.yield %sum : f32 }}\n"""


# Each with its allocations and copies.
CASES = {
    "an input that is read later stays": (
        main(PRODUCT + binary("%u", "add", "%p", "%x") + binary("%r", "mul", "%u", "%p") + RETURN),
        (1, 0),
    ),
    "only one of two dying inputs moves": (
        main(PRODUCT + SQUARE + binary("%r", "sub", "%p", "%t") + RETURN),
        (1, 0),
    ),
    "the body reads the input at other places": (
        main(PRODUCT + gather("%r", "%p", "%p") + RETURN),
        (1, 0),
    ),
    "the body reads another tensor": (main(PRODUCT + gather("%r", "%p", "%x") + RETURN), (0, 0)),
    "a reshaped input": (
        main(PRODUCT + f"""%s = tensor.expand_shape %p [[0, 1]] output_shape [2, 2] : {V} into tensor<2x2xf32>
          %r = arith.mulf %s, %s : tensor<2x2xf32>
          return %r : tensor<2x2xf32>""", "tensor<2x2xf32>"),
        (0, 0),
    ),
    "a chain runs in a part of the result": (
        main(PRODUCT + binary("%u", "add", "%p", "%x") + SQUARE + f"""
          %r = tensor.concat dim(0) %u, %t : ({V}, {V}) -> tensor<8xf32>
          return %r : tensor<8xf32>""", "tensor<8xf32>"),
        (0, 0),
    ),
    "the destination is read while the input is live": (
        main(SQUARE + f"""%s = tensor.extract_slice %t[0] [2] [1] : {V} to {HALF}
          %u = arith.mulf %s, %s : {HALF}
          %v = arith.addf %u, %s : {HALF}
          %r = tensor.insert_slice %v into %t[0] [2] [1] : {HALF} into {V}\n""" + RETURN),
        (1, 0),
    ),
    "the input is shifted against the destination": (
        main(SQUARE + f"""%s = tensor.extract_slice %t[0] [2] [1] : {V} to {HALF}
          %u = arith.mulf %s, %s : {HALF}
          %v = arith.addf %u, %u : {HALF}
          %r = tensor.insert_slice %v into %t[1] [2] [1] : {HALF} into {V}\n""" + RETURN),
        (1, 0),
    ),
    "a conditional's result keeps the input alive": (
        main(PRODUCT + IS_ODD + f"%k = arith.select %odd, %p, %x : {V}\n"
             + binary("%u", "add", "%p", "%p") + binary("%r", "sub", "%u", "%k") + RETURN),
        (1, 0),
    ),
    "a callee's argument that another result shows is not overwritten": (
        callee(binary("%b", "add", "%a", "%x") + f"return %b, %a : {V}, {V}", f"{V}, {V}")
        + main(PRODUCT + f"%k:2 = func.call @f(%p, %x, %w) : ({V}, {V}, {M}) -> ({V}, {V})\n"
               + binary("%r", "mul", "%k#0", "%k#1") + RETURN),
        (1, 0),
    ),
    "a callee that is not elementwise gets another buffer": (
        callee(matvec("%b", "%a") + f"return %b : {V}")
        + main(PRODUCT + f"%r = func.call @f(%p, %x, %w) : ({V}, {V}, {M}) -> {V}\n" + RETURN),
        (1, 0),
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_what_is_overwritten(name):
    text, expected = CASES[name]
    for count in (N, N + 1):
        assert cost(check_whole_program(text, [X, W, count])) == expected
    check_whole_program(text, [X, W, N], (0,) if text.endswith(RETURN + "}") else ())
    check_one_shot(text, [X, W, N])


@pytest.mark.parametrize("last", ["%a", "%b"])
def test_a_loop_of_branches_keeps_an_argument_that_its_exit_reads(last):
    text = main(f"""{SQUARE} cf.br ^head(%c0, %t : index, {V})
      ^head(%i: index, %a: {V}):
        {binary("%b", "add", "%a", "%x")}
        %j = arith.addi %i, %c1 : index
        %go = arith.cmpi slt, %j, %n : index
        cf.cond_br %go, ^head(%j, %b : index, {V}), ^exit
      ^exit:
        {binary("%r", "mul", last, "%x")} {RETURN}""")
    allocations, _ = cost(check_whole_program(text, [X, W, N]))
    assert (allocations <= 1) == (last == "%b")
    check_one_shot(text, [X, W, N])


@pytest.mark.parametrize(("rows", "part"), [(2, "tensor<2x4xf32>"), (1, V)])
def test_an_input_of_which_a_conditional_shows_a_part_stays(rows, part):
    text = f"""func.func @main(%w: {M}, %d: {M}, %n: index) -> {M} {{{CONSTANTS}{IS_ODD}
      %t = arith.negf %w : {M}
      %k = arith.select %odd, %t, %w : {M}
      %s = tensor.extract_slice %k[0, 0] [{rows}, 4] [1, 1] : {M} to {part}
      %r = tensor.insert_slice %s into %d[0, 0] [{rows}, 4] [1, 1] : {part} into {M}
      return %r : {M} }}"""
    check_whole_program(text, [W, W + 5, N], (1,))


@pytest.mark.parametrize("size", [0, 3])
def test_a_callee_may_return_another_shape_on_another_path(size):
    type = "tensor<?xf32>"
    text = f"""func.func private @f(%a: {type}, %n: index) -> {type} {{{CONSTANTS}{IS_ODD}
        cf.cond_br %odd, ^new, ^same
      ^same: %b = arith.negf %a : {type}
        return %b : {type}
      ^new: %z = tensor.splat %zero[%n] : {type}
        return %z : {type} }}
      func.func @main(%x: {type}, %n: index) -> {type} {{
        %t = arith.negf %x : {type}
        %r = func.call @f(%t, %n) : ({type}, index) -> {type}
        return %r : {type} }}"""
    check_whole_program(text, [X, N - 3 + size])


def _step(rng, name, values):
    left, right = rng.choice(values[-2:]), rng.choice(values)
    return rng.choice(
        [
            binary(name, "add", left, right),
            binary(name, "sub", right, left, rng.choice(values)),
            f"{name} = arith.subf {left}, {right} : {V}\n",
            f"{name} = arith.select %odd, {left}, {right} : {V}\n",
            f"{name} = func.call @f({left}, {right}, %w) : ({V}, {V}, {M}) -> {V}\n",
            matvec(name, left),
            gather(name, left, right),
            f"""{name} = scf.for %i = %c0 to %n step %c1 iter_args(%a = {left}) -> {V} {{
              {binary("%b", "add", "%a", right)}
              {rng.choice([matvec("%c", "%b"), binary("%c", "sub", "%b", "%x")])}
              scf.yield %c : {V} }}\n""",
            f"""{name}_s = tensor.extract_slice {left}[{rng.randrange(3)}] [2] [1] : {V} to {HALF}
              {name}_u = arith.addf {name}_s, {name}_s : {HALF}
              {name}_v = arith.negf {name}_u : {HALF}
              {name} = tensor.insert_slice {name}_v into {right}[1] [2] [1] : {HALF} into {V}\n""",
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_chains(seed):
    rng, values, body = random.Random(seed), ["%x"], IS_ODD
    for number in range(rng.randint(3, 7)):
        body += _step(rng, f"%v{number}", values)
        values.append(f"%v{number}")
    text = callee(binary("%b", "add", "%a", "%x") + f"%c = arith.negf %b : {V}\nreturn %c : {V}")
    text += main(body + f"return {values[-1]}, {rng.choice(values)} : {V}, {V}", f"{V}, {V}")
    inputs = [X, W, N - seed % 4]
    check_whole_program(text, inputs, (0,) if seed % 3 else ())
    check_one_shot(text, inputs)
