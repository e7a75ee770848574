"""Small TFLite models, made with the schema's own builder, and the runtimes that judge them."""

import re
from typing import NamedTuple

import numpy as np

import insitu
from insitu.api.interpreting import Interpreted
from insitu.importers.model import read_model

from .tools import require_module

require_module("tflite")
flatbuffers = require_module("flatbuffers")
micro = require_module("tflite_micro").runtime
schema = micro.schema_fb

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
SAME, VALID = range(2)


class Like(NamedTuple):
    """The type of a tensor. `scale` may be a list, for the channels along `axis`."""

    dtype: str
    scale: object = None
    zero: int = 0
    axis: int = 0


F32, I32, BOOL, RESOURCE = Like("float32"), Like("int32"), Like("bool"), Like("resource")


def record(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        name = re.sub("_(.)", lambda found: found[1].upper(), name)
        assert hasattr(made, name), f"{kind} has no {name}"
        setattr(made, name, value)
    return made


class Graph:
    """A subgraph. Its tensors are their indices."""

    def __init__(self, model=None):
        self.model = model or record(
            "Model", version=3, buffers=[record("Buffer")], subgraphs=[], operator_codes=[]
        )
        self.number, self.random = len(self.model.subgraphs), np.random.default_rng(0)
        self.graph = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def subgraph(self):
        return Graph(self.model)

    def tensor(self, shape, like, **fields):
        """A negative size is open, and is stored without its sign."""
        fields = {"name": f"t{len(self.graph.tensors)}", **fields}
        tensor = record("Tensor", shape=list(map(abs, shape)), **fields)
        tensor.type = getattr(schema.TensorType, like.dtype.upper())
        if min(shape, default=0) < 0:
            tensor.shapeSignature = [max(size, -1) for size in shape]
        if like.scale is not None:
            scales = np.ravel(like.scale).astype(np.float32)
            tensor.quantization = record(
                "QuantizationParameters",
                scale=scales,
                zero_point=np.resize(like.zero, len(scales)),
                quantized_dimension=like.axis,
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, like=F32, **fields):
        self.graph.inputs.append(self.tensor(shape, like, **fields))
        return self.graph.inputs[-1]

    def stored(self, data, shape, like, **fields):
        self.model.buffers.append(record("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
        return self.tensor(shape, like, buffer=len(self.model.buffers) - 1, **fields)

    def constant(self, data, like=I32):
        return self.stored(np.asarray(data, like.dtype), np.shape(data), like)

    def weights(self, shape, like=F32, most=None):
        data = random_array(self.random, shape, like.dtype, most)
        return self.constant(np.maximum(data, -127) if like.dtype == "int8" else data, like)

    def op(self, name, inputs, *results, options=None, **fields):
        """An input that is no index is a constant of int32. A result is a shape and a type."""
        inputs = [x if isinstance(x, int) else self.constant(x) for x in inputs]
        outputs = [self.tensor(*result) for result in results]
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        op = record("Operator", inputs=inputs, outputs=outputs)
        op.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(
            record("OperatorCode", builtin_code=code, deprecated_builtin_code=min(code, 127))
        )
        if code == schema.BuiltinOperator.CUSTOM:
            self.model.operatorCodes[-1].customCode = name
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            op.builtinOptions = record(f"{options}Options", **fields)
        self.graph.operators.append(op)
        return outputs[0] if len(outputs) == 1 else outputs

    def show(self, *arguments, **keywords):
        """An op whose results are outputs."""
        return self.give(*np.ravel(self.op(*arguments, **keywords)).tolist())

    def give(self, *tensors):
        self.graph.outputs += tensors
        return self

    def sign(self, key, inputs, outputs):
        maps = [
            [record("TensorMap", name=name, tensor_index=index) for name, index in zip(*pair)]
            for pair in ((inputs, self.graph.inputs), (outputs, self.graph.outputs))
        ]
        signature = record("SignatureDef", signature_key=key, subgraph_index=self.number)
        signature.inputs, signature.outputs = maps
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def packed(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def saved(self, folder):
        (folder / "model.tflite").write_bytes(self.packed())
        return folder / "model.tflite"


def random_array(random, shape, dtype, most=None):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return random.normal(0, most or 1, shape).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.7)
    info = np.iinfo(dtype)
    most = most or (1000 if dtype.itemsize > 2 else info.max + 1)
    return np.asarray(
        random.integers(max(info.min, -most), min(info.max, most), shape, dtype, True)
    )


def by_micro(graph):
    """A function that runs the model, and keeps its state."""
    return packed_by_micro(graph.packed(), len(graph.graph.outputs))


def packed_by_micro(data, count):
    interpreter = micro.Interpreter.from_bytes(data, arena_size=1 << 22)

    def run(*arguments):
        for position, argument in enumerate(arguments):
            interpreter.set_input(argument, position)
        interpreter.invoke()
        return [interpreter.get_output(i) for i in range(count)]

    return run


def by_litert(graph):
    """With its reference kernels, for what TFLite Micro does not run."""
    require_module("ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=graph.packed(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )

    def run(*arguments):
        for index, argument in zip(graph.graph.inputs, arguments):
            if list(argument.shape) != interpreter.get_tensor_details()[index]["shape"].tolist():
                interpreter.resize_tensor_input(index, argument.shape)
        interpreter.allocate_tensors()
        for index, argument in zip(graph.graph.inputs, arguments):
            interpreter.set_tensor(index, argument)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in graph.graph.outputs]

    return run


def assert_agrees(graph, folder, peer=by_micro, calls=2, given=None, is_native=True):
    """Integers to the bit. `given` has the arguments that are not random, by their tensors.

    The interpreter checks the import alone, in a fraction of the time.
    """
    path, run = graph.saved(folder), peer(graph)
    if is_native:
        program = insitu.compile(path, threads=1)
    else:
        interpreted = Interpreted(read_model(path), None)

        def program(*arguments):
            return interpreted.run("main", arguments)

    types = {code: name.lower() for name, code in vars(schema.TensorType).items()}
    inputs = {index: graph.graph.tensors[index] for index in graph.graph.inputs}
    makers = {out: op for op in graph.graph.operators for out in op.outputs}
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    wrong = []
    for _ in range(calls):
        arguments = [
            np.asarray(given[index], types[tensor.type])
            if index in (given or {})
            else random_array(graph.random, tensor.shape, types[tensor.type])
            for index, tensor in inputs.items()
        ]
        results = zip(graph.graph.outputs, program(*arguments), run(*arguments), strict=True)
        for index, got, wanted in results:
            is_float = wanted.dtype.kind == "f"
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                fault = f"{got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            else:
                differs = ~np.isclose(got, wanted, 1e-4, 1e-5, True) if is_float else got != wanted
                fault = differs.any() and f"{differs.sum()} of {got.size} differ: "
                fault = fault and f"{fault}{got[differs][:4]}, not {wanted[differs][:4]}"
            if fault:
                code = graph.model.operatorCodes[makers[index].opcodeIndex].builtinCode
                wrong.append(f"{names[code]} t{index} in {got.dtype}: {fault}")
        assert not wrong, "\n".join(wrong)
    return program
