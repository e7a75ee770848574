"""`insitu verify` and `insitu import`, on each format."""

import random

import ml_dtypes
import numpy as np
import pytest
from support.tools import require_module

import insitu
from insitu.api.comparing import first_difference
from insitu.cli.main import main
from insitu.importers.model import MlirText, Runtime

COUNTER = """
ml_program.global private mutable @total(dense<0.0> : tensor<3xf32>) : tensor<3xf32>
func.func @main(%a: tensor<3xf32>) -> (tensor<3xf32> {insitu.name = "sum"}) {
  %old = ml_program.global_load @total : tensor<3xf32>
  %new = arith.addf %old, %a : tensor<3xf32>
  ml_program.global_store @total = %new : tensor<3xf32>
  return %new : tensor<3xf32>
}"""


def command(capsys, *words):
    status = main(list(map(str, words)))
    return status, "".join(capsys.readouterr())


@pytest.fixture
def counter(tmp_path):
    (path := tmp_path / "counter.mlir").write_text(COUNTER)
    return path


def test_mlir_is_held_against_the_interpreter(counter, capsys):
    status, said = command(capsys, "verify", counter)
    assert status == 0 and "agree with the interpreter" in said


def test_the_first_difference_is_named(counter, capsys, monkeypatch):
    forgetful = Runtime("a peer", lambda entry, arguments: arguments)
    monkeypatch.setattr(MlirText, "runtime", lambda self: forgetful)
    status, said = command(capsys, "verify", counter, "--input", "[0, 2, 3]")
    assert status == 1
    assert "'sum' in the second call is 4.0 at [1], but a peer gives 2.0; 2 of 3 elements" in said
    assert command(capsys, "verify", counter, "--input", "[0, 2, 3]", "--tolerance", 1)[0] == 0


@pytest.mark.parametrize(
    "dtype, got, wanted, differs",
    [
        (np.float32, [1, 1e-5], [1, 0], False),
        (np.float32, [1, 1e-3], [1, 0], True),
        (np.float64, [1, 1e-5], [1, 0], True),
        (ml_dtypes.bfloat16, [1, 1e-2], [1, 0], False),
        (np.float32, [np.nan, np.inf, 0], [np.nan, np.inf, 0], False),
        (np.float32, [np.inf, 2], [np.inf, 1], True),
        (np.float32, [np.nan], [1], True),
        (np.float32, [1], [np.nan], True),
        (np.float32, [np.inf], [-np.inf], True),
        (np.float32, [1e-30], [0], True),
        (np.complex64, [1 + 1j], [1 - 1j], True),
        (np.int64, [2**62 + 1], [2**62], True),
        (np.float32, [1], [[1]], True),
        (np.float32, [], [], False),
    ],
)
def test_what_differs(dtype, got, wanted, differs):
    found = first_difference(np.array(got, dtype), np.array(wanted, dtype), None, "it")
    assert (found is not None) == differs


@pytest.fixture
def exported():
    """With weights, an unused argument, a keyword, an open size and two platforms."""
    jax = require_module("jax")
    weights = np.random.default_rng(0).standard_normal((64, 96), np.float32)

    def layer(unused, x, *, scale):
        return {"y": jax.numpy.tanh(x @ weights) * scale, "top": x.argmax(1)}

    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 64"), np.float32)
    export = jax.export.export(jax.jit(layer), platforms=["cuda", "cpu"])
    return export(np.zeros(2, np.uint8), x, scale=np.float32(1))


def test_an_export_in_memory(exported):
    program, x = insitu.compile(exported), np.linspace(-1, 1, 320, dtype=np.float32).reshape(5, 64)
    top, y = program(np.zeros(2, np.uint8), x, 3.0)
    expected = exported.call(np.zeros(2, np.uint8), x, scale=np.float32(3))
    np.testing.assert_array_equal(top, expected["top"])
    np.testing.assert_allclose(y, expected["y"], atol=1e-4)
    assert program.inputs[1].name == "x"


def test_a_serialized_export(exported, tmp_path, capsys):
    (path := tmp_path / "layer.jax").write_bytes(exported.serialize())
    status, said = command(capsys, "verify", path, "--size", "batch=3")
    assert status == 0 and "2 results agree with JAX" in said, said
    text = tmp_path / "layer.mlir"
    assert command(capsys, "import", path, "-o", text)[0] == 0
    shown = [
        command(capsys, "run", p, "--size", "batch=3", "--random-inputs") for p in (path, text)
    ]
    assert shown[0] == shown[1] and shown[0][0] == 0
    assert "would replace the input" in command(capsys, "import", path, "-o", path)[1]
    assert "end its name in .jax" in command(capsys, "run", path.rename(tmp_path / "layer.bin"))[1]


def test_a_truncated_export(exported, tmp_path, capsys):
    data, path = exported.serialize(), tmp_path / "cut.jax"
    for length in (0, 3, *random.Random(0).sample(range(len(data) - 100), 20)):
        path.write_bytes(data[:length])
        status, said = command(capsys, "import", path, "-o", "-")
        assert status == 1 and "is truncated" in said


def test_onnx(tmp_path, capsys):
    onnx, _ = require_module("onnx"), require_module("onnxruntime")
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
      net (float[n, 2] x) => (float[n, 2] y) <float[2] w = {4, 6}> {
        h = Mul(x, w)
        y = Relu(h)
      }""")
    onnx.save(model, path := tmp_path / "net.onnx")
    status, said = command(capsys, "verify", path, "--input", "x=[[1, -1], [1, 1]]")
    assert status == 0 and "1 result agrees with ONNX Runtime" in said, said
    text = tmp_path / "net.mlir"
    assert command(capsys, "import", path, "-o", text)[0] == 0
    results = insitu.compile(text, sizes={"n": (1, 4)}).run({"x": np.float32([[1, 1]])})
    assert results["y"].tolist() == [[4, 6]]


def test_quantized_weights_are_held_against_the_float_ones(tmp_path, capsys):
    data = np.random.default_rng(0).standard_normal((128, 128), np.float32).tobytes().hex()
    (path := tmp_path / "layer.mlir").write_text(f"""
    func.func @main(%x: tensor<2x128xf32>) -> tensor<2x128xf32> {{
      %w = stablehlo.constant dense<"0x{data}"> : tensor<128x128xf32>
      %y = stablehlo.dot %x, %w : (tensor<2x128xf32>, tensor<128x128xf32>) -> tensor<2x128xf32>
      return %y : tensor<2x128xf32>
    }}""")
    status, said = command(capsys, "verify", path, "--quantize", "int4")
    assert status == 0 and "agrees with the float model in the interpreter" in said
    assert 0.05 < float(said.split("root mean square")[1]) < 0.15
    status, said = command(capsys, "verify", path, "--quantize", "int4", "--tolerance", 0.01)
    assert status == 1 and "but the float model in the interpreter gives" in said


def test_sizes_without_a_bound_are_made_up_and_named(tmp_path, capsys):
    (path := tmp_path / "open.mlir").write_text("""
    func.func @main(%a: tensor<?x?xf32> {insitu.dims = ["rows", "2*half + 1"]},
                    %b: tensor<?xf32> {insitu.dims = ["half"]}) -> tensor<?x?xf32> {
      %e = math.exp %a : tensor<?x?xf32>
      return %e : tensor<?x?xf32>
    }""")
    status, said = command(capsys, "verify", path)
    assert status == 0 and "made up with half=32, rows=32; --size" in said
    status, said = command(capsys, "run", path, "--random-inputs", "--input", "arg1=[1, 2]")
    assert status == 0 and "made up with rows=32;" in said
    status, said = command(capsys, "verify", path, "--size", "rows=2", "--size", "half=1:3")
    assert status == 0 and "made up" not in said


def test_a_missing_runtime_is_named(counter, capsys, monkeypatch):
    assert "pip install" not in command(capsys, "verify", counter)[1]
    monkeypatch.setattr(MlirText, "runtime_package", "absent_runtime")
    status, said = command(capsys, "verify", counter)
    assert status == 0 and "run: pip install absent-runtime" in said


@pytest.mark.parametrize(
    ("limit", "status", "message"),
    [("1K", 1, "fit 1024 bytes"), ("2kib", 1, "fit 2048 bytes"), ("1M", 0, ""), ("1KB", 2, "48K")],
)
def test_a_limit_on_the_arena_takes_units(tmp_path, capsys, limit, status, message):
    (path := tmp_path / "products.mlir").write_text("""
    !t = tensor<32x32xf32>
    func.func @main(%a: !t) -> !t {
      %b = linalg.matmul ins(%a, %a : !t, !t) outs(%a : !t) -> !t
      %c = linalg.matmul ins(%b, %b : !t, !t) outs(%a : !t) -> !t
      return %c : !t
    }""")
    found, said = command(capsys, "compile", path, "--max-arena", limit, "--emit=mlir", "-o", "-")
    assert found == status and message in said
