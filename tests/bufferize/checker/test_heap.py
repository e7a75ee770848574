import random

import pytest
from support import buffer_programs

from insitu import interpret
from insitu.bufferize.checker import check_heap, own_frees
from insitu.bufferize.deallocate import deallocate
from insitu.errors import CompileError, ExecutionError
from insitu.ir import Builder
from insitu.syntax import parse_module

M = "memref<4xi32>"
NEW, FREE = f"%a = memref.alloc() : {M}", f"memref.dealloc %a : {M}"


def function(body, results=""):
    return parse_module(f"func.func @f(%arg: {M}, %c: i1, %n: index) -> ({results}) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (NEW, "neither freed nor returned"),
        (f"{NEW} scf.if %c {{ {FREE} }}", "neither freed nor returned"),
        (f"{NEW} {FREE} {FREE}", "frees a heap buffer that has been freed"),
        (f"{NEW} scf.for %i = %n to %n step %n {{ {FREE} }}", "has been freed"),
        (f"{NEW} {FREE} %x = memref.load %a[%n] : {M}", "uses a heap buffer that has been freed"),
        (f"memref.dealloc %arg : {M}", "does not own"),
        (f"{NEW} %s = arith.select %c, %a, %arg : {M} memref.dealloc %s : {M}", "check failed"),
    ],
)
def test_a_fault_is_reported(body, message):
    with pytest.raises(CompileError, match=message):
        check_heap(function(f"{body} return"))


@pytest.mark.parametrize("returned", ["%a, %a", "%a, %arg"])
def test_a_public_function_has_to_own_what_it_returns(returned):
    with pytest.raises(CompileError, match="returns operand 1"):
        check_heap(function(f"{NEW} return {returned} : {M}, {M}", f"{M}, {M}"))


def test_what_the_program_frees_itself_is_its_own_business():
    module = function(f"{NEW} scf.if %c {{ {FREE} }} return")
    trusted = own_frees(module)
    deallocate(module)
    assert [op.name for op in check_heap(module, trusted)] == ["memref.alloc"]


def freed_programs(count):
    texts = (
        text for text in map(buffer_programs.generate, range(10 * count)) if len(text) < 12_000
    )
    for text, _ in zip(texts, range(count)):
        module = parse_module(text)
        deallocate(module)
        yield module


def test_no_false_alarm():
    for module in freed_programs(60):
        check_heap(module)


def goes_wrong(module):
    try:
        for bits in (1, 77_777, -912_381):
            interpret.run(module, "main", buffer_programs.arguments(bits), check_leaks=True)
    except ExecutionError:
        return True
    return False


def hoist(free):
    free.move_after(free.operands[0].op) if free.operands[0].op else free.erase()


@pytest.mark.parametrize(
    "tamper", [lambda op: op.erase(), lambda op: Builder.after(op).insert(op.clone()), hoist]
)
def test_a_lost_doubled_or_early_free_is_reported(tamper):
    rng, wrong = random.Random(0), 0
    for module in freed_programs(40):
        frees = [op for op in module.walk() if op.name == "memref.dealloc"]
        if frees and not check_heap(module):
            tamper(rng.choice(frees))
            if goes_wrong(module):
                wrong += 1
                with pytest.raises(CompileError, match="check failed"):
                    check_heap(module)
    assert wrong >= 5
