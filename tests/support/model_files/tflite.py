from importers.test_tflite_files import classifier, looping, with_first_values
from importers.test_tflite_ops import lstm

from ..tflite_models import flatbuffers, micro, schema

SUFFIX = ".tflite"


def originals():
    graphs = [classifier(), looping(), with_first_values(), lstm("int8", False)]
    return [[{"model.tflite": graph.packed()} for graph in graphs]]


def unpacked(data):
    tree = schema.ModelT.InitFromPackedBuf(data, 0)
    for tensor in (each for graph in tree.subgraphs for each in graph.tensors):
        buffer = tree.buffers[tensor.buffer]
        if tensor.type == schema.TensorType.INT32 and buffer.data is not None:
            buffer.data = buffer.data.view("int32")
    return tree


def packed(tree):
    for buffer in tree.buffers:
        buffer.data = None if buffer.data is None else buffer.data.view("uint8")
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def peer(path, model, arguments):
    interpreter = micro.Interpreter.from_bytes(path.read_bytes(), arena_size=1 << 22)
    for position, argument in enumerate(arguments):
        interpreter.set_input(argument, position)
    interpreter.invoke()
    outputs = schema.Model.GetRootAs(path.read_bytes()).Subgraphs(0).OutputsLength()
    return list(map(interpreter.get_output, range(outputs)))
