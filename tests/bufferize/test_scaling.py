"""Work grows linearly. It is counted in Python calls, which do not depend on the machine's load."""

import sys

import numpy as np
import pytest

import insitu
from insitu.bufferize import Options, bufferize
from insitu.bufferize.deallocate import deallocate
from insitu.bufferize.memory import assign_arena
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module

T = "tensor<8xf32>"


def add(result, left, into):
    return f"{result} = linalg.add ins({left}, %x : {T}, {T}) outs({into} : {T}) -> {T}\n"


def chained(step, size, extra=""):
    body = "".join(step(i, f"%t{i}", f"%t{i + 1}") for i in range(size))
    return f"""{extra} func.func @main(%t0: {T}, %x: {T}, %c: i1, %n: index) -> {T} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %e = tensor.empty() : {T}
      {body} return %t{size} : {T} }}"""


def call_chain(size):
    callees = "".join(
        f"""func.func private @f{i}(%t: {T}, %x: {T}) -> {T} attributes {{no_inline}} {{ {add("%a", "%t", "%t")}
        {f"%r = call @f{i + 1}(%a, %x) : ({T}, {T}) -> {T} return %r" if i + 1 < size else "return %a"} : {T} }}"""
        for i in range(size)
    )
    return chained(lambda _, a, b: f"{b} = call @f0({a}, %x) : ({T}, {T}) -> {T}\n", 1, callees)


STEPS = {
    "updates": lambda i, a, b: add(b, a, a),
    "temporaries": lambda i, a, b: add(b, a, "%e"),
    "conditional updates": lambda i, a, b: (
        f"{b} = scf.if %c -> {T} {{ {add('%u', a, a)} scf.yield %u : {T} }} else {{ scf.yield {a} : {T} }}\n"
    ),
    "conditional replacements": lambda i, a, b: (
        f"{b} = scf.if %c -> {T} {{ {add('%u', a, '%e')} scf.yield %u : {T} }} else {{ scf.yield {a} : {T} }}\n"
    ),
    "selects": lambda i, a, b: (
        add(f"%u{i}", a, "%e") + f"{b} = arith.select %c, %u{i}, {a} : {T}\n"
    ),
    "swapping loops": lambda i, a, b: (
        f"""{b}, %s{i} = scf.for %i = %c0 to %n step %c1 iter_args(%p = {a}, %q = %e) -> ({T}, {T}) {{
        {add("%u", "%p", "%q")} scf.yield %u, %p : {T}, {T} }}\n"""
    ),
    "slices": lambda i, a, b: (
        f"""%s{i} = tensor.extract_slice {a}[{i % 4}] [4] [1] : {T} to tensor<4xf32>
        %u{i} = arith.addf %s{i}, %s{i} : tensor<4xf32>
        {b} = tensor.insert_slice %u{i} into {a}[{i % 3}] [4] [1] : tensor<4xf32> into {T}\n"""
    ),
    "branches": lambda i, a, b: (
        f"""cf.cond_br %c, ^then{i}, ^join{i}({a} : {T})
        ^then{i}: {add(f"%u{i}", a, a)} cf.br ^join{i}(%u{i} : {T})
        ^join{i}({b}: {T}):\n"""
    ),
}


def wide_concat(size):
    parts = "".join(add(f"%p{i}", "%x", "%e") for i in range(size))
    whole, names = f"tensor<{8 * size}xf32>", ", ".join(f"%p{i}" for i in range(size))
    return f"""func.func @main(%x: {T}) -> {whole} {{ %e = tensor.empty() : {T} {parts}
      %r = tensor.concat dim(0) {names} : ({", ".join([T] * size)}) -> {whole} return %r : {whole} }}"""


SHAPES = {name: lambda size, step=step: chained(step, size) for name, step in STEPS.items()}
SHAPES |= {"calls": call_chain, "concat": wide_concat}


def work(text):
    module, calls = parse_module(text), 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        bufferize(module, Options(whole_program=True), for_arena=True)
        assign_arena(module, {lookup(module, "main"): ()})
        deallocate(module)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("name", SHAPES)
def test_four_times_the_program_is_about_four_times_the_work(name):
    work(SHAPES[name](2))  # Imports are not part of it.
    assert work(SHAPES[name](320)) < 4.6 * work(SHAPES[name](80))


def test_a_call_chain_deeper_than_pythons_stack_runs():
    depth, x = sys.getrecursionlimit() + 200, np.ones(8, np.float32)
    (result,) = insitu.compile(call_chain(depth))(x, x, True, 0)
    assert (result == depth + 1).all()
