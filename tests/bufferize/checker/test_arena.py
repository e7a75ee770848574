import pytest

from insitu.bufferize.checker import check_arena
from insitu.errors import CompileError
from insitu.syntax import parse_module

M, BYTES = "memref<4xi32>", "memref<?xi8>"
CONSTANTS = " ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 8, 16, 32, 64))


def view(name, offset):
    return f"{name} = memref.view %arena[%c{offset}][] : {BYTES} to {M}\n"


def use(name):
    return f"memref.copy {name}, {name} : {M} to {M}\n"


def call(offset, size):
    return f"""%frame = memref.view %arena[%c{offset}][%c{size}] : {BYTES} to {BYTES}
      func.call @callee(%frame) : ({BYTES}) -> ()\n"""


def check(body, end="return", results=""):
    text = f"""
      func.func private @callee(%arena: {BYTES} {{insitu.arena}}) {{
        {CONSTANTS} {view("%a", 0)} {use("%a")} return
      }}
      func.func @main(%c: i1, %n: index, %arena: {BYTES} {{insitu.arena}}) -> ({results}) {{
        {CONSTANTS} {body} {end}
      }}"""
    check_arena(parse_module(text), 64)


A = view("%a", 0) + use("%a")
LOOP = "scf.for %i = %c0 to %n step %c1"


@pytest.mark.parametrize(
    "body",
    [
        A + view("%b", 0) + use("%b"),
        A + view("%b", 16) + use("%b") + use("%a"),
        view("%b", 0) + A + use("%b"),
        f"scf.if %c {{ {A} }} else {{ {A} }}",
        f"{LOOP} {{ {A} {view('%b', 0)} {use('%b')} }}",
        A + call(16, 16) + use("%a"),
    ],
)
def test_a_sound_plan(body):
    check(body)


@pytest.mark.parametrize(
    "body",
    [
        A + view("%b", 8) + use("%b") + use("%a"),
        f"{A} {LOOP} {{ {use('%a')} {view('%b', 0)} {use('%b')} }}",
        f"{A} scf.if %c {{ {view('%b', 0)} {use('%b')} }} {use('%a')}",
        A + call(0, 16) + use("%a"),
        f"""{A} {view("%d", 16)} %s = arith.select %c, %a, %d : {M}
        {view("%b", 0)} {use("%b")} {use("%s")}""",
        f"""{A} %r = {LOOP} iter_args(%p = %a) -> {M} {{
          {view("%b", 16)} memref.copy %p, %b : {M} to {M} scf.yield %b : {M} }}""",
    ],
)
def test_temporaries_that_share_bytes_while_they_live(body):
    with pytest.raises(CompileError, match="went to another"):
        check(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (view("%a", 64), "bytes 64 to 80 of an arena of 64"),
        (view("%a", 2), "not at a multiple of 4"),
        (call(2, 16), "not at a multiple of 4"),
        (call(0, 8), "8 bytes, but it uses 16"),
    ],
)
def test_bounds_and_alignment(body, message):
    with pytest.raises(CompileError, match=message):
        check(body)


def test_a_temporary_stays_in_its_frame():
    with pytest.raises(CompileError, match="leave its frame"):
        check(A, f"return %a : {M}", M)
