"""The optimizer is broken on purpose: whatever then goes wrong has to be reported."""

import functools

import numpy as np
import pytest
from support.programs import Program, generate
from support.sabotage import SABOTAGES, judge

T = "tensor<8xi32>"
HALF = "tensor<4xi32>"


def program(body, result=T):
    return Program(
        f"""func.func @main(%x: {T}, %i: index) -> {result} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %nine = arith.constant 9 : i32
          %e = tensor.empty() : {T}
          %t = linalg.add ins(%x, %x : {T}, {T}) outs(%e : {T}) -> {T}
          {body}
        }}""",
        [np.arange(8, dtype=np.int32), np.array(2, np.int64)],
    )


# For the faults that random programs seldom run into.
RARE = {
    "any op can work in place": program(f"""
      %r = linalg.generic {{iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>]}}
          ins(%t : {T}) outs(%e : {T}) {{ ^bb0(%a: i32, %old: i32): linalg.yield %a : i32 }} -> {T}
      return %r : {T}"""),
    "a hole hides every write": program(f"""
      %s = tensor.extract_slice %t[2] [4] [1] : {T} to {HALF}
      %d = linalg.add ins(%s, %s : {HALF}, {HALF}) outs(%s : {HALF}) -> {HALF}
      %r = tensor.insert_slice %d into %t[4] [4] [1] : {HALF} into {T}
      return %r : {T}"""),
    "loops run once": program(f"""
      %r = scf.for %j = %c0 to %c3 step %c1 iter_args(%a = %x) -> {T} {{
        %u = tensor.insert %nine into %t[%j] : {T}
        %b = linalg.add ins(%a, %u : {T}, {T}) outs(%a : {T}) -> {T}
        scf.yield %b : {T}
      }}
      return %r : {T}"""),
    "threads share freely": program(f"""
      %scratch = tensor.extract_slice %e[0] [4] [1] : {T} to {HALF}
      %r = scf.forall (%j) = (0) to (8) step (4) shared_outs(%o = %t) -> {T} {{
        %u = linalg.fill ins(%nine : i32) outs(%scratch : {HALF}) -> {HALF}
        %s = tensor.extract_slice %o[%j] [4] [1] : {T} to {HALF}
        %v = linalg.add ins(%s, %u : {HALF}, {HALF}) outs(%s : {HALF}) -> {HALF}
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %v into %o[%j] [4] [1] : {HALF} into {T}
        }}
      }}
      return %r : {T}"""),
}


@functools.cache
def random_program(seed):
    return generate(seed, ops=12)


@pytest.mark.parametrize("sabotage", RARE)
def test_a_rare_fault_is_reported(sabotage):
    assert judge(RARE[sabotage]) == (None, False)
    assert judge(RARE[sabotage], sabotage).alarm is not None


@pytest.mark.parametrize("sabotage", [name for name in SABOTAGES if name not in RARE])
def test_every_wrong_program_is_reported(sabotage):
    wrong = 0
    for seed in range(300):
        verdict = judge(random_program(seed), sabotage)
        if verdict is not None and verdict.is_wrong:
            assert verdict.alarm is not None, random_program(seed)
            wrong += 1
        if wrong == 2:
            return
    pytest.fail("the sabotage breaks nothing")


def test_a_fault_is_told_as_definition_write_and_read():
    broken = program(
        f"""%u = tensor.insert %nine into %t[%i] : {T}
          %r = linalg.mul ins(%t, %u : {T}, {T}) outs(%e : {T}) -> {T}
          return %r : {T}"""
    )
    alarm = judge(broken, "no conflicts").alarm
    assert [(text.partition(":")[0], at.line) for text, at in alarm.notes] == [
        ("definition", 7),
        ("write", 8),
        ("read", 9),
    ]


def test_no_false_alarm():
    for seed in range(1000, 1040):
        assert judge(generate(seed)) == (None, False), seed
