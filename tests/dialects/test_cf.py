import pytest
from support.single_ops import agrees_with_mlir, function, refused, round_trips

from insitu.dialects import cf
from insitu.syntax import parse_module

SWITCH = "cf.switch %b : i8, [default: ^none, -1: ^one(%f : f32), 2: ^none, 3: ^two(%f, %i : f32, index)]"


def branching(branch):
    blocks = "^one(%x: f32):\ncf.br ^none\n^two(%y: f32, %z: index):\ncf.br ^one(%y : f32)\n^none:"
    return function(["i1", "i8"], f"{branch}\n{blocks}")


VALID = [
    'cf.assert %a, "a \\"word\\""\ncf.br ^one(%f : f32) {note}',
    "cf.cond_br %a, ^none, ^one(%f : f32)",
    "cf.cond_br %a weights([3, 0]), ^none, ^none",
    "cf.switch %b : i8, [default: ^one(%f : f32)]",
    SWITCH,
]
INVALID = [
    ("cf.br ^one", "do not match the arguments of successor #0"),
    ("cf.cond_br %a, ^none, ^one(%i : index)", "successor #1"),
    ("cf.cond_br %a weights([1]), ^none, ^none", "1 branch weights for 2"),
    ("cf.cond_br %a weights([0, 0]), ^none, ^none", "cannot all be zero"),
    ("cf.switch %b : i8, [1: ^none]", "expected 'default'"),
    ("cf.switch %b : i8, [default: ^none, 1: ^one]", "successor #1"),
    ("cf.br ^elsewhere", "undefined block"),
    ("cf.br ^one(%x : f32)", "does not dominate"),
]


@pytest.mark.parametrize("branch", VALID)
def test_round_trip(branch):
    round_trips(branching(branch))


def test_text_is_that_of_mlir():
    agrees_with_mlir(list(map(branching, VALID)))


@pytest.mark.parametrize(("branch", "message"), INVALID)
def test_refused(branch, message):
    refused(branching(branch), message)


def test_cases_of_a_switch():
    body = parse_module(branching(SWITCH)).body.first.body
    switch, (_, _, i, f) = body.terminator, body.args
    assert cf.case_values(switch) == [-1, 2, 3]
    assert [cf.successor_operands(switch, n) for n in range(4)] == [[], [f], [], [f, i]]
