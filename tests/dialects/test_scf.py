import pytest
from support.single_ops import agrees_with_mlir, builder_in, function, refused, round_trips

from insitu import ir
from insitu.dialects import scf
from insitu.syntax import parse_module

T = "tensor<8xf32>"
TYPES = ["i1", "i8", T]  # Of %a, %b and %c. %i and %f are an index and an f32.
FOR, PARALLEL = "scf.for %k = %i to %i step %i", "scf.parallel (%k) = (%i) to (%i) step (%i)"
YIELD = "{ scf.yield %f : f32 }"
SUM = "scf.reduce(%f : f32) { ^bb0(%x: f32, %y: f32): scf.reduce.return %x : f32 }"


def forall(destination):
    insertion = f"tensor.parallel_insert_slice %c into {destination}[0] [8] [1] : {T} into {T}"
    body = f"scf.forall.in_parallel {{ {insertion} }}"
    return f"scf.forall (%k, %l) = (1, %i) to (%i, 9) step (2, 1) shared_outs(%o = %c) -> {T} {{ {body} }}"


def loop(condition, after):
    return (
        f"scf.while (%x = %f) : (f32) -> index {{ {condition} }} do {{ ^bb0(%y: index): {after} }}"
    )


VALID = [
    f"{FOR} {{}} {{note}}",
    f"{FOR} iter_args(%x = %f, %y = %i) -> (f32, index) {{ scf.yield %x, %k : f32, index }}",
    "scf.for unsigned %k = %b to %b step %b : i8 {}",
    "scf.if %a {}\nscf.if %a {} else {}",
    f"scf.if %a -> f32 {YIELD} else {YIELD}",
    loop("scf.condition(%a) %i : index", "scf.yield %f : f32") + " attributes {note}",
    "scf.while : () -> () { scf.condition(%a) } do { scf.yield }",
    "scf.execute_region -> f32 no_inline { cf.br ^next\n^next: scf.yield %f : f32 }",
    "scf.index_switch %i case -1 { scf.yield } case 4 { scf.yield } default {}",
    f"scf.index_switch %i -> f32 default {YIELD}",
    "scf.forall (%k, %l) in (%i, 4) {} {mapping = [#gpu.thread<y>, #gpu.thread<x>]}",
    forall("%o"),
    f"{PARALLEL} {{}}",
    f"{PARALLEL} init (%f) -> f32 {{ {SUM} }}",
]
INVALID = [
    (f"{FOR} {YIELD}", "has 1 yielded values, but 0 results"),
    (f"{FOR} iter_args(%x = %i) -> index {YIELD}", "yielded value #0 has type 'f32'"),
    (f"{FOR} iter_args(%x = %i) -> () {{}}", "1 loop-carried values, but 0 results"),
    ("scf.for %k = %f to %f step %f : f32 {}", "must be signless integer or index"),
    (f"scf.if %a -> f32 {YIELD}", "must have an else block"),
    ("scf.if %a { ^bb0(%x: i1): }", "regions without arguments"),
    (loop("scf.condition(%a)", "scf.yield %f : f32"), "0 forwarded values"),
    (loop("scf.condition(%a) %i : index", "scf.yield"), "0 yielded values"),
    (loop("scf.yield", "scf.yield %f : f32"), "to end with 'scf.condition'"),
    ("scf.execute_region {}", "at least one block"),
    ("scf.index_switch %i case 1 {} case 1 {} default {}", "duplicate case"),
    ("scf.forall (%k) in (1, 2) {}", "expects 2 entries"),
    (
        "scf.forall (%k) in (1) {} {mapping = [#gpu.thread<y>, #gpu.thread<x>]}",
        "mapping attribute size",
    ),
    (forall("%c"), "may only insert into an output block argument"),
    (f"{PARALLEL} {{ {SUM} }}", "1 reduced values, but 0 results"),
    ("%z = arith.constant 0 : index\nscf.parallel (%k) = (%i) to (%i) step (%z) {}", "positive"),
    ("scf.yield", "expects parent op"),
]


@pytest.mark.parametrize("op", VALID)
def test_round_trip(op):
    round_trips(function(TYPES, op))


def test_text_is_that_of_mlir():
    agrees_with_mlir([function(TYPES, op) for op in VALID])


@pytest.mark.parametrize(("op", "message"), INVALID)
def test_refused(op, message):
    refused(function(TYPES, op), message)


def test_forall_bounds():
    body = parse_module(function(TYPES, forall("%o"))).body.first.body
    i = body.args[3]
    assert scf.forall_bounds(body.first) == ((1, i), (i, 9), (2, 1))


def test_builders_leave_terminators_to_the_caller():
    module, builder, (condition, count, _, number) = builder_in(["i1", "i8"])
    loop = scf.build_for(builder, 0, count, 1, [number])
    inner = builder.inside(loop.body)
    choice = scf.build_if(inner, condition, [ir.F32], True)
    for region in choice.regions:
        inner.inside(region.blocks[0]).op("scf.yield", [loop.body.args[1]])
    inner.op("scf.yield", choice.results)
    ir.verify(module)
    assert [arg.type for arg in loop.body.args] == [ir.I8, ir.F32]
