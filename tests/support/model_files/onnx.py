import numpy as np
from importers.test_onnx_layers import KINDS
from importers.test_onnx_ops import LISTS, OPEN

from ..onnx_text import expected, model_of, onnx

SUFFIX = ".onnx"

_CONTROL = """(float[n, 3] x, bool c) => (y, rows) {
  s = Shape(x) r = own.Twice(x) q = Reshape(r, s) p = Gemm<transB = 1>(q, w)
  t = If<then_branch = a () => (u) { u = Elu<alpha = 2.0>(p) }, else_branch = b () => (u) { u = Neg(p) }>(c)
  y, rows = Loop<body = l (int64 i, bool go, float[n, 2] v) => (bool on, float[n, 2] z, float[n, 2] row) {
    on = Identity(go) z = Add(v, t) row = Relu(z) }>(trips, c, p)
}
<domain: "own", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }"""
_SHAPES = [
    "y = ConstantOfShape<value = float[1] {2}>(sizes) z = Expand(x, sizes)",
    "y = Tile(x, sizes) z = Reshape(x, sizes)",
    "r = Range(zero, three, one) s = Slice(r, second, end) y = Tile(x, s) z = OneHot(r, three, sizes)",
    "y, z = Split<axis = 1, num_outputs = 2>(x)",
    "s = SplitToSequence<axis = 1>(x, one) y = SequenceAt(s, one) z = ConcatFromSequence<axis = 0>(s)",
    "u = Unsqueeze(x, first) y = Squeeze(u, first) z = Transpose<perm = [2, 0, 1]>(u)",
    "c = ConstantOfShape<value = int64[1] {1}>(sizes) s = ReduceSum<keepdims = 0>(c, second) y = Tile(x, s) z = Neg(x)",
]
_STORED = "(float[2, 3] x) => (y) { p = MatMul(x, w) y = Add(p, b) }"


def _with_external_data():
    weights = {"w": np.arange(12, dtype="f").reshape(3, 4), "b": np.ones(4, "f")}
    model, data = model_of(_STORED, **weights), b""
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, "data", len(data), len(tensor.raw_data))
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    return {"model.onnx": model.SerializeToString(), "data": data}


def _with_sparse_weights():
    model, array = model_of(_STORED, b=np.ones(4, "f")), onnx.numpy_helper.from_array
    parts = array(np.ones(2, "f"), "w"), array(np.array([1, 7]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [3, 4]))
    return model


def _graph(nodes, inputs):
    lists = LISTS | {"sizes": np.array([2, 3]), "three": np.array(3)}
    used = {name: x for name, x in lists.items() if f"{name}," in nodes or f"{name})" in nodes}
    return model_of(f"({inputs}) => (y, z) {{ {nodes} }}", **used)


def originals():
    expected(_with_sparse_weights(), {"x": np.ones((2, 3), "f")})  # Its first session is slow.
    whole = [
        model_of(_CONTROL, w=np.ones((2, 3), "f"), trips=np.array(2)),
        _with_sparse_weights(),
        *(_graph(nodes, "float[2, 3] x") for nodes in _SHAPES),
    ]
    families = [
        whole,
        [_graph(nodes, "float[n, m] x, float[m] v") for nodes in OPEN.values()],
        *([node.model for node in kind()] for kind in KINDS),
    ]
    stored = [[{"model.onnx": m.SerializeToString()} for m in family] for family in families]
    return [[_with_external_data()], *stored]


def _tree(value):
    if hasattr(value, "ListFields"):
        fields = {field.name: _tree(part) for field, part in value.ListFields()}
        dtype = {1: np.float32, 6: np.int32, 7: np.int64}.get(fields.get("data_type"))
        if dtype and "raw_data" in fields:
            fields["raw_data"] = np.frombuffer(fields["raw_data"], dtype)
        return fields
    return value if np.isscalar(value) else list(map(_tree, value))


def _plain(tree):
    if isinstance(tree, dict):
        return {key: _plain(part) for key, part in tree.items()}
    if isinstance(tree, list):
        return list(map(_plain, tree))
    return tree.tobytes() if isinstance(tree, np.ndarray) else tree


def unpacked(data):
    return _tree(onnx.ModelProto.FromString(data))


def packed(tree):
    return onnx.ModelProto(**_plain(tree)).SerializeToString()


def peer(path, model, arguments):
    return expected(onnx.load(path), {x.name: array for x, array in zip(model.inputs, arguments)})
