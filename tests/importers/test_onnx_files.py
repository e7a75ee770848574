"""ONNX's files: names, weights, external data, and what is wrong with them."""

import os
import pickle
import random
import sys

import numpy as np
import pytest
from support.onnx_text import model_of, onnx

import insitu
from insitu.cli.main import main
from insitu.importers.model import read_model

WEIGHT = np.random.default_rng(0).normal(size=(128, 160)).astype(np.float32)
X = np.array([127, 0])


def layer():
    text = "(int64[batch] x, float[128, 160] w) => (float[batch, 160] y) { [lookup] p = Gather(w, x) y = Relu(p) }"
    return model_of(text, w=WEIGHT)


def assert_right(program, weight=WEIGHT):
    np.testing.assert_allclose(program.run({"x": X})["y"], np.maximum(weight[X], 0))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder/model.onnx"


def save_external(path, **entries):
    onnx.save(layer(), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return model


def test_a_file_and_a_proto_give_one_program(path):
    onnx.save(model := layer(), path)
    for source in (path, str(path), model):
        program = insitu.compile(source, sizes={"batch": (1, 4)})
        assert [(port.name, port.shape) for port in program.inputs] == [("x", (None,))]
        assert_right(program)
    model.graph.ClearField("node")
    assert_right(pickle.loads(pickle.dumps(program)))


def test_the_backend_can_replace_an_initializer():
    (y,) = insitu.onnx_backend.prepare(layer()).run({"x": X, "w": -WEIGHT})
    np.testing.assert_allclose(y, np.maximum(-WEIGHT[X], 0))
    node = onnx.helper.make_node("Neg", ["a"], ["b"])
    assert np.array_equal(insitu.onnx_backend.run_node(node, [X])[0], -X)


@pytest.mark.parametrize("command", ["run --input x=x.npy", "run --interpret --input x=x.npy", "explain --size batch=2", "compile -o model.o"])  # fmt: skip
def test_commands(command, path, monkeypatch, capsys):
    save_external(path)
    monkeypatch.chdir(path.parent)
    np.save("x.npy", X)
    assert main([*command.split(), "model.onnx"]) == 0, capsys.readouterr().err


def test_external_data_is_not_written_over(path, monkeypatch, capsys):
    save_external(path)
    monkeypatch.chdir(path.parent)
    assert main(["compile", "model.onnx", "-o", "model.o", "--weights", "weights.bin"]) == 1
    assert "would replace the input" in capsys.readouterr().err


def test_the_cache_sees_external_data(path, tmp_path):
    save_external(path)
    for weight in (WEIGHT, WEIGHT, -WEIGHT):
        weight.tofile(path.with_name("weights.bin"))
        assert_right(insitu.compile(path, cache=tmp_path / "cache"), weight)


def test_a_file_that_was_cut_since_is_not_read(path):
    onnx.save(layer(), path)
    program = insitu.compile(path)
    os.truncate(path, 10)
    assert_right(program)
    with pytest.raises(insitu.InputError, match="has changed"):
        pickle.dumps(program)


def test_weights_may_lie_past_2_gb(path):
    save_external(path, offset=str(3 << 30))
    with open(path.with_name("weights.bin"), "wb") as file:
        file.seek(3 << 30)
        file.write(WEIGHT.tobytes())
    assert_right(insitu.compile(path))


def test_the_links_of_a_download_cache(path, tmp_path):
    save_external(path)
    (tmp_path / "blobs").mkdir()
    for number, link in enumerate((path, path.with_name("weights.bin"))):
        link.symlink_to(link.rename(tmp_path / f"blobs/{number}"))
    assert_right(insitu.compile(path))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "ABSOLUTE"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "missing"}, "No such file"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "a\0b"}, "cannot be read"),
        ({"offset": "-4"}, "has the offset '-4'"),
        ({"offset": "4"}, "which has only 81920"),
        ({"length": str(1 << 60)}, "its shape needs 81920"),
    ],
)
def test_bad_external_data(entries, message, path, tmp_path):
    WEIGHT.tofile(outside := tmp_path / "outside.bin")
    path.with_name("link").symlink_to(outside)
    os.mkfifo(path.with_name("pipe"))
    save_external(path, **{k: v.replace("ABSOLUTE", str(outside)) for k, v in entries.items()})
    for read in (insitu.compile, lambda path: read_model(path).module()):
        with pytest.raises(insitu.CompileError, match=f"the initializer 'w' .*{message}"):
            read(path)


def test_a_proto_has_no_folder(path):
    with pytest.raises(insitu.CompileError, match="pass the model's path"):
        insitu.compile(save_external(path))


@pytest.mark.parametrize("dims", [[1 << 40, 1 << 40], [-128, -160], [128, 161]])
@pytest.mark.parametrize("is_raw", [True, False])
def test_counts_are_checked_first(dims, is_raw):
    tensor = (model := layer()).graph.initializer[0]
    tensor.dims[:] = dims
    if not is_raw:
        tensor.ClearField("raw_data")
        tensor.float_data.append(1)
    with pytest.raises(insitu.CompileError, match="the initializer 'w'"):
        insitu.compile(model)


def test_sparse_weights_and_nodes_out_of_order():
    model = model_of("(float[2, 2] x) => (y) { y = Neg(s) s = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    places = onnx.numpy_helper.from_array(np.array([1, 2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 2]))
    assert insitu.compile(model)(np.ones((2, 2), np.float32))[0].tolist() == [[-1, -6], [-8, -1]]


def test_one_error_lists_all_unsupported_ops():
    text = """(float[2] x) => (y) {
        [first] a = own.Strange(x) [second] b = own.Strange(a) [text] c = StringNormalizer(b) y = other.Op(c)
    }"""
    with pytest.raises(insitu.CompileError) as caught:
        insitu.compile(model_of(text))
    assert str(caught.value).splitlines()[:4] == [
        "<onnx>:first: error: the model has ops that are not supported:",
        "  own.Strange: 'first', 'second'",
        "  StringNormalizer: 'text'",
        "  other.Op (the model imports no opset of its domain): 'y'",
    ]


FUNCTION = '<domain: "own", opset_import: ["" : 18, "own" : 1]> F{} (a) => (c) {{ b = own.F{}(a) c = own.F{}(b) }}'


@pytest.mark.parametrize(
    ("nodes", "functions", "message"),
    [
        ("y = Add(x, nothing)", "", "nothing gives the value 'nothing'"),
        ("y = Neg(z) z = Neg(y)", "", "nothing gives the value"),
        ("y = Neg(x) y = Abs(x)", "", "'y', which is given already"),
        ("y = Add(x, i)", "", "Add needs inputs of one type"),
        ("y = Add(x)", "", "Add cannot have 1 inputs"),
        ("y = Neg<alpha = 1.0>(x)", "", "Neg has no attribute 'alpha'"),
        ("y = Flatten<axis = 1.0>(x)", "", "Flatten needs INT"),
        ("y = Gather<axis = 2>(x, i)", "", "Gather needs distinct axes"),
        ("y = Gather(x, x)", "", "Gather cannot take a tensor"),
        ("y = MatMul(x, x)", "", "MatMul has inner sizes that differ: 3 and 2"),
        ("y = Cast<to = 8>(x)", "", "Cast is not supported with the element type"),
        ("y = own.F0(x)", FUNCTION.format(0, 0, 0), "call themselves"),
        ("y = own.F0(x)", " ".join(FUNCTION.format(i, i + 1, i + 1) for i in range(40)), "has over"),
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_ill_formed_graphs(nodes, functions, message):
    model = model_of(f"(float[2, 3] x, int64[3] i) => (y) {{ {nodes} }} {functions}")
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(model)


def test_opsets_out_of_reach():
    text = "(float[2] x) => (y) { y = Add(x, x) }"
    with pytest.raises(insitu.CompileError, match="version_converter"):
        insitu.compile(model_of(text, opset=6))
    with pytest.raises(insitu.InputError, match="upgrade onnx"):
        insitu.compile(model_of(text, opset=999))


def test_a_damaged_file_is_read_or_refused(path):
    text = """(float[n, 3] x, bool c) => (y) {
        s = Shape(x) r = Reshape(x, s) p = Gemm<transB = 1>(r, w) g = Gather<axis = 1>(p, i)
        y = If<then_branch = a () => (t) { t = Elu<alpha = 2.0>(g) }, else_branch = b () => (t) { t = Neg(g) }>(c)
    }"""
    data = model_of(text, w=np.ones((2, 3), np.float32), i=np.array([1])).SerializeToString()
    damaged, chance = [data[:end] for end in range(0, len(data), 7)], random.Random(0)
    for _ in range(300):
        at = chance.randrange(len(data))
        damaged.append(data[:at] + bytes([chance.choice([0, 1, 2, 9, 127, 200, 255])]) + data[at + 1 :])  # fmt: skip
    for each in damaged:
        path.write_bytes(each)
        try:
            list((model := read_model(path)).contents())
            model.module()
        except insitu.InsituError as error:
            assert str(error)
    path.write_bytes(data[:-20])
    with pytest.raises(insitu.InputError, match="is truncated"):
        insitu.compile(path)


def test_the_missing_package_is_named(path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["run", str(path)]) == 1
    assert capsys.readouterr().err.endswith("run: pip install 'insitu[onnx]'\n")
