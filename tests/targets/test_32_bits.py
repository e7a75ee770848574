"""Targets whose indices and pointers have 32 bits."""

import random

import numpy as np
import pytest
from soak import GENERATORS
from support.differential import assert_same, reference
from support.emulated import BOARDS, require_board

import insitu
from insitu.cli.main import main
from insitu.ir import IndexType


def compiled(text, target="cortex-m4", **settings):
    require_board(target)
    return insitu.compile(text, target=target, **settings)


def check(text, inputs, expected=None, **settings):
    """The interpreter's indices have 64 bits, and the program's 32."""
    program, expected = compiled(text, **settings), expected or reference(text, inputs)

    def narrowed(arrays, types):
        return [
            np.asarray(array, np.int32 if isinstance(type.element, IndexType) else None)
            for array, type in zip(arrays, types, strict=True)
        ]

    results = program(*narrowed(inputs, program.signature.inputs))
    assert_same(results, narrowed(expected, program.signature.results), text)
    return program


def test_state_holds_narrow_indices():
    program = compiled("""
    ml_program.global private mutable @g(dense<[-1, 2, 3]> : tensor<3xindex>) : tensor<3xindex>
    func.func @main() -> tensor<3xindex> {
      %old = ml_program.global_load @g : tensor<3xindex>
      %new = arith.addi %old, %old : tensor<3xindex>
      ml_program.global_store @g = %new : tensor<3xindex>
      return %new : tensor<3xindex>
    }""")
    assert [program()[0].tolist() for _ in range(2)] == [[-2, 4, 6], [-4, 8, 12]]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in GENERATORS for seed in range(7 if kind == "control" else 2)],
)
def test_random_programs(kind, seed):
    text, inputs, *known = GENERATORS[kind](seed)
    target = BOARDS[(seed + len(kind)) % len(BOARDS)]
    check(text, inputs, known[0] if known else None, target=target, check=seed % 2 == 1)


INDICES = """
func.func @main(%order: tensor<600xindex>, %shift: index) -> (tensor<600xindex>, index) {
  %table = arith.constant dense<[5, -7, 11]> : tensor<3xindex>
  %three = arith.constant 3 : index
  %shifted = tensor.generate {
  ^bb0(%i: index):
    %at = arith.remui %i, %three : index
    %entry = tensor.extract %table[%at] : tensor<3xindex>
    %sum = arith.addi %entry, %shift : index
    tensor.yield %sum : index
  } : tensor<600xindex>
  %gathered = tensor.generate {
  ^bb0(%i: index):
    %at = tensor.extract %order[%i] : tensor<600xindex>
    %entry = tensor.extract %shifted[%at] : tensor<600xindex>
    tensor.yield %entry : index
  } : tensor<600xindex>
  %last = tensor.extract %shifted[%shift] : tensor<600xindex>
  return %gathered, %last : tensor<600xindex>, index
}"""


def test_an_index_in_memory_takes_four_bytes():
    order = np.random.default_rng(0).permutation(600)
    program = check(INDICES, [order, np.int64(2)], check=True)
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(np.full(600, -1, np.int32), 2)


def test_verify_compares_narrow_indices_with_the_interpreters(tmp_path, capsys):
    require_board("rv32imc")
    (model := tmp_path / "model.mlir").write_text(INDICES)
    assert (
        main(["verify", str(model), "--target=rv32imc", f"--input={[3] * 600}", "--input=2"]) == 0
    )
    assert "2 results agree" in capsys.readouterr().out


def test_the_arena_is_planned_with_those_sizes():
    text = """func.func @main(%at: index) -> index {
      %m = memref.alloc() : memref<1024xindex>
      affine.for %i = 0 to 1024 { affine.store %i, %m[%i] : memref<1024xindex> }
      %r = memref.load %m[%at] : memref<1024xindex>
      return %r : index
    }"""
    assert check(text, [np.int64(1023)], check=True).arena_bytes == 4 * 1024


def test_the_heap_the_stack_and_printing(capsys):
    text = """
    func.func @down(%n: index) -> index {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %done = arith.cmpi eq, %n, %zero : index
      %r = scf.if %done -> index {
        scf.yield %zero : index
      } else {
        %less = arith.subi %n, %one : index
        %below = func.call @down(%less) : (index) -> index
        %sum = arith.addi %below, %n : index
        scf.yield %sum : index
      }
      return %r : index
    }
    func.func @main(%n: index) -> tensor<?xindex> {
      %count = func.call @down(%n) : (index) -> index
      %width = index.sizeof
      vector.print %width : index
      %r = tensor.splat %n[%count] : tensor<?xindex>
      return %r : tensor<?xindex>
    }"""
    program = compiled(text)
    assert_same(program(4), [np.full(10, 4, np.int32)])
    assert capsys.readouterr().out == "32\n"
    with pytest.raises(insitu.ExecutionError, match="too deep for the stack"):
        program(-1)
    with pytest.raises(insitu.ExecutionError, match="out of memory"):
        program(5_000)


def test_what_does_not_fit_an_index_is_an_error():
    text = """func.func @main(%x: i64) -> index {
      %i = arith.index_cast %x : i64 to index
      %c = arith.constant 2147483648 : index
      %r = arith.subi %i, %c : index
      return %RESULT : index
    }"""
    program = compiled(text.replace("RESULT", "r"))
    assert program((1 << 31) - 2) == [-2]
    with pytest.raises(insitu.ExecutionError, match="does not fit an index of 32 bits"):
        program(1 << 32)
    with pytest.raises(insitu.CompileError, match="an index has 32 bits on this target"):
        compiled(text.replace("RESULT", "c"))


@pytest.mark.parametrize(("count", "size"), [(1, 1 << 31), (3, 1 << 30)], ids=["buffer", "arena"])
def test_too_much_memory_is_a_compile_error(count, size):
    type = f"memref<{size}xi8>"
    lines = [f"%m{i} = memref.alloc() : {type}" for i in range(count)]
    lines += [f"memref.store %x, %m{i}[%at] : {type}" for i in range(count)]
    lines += [f"%r{i} = memref.load %m{i}[%from] : {type}" for i in range(count)]
    lines += [f"vector.print %r{i} : i8" for i in range(count)]
    text = "func.func @main(%x: i8, %at: index, %from: index) {\n" + "\n".join(lines) + "\nreturn }"
    with pytest.raises(insitu.CompileError, match="an index has 32 bits on this target"):
        insitu.compile(text, target="rv32imc")


def test_an_index_that_overflows_32_bits_is_still_out_of_bounds():
    program = compiled("""func.func @main(%m: memref<16xi8>, %x: i32) -> i8 {
      %i = arith.index_cast %x : i32 to index
      %c = arith.constant 65536 : index
      %at = arith.muli %i, %c : index
      %r = memref.load %m[%at] : memref<16xi8>
      return %r : i8
    }""")
    assert program(np.arange(7, 23, dtype=np.int8), 0) == [7]
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(np.zeros(16, np.int8), 65536)


EDGES = [0, 1, -1, 3, -7, 255, 65536, (1 << 31) - 1, -(1 << 31), 1 << 30, 123456789]


def random_arithmetic(rng, type):
    """On indices that come from data. Each value is a result, as an i64."""

    def held(element):
        return type.replace("T", element)

    index, lines = held("index"), []

    def add(text):
        lines.append(f"%v{len(lines)} = {text}")
        return f"%v{len(lines) - 1}"

    def constant(number):
        return add(f"arith.constant {number if type == 'T' else f'dense<{number}>'} : {index}")

    values = [
        add(f"arith.index_cast{sign} %{name} : {held(name)} to {index}")
        for name in ("i8", "i32", "i64")
        for sign in ("", "ui")
    ]
    for _ in range(60):
        left, right = rng.choice(values), rng.choice(values)
        kind = rng.choice(["any", "any", "constant", "divide", "shift", "select"])
        name = rng.choice(
            ["addi", "subi", "muli", "minsi", "maxsi", "minui", "maxui", "andi", "ori", "xori"]
        )
        if kind == "constant":
            right = constant(rng.choice([*EDGES, 1 << 40]))
        elif kind == "divide":
            name = rng.choice(
                ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"]
            )
            right = constant(rng.choice([2, 7, -3, 1 << 20]))
        elif kind == "shift":
            name, right = rng.choice(["shli", "shrsi", "shrui"]), constant(rng.choice([1, 24, 40]))
        if kind == "select":
            holds = add(f"arith.cmpi {rng.choice(['slt', 'ule', 'eq'])}, {left}, {right} : {index}")
            values.append(add(f"arith.select {holds}, {left}, {right} : {held('i1')}, {index}"))
        else:
            values.append(add(f"arith.{name} {left}, {right} : {index}"))
    casts = (f"arith.index_cast{rng.choice(['', 'ui'])} {value}" for value in values)
    results = [add(f"{cast} : {index} to {held('i64')}") for cast in casts]
    parameters = ", ".join(f"%{name}: {held(name)}" for name in ("i8", "i32", "i64"))
    types = ", ".join([held("i64")] * len(results))
    lines.append(f"return {', '.join(results)} : {types}")
    return f"func.func @main({parameters}) -> ({types}) {{\n" + "\n".join(lines) + "\n}"


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_on_indices_gives_what_it_does_with_64_bits(seed):
    rng, shape = random.Random(seed), (2,) * (seed % 4 == 3)
    text = random_arithmetic(rng, "vector<2xT>" if shape else "T")
    program = compiled(text, BOARDS[-1 - seed % len(BOARDS)])
    for _ in range(8):
        numbers = [np.array(rng.choices(EDGES, k=2))[slice(2) if shape else 0] for _ in range(3)]
        wide = numbers[2] * rng.choice([1, 1 << 20])
        inputs = [numbers[0].astype(np.int8), numbers[1].astype(np.int32), wide]
        assert_same(program(*inputs), reference(text, inputs), text)
