"""Schedules for vector code, written briefly, and runs that show what they keep."""

import contextlib

import numpy as np

from insitu import interpret
from insitu.ir import verify
from insitu.ir.definition import definitions_in
from insitu.pipeline.passes.transform import run_pass
from insitu.schedule.transform import Script
from insitu.syntax import parse_module, print_module
from support.differential import assert_same

OP = "!transform.any_op"
_PREFIX = "transform.apply_patterns.vector."
SET_NAMES = sorted(
    definition.name.removeprefix(_PREFIX)
    for definition in definitions_in("transform")
    if definition.name.startswith(_PREFIX)
)


def match(name, scope="%f"):
    return f'transform.structured.match ops{{["{name}"]}} in {scope} : ({OP}) -> {OP}'


def script(*steps):
    """The steps may use `%f`, the handle to the functions."""
    return "\n".join(
        [
            "module attributes {transform.with_named_sequence} {",
            f"transform.named_sequence @__transform_main(%root: {OP}) {{",
            f"%f = {match('func.func', '%root')}",
            *steps,
            "transform.yield }}",
        ]
    )


def patterns(*sets):
    """A name without a dot is that of a vector pattern set. Options may follow it."""
    names = (f"transform.apply_patterns.{s}" if "." in s else _PREFIX + s for s in sets)
    return "transform.apply_patterns to %f {\n" + "\n".join(names) + f"\n}} : {OP}"


CANONICALIZE = (
    f"transform.apply_patterns to %f {{ transform.apply_patterns.canonicalization }} : {OP}"
)


def scheduled(text, *steps):
    module = parse_module(text)
    Script(module, run_pass, [parse_module(script(*steps))]).run_next_part()
    return module


def outcome(module, inputs, vscale):
    """The results, and then the arguments as the run leaves them."""
    arrays = [np.array(array) for array in inputs]
    return [*interpret.run(module, "main", arrays, vscale=vscale, check_leaks=True), *arrays]


def assert_same_values(text, module, inputs, vscale):
    try:
        verify(module)
        assert_same(outcome(module, inputs, vscale), outcome(parse_module(text), inputs, vscale))
    except Exception as error:
        with contextlib.suppress(Exception):
            error.add_note(f"At vscale {vscale}, before:\n{text}\nAfter:\n{print_module(module)}")
        raise


def named(root, *names):
    return [op for op in root.walk() if op.name in names]
