"""One TOSA op at a time: its text, and what MLIR's own lowering of it gives under mlir-runner."""

from typing import NamedTuple

import numpy as np

from insitu import interpret
from insitu.importers.arrays.elements import element_of
from insitu.ir import TensorType
from insitu.syntax import parse_type

from .mlir_runner import printed_by_runner, through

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
    lines, tag, element = [], value[1:], str(type.element)
    for axis in range(type.rank):
        lines += [
            f"%{tag}n{axis} = tensor.dim {value}, %k{axis} : {type}",
            f"vector.print %{tag}n{axis} : index",
        ]
    lines += [f"scf.for %i{a} = %k0 to %{tag}n{a} step %k1 {{" for a in range(type.rank)]
    indices, bits = ", ".join(f"%i{a}" for a in range(type.rank)), f"i{type.element.width}"
    return [
        *lines,
        f"%x = tensor.extract {value}[{indices}] : {type}",
        f"%b = arith.bitcast %x : {element} to {bits}",
        f"%w = arith.extsi %b : {bits} to i64 vector.print %w : i64",
        "}" * type.rank,
    ]


def upstream_results(cases):
    """For each case, a list of arrays."""
    functions, calls = [], []
    for n, case in enumerate(cases):
        lines, parameters, results = case.lines("c")
        head = [f"%k{i} = arith.constant {i} : index" for i in range(5)]
        values = [interpret.to_attribute(x, type_of(x)) for x in case.arguments]
        names = [f"%a{n}_{i}" for i in range(len(values))]
        calls += [f"{name} = arith.constant {value}" for name, value in zip(names, values)]
        types = ", ".join(str(value.type) for value in values)
        calls.append(f"call @case{n}({', '.join(names)}) : ({types}) -> ()")
        for value, type in zip(results, case.types):
            lines += _printed(value, parse_type(type))
        functions += [f"func.func @case{n}({', '.join(parameters)}) {{", *head, *lines, "return }"]
    text = "\n".join([*functions, "func.func @main() {", *calls, "return }"])
    pipeline = f"--pass-pipeline=builtin.module(func.func({_ON_FUNCTIONS}),{_TO_LLVM})"
    text = printed_by_runner(through("mlir-opt-22", text, pipeline))
    numbers = map(int, text.split())

    def read(type):
        shape, dtype = [next(numbers) for _ in range(type.rank)], interpret.dtype_of(type)
        bits = np.array([next(numbers) for _ in range(np.prod(shape))]).reshape(shape)
        return bits != 0 if dtype.kind == "b" else bits.astype(f"i{dtype.itemsize}").view(dtype)

    return [[read(parse_type(type)) for type in case.types] for case in cases]
