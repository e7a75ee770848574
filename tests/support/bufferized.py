"""Runs a tensor program in the three ways that have to agree."""

import contextlib

import numpy as np

import insitu
from insitu import interpret
from insitu.bufferize import Options, bufferize
from insitu.bufferize.checker import check_heap
from insitu.bufferize.deallocate import deallocate
from insitu.dialects import func
from insitu.ir import FALSE, BaseTensorType, verify
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module, print_module

from .differential import assert_same, read_only, reference
from .settings import check_under


def count(module, name):
    return sum(op.name == name for op in module.walk())


def cost(module):
    """How many allocations and copies there are."""
    return count(module, "memref.alloc"), count(module, "memref.copy")


@contextlib.contextmanager
def showing(text, module):
    try:
        yield
    except Exception as error:
        error.add_note(f"Before:\n{text}")
        with contextlib.suppress(Exception):
            error.add_note(f"After:\n{print_module(module)}")
        raise


def _run_buffers(module, arguments, statistics=None):
    verify(module)
    freed = module.clone()
    deallocate(freed)
    verify(freed)
    check_heap(freed)
    return interpret.run(freed, "main", arguments, check_leaks=True, statistics=statistics)


def check_whole_program(text, inputs=(), donate=(), statistics=None, expected=None):
    """Bufferize under our conventions, run on poisoned memory, and return the module."""
    expected, module = expected or reference(text, inputs), parse_module(text)
    with showing(text, module):
        options = Options(whole_program=True, donated={"main": donate}, check=True)
        deliveries = bufferize(module, options)[lookup(module, "main")]
        arguments = [x.copy() if i in donate else x for i, x in enumerate(read_only(inputs))]
        buffers = {
            i: np.full_like(expected[i], 77) if how.argument is None else arguments[how.argument]
            for i, how in sorted(deliveries.items())
        }
        outputs = [buffers[i] for i in buffers if deliveries[i].argument is None]
        returned = iter(_run_buffers(module, [*arguments, *outputs], statistics))
        actual = [buffers[i] if i in buffers else next(returned) for i in range(len(expected))]
        assert_same(actual, expected)
    return module


def check_one_shot(text, inputs=(), writable=True, expected=None, **options):
    """Bufferize under upstream's conventions, run on poisoned memory, and return the module."""
    expected, module = expected or reference(text, inputs), parse_module(text)
    main = lookup(module, "main")
    if not writable:
        main.props["arg_attrs"] = tuple(
            {"bufferization.writable": FALSE} if isinstance(type, BaseTensorType) else {}
            for type in func.signature(main).inputs
        )
    with showing(text, module):
        bufferize(module, Options(check=True, **options))
        arguments = [np.array(x) for x in inputs] if writable else read_only(inputs)
        assert_same(_run_buffers(module, arguments), expected)
    return module


def check_native(text, inputs=(), donate=()):
    with showing(text, None):
        arguments = [np.array(x) for x in inputs]
        program = insitu.compile(text, donate=donate, check=True)
        assert_same(program(*arguments), reference(text, inputs))
        kept = [i for i in range(len(inputs)) if i not in donate]
        assert_same([arguments[i] for i in kept], [inputs[i] for i in kept])
    return program


def donatable(text):
    """Arguments for which there is a result of the same static type."""
    signature = func.signature(lookup(parse_module(text), "main"))
    free, chosen = list(signature.results), []
    for position, type in enumerate(signature.inputs):
        if isinstance(type, BaseTensorType) and type.is_static and type in free:
            free.remove(type)
            chosen.append(position)
    return tuple(chosen)


def check_everywhere(text, inputs, setting=None):
    """Each convention once. The text's length picks the variations, so a failure repeats.

    With a `setting`, a wild access by the native code ends the process.
    """
    variation, expected = len(text), reference(text, inputs)
    donate = donatable(text) if variation % 2 else ()
    check_whole_program(text, inputs, donate, expected=expected)
    layout = "infer-layout-map" if variation % 3 else "identity-layout-map"
    check_one_shot(text, inputs, variation % 5 > 0, expected, boundary_layout=layout)
    if setting is None:
        check_native(text, inputs, donate)
    else:
        check_under(setting, text, inputs, expected, donate)
