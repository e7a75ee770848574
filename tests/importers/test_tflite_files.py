"""TFLite models as a whole: state, subgraphs, signatures, sizes, storage, commands and damage."""

import pickle
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from support.model_files import ODD_NAMES
from support.tflite_models import (
    BOOL,
    F32,
    I32,
    RESOURCE,
    Graph,
    Like,
    assert_agrees,
    by_litert,
    by_micro,
    random_array,
    record,
    schema,
)
from support.tools import require

import insitu
from insitu.cli.main import main
from insitu.importers.model import read_model

PIXELS, SCORES = Like("int8", 0.0235, -128), Like("int8", 1 / 256, -128)


def classifier():
    g, hidden = Graph(), Like("int8", 0.11, 3)
    x = g.input([-1, 3, 3, 2], PIXELS, name="image")
    weights = g.weights([4, 2, 2, 2], Like("int8", [0.003, 0.002, 0.004, 0.001]))
    bias = g.weights([4], Like("int32", [1e-4] * 4, axis=3))
    x = g.op(
        "CONV_2D",
        [x, weights, bias],
        ([-1, 3, 3, 4], hidden),
        options="Conv2D",
        stride_h=1,
        stride_w=1,
    )
    x = g.op("RESHAPE", [x, [-1, 36]], ([-1, 36], hidden))
    return g.show("SOFTMAX", [x], ([-1, 36], SCORES), options="Softmax", beta=1)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return classifier().saved(tmp_path)


def test_ports_and_the_header_have_the_scales(path):
    program = pickle.loads(pickle.dumps(insitu.compile(path, threads=1)))
    (image,), (scores,) = program.inputs, program.outputs
    assert image == ("image", np.int8, (1, 3, 3, 2)) and image.scale == np.float32(0.0235)
    assert repr(scores).endswith("shape=(1, 36), scale=0.00390625, zero_point=-128)")
    assert main(["import", "model.tflite", "-o", "model.mlir"]) == 0
    assert (
        main(["compile", "model.mlir", "--emit", "llvm", "-o", "model.ll", "--target", "cortex-m4"])
        == 0
    )
    code = path.with_suffix(".ll").read_text()
    assert not re.search(r"\b(float|double|half)\b", code)
    assert not re.search(r"load (<\d+ x )?i64", code)  # Multipliers stay in 32 bits.
    assert main(["compile", "model.mlir", "-o", "model.o"]) == 0
    macros = dict(
        re.findall(r"#define MODEL_(\w+) \(?([-+.e\d]+)", path.with_suffix(".h").read_text())
    )
    assert np.float32(macros["ARG0_SCALE"]) == np.float32(0.0235)
    assert (float(macros["RESULT0_SCALE"]), macros["RESULT0_ZERO_POINT"]) == (1 / 256, "-128")


def test_a_size_is_open_if_it_is_named(path):
    program, run = (
        insitu.compile(path, sizes={"arg0_dim0": (1, 8)}, threads=1),
        by_micro(classifier()),
    )
    images = random_array(np.random.default_rng(0), [5, 3, 3, 2], "int8")
    assert np.array_equal(program(images)[0], [run(image[None])[0][0] for image in images])
    with pytest.raises(insitu.InputError, match="named 'arg0_dim1'; these are: arg0_dim0"):
        insitu.compile(path, sizes={"arg0_dim1": 4})


def test_a_slice_of_a_shape_is_known_before_the_run(tmp_path):
    g = Graph()
    x = g.input([-2, -3, 6], F32)
    sizes = g.op("SHAPE", [x], ([3], I32), options="Shape", out_type=2)
    parts = [g.op("SLICE", [sizes, [0], [2]], ([2], I32)), [2, 3]]
    shape = g.op("CONCATENATION", parts, ([4], I32), options="Concatenation")
    g.show("RESHAPE", [g.op("ABS", [x], ([-2, -3, 6], F32)), shape], ([-2, -3, 2, 3], F32))
    sizes = {"arg0_dim0": (1, 4), "arg0_dim1": (1, 9)}
    program = insitu.compile(g.saved(tmp_path), sizes=sizes, heap=False)
    x = random_array(np.random.default_rng(0), [4, 5, 6], "float32")
    assert np.array_equal(program(x)[0], abs(x).reshape(4, 5, 2, 3))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_integer_sums_over_open_sizes(dtype, tmp_path):
    def summing(rows, columns):
        g, zero = Graph(), 5 * (dtype == "int8")
        x = g.input([2, rows, columns, 3], Like(dtype, 0.02, zero))
        for name, scale in ("MEAN", 0.007), ("MEAN", 0.05), ("SUM", 0.3):
            g.show(name, [x, [1, 2]], ([2, 3], Like(dtype, scale, -zero)), options="Reducer")
        return g

    sizes = {"arg0_dim1": (1, 40), "arg0_dim2": (1, 40)}
    program = insitu.compile(summing(-4, -4).saved(tmp_path), sizes=sizes, threads=1)
    for shape in (1, 1), (1, 2), (3, 5), (8, 8), (33, 31):
        x = random_array(np.random.default_rng(0), [2, *shape, 3], dtype)
        assert np.array_equal(program(x), by_micro(summing(*shape))(x))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("verify", "agrees with TFLite Micro"),
        ("verify --size arg0_dim0=2", "agrees with the interpreter"),
        ("run --interpret --random-inputs --size arg0_dim0=3", "3x36xi8"),
    ],
)
def test_commands(command, said, path, capsys):
    assert main([*command.split(), "model.tflite"]) == 0
    assert said in capsys.readouterr().out


def test_what_micro_cannot_run_is_left_to_the_interpreter(tmp_path):
    g = Graph()
    g.show("SIGN", [g.input([3])], ([3], F32))
    assert read_model(g.saved(tmp_path)).runtime() is None


def handle(g, name):
    return g.op(
        "VAR_HANDLE", [], ([], RESOURCE), options="VarHandle", shared_name=name, container=""
    )


def accumulating(g):
    """It adds its input to one variable, and gives the sum and what another variable held."""
    x, total, last = g.input([3]), handle(g, "total"), handle(g, "last")
    new = g.op("ADD", [g.op("READ_VARIABLE", [total], ([3], F32)), x], ([3], F32), options="Add")
    g.op("ASSIGN_VARIABLE", [total, new])
    g.give(new).show("READ_VARIABLE", [last], ([3], F32)).op("ASSIGN_VARIABLE", [last, x])
    return g


def with_first_values():
    g = Graph()
    first = g.subgraph()
    first.op("ASSIGN_VARIABLE", [handle(first, "total"), first.constant([1, 2, 3], F32)])
    g.op("CALL_ONCE", [], options="CallOnce", init_subgraph_index=first.number)
    return accumulating(g)


def test_resource_variables(tmp_path):
    program = assert_agrees(with_first_values(), tmp_path, calls=3)
    program.reset()
    assert np.array_equal(program(np.zeros(3, "f")), [[1, 2, 3], [0, 0, 0]])
    peer = read_model(tmp_path / "model.tflite").runtime()
    assert [peer.run("main", [np.ones(3, "f")])[0][0] for _ in range(2)] == [2, 3]


def test_signatures_are_entries_that_share_variables(tmp_path):
    g = with_first_values()
    g.sign("add", ["step"], ["sum", "before"])
    other = g.subgraph()
    other.show("READ_VARIABLE", [handle(other, "total")], ([3], F32)).sign("peek", [], ["sum"])
    program = insitu.compile(g.saved(tmp_path), entry=["add", "peek"])
    assert list(program.entries["add"].run({"step": np.ones(3, "f")})) == ["sum", "before"]
    assert np.array_equal(program.entries["peek"].run({})["sum"], [2, 3, 4])


def test_odd_names_of_signatures_and_variables_stay_text(tmp_path):
    g, name = Graph(), "".join(ODD_NAMES)
    x, total = g.input([3]), handle(g, name)
    g.show("READ_VARIABLE", [total], ([3], F32)).op("ASSIGN_VARIABLE", [total, x])
    g.sign(name, [name], [name])
    assert main(["import", str(g.saved(tmp_path)), "-o", str(tmp_path / "m.mlir")]) == 0
    program = insitu.compile(tmp_path / "m.mlir", threads=1)
    calls = [program.entries[name].run({name: np.ones(3, "f")})[name][0] for _ in range(2)]
    assert calls == [0, 1] and "<b id=x>" not in program.report.html()
    program.save(tmp_path / "m.o")
    subprocess.run([require("cc"), "-fsyntax-only", "-trigraphs", tmp_path / "m.h"], check=True)


def looping(grows=False):
    """A loop of `n` trips around a branch."""
    g, shape = Graph(), [-1 if grows else 4]
    test, body, taken, other = (g.subgraph() for _ in range(4))
    test.input(shape)
    test.show("GREATER", [test.input([], I32), np.array(0)], ([], BOOL))
    x = taken.input(shape)
    if grows:
        taken.show("CONCATENATION", [x, x], (shape, F32), options="Concatenation")
    else:
        taken.show("SIN", [x], (shape, F32))
    other.show("MUL", [other.input(shape), other.constant([-3], F32)], (shape, F32), options="Mul")
    x, n = body.input(shape), body.input([], I32)
    is_late = body.op("LESS", [n, np.array(3)], ([], BOOL))
    branches = {"then_subgraph_index": taken.number, "else_subgraph_index": other.number}
    body.show("IF", [is_late, x], (shape, F32), options="If", **branches)
    body.show("ADD", [n, np.array(-1)], ([], I32), options="Add")
    parts = {"cond_subgraph_index": test.number, "body_subgraph_index": body.number}
    return g.show(
        "WHILE",
        [g.input(shape), g.input([], I32)],
        (shape, F32),
        ([], I32),
        options="While",
        **parts,
    )


def test_loops_and_branches(tmp_path):
    g = looping()
    program = assert_agrees(g, tmp_path, given={g.graph.inputs[1]: 5})
    assert np.array_equal(program(np.ones(4, "f"), np.int32(0))[0], np.ones(4))


def test_a_loop_may_resize_what_it_carries(tmp_path):
    program = insitu.compile(looping(grows=True).saved(tmp_path))
    assert np.array_equal(program(np.ones(1, "f"), np.int32(4))[0], [9] * 4)


def test_weights_after_the_flatbuffer(tmp_path):
    g, data = Graph(), np.random.default_rng(0).normal(size=(300, 64)).astype("f")
    g.show("FULLY_CONNECTED", [g.input([1, 64]), g.constant(data, F32), -1], ([1, 300], F32))
    g.model.buffers[-1] = record("Buffer", offset=4097, size=data.nbytes)
    (path := tmp_path / "model.tflite").write_bytes(g.packed().ljust(4097, b"\0") + data.tobytes())
    np.testing.assert_allclose(insitu.compile(path)(data[:1])[0], data[:1] @ data.T, 1e-4, 1e-4)
    (weight,) = (op for op in read_model(path).module().walk() if "constant" in op.name)
    assert not np.asarray(weight.props["value"].resource.data).flags.writeable  # The file's bytes.
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(insitu.InputError, match=r"a buffer ends at byte \d+, after the file"):
        insitu.compile(path)


def sparse():
    """Blocks of 2 by 2 in a matrix of 4 by 6."""

    def dense(size):
        return record("DimensionMetadata", dense_size=size)

    rows = record("DimensionMetadata", format=schema.DimensionType.SPARSE_CSR)
    rows.arraySegments, rows.arrayIndices = (
        record("Int32Vector", values=[0, 2, 3]),
        record("Uint8Vector", values=[0, 2, 1]),
    )
    rows.arraySegmentsType, rows.arrayIndicesType = 1, 3
    levels = [dense(2), rows, dense(2), dense(2)]
    layout = record(
        "SparsityParameters", traversal_order=[0, 1, 2, 3], block_map=[0, 1], dim_metadata=levels
    )
    g = Graph()
    weights = g.stored(np.arange(1, 13, dtype="f"), [4, 6], F32, sparsity=layout)
    return g.show(
        "ADD",
        [g.input([6]), g.op("DENSIFY", [weights], ([4, 6], F32))],
        ([4, 6], F32),
        options="Add",
    )


def test_sparse_weights(tmp_path):
    assert_agrees(sparse(), tmp_path, by_litert)


def test_one_error_lists_all_unsupported_ops(tmp_path):
    g = Graph()
    x = g.op("TFLite_Detection_PostProcess", [g.input([3])], ([3], F32))
    g.show("Signal\x1bRfft", [g.op("LSH_PROJECTION", [x], ([3], F32))], ([3], F32))
    with pytest.raises(insitu.CompileError) as raised:
        insitu.compile(g.saved(tmp_path))
    listed = r"TFLite_Detection_PostProcess (custom), LSH_PROJECTION, Signal\x1bRfft (custom)"
    assert listed in str(raised.value) and "model.tflite:t1" in str(raised.value)


@pytest.mark.parametrize(
    ("tensor", "field", "value", "message"),
    [
        (0, "shape", [1, 3, 3, 3], "CONV_2D has numbers of channels"),
        (0, "shape", [1, -7, 3, 2], "'image' has the shape"),
        (0, "shape", [2**31 - 1] * 4, "'image' has the shape"),
        (0, "type", 5, "'image' has the unsupported element type string"),
        (0, "quantization", None, "needs one positive scale for the tensor 'image'"),
        (1, "shape", [4000, 2000, 2, 2], "has 32 bytes of data, but its shape needs 32000000"),
        (1, "buffer", 99, "it names buffer 99, and has 4"),
        (1, "buffer", 0, "nothing gives the tensor 't1'"),
        (3, "type", 0, "CONV_2D is not supported on float32"),
    ],
)
def test_a_wrong_tensor_is_named(tensor, field, value, message, tmp_path):
    setattr((g := classifier()).graph.tensors[tensor], field, value)
    with pytest.raises(insitu.InsituError, match=message):
        insitu.compile(g.saved(tmp_path))


def test_a_scale_needs_its_zero_point(tmp_path):
    g = classifier()
    g.graph.tensors[0].quantization.zeroPoint = None
    with pytest.raises(insitu.CompileError, match="a zero point beside the scale"):
        read_model(g.saved(tmp_path)).module()


def test_a_stride_that_tflite_would_cut_is_refused(tmp_path):
    g = classifier()
    g.graph.operators[0].builtinOptions.strideW = (1 << 16) + 1
    with pytest.raises(insitu.CompileError, match="fit in 16 bits"):
        read_model(g.saved(tmp_path)).module()


def test_greater_of_int16_is_refused(tmp_path):
    g, short = Graph(), Like("int16", 0.5)
    g.show("GREATER", [g.input([3], short), g.input([3], short)], ([3], BOOL))
    with pytest.raises(insitu.CompileError, match="GREATER of int16 has no defined result"):
        insitu.compile(g.saved(tmp_path))


def test_a_subgraph_may_not_call_itself(tmp_path):
    (g := looping()).graph.operators[0].builtinOptions.bodySubgraphIndex = 0
    with pytest.raises(insitu.CompileError, match="WHILE calls subgraphs that are recursive"):
        insitu.compile(g.saved(tmp_path))


@pytest.mark.parametrize("make", [classifier, looping, with_first_values, sparse])
def test_a_damaged_file_is_read_or_refused(make, path):
    data, chance = make().packed(), random.Random(0)
    damaged = [data[:end] for end in range(0, len(data), 97)]
    for at in chance.sample(range(len(data)), 40):
        damaged.append(
            data[:at] + bytes([chance.choice([0, 1, 2, 9, 127, 200, 255])]) + data[at + 1 :]
        )
    for each in damaged:
        path.write_bytes(each)
        try:
            read_model(path).module()
        except insitu.InsituError as error:
            assert str(error)
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(insitu.InputError, match="is truncated"):
        insitu.compile(path)


def test_the_missing_package_is_named(path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tflite", None)
    assert main(["run", "model.tflite"]) == 1
    assert "pip install 'insitu[tflite]'" in capsys.readouterr().err
