"""`insitu.save`."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from support.tools import require_module

import insitu
from insitu.pipeline import stages

TEXT = """
func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %a, %a : tensor<?xf32>
  return %sum : tensor<?xf32>
}"""


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "once").mkdir()
    (tmp_path / "twice").mkdir()
    return tmp_path / "once", tmp_path / "twice"


def test_it_writes_what_a_program_does(folders):
    (once, twice), options = folders, {"target": "neon", "sizes": {"arg0_dim0": (1, 9)}}
    insitu.save(TEXT, once / "a.o", name="double_it", weights=once / "w", **options)
    insitu.compile(TEXT, **options).save(twice / "a.o", name="double_it", weights=twice / "w")
    assert files(once) == files(twice) and len(files(once)) == 3


def test_a_torch_module_is_lowered_once(folders, monkeypatch):
    torch, (once, twice) = require_module("torch"), folders
    module, x = torch.nn.Linear(4, 3).eval(), torch.ones(2, 4)
    shapes = ({0: torch.export.Dim("batch", max=8)},)
    insitu.from_torch(module, x, dynamic_shapes=shapes).program.save(twice / "a.o")
    monkeypatch.setattr(stages, "lower", lower := Mock(wraps=stages.lower))
    insitu.save(module, once / "a.o", x, dynamic_shapes=shapes)
    assert lower.call_count == 1 and files(once) == files(twice)
    with pytest.raises(insitu.InputError, match="needs example_inputs"):
        insitu.save(module, once / "a.o")


def test_refusals(tmp_path):
    with pytest.raises(insitu.InputError, match="expected a path to save to"):
        insitu.save(TEXT, None)
    with pytest.raises(insitu.InputError, match="only for a torch"):
        insitu.save(TEXT, tmp_path / "a.o", dynamic_shapes={})
    with pytest.raises(TypeError, match="no option 'thread'"):
        insitu.save(TEXT, tmp_path / "a.o", thread=2)
    with pytest.raises(insitu.InputError, match="leave out cache"):
        insitu.save(TEXT, tmp_path / "a.o", cache=tmp_path)
    with pytest.raises(insitu.InputError, match="only for a shared library"):
        insitu.save(TEXT, tmp_path / "a.o", link="libm.so.6")
    with pytest.raises(insitu.InputError, match="from obj, shared, asm, llvm, mlir"):
        insitu.save(TEXT, tmp_path / "a.o", emit="exe")
    assert files(tmp_path) == {}


def test_it_spares_the_files_of_the_model(tmp_path):
    onnx = require_module("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    net, data, text = (tmp_path / name for name in ("net.onnx", "net.data", "net.mlir"))
    onnx.save(model, net, save_as_external_data=True, location=data.name, size_threshold=0)
    text.write_text(TEXT)
    before, output = files(tmp_path), tmp_path / "a.o"
    for source, path, weights in [(text, text, None), (net, net, None), (net, output, data)]:
        for save in partial(insitu.save, source), insitu.compile(source).save:
            with pytest.raises(insitu.InputError, match="would replace the input"):
                save(path, weights=weights)
    assert files(tmp_path) == before
