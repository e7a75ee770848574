import subprocess
import sys

import pytest
from support.tools import require

from insitu.cli import opt

TWICE = """func.func @f(%x: i32) -> i32 {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  %r = arith.subi %a, %b : i32
  return %r : i32
}
"""
BROKEN = "func.func @g() {\n  return %missing : i32\n}\n"
MAIN = "import sys; from insitu.cli.opt import main; status = main()"


@pytest.fixture
def run(tmp_path, capfd):
    def call(text, *flags):
        path = tmp_path / "in.mlir"
        path.write_text(text)
        return opt.run([str(path), *map(str, flags)]), *capfd.readouterr()

    return call


def test_passes_run_in_order_with_one_dash_or_two(run):
    assert "arith.constant 0" in run(TWICE, "-cse", "--canonicalize")[1]
    assert "arith.subi %0, %0" in run(TWICE, "--canonicalize", "-cse")[1]


def test_pass_pipeline(run):
    written = "builtin.module(func.func(cse,canonicalize{top-down=true}))"
    expected = run(TWICE, "--cse", "--canonicalize")
    assert run(TWICE, f"--pass-pipeline={written}") == expected == run(TWICE, "-p", written)


def test_output_file(run, tmp_path):
    assert run(TWICE, "-o", tmp_path / "out.mlir") == (0, "", "")
    assert (tmp_path / "out.mlir").read_text() == run(TWICE)[1]
    assert run(BROKEN, "-o", tmp_path / "none.mlir")[0] == 1
    assert not (tmp_path / "none.mlir").exists()
    status, _, errors = run(TWICE, "-o", tmp_path / "absent" / "out.mlir")
    assert status == 1 and "cannot write" in errors


def test_a_failed_piece_leaves_its_markers(run):
    status, output, errors = run("// -----\n".join([TWICE, BROKEN, TWICE]), "--split-input-file")
    assert status == 1
    assert [bool(piece) for piece in output.split("// -----\n")] == [True, False, True]
    assert "in.mlir:9:10: error:" in errors


@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic"], ["--cse"]])
def test_output_is_that_of_mlir_opt(run, flags):
    text, flags = "// -----\n".join([TWICE, BROKEN, ""]), ["--split-input-file", *flags]
    command = [require("mlir-opt-22"), *flags]
    assert (
        run(text, *flags)[1]
        == subprocess.run(command, input=text, capture_output=True, text=True).stdout
    )


def test_debug_info(run):
    text = 'func.func private @f() loc("model.py":3:4)'
    assert "model.py" in run(text, "--mlir-print-debuginfo")[1]
    assert "model.py" not in run(text)[1]


def test_dumps_and_timing_go_to_standard_error(run):
    _, output, errors = run(
        TWICE, "--cse", "--canonicalize", "--mlir-print-ir-after-all", "--mlir-timing"
    )
    assert output == run(TWICE, "--cse", "--canonicalize")[1]
    _, first, second = errors.split("IR Dump After")
    assert "(cse)" in first and "arith.subi" in first
    assert "arith.subi" not in second and "Total Execution Time" in second


def test_unregistered_dialects(run):
    text = '"mine.op"() : () -> ()'
    assert run(text)[0] == 1
    assert text in run(text, "--allow-unregistered-dialect", "--canonicalize")[1]


@pytest.mark.parametrize(
    "text",
    [
        '%0 = "llvm.mlir.undef"() : () -> i32',
        '%0 = "llvm.mlir.constant"() <{value = dense<1> : vector<2xi8>}> : () -> vector<2xi8>',
        """"llvm.func"() <{function_type = !llvm.func<void ()>, sym_name = "f"}> ({
             "llvm.call"() <{callee = @f}> : () -> ()
             "llvm.return"() : () -> ()
           }) : () -> ()""",
        '%0 = "ml_program.token"() : () -> !ml_program.token',
    ],
)
def test_the_rest_of_a_partly_declared_dialect_is_unregistered(run, text):
    assert run(text)[0] == 1
    status, output, _ = run(text, "--allow-unregistered-dialect", "--canonicalize")
    assert status == 0 and all(line.strip() in output for line in text.splitlines())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (BROKEN.replace(": i32", ": i32 // expected-error {{%missing}}"), None),
        (BROKEN.replace("{\n", "{\n// expected-error @+1 {{%missing}}\n"), None),
        (BROKEN.replace("{\n", "{\n// expected-error-re @below {{%mis{{s+}}ing}}\n"), None),
        (BROKEN, "unexpected error"),
        (BROKEN + "// expected-error @-1 {{%missing}}", "was not produced"),
        (TWICE + "// expected-error {{anything}}", 'expected error "anything" was not produced'),
    ],
)
def test_verify_diagnostics(run, text, complaint):
    status, _, errors = run(
        f"{TWICE}// -----\n{text}", "--split-input-file", "--verify-diagnostics"
    )
    assert (status, errors) == (0, "") if complaint is None else status == 1 and complaint in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--canonicalise"], "unknown flag '--canonicalise'; the nearest is '--canonicalize'"),
        (["--cse=deep"], "--cse has no option 'deep'"),
        (["-o"], "-o needs a value"),
        (["other.mlir"], "expected one input file"),
        (["--mlir-timing=maybe"], "takes true|false"),
        (["--affine-loop-tile=tile-size=0"], "takes N>0"),
    ],
)
def test_wrong_usage(run, flags, message):
    status, output, errors = run(TWICE, *flags)
    assert (status, output) == (2, "") and message in errors


def test_missing_input(tmp_path, capfd):
    assert opt.run([str(tmp_path / "absent.mlir")]) == 1
    assert "cannot read" in capfd.readouterr().err


def test_help_lists_passes_and_their_options(run):
    status, output, _ = run("", "--help")
    assert status == 0 and "--convert-scf-to-std" in output and "max-iterations=N" in output


def test_the_llvm_dialect(run):
    text = "func.func @f(%a: memref<4xf32>) {\nlinalg.add ins(%a, %a : memref<4xf32>, memref<4xf32>) outs(%a : memref<4xf32>)\nreturn\n}"
    status, output, _ = run(
        text, "--convert-linalg-to-loops", "--convert-scf-to-std", "--convert-std-to-llvm"
    )
    assert status == 0 and "llvm.fadd" in output


def test_a_pass_that_is_left_to_the_conversion_says_if_there_is_none(run):
    assert "left to the conversion" in run(TWICE, "--arith-expand")[2]
    status, output, errors = run(TWICE, "-p", "func.func(convert-arith-to-llvm,arith-expand),cse")
    assert (status, errors) == (0, "") and "llvm.func @f" in output


def test_an_unknown_op_is_not_taken_for_a_return(run):
    text = 'func.func @f(%a: f32) {\n"my.end"(%a) : (f32) -> ()\n}'
    status, _, errors = run(text, "--allow-unregistered-dialect", "--convert-to-llvm")
    assert status == 1 and "in.mlir:2:1: error:" in errors


def test_the_llvm_dialect_needs_buffers(run):
    status, _, errors = run("func.func @f(%a: tensor<4xf32>) {\nreturn\n}", "--convert-to-llvm")
    assert status == 1 and "in.mlir:1:1: error:" in errors


def test_standard_input_without_heavy_imports():
    script = f"{MAIN}; assert not {{'numpy', 'llvmlite', 'click'}} & sys.modules.keys(); sys.exit(status)"
    command = [sys.executable, "-c", script, "--cse", "--canonicalize"]
    done = subprocess.run(command, input=TWICE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "func.func @f" in done.stdout


def test_dumps_around_named_passes(run):
    flags = "--mlir-print-ir-after=cse", "--mlir-print-ir-before", "symbol-dce,inline"
    errors = run(TWICE, "--canonicalize", "--cse", "--symbol-dce", *flags)[2]
    titles = [line.split()[4:6] for line in errors.splitlines() if "IR Dump" in line]
    assert titles == [["After", "Cse"], ["Before", "SymbolDce"]]
    assert "the nearest is 'cse'" in run(TWICE, "--mlir-print-ir-after=cs")[2]


def test_convergence(run):
    assert run(TWICE, "--cse", "--canonicalize=test-convergence")[0] == 0
    status, _, errors = run(TWICE, "--cse", "--canonicalize=test-convergence max-iterations=1")
    assert status == 1 and "still changing" in errors


SPLAT = """func.func @f(%x: f32, %i: index) -> f32 {
  %t = tensor.splat %x : tensor<4xf32>
  %y = tensor.extract %t[%i] : tensor<4xf32>
  return %y : f32
}
"""


def test_function_pipelines_bufferize_and_free(run):
    names = ["tensor-bufferize", "finalizing-bufferize", "buffer-deallocation"]
    expected = run(SPLAT, *(f"--{name}" for name in names))
    assert "memref.dealloc" in expected[1]
    assert run(SPLAT, "-p", f"builtin.module(func.func({','.join(names)}))") == expected


@pytest.mark.parametrize("frees", [0, 1])
def test_retired_options_of_one_shot_bufferize(run, frees):
    flag = f"--one-shot-bufferize=allow-return-allocs create-deallocs={frees}"
    status, output, _ = run(SPLAT, flag)
    assert (status, output.count("memref.dealloc")) == (0, frees)


def test_casts_are_reconciled_even_after_the_conversion_to_llvm(run):
    text = """func.func @f(%x: i32) -> i32 {
      %a = builtin.unrealized_conversion_cast %x : i32 to si32
      %b = builtin.unrealized_conversion_cast %a : si32 to i32
      return %b : i32
    }"""
    assert "return %arg0" in run(text, "--reconcile-unrealized-casts")[1]
    assert "llvm.func" in run(text, "--convert-to-llvm", "--reconcile-unrealized-casts")[1]
