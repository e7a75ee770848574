"""Every op that can reach the code generator has a rule, and whole programs come out right."""

import pytest
from support.differential import assert_same, read_only, reference
from support.programs import generate

import insitu
from insitu.backend.codegen import RULES
from insitu.backend.objects import optimize
from insitu.ir import TERMINATOR
from insitu.ir.definition import definitions_in

DEFINITIONS = {"func.func", "memref.global"}
LOWERED_EARLIER = {"scf.forall", "scf.parallel", "memref.dma_start", "memref.dma_wait"}
LOWERED_EARLIER |= {
    "vector.constant_mask",
    "vector.get_vl",
    "vector.set_vl",
    "vector.mask",
    "vector.outerproduct",
    "vector.scan",
}


@pytest.mark.parametrize(
    "dialect", ["func", "arith", "math", "index", "ub", "cf", "scf", "memref", "vector"]
)
def test_every_op_has_a_rule(dialect):
    names = {op.name for op in definitions_in(dialect) if TERMINATOR not in op.traits}
    assert not names - set(RULES) - DEFINITIONS - LOWERED_EARLIER


@pytest.mark.parametrize("seed", range(16))
def test_random_programs(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(optimize, "_OPTIMIZED_ALLOWANCE", 0)
    text, inputs = generate(seed)
    results = insitu.compile(text, strict_fp=True)(*read_only(inputs))
    assert_same(results, reference(text, inputs), text)
