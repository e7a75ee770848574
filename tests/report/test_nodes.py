"""Errors and reports for a model that has no MLIR text."""

import json
import pickle

import numpy as np
import pytest

import insitu
from insitu import ir
from insitu.dialects import arith, linalg, tensor
from insitu.errors import Graph, Node
from insitu.importers.model import Model

MATRIX = ir.TensorType([64, 64], ir.F32)
NAMED = [Node("MatMul", "/first/MatMul"), Node("MatMul", "<u>\x1b[2J"), Node("Gather", "pick")]
TRACED = [
    Node("aten.mm", "mm", "encoder.fc", "net.py", 12, "    x = self.fc(x)"),
    Node("aten.mm", "mm_1", "head", "net.py", 13),
    Node("aten.index", "index", None, "net.py", 14, "return x[i, i]"),
]


class TwoProducts(Model):
    """`(x @ x @ x)[i, i]`."""

    name = "net.model"

    def __init__(self, nodes, fails=False):
        self.nodes, self.fails = nodes, fails

    def contents(self):
        yield ascii((self.nodes, self.fails)).encode()

    def module(self):
        graph, body = Graph(self.name), ir.Block([MATRIX, ir.INDEX])
        module = ir.create("builtin.module", regions=[ir.Region([ir.Block()])])
        type = ir.FunctionType([MATRIX, ir.INDEX], [ir.F32])
        builder = ir.Builder(module.body, None, graph.locate(Node("graph", "net")))
        builder.op("func.func", regions=[ir.Region([body])], sym_name="main", function_type=type)
        for argument, name in zip(body.args, "xi"):
            argument.loc = graph.locate(Node("input", name))
        builder, (x, i) = builder.inside(body), body.args
        value = x
        for node in self.nodes[:2]:
            builder.loc = graph.locate(node)
            value = product(builder, value, x)
        if self.fails:
            raise value.op.error("has an attribute that is not supported")
        builder.loc = graph.locate(self.nodes[2])
        builder.op("func.return", [[builder.value("tensor.extract", [value, [i, i]])]])
        return module


def product(builder, left, right):
    empty = tensor.empty(builder, MATRIX.shape, ir.F32)
    zeros = linalg.fill(builder, arith.constant(builder, 0.0, ir.F32), empty).result
    return linalg.build_named(builder, "linalg.matmul", [left, right], [zeros]).result


X = np.ones((64, 64), np.float32)


def test_an_error_in_importing():
    with pytest.raises(insitu.CompileError) as caught:
        insitu.compile(TwoProducts(TRACED, fails=True))
    assert str(caught.value).startswith("net.py:13: error: ")
    assert str(caught.value).endswith("not supported\n  at 'mm_1' (aten.mm) in head")


@pytest.mark.parametrize(
    ("nodes", "start", "end"),
    [
        (NAMED, "net.model:pick: error: ", "\n  at 'pick' (Gather)"),
        (TRACED, "net.py:14: error: ", "\n  return x[i, i]\n  at 'index' (aten.index)"),
    ],
)
def test_an_error_in_a_call_also_from_the_cache(nodes, start, end, tmp_path):
    for _ in range(2):
        program = insitu.compile(TwoProducts(nodes), cache=tmp_path)
        assert program(X, 3) == [4096]
        with pytest.raises(insitu.ExecutionError) as caught:
            program(X, 64)
        assert str(caught.value).startswith(start) and str(caught.value).endswith(end)
    program.save(tmp_path / "net.o")
    assert start.removesuffix("error: ") in (tmp_path / "net.h").read_text()


def test_a_pickle_keeps_the_lines():
    program = pickle.loads(pickle.dumps(insitu.compile(TwoProducts(TRACED))))
    with pytest.raises(insitu.ExecutionError, match=r"net\.py:14"):
        program(X, 64)


def test_explain():
    report = insitu.compile(TwoProducts(NAMED), target="neon", threads=1).report
    assert "net.model:/first/MatMul: note: this buffer" in str(report)
    assert "the code for 'Gather' at node pick has used it" in str(report)
    assert "\x1b" not in str(report) and "<u>" not in report.html()
    report = insitu.compile(TwoProducts(TRACED), target="neon", threads=1).report
    assert "\n  x = self.fc(x)\n  at 'mm' (aten.mm) in encoder.fc\n" in str(report)
    sites = [buffer["site"] for buffer in json.loads(report.json())["buffers"]]
    assert ("net.py", 12, "encoder.fc") in [(s["file"], s["line"], s["scope"]) for s in sites]


def test_profile():
    profile = insitu.compile(TwoProducts(TRACED), threads=1).profile(X, 3, seconds=0)
    found = {(k.name, *k.sources, *k.layers) for k in profile.kernels if k.operations > 64}
    assert found == {("mm", "net.py:12", "encoder.fc"), ("mm", "net.py:13", "head")}
    profile = insitu.compile(TwoProducts(NAMED), threads=1).profile(X, 3, seconds=0)
    assert "net.model:/first/MatMul" in str(profile) and "<u>" not in profile.html()
