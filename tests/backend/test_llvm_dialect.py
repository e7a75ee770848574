"""The LLVM dialect that `insitu-opt` prints, in the hands of MLIR's own tools."""

import re

import pytest
from support.mlir_runner import converted, printed_by_runner, through, without_addresses

import insitu
from insitu import interpret
from insitu.errors import CompileError
from insitu.syntax import parse_module, print_module

UPSTREAM = [
    "--convert-vector-to-scf",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]
VIEW = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
SIGNATURES = {
    "turn": f"({VIEW}, vector<2x2xf16>, i1) -> ({VIEW}, vector<2x2xf16>, index)",
    "pass": "(memref<*xf32>) -> memref<*xf32>",
    "make": "(index) -> memref<?xf32>",
    "drop": "(memref<4x6xf32>) -> ()",
}
CALLEES = f"""
func.func @turn(%m: {VIEW}, %v: vector<2x2xf16>, %c: i1) -> ({VIEW}, vector<2x2xf16>, index) MARK {{
  %t = memref.transpose %m (i, j) -> (j, i) : {VIEW} to {VIEW}
  %r = arith.select %c, %t, %m : {VIEW}
  %w = arith.addf %v, %v : vector<2x2xf16>
  %zero = arith.constant 0 : index
  %n = memref.dim %r, %zero : {VIEW}
  return %r, %w, %n : {VIEW}, vector<2x2xf16>, index
}}
func.func @pass(%m: memref<*xf32>) -> memref<*xf32> MARK {{
  return %m : memref<*xf32>
}}
func.func @make(%n: index) -> memref<?xf32> MARK {{
  %m = memref.alloc(%n) : memref<?xf32>
  return %m : memref<?xf32>
}}
func.func @drop(%m: memref<4x6xf32>) MARK {{
  memref.dealloc %m : memref<4x6xf32>
  return
}}"""
CALLER = f"""
func.func private @printMemrefF32(memref<*xf32>)
func.func @main() {{
  %m = memref.alloc() {{alignment = 4096}} : memref<4x6xf32>
  affine.for %i = 0 to 24 {{
    %n = arith.index_cast %i : index to i32
    %x = arith.sitofp %n : i32 to f32
    affine.store %x, %m[%i floordiv 6, %i mod 6] : memref<4x6xf32>
  }}
  %s = memref.subview %m[1, 1] [2, 3] [2, 1] : memref<4x6xf32> to memref<2x3xf32, strided<[12, 1], offset: 7>>
  %d = memref.cast %s : memref<2x3xf32, strided<[12, 1], offset: 7>> to {VIEW}
  %v = arith.constant dense<[[1.0, 2.5], [-3.0, 0.125]]> : vector<2x2xf16>
  %yes = arith.constant true
  %r:3 = call @turn(%d, %v, %yes) : {SIGNATURES["turn"]}
  %u = memref.cast %r#0 : {VIEW} to memref<*xf32>
  %p = call @pass(%u) : {SIGNATURES["pass"]}
  call @printMemrefF32(%p) : (memref<*xf32>) -> ()
  vector.print %r#1 : vector<2x2xf16>
  vector.print %r#2 : index
  %new = call @make(%r#2) : {SIGNATURES["make"]}
  memref.dealloc %new : memref<?xf32>
  call @drop(%m) : {SIGNATURES["drop"]}
  return
}}"""


def by_upstream(text):
    return through("mlir-opt-22", text, *UPSTREAM)


def linked(*modules):
    """One module with the symbols of all. A definition takes the place of a declaration."""
    symbols = {}
    for module in modules:
        for text in re.split(r"(?m)^(?=  llvm\.)", module.rstrip().removesuffix("}"))[1:]:
            name = re.search(r"@([\w.]+)", text)[1]
            symbols[name] = max(symbols.get(name, ""), text, key=len)
    return "".join(symbols.values())


@pytest.mark.parametrize("mark", ["", "attributes {llvm.emit_c_interface}"])
def test_calls_to_and_from_what_upstream_converts(mark):
    declared = (f"func.func private @{name}{type} {mark}\n" for name, type in SIGNATURES.items())
    caller, callees = "".join(declared) + CALLER, CALLEES.replace("MARK", mark)
    expected = printed_by_runner(by_upstream(callees + CALLER))
    assert "[9,   21]" in expected

    def apart(text):  # So that the call has to go through the C interface.
        return re.sub(rf"@({'|'.join(SIGNATURES)})\b", r"@\1_body", text) if mark else text

    assert printed_by_runner(linked(by_upstream(caller), apart(converted(callees)))) == expected
    assert printed_by_runner(linked(converted(caller), apart(by_upstream(callees)))) == expected


def test_wrappers_and_bare_pointers():
    text = "func.func @f(%m: memref<4xf32>) -> memref<4xf32> { return %m : memref<4xf32> }"

    def translated(flag):
        return through("mlir-translate-22", converted(text, flag), "--mlir-to-llvmir")

    assert "define void @_mlir_ciface_f(ptr %0, ptr %1)" in translated("llvm-request-c-wrappers")
    bare = "convert-func-to-llvm{use-bare-ptr-memref-call-conv}"
    assert "define ptr @f(ptr %0)" in translated(bare)
    with pytest.raises(CompileError, match="bare pointer"):
        converted(text.replace("4x", "?x"), bare)


MANY_OPS = """
memref.global "private" constant @table : memref<4xi32> = dense<[5, -6, 92, 34]>
memref.global @count : memref<i32> = dense<0>
func.func private @"a name"(%x: f32) -> f32 {
  %y = math.exp %x : f32
  return %y : f32
}
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %table = memref.get_global @table : memref<4xi32>
  %count = memref.get_global @count : memref<i32>
  %f = constant @"a name" : (f32) -> f32
  %odd = arith.constant dense<[0x7FC00000, 0xFF800000, 1.0e-40, 0.1]> : vector<4xf32>
  %last = scf.for %i = %c0 to %c4 step %c1 iter_args(%v = %odd) -> vector<4xf32> {
    %n = memref.load %table[%i] : memref<4xi32>
    %old = memref.atomic_rmw addi %n, %count[] : (i32, memref<i32>) -> i32
    %x = scf.index_switch %i -> f32
    case 2 {
      %a = arith.sitofp %old : i32 to f32
      scf.yield %a : f32
    }
    default {
      %b = arith.constant 0.5 : f32
      scf.yield %b : f32
    }
    %y = func.call_indirect %f(%x) : (f32) -> f32
    vector.print %y : f32
    %stack = memref.alloca(%i) : memref<?xi32>
    %mask = vector.create_mask %i : vector<4xi1>
    %none = arith.constant dense<-1> : vector<4xi32>
    %row = vector.maskedload %table[%c0], %mask, %none : memref<4xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
    vector.print %row : vector<4xi32>
    vector.print %v : vector<4xf32>
    %w = vector.shuffle %v, %v [1, 2, 3, 4] : vector<4xf32>, vector<4xf32>
    scf.yield %w : vector<4xf32>
  }
  vector.print str "a \\"word\\" \\\\ 100%\\n"
  return
}"""


def interpreted(text, capsys):
    interpret.run(parse_module(text), "main", [])
    return without_addresses(capsys.readouterr().out)


def test_it_prints_what_the_interpreter_does(capsys):
    assert printed_by_runner(converted(MANY_OPS)) == interpreted(MANY_OPS, capsys)


def test_a_program_may_declare_a_function_that_the_code_generator_calls():
    text = """func.func private @sinf(f32) -> f32
    func.func @main() {
      %x = arith.constant 2.0 : f32
      %ours = math.sin %x : f32
      %theirs = call @sinf(%x) : (f32) -> f32
      %zero = arith.subf %ours, %theirs : f32
      vector.print %zero : f32
      return
    }"""
    assert printed_by_runner(converted(text)) == "0\n"
    with pytest.raises(CompileError, match="the library's @sinf"):
        converted(text.replace("(f32) ->", "(f32, f32) ->").replace("(%x)", "(%x, %x)"))


def test_a_failed_assertion_ends_the_process():
    text = 'func.func @main() {\n%no = arith.constant false\ncf.assert %no, "never"\nreturn\n}'
    with pytest.raises(AssertionError, match="assertion failed: never"):
        printed_by_runner(converted(text))


def test_scalable_vectors_stay():
    text = """func.func @f(%v: vector<[4]xf32>) -> vector<[4]xf32> {
      %two = arith.constant dense<2.0> : vector<[4]xf32>
      %w = arith.mulf %v, %two : vector<[4]xf32>
      vector.print %w : vector<[4]xf32>
      return %w : vector<[4]xf32>
    }"""
    assert "fmul <vscale x 4 x" in through("mlir-translate-22", converted(text), "--mlir-to-llvmir")


STRINGS = r"""
llvm.mlir.global internal constant @format("%s: %5d|%-4hhu|%04lx|%+.2f|%g|%c 100%%\0A\00") {addr_space = 0 : i32}
llvm.mlir.global private unnamed_addr constant @word("a word\00") : !llvm.array<7 x i8>
llvm.func @printf(!llvm.ptr, ...) -> i32
func.func private @printString(!llvm.ptr)
func.func @main() {
  %format = llvm.mlir.addressof @format : !llvm.ptr
  %word = llvm.mlir.addressof @word : !llvm.ptr
  %two = llvm.mlir.constant(2 : index) : i64
  %rest = llvm.getelementptr inbounds %word[0, %two] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<7 x i8>
  %n = arith.constant -191 : i32
  %x = llvm.mlir.constant(2.125 : f64) : f64
  %0 = llvm.call @printf(%format, %rest, %n, %n, %two, %x, %x, %n) vararg(!llvm.func<i32 (ptr, ...)>)
    : (!llvm.ptr, !llvm.ptr, i32, i32, i64, f64, f64, i32) -> i32
  call @printString(%word) : (!llvm.ptr) -> ()
  return
}"""


def test_strings_print_the_same_everywhere(capsys):
    expected = printed_by_runner(by_upstream(STRINGS))
    assert expected == "word:  -191|65  |0002|+2.12|2.125|A 100%\na word"
    assert printed_by_runner(converted(STRINGS, "canonicalize", "cse")) == expected
    assert interpreted(STRINGS, capsys) == expected
    insitu.compile(STRINGS)()
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("generic", [False, True])
def test_strings_make_the_round_trip(generic):
    flags = ["--mlir-print-op-generic"] * generic
    theirs = through("mlir-opt-22", STRINGS, *flags)
    assert through("mlir-opt-22", print_module(parse_module(theirs), generic), *flags) == theirs


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%g", "%n", "format that is not supported"),
        ("%g", "%d", "no argument of the right type"),
        ("(2 : index)", "(9 : index)", "points outside @word"),
        ("@printf", "@system", "only printf"),
        ("7 x i8>\nllvm", "9 x i8>\nllvm", "as many i8"),
    ],
)
def test_strings_that_cannot_be_printed(old, new, message):
    with pytest.raises(CompileError, match=message):
        insitu.compile(STRINGS.replace(old, new))
