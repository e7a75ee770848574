"""Models of one ONNX node, held against ONNX Runtime."""

from typing import NamedTuple

import numpy as np

import insitu
from insitu import interpret
from insitu.importers import lower_to_linalg

from .onnx_text import expected, onnx


class Fed(NamedTuple):
    """An input with these values. A bare array is an initializer."""

    values: np.ndarray


class Node:
    """An input that is a tuple is random, and has that shape. A size in a string is open."""

    def __init__(self, op, *inputs, outputs=1, opset=22, tolerance=2e-5, **attributes):
        self.op, self.tolerance, self.feeds = op, tolerance, {}
        helper, random = onnx.helper, np.random.default_rng(0)
        names, declared, constants = [], [], []
        for position, given in enumerate(inputs):
            names.append(name := "" if given is None else f"x{position}")
            if isinstance(given, Fed):
                self.feeds[name], dims = given.values, given.values.shape
            elif isinstance(given, tuple):
                self.feeds[name] = random.normal(size=list(map(int, given))).astype(np.float32)
                dims = [f"n{size}" if isinstance(size, str) else size for size in given]
            else:
                constants += [onnx.numpy_helper.from_array(given, name)] if name else []
                continue
            code = helper.np_dtype_to_tensor_dtype(self.feeds[name].dtype)
            declared.append(helper.make_tensor_value_info(name, code, dims))
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        results = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(wanted)]
        domain = "com.microsoft" if op.startswith("ms.") else ""
        node = helper.make_node(op.removeprefix("ms."), names, results, domain=domain, **attributes)
        untyped = [helper.make_empty_tensor_value_info(name) for name in results if name]
        self.model = helper.make_model(
            helper.make_graph([node], "node", declared, untyped, constants),
            ir_version=10,
            opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)],
        )

    @property
    def is_static(self):
        types = (each.type.tensor_type for each in self.model.graph.input)
        return not any(dim.dim_param for type in types for dim in type.shape.dim)

    def compiled(self):
        return list(insitu.compile(self.model).run(self.feeds).values())

    def interpreted(self):
        from insitu.importers.onnx.model import OnnxModel

        module = OnnxModel(self.model).module()
        lower_to_linalg(module)
        return interpret.run(module, "main", list(self.feeds.values()))

    def check(self, found, wanted=None):
        for ours, theirs in zip(found, wanted or expected(self.model, self.feeds), strict=True):
            ours = np.asarray(ours)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, self.tolerance, self.tolerance)
