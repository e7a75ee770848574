import pytest
from support.single_ops import (
    agrees_with_mlir,
    builder_in,
    function,
    mlir_opt,
    refused,
    round_trips,
)

from insitu import ir
from insitu.dialects import affine, arith
from insitu.ir.affine import constant, dim
from insitu.syntax import parse_module, print_module

M = "memref<?x4xf32>"
TYPES = [M, "memref<1xi32>"]  # Of %a and %b. %i and %f are an index and an f32.
YIELD = "{ affine.yield %f : f32 }"
SET = "affine_set<(d0)[s0] : (d0 - s0 >= 0, d0 == 0)>"
d0, d1 = dim(0), dim(1)


def looped(op):
    return function(TYPES, f"affine.for %k = 0 to %i {{\n{op}\n}}")


VALID = [
    "affine.apply affine_map<(d0)[s0] -> (d0 * s0 - 1)>(%k)[%i]",
    "affine.min affine_map<(d0) -> (4, 9 - d0)>(%k)\naffine.max affine_map<() -> (1)>()",
    "affine.for %l = max affine_map<(d0) -> (d0, 0)>(%k) to affine_map<()[s0] -> (s0 + 1)>()[%i] {}",
    f"affine.for %l = -2 to 7 step 3 iter_args(%x = %f) -> f32 {YIELD}",
    f"affine.if {SET}(%k)[%i] {{}}\naffine.if {SET}(%k)[%i] -> f32 {YIELD} else {YIELD}",
    f'affine.parallel (%l, %m) = (0, max(%k, 2)) to (min(symbol(%i), 4), 9) step (1, 2) reduce ("mulf") -> f32 {YIELD}',
    f"affine.load %a[%k + symbol(%i) * 2, %k mod 4] : {M}",
    f"%n = arith.addi %i, %i : index\naffine.store %f, %a[symbol(%n), 0] : {M}",
    f"%v = affine.vector_load %a[%k, 0] : {M}, vector<4xf32>\naffine.vector_store %v, %a[0, 0] : {M}, vector<4xf32>",
    f"affine.prefetch %a[%k, 1], read, locality<0>, instr : {M}",
    f"affine.dma_start %a[%k, 0], %a[0, 0], %b[0], %i : {M}, {M}, memref<1xi32>",
    "affine.dma_wait %b[%k], %i : memref<1xi32>",
    f"%d:3 = affine.delinearize_index %k into (%i, 4) : index, index, index\naffine.load %a[%d#1, 0] : {M}",
    "affine.linearize_index disjoint [%k, %i] by (4) : index\naffine.linearize_index [%k] by (%i) : index",
]
INVALID = [
    ("affine.apply affine_map<(d0) -> (d0, d0)>(%k)", "must produce one value"),
    ("affine.apply affine_map<(d0) -> (d0)>()[%k]", "expected 1 dims and 0 symbols"),
    ("affine.apply affine_map<()[s0] -> (s0)>()[%k]", "cannot be used as a symbol"),
    ("affine.for %l = 0 to %k {}", "cannot be used as a symbol"),
    ("affine.for %l = 0 to affine_map<() -> (1, 2)>() {}", "requires 'min'"),
    ("affine.for %l = 0 to 1 step 0 {}", "positive"),
    (f"%n = arith.addi %k, %k : index\naffine.load %a[%n, 0] : {M}", "as a dimension id"),
    (f"affine.load %a[%k] : {M}", "must equal memref rank"),
    (f"affine.load %a[%k * %i, 0] : {M}", "non-affine"),
    (f"affine.vector_load %a[0, 0] : {M}, vector<4xf64>", "element type"),
    (f"affine.if {SET}(%k)[%i] -> f32 {YIELD}", "must have an else block"),
    ("affine.parallel (%l) = (0, 0) to (1) {}", "as many region arguments"),
    (f'affine.parallel (%l) = (0) to (1) reduce ("addi") -> f32 {YIELD}', "cannot match reduction"),
    ("affine.delinearize_index %k into (0) : index", "non-positive"),
    ("affine.linearize_index [%k] by (2, 2) : index", "a basis element for each index"),
]


@pytest.mark.parametrize("op", VALID)
def test_round_trip(op):
    round_trips(looped(op))


def test_text_is_that_of_mlir():
    agrees_with_mlir(list(map(looped, VALID)))


@pytest.mark.parametrize(("op", "message"), INVALID)
def test_refused(op, message):
    refused(looped(op), message)


def test_subscripts_that_mlir_cannot_read_are_printed_in_generic_form():
    ops = f"%d:2 = affine.delinearize_index %k into (4) : index, index\naffine.load %a[%d#0, %d#1] : {M}"
    printed = print_module(parse_module(looped(ops)))
    assert '"affine.load"' in printed
    assert "affine.load" in mlir_opt([printed])[0]


def test_a_long_chain_of_symbols_needs_no_recursion():
    chain = [f"%n{n + 1} = arith.addi %n{n}, %i : index" for n in range(3000)]
    parse_module(
        looped("\n".join(["%n0 = index.sizeof", *chain, "affine.for %l = 0 to %n3000 {}"]))
    )


def test_builders_fold():
    _, builder, (i, _) = builder_in([])
    three = arith.constant(builder, 3, ir.INDEX)
    assert affine.apply(builder, d0 * d1 + 1, [three, 2]) == 7
    assert affine.apply(builder, d0 * 2 - d1, [i, i]) is i
    assert affine.minimum(builder, [d0 + 2, d0, d1 + 1], [i, i]) is i
    assert affine.maximum(builder, [d0, constant(5)], [three]) == 5
    assert builder.block.ops[:-1] == [three.op]


def test_builders_compose():
    module, builder, (a, i, _) = builder_in(["index"])
    end = affine.apply(builder, d0 + d1 + 8, [a, i])
    size = affine.minimum(builder, [d0 - d1, constant(4)], [end, a])
    assert size.op.operands == [i]
    assert str(size.op.props["map"]) == "affine_map<(d0) -> (d0 + 8, 4)>"
    ir.verify(module)


def test_products_of_values_are_valid_wherever_they_are_built():
    module = parse_module(looped(""))
    body = module.body.first.body
    i, (k,) = body.args[2], body.first.body.args
    builder = ir.Builder.before(body.first.body.terminator)
    assert affine.apply(builder, d0 // d1, [k, i]).op.name == "affine.apply"
    assert affine.apply(builder, d0 % d1, [i, k]).op.name == "arith.subi"
    round_trips(print_module(module))


def test_repeated_composition_stays_small():
    module, builder, (value, _) = builder_in([])
    for _ in range(200):
        value = affine.apply(builder, d0 // 3 + d0 % 5, [value])
    assert len(print_module(module)) < 100_000
