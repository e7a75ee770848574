"""A small file cannot make its import take much time or memory, and its names stay text."""

import re
import subprocess
from html.parser import HTMLParser

import llvmlite.binding as llvm
import numpy as np
import pytest
from support.model_files import ODD_NAMES
from support.onnx_text import model_of, onnx
from support.survival import outcomes
from support.tools import require

import insitu
from insitu.cli.main import main
from insitu.importers import lower_to_linalg
from insitu.importers.model import onnx_model

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

NUMBERS = {"zero": 0, "one": 1, "many": 1 << 40, "long": [1 << 28], "yes": True}
AS_AN_AXIS = "u = Reshape(n, list) y = ReduceSum(x, u)"
SUM = "n = ReduceSum<keepdims = 0>(c)"
COSTLY = {
    "a loop": f"""n = Loop<body = b (int64 i, bool go, int64 v) => (bool on, int64 w) {{
        on = Identity(go) w = Sub(one, v) }}>(many, yes, zero) {AS_AN_AXIS}""",
    "a large tensor": f"r = Range(zero, top, one) c = Mul(r, r) {SUM} {AS_AN_AXIS}",
}


@pytest.mark.parametrize("name", COSTLY)
def test_an_axis_that_takes_long_to_compute(name):
    given = NUMBERS | {"list": [1], "top": 1 << 28}
    weights = {key: np.array(x) for key, x in given.items() if re.search(rf"{key}\b", COSTLY[name])}
    model = onnx_model(model_of(f"(float[2, 3] x) => (y) {{ {COSTLY[name]} }}", **weights))
    ((_, _, fault),) = outcomes(lambda _: bool(model.module()), [0], 20, 1 << 30)
    assert "ReduceSum needs" in fault and "at compile time" in fault


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ConvTranspose<strides = [1073741824]>(x, x)",
        "y = Col2Im(x, image, block)",
    ],
)
def test_a_large_attribute_costs_nothing(nodes):
    weights = {"image": np.array([4]), "block": np.array([1 << 30])}
    model = onnx_model(model_of(f"(float[1, 1, 4] x) => (y) {{ {nodes} }}", **weights))
    ((_, _, fault),) = outcomes(lambda _: lower_to_linalg(model.module()), [0], 20, 1 << 30)
    assert fault is None or "CompileError" in fault


def test_a_long_axis_is_scheduled_at_once():
    nodes = "p = Conv<pads = [0, 1073741824]>(x, x) r = Relu(p) y = Conv(r, x)"
    model = model_of(f"(float[1, 1, 4] x) => (y) {{ {nodes} }}")
    ((_, _, fault),) = outcomes(lambda _: bool(insitu.compile(model, threads=1)), [0], 20, 1 << 30)
    assert fault is None


@pytest.mark.parametrize(
    ("attributes", "message"),
    [("keepdims = 2", "0 or 1 as its 'keepdims'"), ("keepdims = 0, keepdims = 1", "of one name")],
)
def test_an_ambiguous_attribute(attributes, message):
    model = model_of(f"(float[2, 3] x) => (y) {{ y = ReduceSum<{attributes}>(x) }}")
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(model)


def test_an_attribute_of_the_wrong_kind():
    inputs = "(float[1, 1, 1] x, int8[1, 1, 4] w, float[1] s, int8[1] z) => (y)"
    node = "y = own.DynamicQuantizeLSTM<hidden_size = 1, activations = [1, 2, 3]>"
    model = model_of(f"{inputs} {{ {node}(x, w, w, , , , , , s, z, s, z) }}")
    model.graph.node[0].domain = model.opset_import[1].domain = "com.microsoft"
    with pytest.raises(insitu.CompileError, match="attributes that do not fit it"):
        insitu.compile(model)


def test_a_location_that_is_no_utf_8(tmp_path):
    model = model_of("() => (y) { y = Neg(w) }", w=np.ones(2, "f"))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "data")
    (path := tmp_path / "m.onnx").write_bytes(
        model.SerializeToString().replace(b"data", b"d\xffta")
    )
    with pytest.raises(insitu.CompileError, match="cannot be read"):
        insitu.compile(path)


def with_odd_names():
    """Each name is that of an input, an open size, an output and a node that can fail."""
    helper, nodes, inputs, outputs = onnx.helper, [], [], []
    for name in ODD_NAMES:
        inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [f"{name}n"]))
        nodes.append(helper.make_node("Gather", [f"{name}w", name], [f"{name}y"], name))
        outputs.append(helper.make_empty_tensor_value_info(f"{name}y"))
    tables = [
        onnx.numpy_helper.from_array(np.arange(99, dtype="f") + i, f"{name}w")
        for i, name in enumerate(ODD_NAMES)
    ]
    return helper.make_model(helper.make_graph(nodes, ODD_NAMES[1], inputs, outputs, tables))


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes).get("id")))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(with_odd_names(), path := '"\n??\\<b id=x>.onnx')
    assert main(["import", path, "-o", "m.mlir"]) == 0
    program, indices = insitu.compile("m.mlir", threads=1), np.array([5])
    assert [port.name for port in program.inputs] == list(ODD_NAMES)
    results = program.run(dict.fromkeys(ODD_NAMES, indices))
    assert list(results.items()) == [(f"{n}y", [5 + i]) for i, n in enumerate(ODD_NAMES)]

    program = insitu.compile(path, threads=1)
    for page in (program.report, program.profile(*[indices] * len(ODD_NAMES), seconds=0)):
        tags = Tags(page.html())
        assert ("b", "x") not in tags.found and "<b id=x>" in tags.text
    program.save("m.ll")
    llvm.parse_assembly((tmp_path / "m.ll").read_text()).verify()
    program.save("m.o")
    assert (tmp_path / "m.h").read_text().isascii()
    for language in ("c", "c++"):
        flags = ["-x", language, "-fsyntax-only", "-trigraphs", "-Wall", "-Werror"]
        subprocess.run([require("cc"), *flags, "m.h"], check=True)
