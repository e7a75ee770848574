"""Checks of syntax and verifiers, on functions that hold one op."""

import re
import subprocess

import pytest

from insitu.errors import CompileError
from insitu.ir import Builder
from insitu.syntax import parse_module, print_module
from support.tools import require


def function(types, op):
    """`op` among the arguments %a, %b, ... of `types`, the index %i and the f32 %f."""
    arguments = [f"%{name}: {type}" for name, type in zip("abcde", types)]
    signature = ", ".join([*arguments, "%i: index", "%f: f32"])
    return f"func.func @main({signature}) {{\n{op}\nreturn\n}}"


def builder_in(types):
    """A module, a builder in its empty function, and the arguments that `function` names."""
    module = parse_module(function(types, ""))
    body = module.body.first.body
    return module, Builder.before(body.terminator), body.args


def round_trips(text):
    module = parse_module(text)
    generic = print_module(module, generic=True)
    for printed in (print_module(module), generic):
        assert print_module(parse_module(printed), generic=True) == generic


def refused(text, message):
    with pytest.raises(CompileError, match=re.escape(message)) as caught:
        parse_module(text)
    assert caught.value.location is not None


def mlir_opt(texts, *flags):
    """What mlir-opt prints for each text, from one process."""
    command = [require("mlir-opt-22"), "--split-input-file", *flags]
    done = subprocess.run(command, input="\n// -----\n".join(texts), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [part.strip() for part in done.stdout.split("// -----\n")]


def agrees_with_mlir(texts):
    """Our custom form is MLIR's to the character, and each reads the other's generic form."""
    modules = list(map(parse_module, texts))
    expected = mlir_opt(texts)
    assert [print_module(module).strip() for module in modules] == expected
    assert mlir_opt([print_module(module, generic=True) for module in modules]) == expected
    theirs = mlir_opt(texts, "--mlir-print-op-generic")
    assert [print_module(parse_module(text)).strip() for text in theirs] == expected
