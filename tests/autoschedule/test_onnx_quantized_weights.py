"""The integers of a quantized model stay integers, and are held once."""

import numpy as np
import pytest
from support.emulated import compile_for
from support.onnx_text import expected, onnx

import insitu

RANDOM = np.random.default_rng(0)
SCALARS = {"s": np.float32(0.02), "t": np.float32(0.5), "z": np.uint8(99), "o": np.int8(0)}
ROWS = np.int64([1, 5, -1])


def weights(*shape):
    """Of 7 bits, with which ONNX Runtime cannot saturate."""
    return RANDOM.integers(-63, 64, shape, np.int8)


def scales(count):
    return RANDOM.uniform(0.005, 0.01, count).astype(np.float32)


def check(folder, result, body, x, target="host", **constants):
    """The program agrees with ONNX Runtime, and its data is little more than `w`."""
    given = f"{x.dtype}{list(x.shape)}"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> main ({given} x) => ({result} y) {{ {body} }}'
    )
    for name, array in (SCALARS | constants).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path := folder / "model.onnx")
    program = insitu.compile(path) if target == "host" else compile_for(target, path)
    (got,), (wanted,) = program(x), expected(model, {"x": x})
    np.testing.assert_allclose(got, wanted, 1e-4, 1 if got.itemsize == 1 else 1e-4)
    held = sum(len(data.content) for data in program._generated.data.values())
    assert held < 1.3 * constants["w"].nbytes


@pytest.mark.parametrize("tied", [False, True])
def test_a_dequantized_table(tied, tmp_path):
    body = "all = DequantizeLinear<axis = 0>(w, rows) e = Gather(all, x) "
    body += "u = Transpose(all) y = MatMul(e, u)" if tied else "y = Identity(e)"
    check(tmp_path, "float[3, n]", body, ROWS, w=weights(300, 128), rows=scales(300))


@pytest.mark.parametrize("target", ["host", "neon+dotprod+i8mm", "cortex-m4"])
def test_a_table_that_an_integer_product_reads_too(target, tmp_path):
    body, table = "e = Gather(w, x) y = MatMulInteger(e, u)", weights(301, 130)
    check(tmp_path, "int32[3, 301]", body, ROWS, target, w=table, u=table.T)


@pytest.mark.parametrize("taps", [2, 3])
def test_a_transposed_convolution(taps, tmp_path):
    body = """a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis = 1>(w, columns)
        c = ConvTranspose<strides = [2], pads = [1, 0]>(a, b) y = QuantizeLinear(c, t, z)"""
    x = RANDOM.integers(0, 256, (1, 64, 7), np.uint8)
    check(tmp_path, "uint8[1, 24, n]", body, x, w=weights(64, 24, taps), columns=scales(24))


def test_a_convolution_in_three_dimensions(tmp_path):
    body = """a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s)
        c = Conv<pads = [1, 0, 1, 0, 1, 1]>(a, b) y = QuantizeLinear(c, t, z)"""
    x = RANDOM.integers(0, 256, (1, 8, 3, 4, 5), np.uint8)
    check(tmp_path, "uint8[1, 16, 2, 3, 5]", body, x, w=weights(16, 8, 3, 3, 3))


def test_a_convolution_whose_borders_are_computed_apart(tmp_path):
    body = "y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, o, t, z)"
    x = RANDOM.integers(0, 256, (1, 96, 57, 57), np.uint8)
    check(tmp_path, "uint8[1, 96, 57, 57]", body, x, w=weights(96, 96, 3, 3))


def test_a_sum_of_a_bounded_number_of_terms(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    main (uint8[9, k] x, uint8[k, 32] w) => (float[9, 32] y) <float s = {0.5}, uint8 z = {3}> {
        a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s, z) y = MatMul(a, b)
    }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    x, w = (RANDOM.integers(200, 256, shape, np.uint8) for shape in ((9, 5000), (5000, 32)))
    (y,) = insitu.compile(path, sizes={"k": (1, 5000)})(x, w)
    exact = (x.astype(int) - 3) @ (w.astype(int) - 3) / 4
    np.testing.assert_array_equal(y, exact.astype(np.float32))  # A sum of floats would round.
