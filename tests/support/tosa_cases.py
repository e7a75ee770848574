"""One TOSA op at a time: its text, and what MLIR's own lowering of it gives under mlir-runner."""

import math
import re
from typing import NamedTuple

import numpy as np

from insitu import interpret
from insitu.importers.arrays.elements import element_of
from insitu.ir import FunctionType, TensorType
from insitu.syntax import parse_type

from .mlir_runner import printed_by_runner, through

_MOST_AXES = 8
_ON_FUNCTIONS = (
    "tosa-infer-shapes,tosa-optional-decompositions,tosa-infer-shapes,tosa-to-scf,"
    "tosa-to-linalg-named,tosa-to-linalg,tosa-to-tensor,tosa-to-arith{include-apply-rescale}"
)
_TO_LLVM = (
    "one-shot-bufferize{bufferize-function-boundaries},convert-linalg-to-loops,"
    "expand-strided-metadata,lower-affine,"
    "convert-scf-to-cf,arith-expand,convert-math-to-llvm,convert-math-to-libm,"
    "convert-vector-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
)


class Const(NamedTuple):
    values: object
    element: str


def type_of(array):
    return TensorType(array.shape, element_of(array.dtype))


class Case:
    """Arrays are arguments, tuples are shapes, and each `Const` is a `tosa.const`."""

    def __init__(self, name, operands, result, attributes="", results=1):
        self.name, self.operands, self.attributes = name, operands, attributes
        self.types = [f"tensor<{result}>"] * results
        self.arguments = [x for x in operands if isinstance(x, np.ndarray)]

    def lines(self, tag, is_open=False):
        """Its ops, its parameters and its results. `is_open` hides the arguments' first sizes."""
        lines, parameters, types = [], [], []
        for i, x in enumerate(self.operands):
            if isinstance(x, np.ndarray):
                type = type_of(x)
                type = type.with_shape([None, *x.shape[1:]]) if is_open and x.ndim > 1 else type
                parameters.append(f"%{tag}_{i}: {type}")
            elif isinstance(x, Const):
                values = np.atleast_1d(x.values)
                type = TensorType(values.shape, parse_type(x.element))
                value = interpret.to_attribute(values.astype(interpret.dtype_of(type)), type)
                lines.append(f'%{tag}_{i} = "tosa.const"() <{{values = {value}}}> : () -> {type}')
            else:
                type, value = f"!tosa.shape<{len(x)}>", f"dense<{list(x)}> : tensor<{len(x)}xindex>"
                lines.append(f"%{tag}_{i} = tosa.const_shape {{values = {value}}} : () -> {type}")
            types.append(str(type))
        results = [f"%{tag}_r{i}" for i in range(len(self.types))]
        operands = ", ".join(f"%{tag}_{i}" for i in range(len(types)))
        lines.append(
            f"{', '.join(results)} = tosa.{self.name} {operands} {{{self.attributes}}} "
            f": ({', '.join(types)}) -> ({', '.join(self.types)})"
        )
        return lines, parameters, results


def program(cases, is_open=False):
    parts = [case.lines(f"c{n}", is_open) for n, case in enumerate(cases)]
    lines, parameters, results = ([x for part in side for x in part] for side in zip(*parts))
    types = ", ".join(type for case in cases for type in case.types)
    head = f"func.func @main({', '.join(parameters)}) -> ({types}) {{"
    return "\n".join([head, *lines, f"return {', '.join(results)} : {types}", "}"])


def _printed(value, type):
    """Its sizes, and then the bits of its elements."""
    lines, tag, element = [], value[1:].replace("#", "_"), str(type.element)
    for axis in range(type.rank):
        lines += [
            f"%{tag}n{axis} = tensor.dim {value}, %k{axis} : {type}",
            f"vector.print %{tag}n{axis} : index",
        ]
    lines.append("scf.execute_region {")
    lines += [f"scf.for %i{a} = %k0 to %{tag}n{a} step %k1 {{" for a in range(type.rank)]
    indices, bits = ", ".join(f"%i{a}" for a in range(type.rank)), f"i{type.element.width}"
    return [
        *lines,
        f"%x = tensor.extract {value}[{indices}] : {type}",
        f"%b = arith.bitcast %x : {element} to {bits}",
        f"%w = arith.{'bitcast' if bits == 'i64' else 'extsi'} %b : {bits} to i64",
        "vector.print %w : i64",
        "}" * type.rank + " scf.yield }",
    ]


def upstream_run(text, function, signature, arguments):
    """The results of a function of that text."""
    lines = [f"%k{i} = arith.constant {i} : index" for i in range(_MOST_AXES)]
    for i, (x, type) in enumerate(zip(arguments, signature.inputs, strict=True)):
        value = interpret.to_attribute(x, type.with_shape(x.shape))
        lines.append(f"%c{i} = arith.constant {value}")
        lines.append(f"%a{i} = tensor.cast %c{i} : {value.type} to {type}")
    results = [f"%r{i}" for i in range(len(signature.results))]
    call = f"call @{function}({', '.join(f'%a{i}' for i in range(len(arguments)))}) : {signature}"
    lines.append(f"{', '.join(results)} = {call}" if results else call)
    lines += [line for each in zip(results, signature.results) for line in _printed(*each)]
    text = "\n".join([re.sub(r"@main\b", "@old", text), "func.func @main() {", *lines, "return }"])
    text = text.replace("call @main(", "call @old(")
    pipeline = f"--pass-pipeline=builtin.module(func.func({_ON_FUNCTIONS}),{_TO_LLVM})"
    numbers = map(int, printed_by_runner(through("mlir-opt-22", text, pipeline)).split())

    def read(type):
        shape, dtype = [next(numbers) for _ in range(type.rank)], interpret.dtype_of(type)
        bits = np.array([next(numbers) for _ in range(math.prod(shape))], np.int64).reshape(shape)
        return bits != 0 if dtype.kind == "b" else bits.astype(f"i{dtype.itemsize}").view(dtype)

    return list(map(read, signature.results))


def upstream_results(cases):
    """For each case, a list of arrays."""
    arguments = [x for case in cases for x in case.arguments]
    results = [parse_type(type) for case in cases for type in case.types]
    signature = FunctionType(list(map(type_of, arguments)), results)
    found = iter(upstream_run(program(cases), "main", signature, arguments))
    return [[next(found) for _ in case.types] for case in cases]
