"""Programs that are written with the array builder."""

import numpy as np

from insitu import ir
from insitu.importers.arrays import Array, Arrays
from insitu.importers.arrays.elements import element_of
from insitu.syntax import parse_module, print_module


def text_of(function, inputs, dynamic=()):
    """The program that `function` builds from arrays like `inputs`, with the `dynamic` axes open."""
    types = [
        ir.TensorType(
            [None if axis in dynamic else n for axis, n in enumerate(np.shape(x))],
            element_of(x.dtype),
        )
        for x in inputs
    ]
    arguments = ", ".join(f"%x{i}: {type}" for i, type in enumerate(types))
    module = parse_module(f"func.func @main({arguments}) {{ return }}")
    main = module.body.first
    end = main.body.terminator
    arrays = Arrays.lowering(end)
    found = function(*map(arrays.wrap, main.body.args))
    results = [x.value for x in ([found] if isinstance(found, Array) else found)]
    end.set_operands(results)
    main.props["function_type"] = ir.FunctionType(types, [value.type for value in results])
    return print_module(module)
