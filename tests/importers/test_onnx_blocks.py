"""ONNX's weights of few bits, against ONNX Runtime. They have to stay packed."""

import numpy as np
import pytest
from support.differential import assert_same
from support.onnx_text import check, expected, inputs_for, model_of, onnx

import insitu

RANDOM = np.random.default_rng(0)
N, K = 75, 300  # Neither a panel nor a block divides them.


def codes(*shape, bits=8):
    return RANDOM.integers(0, 1 << bits, shape).astype(np.uint8)


def scales(*shape, dtype=np.float32):
    return RANDOM.uniform(-0.05, 0.05, shape).astype(dtype)


def nibbles(name, numbers, is_signed):
    type = onnx.TensorProto.INT4 if is_signed else onnx.TensorProto.UINT4
    numbers = numbers.astype(np.int8) - 8 * is_signed
    return onnx.helper.make_tensor(name, type, numbers.shape, numbers.ravel().tolist())


def model_with(text, *tensors, **weights):
    model = model_of(text, 21, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.initializer.extend(tensors)
    return model


def assert_packed(program, bits):
    """The codes are not widened in the program, nor in its arena."""
    held = sum(len(data.content) for data in program._generated.data.values())
    assert held < N * K * (bits + 4) / 8 * 1.4 and program.arena_bytes < N * K


def low_bit_product(bits, block, zeros, level=0, element="float"):
    count, dtype = -(-K // block), np.float32 if element == "float" else np.float16
    weights = {"b": codes(N, count, block * bits // 8), "s": scales(N, count, dtype=dtype)}
    weights["bias"] = scales(N, dtype=dtype)
    if zeros:
        packed = codes(N, -(-count * bits // 8))
        floats = RANDOM.uniform(0, 15, (N, count)).astype(dtype)
        weights["z"] = {"rows": packed, "flat": packed.ravel(), "floats": floats}[zeros]
    attributes = f"K = {K}, N = {N}, bits = {bits}, block_size = {block}, accuracy_level = {level}"
    node = f"com.microsoft.MatMulNBits<{attributes}>(x, b, s, {'z' * bool(zeros)}, , bias)"
    return model_with(f"({element}[2, n, {K}] x) => (y) {{ y = {node} }}", **weights)


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "level"),
    [(4, 32, None, 0), (4, 128, "rows", 1), (4, 16, "floats", 3), (8, 64, "flat", 2), (2, 256, None, 0)],
)  # fmt: skip
def test_low_bit_products_keep_their_operands(bits, block, zeros, level):
    model = low_bit_product(bits, block, zeros, level)
    assert_packed(check(model, {"n": 3}, tolerance=2e-4, sizes={"n": 3}), bits)


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "element"),
    [(4, 32, "flat", "float"), (4, 128, "floats", "float16"), (8, 256, "rows", "float"), (2, 16, None, "float")],
)  # fmt: skip
def test_accuracy_level_4_may_round_the_operand(bits, block, zeros, element):
    model = low_bit_product(bits, block, zeros, 4, element)
    program, inputs = insitu.compile(model, sizes={"n": 3}), inputs_for(model, {"n": 3})
    assert_packed(program, bits)
    next(a for a in model.graph.node[0].attribute if a.name == "accuracy_level").i = 0
    got, wanted = (y.astype(float) for y in (program.run(inputs)["y"], *expected(model, inputs)))
    assert np.linalg.norm(got - wanted) < 0.01 * np.linalg.norm(wanted)


def test_weights_that_are_inputs():
    node = "com.microsoft.MatMulNBits<K = 40, N = 3, block_size = 16>(x, b, s)"
    text = f"(float[2, 40] x, uint8[3, 3, 8] b, float[9] s) => (y) {{ y = {node} }}"
    check(model_with(text), {"b": codes(3, 3, 8)}, tolerance=1e-4)


@pytest.mark.parametrize(
    ("is_signed", "axis", "zero", "nodes"),
    [
        (True, 0, "", "y = MatMul(x, w)"),
        (False, 1, ", z", "t = Transpose(w) y = MatMul(x, t)"),
        (True, 1, ", z", "y = Gemm<transB = 1>(x, w)"),
    ],
)
def test_blocked_dequantization_before_a_product(is_signed, axis, zero, nodes):
    shape, blocks = ((N, K), (N, 10)) if axis else ((K, N), (10, N))
    weight = f"w = DequantizeLinear<axis = {axis}, block_size = 32>(q, s{zero})"
    tensors = [nibbles(n, codes(*s, bits=4), is_signed) for n, s in (("q", shape), ("z", blocks))]
    text = f"(float[2, {K}] x) => (y) {{ {weight} {nodes} }}"
    assert_packed(check(model_with(text, *tensors, s=scales(*blocks)), tolerance=1e-4), 4)


def test_blocks_that_no_product_can_use():
    """They run along the columns, and another op reads the weight."""
    weight = "w = DequantizeLinear<axis = 1, block_size = 32>(q, s)"
    text = f"(float[2, {N}] x) => (y, z) {{ {weight} y = MatMul(x, w) z = Abs(w) }}"
    check(model_with(text, q=codes(N, K).view(np.int8), s=scales(N, 10)), tolerance=1e-4)


@pytest.mark.parametrize(
    ("kind", "bits", "has_zeros", "axes"),
    [
        ("uint8", 4, False, (0, 1)),
        ("uint8", 4, True, (0, -1)),
        ("uint8", 8, True, (0, 1)),
        ("int4", 4, False, (1, 1)),
        ("uint4", 4, True, (1, 0)),
    ],
)
def test_low_bit_gathers(kind, bits, has_zeros, axes):
    blocks = (N, 5) if axes[1] else (2, K)
    weights, tensors = {"s": scales(*blocks)}, []
    if kind == "uint8":
        weights |= {"q": codes(N, K * bits // 8), "z": codes(N, -(-5 * bits // 8))}
    else:
        pairs = (("q", (N, K)), ("z", blocks))
        tensors = [nibbles(name, codes(*shape, bits=4), kind == "int4") for name, shape in pairs]
    attributes = (
        f"bits = {bits}, block_size = 64, gather_axis = {axes[0]}, quantize_axis = {axes[1]}"
    )
    node = f"com.microsoft.GatherBlockQuantized<{attributes}>(q, at, s{', z' * has_zeros})"
    model = model_with(f"(int64[2, 2] at) => (y) {{ y = {node} }}", *tensors, **weights)
    program = check(model, {"at": [[0, -1], [N - 1, -N]]}, tolerance=1e-6)
    assert_packed(program, bits)
    (y,) = program(np.array([[999, -999], [2**62, -(2**63)]]))
    assert_same([y], [np.zeros_like(y)])


@pytest.mark.parametrize(
    ("dtype", "axis", "count", "nodes"),
    [
        (np.int8, 1, N, "y = MatMul(x, w)"),
        (np.uint8, 0, N, "t = Transpose(w) y = MatMul(x, t)"),
        (np.int8, 0, 1, "y = Gemm<transB = 1>(x, w)"),
    ],
)
def test_bytes_with_a_scale_for_each_column_or_for_all(dtype, axis, count, nodes):
    text = f"(float[2, {K}] x) => (y) {{ w = DequantizeLinear<axis = {axis}>(q, s, z) {nodes} }}"
    q, z = codes(*((K, N) if axis else (N, K))).view(dtype), codes(count).view(dtype)
    assert_packed(check(model_with(text, q=q, s=scales(count), z=z), tolerance=2e-4), 8)


def test_half_precision_weights_are_widened_in_registers():
    text = f"(float[5, {K}] x) => (y) {{ w = Cast<to = 1>(h) t = Transpose(w) y = MatMul(x, t) }}"
    assert_packed(check(model_with(text, h=scales(N, K, dtype=np.float16))), 12)


@pytest.mark.parametrize("heads", [1, 4])
def test_quantize_leaves_a_table_that_every_head_multiplies_by(heads):
    nodes = "r = Gather(table, at) y = Mul(x, r)"
    model = model_with(
        f"(float[{heads}, 2, {K}] x, int64[2] at) => (y) {{ {nodes} }}", table=scales(N, K)
    )
    program = check(model, tolerance=1e-6 if heads > 1 else 0.02, quantize="int4")
    if heads == 1:
        assert_packed(program, 4)
