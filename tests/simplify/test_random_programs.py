import pytest
from support import buffer_programs
from support.differential import assert_preserved, assert_same
from support.programs import generate
from support.rewrites import outcome
from support.single_ops import mlir_opt

from insitu import simplify
from insitu.syntax import parse_module, print_module


def everything(module):
    simplify.inline(module)
    simplify.canonicalize(module)
    simplify.hoist_invariants(module, tensors=True)
    simplify.cse(module)
    simplify.canonicalize(module)
    simplify.remove_dead_symbols(module)


TRANSFORMS = [
    simplify.canonicalize,
    simplify.cse,
    simplify.inline,
    simplify.remove_dead_code,
    simplify.hoist_invariants,
    everything,
]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tensor_programs(transform):
    for seed in range(40):
        assert_preserved(*generate(seed), transform)


def test_buffer_programs():
    for seed in range(12):
        text = buffer_programs.generate(seed)
        module = parse_module(text)
        everything(module)
        for bits in (0, -1, 0x5A5A5A5A):
            inputs = buffer_programs.arguments(bits)
            assert_same(outcome(module, inputs), outcome(parse_module(text), inputs), text)


def test_canonical_form_is_final_and_valid_mlir():
    texts = []
    for seed in range(100, 140):
        module = parse_module(generate(seed).text)
        everything(module)
        texts.append(print_module(module))
        simplify.canonicalize(module)
        assert print_module(module) == texts[-1]
    mlir_opt(texts)
