import subprocess

import numpy as np
import pytest
from support import buffer_programs, tools

from insitu import interpret
from insitu.bufferize.deallocate import deallocate
from insitu.errors import CompileError
from insitu.ir import I1, verify
from insitu.syntax import parse_module, print_module

M = "memref<4xi32>"
PRELUDE = """
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c3 = arith.constant 3 : index
%seven = arith.constant 7 : i32
"""


def new(name):
    return f"{name} = memref.alloc() : {M}\nlinalg.fill ins(%seven : i32) outs({name} : {M})\n"


def use(name):
    return f"memref.copy {name}, %arg : {M} to {M}\n"


def freed(body, results="", others="", leaks=False):
    """The module after deallocation, which has run as before with either condition."""
    text = f"{others}\nfunc.func @main(%arg: {M}, %c: i1) -> ({results}) {{{PRELUDE}{body}}}"
    original, module = parse_module(text), parse_module(text)
    deallocate(module)
    verify(module)
    for condition in (False, True):
        before, after = np.arange(4, dtype=np.int32), np.arange(4, dtype=np.int32)
        expected = interpret.run(original, "main", [before, np.bool_(condition)])
        found = interpret.run(module, "main", [after, np.bool_(condition)], check_leaks=not leaks)
        np.testing.assert_equal([after, *found], [before, *expected])
    return module


def count(module, name):
    return sum(op.name == name for op in module.walk())


def has_flags(module):
    return any(result.type is I1 for op in module.walk() for result in op.results)


def test_a_buffer_is_freed_right_after_the_last_use_of_its_views():
    view = f"%v = memref.cast %a : {M} to memref<?xi32>\n"
    last = "%x = memref.load %v[%c0] : memref<?xi32>\n"
    module = freed(new("%a") + view + last + new("%b") + use("%b") + "return")
    (load,) = (op for op in module.walk() if op.name == "memref.load")
    assert load.next.name == "memref.dealloc"


@pytest.mark.parametrize(
    "body",
    [
        # A new buffer on each trip.
        f"""{new("%a")} %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %a) -> {M} {{
          {new("%n")} {use("%p")} scf.yield %n : {M} }}""",
        # Two buffers that swap.
        f"""{new("%a")} {new("%b")}
        %r, %s = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %a, %q = %b) -> ({M}, {M}) {{
          scf.yield %q, %p : {M}, {M} }}""",
        # One arm replaces the buffer.
        f"""{new("%a")} %r = scf.if %c -> {M} {{ {new("%n")} scf.yield %n : {M} }}
        else {{ scf.yield %a : {M} }}""",
        f"{new('%a')} %r = arith.select %c, %a, %arg : {M}",
        f"""{new("%a")} {new("%b")} cf.cond_br %c, ^end(%a : {M}), ^end(%b : {M})
        ^end(%r: {M}):""",
    ],
)
def test_no_flag_where_ownership_is_fixed(body):
    assert not has_flags(freed(f"{body} {use('%r')} return"))


def test_a_flag_where_ownership_varies():
    module = freed(f"""
      %r = scf.if %c -> {M} {{ {new("%n")} scf.yield %n : {M} }} else {{ scf.yield %arg : {M} }}
      {use("%r")} return""")
    assert has_flags(module)
    assert not count(module, "memref.extract_aligned_pointer_as_index")


@pytest.mark.parametrize(
    ("returned", "copies"), [("%a, %b", 0), ("%a, %a", 1), ("%a, %arg", 1), ("%arg, %arg", 2)]
)
def test_a_public_function_returns_only_what_it_owns(returned, copies):
    module = freed(f"{new('%a')} {new('%b')} return {returned} : {M}, {M}", f"{M}, {M}")
    assert count(module, "memref.copy") == copies


def test_a_returned_view_of_an_argument_keeps_its_layout():
    part = "memref<2xi32, strided<[2], offset: 1>>"
    freed(f"%v = memref.subview %arg[1] [2] [2] : {M} to {part} return %v : {part}", part)


def test_a_private_function_returns_anything_without_a_copy():
    four = ", ".join([M] * 4)
    callee = f"""{buffer_programs.PRELUDE}
      func.func private @f(%x: {M}) -> ({four}) {{ {PRELUDE} {new("%n")}
        %g = memref.get_global @table : {M}
        return %x, %g, %n, %n : {four} }}"""
    call = f"%p, %q, %r, %s = func.call @f(%a) : ({M}) -> ({four})"
    module = freed(f"{new('%a')} {call} {use('%r')} {use('%s')} return %p : {M}", M, callee)
    assert count(module, "memref.alloc") == 2
    assert not has_flags(module)


def test_a_function_whose_address_is_taken_follows_the_public_rule():
    callee = f"func.func private @f(%x: {M}) -> {M} {{ return %x : {M} }}"
    calls = f"%f = func.constant @f : ({M}) -> {M} %r = func.call_indirect %f(%arg) : ({M}) -> {M}"
    assert count(freed(f"{calls} {use('%r')} return", others=callee), "memref.dealloc") == 1


def test_what_the_program_frees_is_left_alone():
    callee = f"func.func private @drop(%x: {M}) {{ memref.dealloc %x : {M} return }}"
    module = freed(
        f"""{new("%a")} {new("%b")} {new("%d")} memref.dealloc %a : {M}
        func.call @drop(%b) : ({M}) -> ()
        %e = memref.realloc %d : {M} to memref<8xi32>
        return""",
        others=callee,
    )
    assert count(module, "memref.dealloc") == 3


def test_a_buffer_stored_in_memory_is_not_freed():
    freed(
        f"""{new("%a")} %cell = memref.alloca() : memref<{M}>
        memref.store %a, %cell[] : memref<{M}>
        %b = memref.load %cell[] : memref<{M}> {use("%b")} return""",
        leaks=True,
    )


def test_a_temporary_of_a_parallel_loop_is_freed_inside_it():
    freed(f"scf.forall (%i) in (2) {{ {new('%a')} {use('%a')} }} return")


def test_a_shifted_pointer_is_never_compared():
    module = parse_module(f"""func.func @main(%c: i1, %at: index) -> ({M}, {M}) {{
      %bytes = memref.alloc() : memref<64xi8>
      %a = memref.view %bytes[%at][] : memref<64xi8> to {M}
      %b = memref.alloc() : {M}
      %r = arith.select %c, %a, %b : {M}
      memref.copy %a, %b : {M} to {M}
      return %r, %b : {M}, {M} }}""")
    with pytest.raises(CompileError, match="hides which heap buffer"):
        deallocate(module)


def small_programs(count):
    texts = map(buffer_programs.generate, range(10 * count))
    return [text for text in texts if len(text) < 20_000][:count]


def test_random_programs_compute_the_same_without_leaks():
    for text in small_programs(60):
        module = parse_module(text)
        inputs = (1, 77_777, -912_381)
        expected = [interpret.run(module, "main", buffer_programs.arguments(n)) for n in inputs]
        deallocate(module)
        verify(module)
        for bits, results in zip(inputs, expected):
            found = interpret.run(module, "main", buffer_programs.arguments(bits), check_leaks=True)
            np.testing.assert_equal(found, results)


def test_upstream_reads_the_output():
    tool, modules = tools.require("mlir-opt-22"), list(map(parse_module, small_programs(25)))
    for module in modules:
        deallocate(module)
    text = "\n// -----\n".join(map(print_module, modules))
    subprocess.run(
        [tool, "--split-input-file"], input=text, text=True, check=True, capture_output=True
    )


@pytest.mark.parametrize(
    ("box", "type"),
    [
        ("[0, 0] [%c1, %c1] [2, 1]", "memref<?x?xi32, strided<[4, 1]>>"),
        ("[%c0, 1] [2, %c1] [1, 1]", "memref<2x?xi32, strided<[2, 1], offset: ?>>"),
        ("[0, 1] [2, 1] [%c1, 1]", "memref<2x1xi32, strided<[?, 1], offset: 1>>"),
        ("[%c1, 0] [2, 2] [-1, 1]", "memref<2x2xi32, strided<[-2, 1], offset: ?>>"),
    ],
)
def test_the_copy_of_a_returned_view_has_its_layout(box, type):
    square = "memref<2x2xi32>"
    body = f"""%s = memref.expand_shape %arg [[0, 1]] output_shape [2, 2] : {M} into {square}
      %v = memref.subview %s{box} : {square} to {type}
      return %v : {type}"""
    assert count(freed(body, type), "memref.copy") == 1
