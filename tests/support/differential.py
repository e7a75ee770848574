"""Comparing what two ways of running a program give."""

import contextlib

import numpy as np

from insitu import interpret
from insitu.ir import verify
from insitu.syntax import parse_module, print_module


def read_only(arrays):
    """Copies that the interpreter refuses to write, should they become memref arguments."""
    copies = [np.array(array) for array in arrays]
    for copy in copies:
        copy.flags.writeable = False
    return copies


def reference(text, inputs=(), entry="main", **options):
    """The results of the program as it is written."""
    return interpret.run(parse_module(text), entry, [np.array(x) for x in inputs], **options)


def assert_same(actual, expected, context="", tolerance=0.0):
    """The same number of results, with equal dtypes, shapes and values. NaN equals NaN."""
    assert len(actual) == len(expected), f"{len(actual)} results for {len(expected)}\n{context}"
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        got, wanted = np.asarray(got), np.asarray(wanted)
        same = (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if same and got.dtype.kind in "iub":
            same = np.array_equal(got, wanted)
        elif same:
            wide = got.astype(np.complex128), wanted.astype(np.complex128)
            same = np.allclose(*wide, rtol=tolerance, atol=tolerance, equal_nan=True)
        assert same, f"result {position} is\n{got!r}\nbut should be\n{wanted!r}\n{context}"


def assert_preserved(text, inputs, transform, entry="main", tolerance=0.0):
    """Check that `transform(module)` keeps the results, and return the module.

    Afterwards the module has to verify, leak nothing and leave its arguments unwritten.
    """
    expected = reference(text, inputs, entry)
    module = parse_module(text)
    try:
        transform(module)
        verify(module)
        actual = interpret.run(module, entry, read_only(inputs), check_leaks=True)
        assert_same(actual, expected, tolerance=tolerance)
    except Exception as error:
        error.add_note(f"Before:\n{text}")
        with contextlib.suppress(Exception):  # What is half transformed may not print.
            error.add_note(f"After:\n{print_module(module)}")
        raise
    return module
