"""Globals as state: native code against the interpreter, and what an update costs."""

import random
import subprocess

import numpy as np
import pytest
from support.differential import assert_same
from support.emulated import require_emulator
from support.tools import require

import insitu
from insitu.importers import lower_to_linalg
from insitu.interpret import run
from insitu.syntax import parse_module, print_module


def assert_calls_agree(text, calls, **options):
    """`calls` are entries with their arguments."""
    module, state = parse_module(text), {}
    lower_to_linalg(module)
    program = insitu.compile(text, entry=dict.fromkeys(name for name, _ in calls), **options)
    for name, arguments in calls:
        expected = run(module, name, arguments, state=state)
        assert_same(program.entries[name](*arguments), expected, text)
    return program


T = "tensor<6xi32>"


class Generator:
    """Programs that load and store wherever they can. Old values stay in use after a store."""

    def __init__(self, seed):
        self.random, self.count, self.callees = random.Random(seed), 0, []

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def body(self, values, depth):
        return "\n".join(self.statement(values, depth) for _ in range(self.random.randint(2, 5)))

    def statement(self, values, depth):
        pick, new = self.random.choice, self.name()
        a, b, variable = pick(values), pick(values), pick(["@a", "@b", "@c"])
        simple = ["load", "store", "update", "add", "count", *["call"] * bool(self.callees)]
        kind = pick(simple + ["for", "if", "while", "switch", "affine"] * (depth > 0))
        if kind == "store":
            return f"ml_program.global_store {variable} = {a} : {T}"
        if kind == "if":
            arms = [self.body([*values], depth - 1) for _ in range(pick([1, 2]))]
            return "scf.if %flag " + " else ".join(f"{{\n{arm}\n}}" for arm in arms)
        if kind == "switch":
            arms = [self.body([*values], depth - 1) for _ in range(2)]
            return "scf.index_switch %n case 1 {{\n{}\nscf.yield }} default {{\n{}\n}}".format(
                *arms
            )
        if kind == "affine":
            return f"affine.for {new} = 0 to 2 {{\n{self.body([*values], depth - 1)}\n}}"
        if kind == "while":
            return f"""scf.while ({new} = %c0) : (index) -> index {{
              {self.body([*values], 0)}
              {new}_go = arith.cmpi slt, {new}, %n : index
              scf.condition({new}_go) {new} : index
            }} do {{ ^bb0({new}_i: index):
              {self.body([*values], depth - 1)}
              {new}_next = arith.addi {new}_i, %c1 : index
              scf.yield {new}_next : index
            }}"""
        if kind == "for":
            inner = [*values, f"{new}_t"]
            text = f"""{new} = scf.for {new}_i = %c0 to %n step %c1 iter_args({new}_t = {a}) -> {T} {{
              {self.body(inner, depth - 1)}
              scf.yield {pick(inner)} : {T}
            }}"""
        else:
            text = {
                "load": f"{new} = ml_program.global_load {variable} : {T}",
                "add": f"{new} = arith.addi {a}, {b} : {T}",
                "call": f"{new} = func.call @{pick(self.callees or [''])}({a}, %n, %flag)"
                f" : ({T}, index, i1) -> {T}",
                "update": f"""{new} = ml_program.global_load {variable} : {T}
                  {new}_x = tensor.extract {a}[%c1] : {T}
                  {new}_t = tensor.insert {new}_x into {new}[%n] : {T}
                  ml_program.global_store {variable} = {new}_t : {T}""",
                "count": f"""{new}_x = ml_program.global_load @count : i32
                  {new}_y = arith.addi {new}_x, %one : i32
                  ml_program.global_store @count = {new}_y : i32
                  {new} = tensor.insert {new}_x into {a}[%c0] : {T}""",
            }[kind]
        values.append(new)
        return text

    def function(self, name):
        values = ["%x"]
        body = self.body(values, 2 if name == "main" else 1)
        if self.random.random() < 0.3:
            body += f"""
              cf.cond_br %flag, ^side, ^join
            ^side:
              {self.body([*values], 0)}
              %case = arith.index_cast %n : index to i32
              cf.switch %case : i32, [default: ^join, 2: ^early]
            ^early:
              return %x : {T}
            ^join:
              {self.body(values, 0)}"""
        self.callees.append(name)
        return f"""func.func @{name}(%x: {T}, %n: index, %flag: i1) -> {T} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %one = arith.constant 1 : i32
          {body}
          return {self.random.choice(values)} : {T}
        }}"""

    def module(self):
        loads = "\n".join(f"%{name} = ml_program.global_load @{name} : {T}" for name in "abc")
        return f"""
        ml_program.global private mutable @a(dense<[1, 2, 3, 4, 5, 6]> : {T}) : {T}
        ml_program.global public mutable @b(dense<7> : {T}) : {T}
        ml_program.global private mutable @c : {T}
        ml_program.global private mutable @count(100 : i32) : i32
        {self.function("leaf")} {self.function("other")} {self.function("main")}
        func.func @peek() -> ({T}, {T}, {T}) {{
          {loads}
          return %a, %b, %c : {T}, {T}, {T}
        }}"""


@pytest.mark.parametrize("seed", [*range(8), 44])  # In 44, an inner loop's spare is still in use.
def test_random_programs(seed):
    generator, calls = np.random.default_rng(seed), []
    for n, name in enumerate(["main", "other", "main", "main"]):
        x = generator.integers(-9, 9, 6, np.int32)
        calls += [(name, [x, np.int64(n), np.bool_(n % 2 == seed % 2)]), ("peek", [])]
    assert_calls_agree(Generator(seed).module(), calls, check=seed % 2 == 0, threads=1)


CACHE = "tensor<ROWSx32xf32>"
WRITE = f"""
  %old = ml_program.global_load @cache : {CACHE}
  %new = tensor.insert_slice %row into %old[%at, 0] [1, 32] [1, 1] : tensor<1x32xf32> into {CACHE}
  ml_program.global_store @cache = %new : {CACHE}"""
SLICE = f"""
  %old = ml_program.global_load @cache : {CACHE}
  %new = stablehlo.dynamic_update_slice %old, %row, %start, %zero
      : ({CACHE}, tensor<1x32xf32>, tensor<i32>, tensor<i32>) -> {CACHE}
  ml_program.global_store @cache = %new : {CACHE}"""
WAYS = {
    "plain": WRITE,
    "callee": "func.call @write(%row, %at) : (tensor<1x32xf32>, index) -> ()",
    "branch": f"scf.if %flag {{ {WRITE} }}",
    "loop": f"scf.for %i = %c0 to %at step %c1 {{ {WRITE} }}",
    "nested": """scf.for %i = %c0 to %at step %c1 { scf.if %flag {
        func.call @write(%row, %i) : (tensor<1x32xf32>, index) -> () } }""",
    "blocks": f"cf.cond_br %flag, ^write, ^done\n^write: {WRITE}\ncf.br ^done\n^done:",
    "slice": SLICE,
    "hlo_loop": f"""%last = stablehlo.while(%i = %zero) : tensor<i32> cond {{
        %go = stablehlo.compare LT, %i, %start : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{ {SLICE}
        %step = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %step : tensor<i32>
        stablehlo.return %next : tensor<i32> }}""",
    "scatter": f"""%old = ml_program.global_load @cache : {CACHE}
      %where = stablehlo.reshape %start : (tensor<i32>) -> tensor<1xi32>
      %new = "stablehlo.scatter"(%old, %where, %row) <{{scatter_dimension_numbers =
          #stablehlo.scatter<update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0]>}}> ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>): stablehlo.return %b : tensor<f32>
      }}) : ({CACHE}, tensor<1xi32>, tensor<1x32xf32>) -> {CACHE}
      ml_program.global_store @cache = %new : {CACHE}""",
}


def cache_writers(rows):
    text = f"""ml_program.global private mutable @cache(dense<0.5> : {CACHE}) : {CACHE}
    func.func private @write(%row: tensor<1x32xf32>, %at: index) attributes {{no_inline}} {{
      {WRITE}
      return
    }}"""
    for name, way in WAYS.items():
        text += f"""
        func.func @{name}(%row: tensor<1x32xf32>, %at: index, %start: tensor<i32>, %flag: i1)
            -> tensor<4x32xf32> {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %zero = arith.constant dense<0> : tensor<i32>
          {way}
          %all = ml_program.global_load @cache : {CACHE}
          %top = tensor.extract_slice %all[0, 0] [4, 32] [1, 1] : {CACHE} to tensor<4x32xf32>
          return %top : tensor<4x32xf32>
        }}"""
    return text.replace("ROWS", str(rows))


def row_arguments(number):
    row = np.full((1, 32), number, np.float32)
    return [row, np.int64(1 + number % 3), np.int32(1 + number % 3), np.bool_(True)]


def test_a_row_is_written_in_place():
    calls = [(name, row_arguments(number)) for number, name in enumerate(WAYS)]
    program = assert_calls_agree(cache_writers(4096), calls, check=True, heap=False)
    assert program.state_bytes == 4096 * 32 * 4 and program.arena_bytes <= 1024


def test_a_row_costs_a_row():
    require_emulator("neon")
    program = insitu.compile(cache_writers(4096), entry=WAYS, target="neon")
    counts = {name: e.count_instructions(*row_arguments(1)) for name, e in program.entries.items()}
    assert max(counts.values()) < 1000, counts


def test_unsigned_rows_are_written_in_place():
    text = cache_writers(4096).replace("f32", "ui8").replace("0.5", "200")
    rest = row_arguments(1)[1:]
    calls = [(name, [np.full((1, 32), 250 - i, np.uint8), *rest]) for i, name in enumerate(WAYS)]
    assert assert_calls_agree(text, calls, check=True).arena_bytes <= 1024


def test_a_recursive_entry():
    text = """ml_program.global private mutable @sum(dense<1> : tensor<i64>) : tensor<i64>
    func.func @main(%n: i64) -> tensor<i64> {
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %more = arith.cmpi sgt, %n, %zero : i64
      scf.if %more {
        %m = arith.subi %n, %one : i64
        %old = func.call @main(%m) : (i64) -> tensor<i64>
        %new = arith.addi %old, %old : tensor<i64>
        ml_program.global_store @sum = %new : tensor<i64>
      }
      %r = ml_program.global_load @sum : tensor<i64>
      return %r : tensor<i64>
    }"""
    assert_calls_agree(text, [("main", [np.int64(3)])] * 2, check=True)


@pytest.mark.parametrize(
    ("type", "initial", "given"),
    [
        ("tensor<3xui8>", "dense<[200, 1, 2]>", np.array([255, 0, 7], np.uint8)),
        ("tensor<ui32>", "dense<4000000000>", np.array(5, np.uint32)),
        ("tensor<3xi1>", "dense<[true, false, true]>", np.array([False, True, True])),
        ("tensor<2xf16>", "dense<1.5>", np.array([2, 3], np.float16)),
        ("tensor<0x2xf32>", "dense<>", np.zeros((0, 2), np.float32)),
        ("f64", "2.5", np.float64(7)),
        ("index", "-3", np.int64(9)),
        ("i1", "1", np.bool_(False)),
    ],
)
def test_types(type, initial, given):
    text = f"""ml_program.global private mutable @g({initial} : {type}) : {type}
    func.func @main(%x: {type}) -> {type} {{
      %old = ml_program.global_load @g : {type}
      ml_program.global_store @g = %x : {type}
      return %old : {type}
    }}"""
    assert_calls_agree(text, [("main", [given])] * 2)


def test_an_initial_value_in_a_resource():
    text = """!t = tensor<2xi32>
    ml_program.global private mutable @g(dense_resource<start> : !t) : !t
    func.func @main(%x: !t) -> !t {
      %old = ml_program.global_load @g : !t
      ml_program.global_store @g = %x : !t
      return %old : !t
    }"""
    blob = '{-# dialect_resources: {builtin: {start: "0x040000000100000002000000"}} #-}'
    assert_calls_agree(text + blob, [("main", [np.array([5, 6], np.int32)])] * 2)
    with pytest.raises(insitu.CompileError, match="start"):
        insitu.compile(text)


CONSTANTS = """ml_program.global private @w(dense<[1, 2]> : tensor<2xi32>) : tensor<?xi32>
ml_program.global public mutable @unwritten(dense<3> : tensor<2xi32>) : tensor<2xi32>
func.func @main() -> (tensor<?xi32>, tensor<2xi32>) {
  %w = ml_program.global_load_const @w : tensor<?xi32>
  %u = ml_program.global_load @unwritten : tensor<2xi32>
  return %w, %u : tensor<?xi32>, tensor<2xi32>
}"""


def test_what_is_never_stored_to_is_a_constant():
    assert assert_calls_agree(CONSTANTS, [("main", [])]).state_bytes == 0


@pytest.mark.parametrize("generic", [False, True])
def test_mlir_reads_what_is_printed(generic):
    def reprinted(text):
        command = [require("mlir-opt-22"), *["--mlir-print-op-generic"] * generic]
        return subprocess.check_output(command, input=text, text=True)

    for text in (CONSTANTS, Generator(0).module()):
        theirs = reprinted(text)
        assert reprinted(print_module(parse_module(theirs))) == theirs


STORE = "ml_program.global_store @g = %x : TYPE"


@pytest.mark.parametrize(
    ("head", "type", "body", "message"),
    [
        ("@g", "i32", "", "must have an initial value"),
        ("@g(1 : i32)", "i32", STORE, "cannot store to the immutable global"),
        ("mutable @h", "i32", STORE, "undefined global: @g"),
        ("mutable @g", "i32", "%y = ml_program.global_load @g : f32", "but @g has type 'i32'"),
        ("mutable @g", "i32", "%y = ml_program.global_load_const @g : i32", "as a constant"),
        ("mutable @g", "tensor<?xf32>", STORE, "state needs a static shape"),
        ("mutable @g", "memref<2xf32>", STORE, "only numbers and ranked tensors"),
        ("mutable @g(1.0 : f32)", "i32", STORE, "initial value of type 'f32'"),
        ("mutable @g(#ml_program.extern<i32>)", "i32", STORE, "needs its initial value"),
        ("mutable @g", "i32", f"scf.forall (%i) in (4) {{ {STORE} }}", "in no fixed order"),
        ("mutable @g", "i32", f"{STORE}\n%f = func.constant @main : (i32) -> ()", "a pointer"),
    ],
)
def test_refusals(head, type, body, message):
    text = f"""ml_program.global private {head} : TYPE
    func.func @main(%x: TYPE) {{ {body}
      return
    }}"""
    with pytest.raises(insitu.CompileError, match=message) as caught:
        insitu.compile(text.replace("TYPE", type))
    assert caught.value.location is not None
