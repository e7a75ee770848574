"""ONNX models from their text form, and their results under ONNX Runtime."""

import numpy as np

import insitu
from insitu import interpret
from insitu.importers import lower_to_linalg
from insitu.importers.model import onnx_model

from .differential import assert_same
from .tools import require_module

onnx = require_module("onnx")
onnxruntime = require_module("onnxruntime")


def model_of(text, opset=18, **weights):
    """`text` is a graph without its name, and then any functions, which are in the domain `own`."""
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> graph '
    model = onnx.parser.parse_model(head + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def expected(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def inputs_for(model, given, seed=0):
    """`given` has the open sizes, and the inputs that are not to be random."""
    random, inputs = np.random.default_rng(seed), {}
    for each in model.graph.input:
        type = each.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(type.elem_type)
        if each.name in given:
            inputs[each.name] = np.array(given[each.name], dtype)
            continue
        shape = [given[d.dim_param] if d.dim_param else d.dim_value for d in type.shape.dim]
        is_whole = dtype.kind in "biu"
        values = (
            random.integers(0, 2 if dtype.kind == "b" else 4, shape)
            if is_whole
            else random.normal(size=shape)
        )
        inputs[each.name] = np.asarray(values, dtype)
    return inputs


def check(model, *cases, tolerance=1e-5, **options):
    """One program gives what ONNX Runtime gives in each case."""
    program = insitu.compile(model, **options)
    for given in cases or [{}]:
        inputs = inputs_for(model, given)
        found = list(program.run(inputs).values())
        assert_same(found, expected(model, inputs), str(given), tolerance)
    return program


def check_import(model, *cases, tolerance=1e-5):
    """The same in the interpreter, which is quicker than compiling."""
    module = onnx_model(model).module()
    lower_to_linalg(module, module.body.ops)
    for given in cases or [{}]:
        inputs = inputs_for(model, given)
        found = interpret.run(module, "main", list(inputs.values()))
        assert_same(found, expected(model, inputs), str(given), tolerance)
