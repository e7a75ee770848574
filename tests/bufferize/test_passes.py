"""The bufferization flags of `insitu-opt`, and their options."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.bufferized import check_one_shot, check_whole_program, cost
from support.differential import assert_same
from support.tools import require

from insitu import interpret
from insitu.bufferize import Effects, Read, Update, teach
from insitu.errors import InsituError
from insitu.ir import verify
from insitu.pipeline.passes.table import by_name
from insitu.syntax import parse_module, print_module

V = "tensor<4xf32>"
X = np.array([1, 2, 3, 4], np.float32)
BOUNDARIES = "bufferize-function-boundaries"
UPDATE = f"""func.func @main(%t: {V}, %x: f32, %i: index) -> ({V}, {V}) {{
  %new = tensor.insert %x into %t[%i] : {V}
  return %new, %t : {V}, {V}
}}"""
FRESH = f"""func.func private @double(%t: {V}) -> {V} {{
  %e = tensor.empty() : {V}
  %r = linalg.add ins(%t, %t : {V}, {V}) outs(%e : {V}) -> {V}
  return %r : {V}
}}
func.func @main(%t: {V}) -> {V} {{
  %r = call @double(%t) : ({V}) -> {V}
  return %r : {V}
}}"""


def run(text, *steps):
    module = parse_module(text, allow_unregistered=True)
    for step in steps:
        name, _, options = step.partition("=")
        by_name()[name].apply(module, by_name()[name].read_options(options))
        verify(module)
    return module


def one_shot(text, options=BOUNDARIES):
    return print_module(run(text, f"one-shot-bufferize={options}"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (BOUNDARIES, "(%arg0: memref<4xf32, strided<[?], offset: ?>>) -> memref<4xf32> {"),
        (f"{BOUNDARIES} function-boundary-type-conversion=identity-layout-map", "(%arg0: memref<4xf32>) -> memref<4xf32> {"),
        (f"{BOUNDARIES} function-boundary-type-conversion=fully-dynamic-layout-map", "-> memref<4xf32, strided<[?], offset: ?>> {"),
        (f"{BOUNDARIES} buffer-alignment=16", "alignment = 16"),
        ("", f"read_only : {V} to memref<4xf32, strided<[?], offset: ?>>"),
        ("unknown-type-conversion=identity-layout-map", f"read_only : {V} to memref<4xf32>\n"),
        ("dialect-filter=linalg", "tensor.empty"),
    ],
)  # fmt: skip
def test_options_shape_the_output(options, expected):
    assert expected in one_shot(FRESH, options)


def test_copy_before_write_copies_what_could_stay():
    text = UPDATE.replace("return %new, %t", "return %new, %new")
    assert "memref.copy" not in one_shot(text)
    assert "memref.copy" in one_shot(text, f"{BOUNDARIES} copy-before-write")
    assert "memref.copy" in one_shot(text, f"{BOUNDARIES} no-analysis-func-filter=main")


def test_analysis_only_tells_a_conflict_as_definition_write_and_read():
    text = one_shot(UPDATE, f"{BOUNDARIES} test-analysis-only print-conflicts dump-alias-sets")
    function, insert, end = text.splitlines()[1:4]
    assert "memref" not in text
    assert '"C_0[DEF: bbArg 0]"' in function and 'bufferization.access = "read"' in function
    assert '"C_0[CONFL-WRITE: 1]", __inplace_operands_attr__ = ["none", "false", "none"]' in insert
    assert '__opresult_alias_set_attr__ = [["%inserted"]]' in insert
    assert '"C_0[READ: 1]", __equivalent_func_args__ = [-1, 0]' in end


def test_an_option_without_meaning_says_so(capsys):
    one_shot(UPDATE, "analysis-heuristic=top-down")
    assert "'analysis-heuristic' has no meaning here" in capsys.readouterr().err


UNKNOWN = f"""func.func @main(%t: {V}, %x: f32, %i: index) -> {V} {{
  %a = tensor.insert %x into %t[%i] : {V}
  %b = "demo.reverse"(%a) : ({V}) -> {V}
  %c = tensor.insert %x into %b[%i] : {V}
  return %c : {V}
}}"""
IN_PLACE_DEMAND = f"""func.func @main(%s: {V}, %d: {V}) -> ({V}, {V}) {{
  %r = bufferization.materialize_in_destination %s in %d : ({V}, {V}) -> {V}
  return %r, %d : {V}, {V}
}}"""


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (UNKNOWN, BOUNDARIES, "3:8: error: 'demo.reverse' op was not bufferized"),
        (IN_PLACE_DEMAND, BOUNDARIES, "cannot write its destination in place"),
        (FRESH, "must-infer-memory-space", "could not infer memory space"),
        (UPDATE, "print-conflicts", "requires 'test-analysis-only'"),
        (UPDATE, "buffer-alignment=3", "power of two"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(InsituError, match=message):
        one_shot(text, options)


def test_an_unknown_op_stays_on_tensors_and_its_result_is_not_written():
    module = run(UNKNOWN, f"one-shot-bufferize={BOUNDARIES} allow-unknown-ops")
    names = [op.name.partition(".")[2] for op in module.body.first.body.ops]
    assert names == ["store", "to_tensor", "reverse", "to_buffer", "alloc", "copy", "store", "return"]  # fmt: skip


def test_the_example_teaches_an_op():
    example = Path(__file__).parents[2] / "examples/custom_op.py"
    flags = ["--allow-unregistered-dialect", f"--one-shot-bufferize={BOUNDARIES}"]
    for text, copies in ((UNKNOWN, 0), (UNKNOWN.replace("return %c", "return %a"), 1)):
        done = subprocess.run([sys.executable, example, *flags], input=text, text=True, capture_output=True, check=True)  # fmt: skip
        assert "tensor" not in done.stdout and '"demo.reverse"(%' in done.stdout
        assert done.stdout.count("memref.copy") == copies


@pytest.mark.parametrize(("returned", "allocations"), [("%b", 1), ("%a", 2)])
def test_a_taught_op_overwrites_an_input_that_dies_at_it(returned, allocations):
    def rewrite(op, site):
        site.repeat(op, types=[])
        return [site.operands[1]]

    effects = Effects([Read(0)], [Update(1, 0, overwrites=True)], elementwise=[{0, 1}])
    teach("demo.negate", lambda op: effects, rewrite)
    text = f"""func.func @main(%x: f32) -> {V} {{
      %a = tensor.splat %x : {V}
      %e = tensor.empty() : {V}
      %b = "demo.negate"(%a, %e) : ({V}, {V}) -> {V}
      return {returned} : {V}
    }}"""
    printed = one_shot(text)
    assert printed.count("memref.alloc") == allocations and "memref.copy" not in printed


def test_a_copy_stays_in_its_memory_space():
    text = f"""func.func @main(%x: f32, %i: index) -> ({V}, {V}) {{
      %e = bufferization.alloc_tensor() {{memory_space = 1 : i64}} : {V}
      %a = linalg.fill ins(%x : f32) outs(%e : {V}) -> {V}
      %b = tensor.insert %x into %a[%i] : {V}
      return %a, %b : {V}, {V}
    }}"""
    assert one_shot(text).count("memref.alloc() {alignment = 64 : i64} : memref<4xf32, 1>") == 2
    encoded = UPDATE.replace(V, "tensor<4xf32, 2 : i64>")
    assert "-> (memref<4xf32, 2>" in one_shot(encoded, f"{BOUNDARIES} use-encoding-for-memory-space")  # fmt: skip


@pytest.mark.parametrize(("access", "copies"), [("", 1), (' {bufferization.access = "read"}', 0)])
def test_an_external_function_may_write_unless_it_says_otherwise(access, copies):
    text = f"""func.func private @show({V}{access})
    func.func @main() {{
      %k = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : {V}
      call @show(%k) : ({V}) -> ()
      return
    }}"""
    assert one_shot(text).count("memref.copy") == copies


def test_an_unranked_tensor_can_be_copied():
    text = f"""func.func private @bump(%u: tensor<*xf32> {{bufferization.writable = false}}, %n: index) -> {V} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %x = arith.constant 9.0 : f32
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %u) -> tensor<*xf32> {{
        %ranked = tensor.cast %a : tensor<*xf32> to {V}
        %new = tensor.insert %x into %ranked[%i] : {V}
        %b = tensor.cast %new : {V} to tensor<*xf32>
        scf.yield %b : tensor<*xf32>
      }}
      %out = tensor.cast %r : tensor<*xf32> to {V}
      return %out : {V}
    }}
    func.func @main(%t: {V}, %n: index) -> ({V}, {V}) {{
      %u = tensor.cast %t : {V} to tensor<*xf32>
      %r = call @bump(%u, %n) : (tensor<*xf32>, index) -> {V}
      return %r, %t : {V}, {V}
    }}"""
    check_one_shot(text, [X, np.array(2)])
    check_whole_program(text, [X, np.array(2)])


@pytest.mark.parametrize("is_written_first", [True, False])
def test_a_tensor_keeps_its_value_when_its_memref_is_written(is_written_first):
    store, read = "memref.store %x, %m[%i] : memref<4xf32>", f"%r = tensor.extract %t[%i] : {V}"
    text = f"""func.func @main(%m: memref<4xf32>, %x: f32, %i: index) -> f32 {{
      %t = bufferization.to_tensor %m restrict : memref<4xf32> to {V}
      %s = arith.addf %t, %t : {V}
      {store if is_written_first else ""}
      %u = arith.addf %s, %t : {V}
      {read.replace("%t", "%u")}
      {"" if is_written_first else store}
      return %r : f32
    }}"""
    module = check_one_shot(text, [X, np.float32(9), np.array(1)])
    assert cost(module)[1] == is_written_first


def test_out_params_are_computed_into():
    steps = f"one-shot-bufferize={BOUNDARIES}", "buffer-results-to-out-params=add-result-attr"
    module, out = run(FRESH, *steps), np.zeros_like(X)
    assert cost(module) == (0, 0)
    assert "%arg1: memref<4xf32> {bufferize.result, llvm.noalias})" in print_module(module)
    assert interpret.run(module, "main", [X, out]) == []
    assert_same([out], [2 * X])


def test_out_params_can_leave_public_functions():
    steps = f"one-shot-bufferize={BOUNDARIES}", "buffer-results-to-out-params=modify-public-functions=false"  # fmt: skip
    module = run(FRESH, *steps, "buffer-deallocation-pipeline")
    assert cost(module) == (1, 0)
    assert_same(interpret.run(module, "main", [X], check_leaks=True), [2 * X])


def test_a_caller_allocates_a_dynamic_out_param_from_its_arguments():
    text = FRESH.replace("4xf32", "?xf32").replace(
        "%e = tensor.empty()",
        "%c0 = arith.constant 0 : index\n%n = tensor.dim %t, %c0 : tensor<?xf32>\n%e = tensor.empty(%n)",
    )
    module = run(text, f"one-shot-bufferize={BOUNDARIES}", "buffer-results-to-out-params")
    out = np.zeros_like(X)
    assert cost(module) == (0, 0)
    interpret.run(module, "main", [X, out])
    assert_same([out], [2 * X])


@pytest.mark.parametrize("step", ["insitu-bufferize", f"one-shot-bufferize={BOUNDARIES}", "one-shot-bufferize"])  # fmt: skip
def test_mlir_opt_reads_the_output(step):
    from support.programs import generate

    texts = [print_module(run(generate(seed).text, step)) for seed in range(40)]
    command = [require("mlir-opt-22"), "--split-input-file"]
    done = subprocess.run(command, input="\n// -----\n".join(texts), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
