"""Running StableHLO text, both in the interpreter and as native code."""

import ml_dtypes
import numpy as np

import insitu
from insitu import importers, interpret, ir
from insitu.syntax import parse_module, print_module

_NAMES = {np.dtype(bool): "i1", np.dtype(ml_dtypes.bfloat16): "bf16"}


def type_of(array):
    array = np.asarray(array)
    prefix = {"f": "f", "i": "i", "u": "ui"}.get(array.dtype.kind)
    element = _NAMES.get(array.dtype) or f"{prefix}{8 * array.itemsize}"
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"


def function(body, arguments, results):
    """`body` takes %a, %b, ... and defines %r. `$types` stands for the function's type."""
    inputs, outputs = (list(map(type_of, arrays)) for arrays in (arguments, results))
    declared = ", ".join(f"%{name}: {type}" for name, type in zip("abcdefg", inputs))
    returned = ", ".join(f"%r#{i}" for i in range(len(outputs)))
    body = body.replace("$types", f"({', '.join(inputs)}) -> ({', '.join(outputs)})")
    return (
        f"func.func @main({declared}) -> ({', '.join(outputs)}) {{\n"
        f"{body}\nreturn {returned} : {', '.join(outputs)}\n}}"
    )


def lowered(text):
    """On the way, the text has to survive printing in both forms."""
    module = parse_module(text)
    printed = print_module(module)
    assert print_module(parse_module(print_module(module, generic=True))) == printed
    module = parse_module(printed)
    importers.lower_to_linalg(module)
    ir.verify(module)
    return module


def assert_close(got, want, tolerance):
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    if not tolerance:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def check(text, arguments, results, tolerance=0, **options):
    """Returns the compiled program."""
    arguments = [np.array(argument) for argument in arguments]
    for pair in zip(interpret.run(lowered(text), "main", arguments), results, strict=True):
        assert_close(*pair, tolerance)
    program = insitu.compile(text, **options)
    for pair in zip(program(*arguments), results, strict=True):
        assert_close(*pair, tolerance)
    return program


def check_op(body, arguments, *results, tolerance=0):
    check(function(body, arguments, results), arguments, results, tolerance)
