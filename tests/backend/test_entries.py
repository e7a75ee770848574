"""Several entries of one module, which share functions, globals and one arena."""

import ctypes

import numpy as np
import pytest
from support import programs
from support.differential import assert_same, reference
from support.emulated import require_emulator
from support.tools import require

import insitu
from insitu import targets
from insitu.api import Program
from insitu.api.image import images_of
from insitu.backend import codegen, standalone
from insitu.dialects import func
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.runtime.memory import address_of, aligned_bytes
from insitu.syntax import parse_module

WEIGHTS = np.arange(100 * 100, dtype=np.float32).reshape(100, 100) % 3
TEXT = f"""
func.func private @layer(%x: tensor<?x100xf32>) -> tensor<?x100xf32> attributes {{no_inline}} {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<100x100xf32>
  %t = linalg.matmul ins(%x, %w : tensor<?x100xf32>, tensor<100x100xf32>) outs(%x : tensor<?x100xf32>) -> tensor<?x100xf32>
  %r = linalg.matmul ins(%t, %w : tensor<?x100xf32>, tensor<100x100xf32>) outs(%x : tensor<?x100xf32>) -> tensor<?x100xf32>
  return %r : tensor<?x100xf32>
}}
func.func @prefill(%x: tensor<?x100xf32>) -> tensor<?x100xf32> {{
  %h = call @layer(%x) : (tensor<?x100xf32>) -> tensor<?x100xf32>
  %r = arith.addf %h, %x : tensor<?x100xf32>
  return %r : tensor<?x100xf32>
}}
func.func @rescale(%s: f32, %x: tensor<?x100xf32>) -> tensor<?x100xf32> {{
  %r = call @prefill(%x) : (tensor<?x100xf32>) -> tensor<?x100xf32>
  return %r : tensor<?x100xf32>
}}
func.func @decode(%x: tensor<2x100xf32>) -> tensor<2x100xf32> {{
  %d = tensor.cast %x : tensor<2x100xf32> to tensor<?x100xf32>
  %h = call @layer(%d) : (tensor<?x100xf32>) -> tensor<?x100xf32>
  %s = tensor.cast %h : tensor<?x100xf32> to tensor<2x100xf32>
  %r = arith.subf %x, %s : tensor<2x100xf32>
  return %r : tensor<2x100xf32>
}}"""
DONATIONS = {"prefill": (), "rescale": (), "decode": (0,)}


def lowered(module, donations, target="host", **settings):
    options = Options(targets.named(target), tuple(donations), donations, **settings)
    return stages.lower(module, options), options


def programs_of(module, donations, **settings):
    program, options = lowered(module, donations, **settings)
    return list(Program(images_of(program, options), options).entries.values())


def rows(count):
    return np.random.default_rng(count).integers(-2, 3, (count, 100)).astype(np.float32)


@pytest.mark.parametrize("target", ["host", "neon"])
def test_each_entry_has_its_own_signature_sizes_and_donations(target):
    if target != "host":
        require_emulator(target)
    prefill, rescale, decode = programs_of(parse_module(TEXT), DONATIONS, target=target, check=True)
    for count in (1, 9):
        x = rows(count)
        assert_same(prefill(x), reference(TEXT, [x], "prefill"))
        assert_same(rescale(1.0, x), reference(TEXT, [np.float32(1), x], "rescale"))
    (result,) = decode(x := rows(2))
    assert result is x
    assert_same([result], reference(TEXT, [rows(2)], "decode"))


def test_a_callee_that_entries_share_needs_no_heap():
    programs = programs_of(parse_module(TEXT), DONATIONS, heap=False, check=True)
    assert [program.arena_bytes is None for program in programs] == [True, True, False]
    assert_same(programs[1](1.0, rows(9)), reference(TEXT, [np.float32(1), rows(9)], "rescale"))


def test_weights_and_functions_are_there_once():
    alone, together = (
        codegen.generate(lowered(parse_module(TEXT), donations)[0])
        for donations in ({"prefill": ()}, DONATIONS)
    )
    assert len(together.entry_points) == 3
    assert together.data.keys() == alone.data.keys() != set()
    assert sum(symbol.startswith("func.layer") for symbol in together.routines) == 1


def test_c_calls_them_with_one_arena(tmp_path):
    require("cc")
    program, _ = lowered(parse_module(TEXT), DONATIONS)
    standalone.write_all(standalone.build(program, str(tmp_path / "net.so"), "net", "shared"))
    header, library = (tmp_path / "net.h").read_text(), ctypes.CDLL(str(tmp_path / "net.so"))
    assert all(f"int32_t net_{name}(" in header for name in DONATIONS)
    fixed = program.entries[2].arena_bytes
    assert f"#define NET_ARENA_BYTES {fixed} " in header
    count, x, y, out = ctypes.c_int64(9), rows(9), rows(2), np.empty((9, 100), np.float32)
    arena = aligned_bytes(max(fixed, library.net_prefill_arena_bytes(count)))
    at_x, at_y, at_out, at_arena = (ctypes.c_void_p(address_of(a)) for a in (x, y, out, arena))
    assert library.net_prefill(at_x, count, at_out, at_arena) == 0
    assert library.net_decode(at_y, at_y, at_arena) == 0
    assert_same([out], reference(TEXT, [x], "prefill"))
    assert_same([y], reference(TEXT, [rows(2)], "decode"))


def test_entries_get_names_that_c_allows():
    text = 'func.func @__call__() { return }\nfunc.func @"net::step"() { return }'
    program, _ = lowered(parse_module(text), {"__call__": (), "net::step": ()})
    code = standalone.build(program, "-", "m", "llvm")["-"]
    assert b"@m_call(" in code and b"@m_net_step(" in code


def test_names_that_clash_in_c_are_refused():
    text = "func.func @a.b() { return }\nfunc.func @a_b() { return }"
    program, _ = lowered(parse_module(text), {"a.b": (), "a_b": ()})
    with pytest.raises(insitu.InputError, match="would clash in C"):
        standalone.build(program, "-", "net", "llvm")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_and_an_entry_that_shares_its_callees(seed):
    """The second entry is the first with one more argument in front, so their dims differ."""
    text, inputs = programs.generate(seed)
    module = parse_module(text)
    main = next(f for f in func.functions(module) if f.props["sym_name"] == "main")
    types, results = (
        ", ".join(map(str, ts))
        for ts in (func.signature(main).inputs, func.signature(main).results)
    )
    names = [f"%a{i}" for i in range(len(inputs))]
    typed = [f"{name}: {type}" for name, type in zip(names, func.signature(main).inputs)]
    returned = [f"%r{i}" for i in range(len(func.signature(main).results))]
    text += f"""
    func.func @other({", ".join(["%first: tensor<?xf32>", *typed])}) -> ({results}) {{
      {", ".join(returned)} = call @main({", ".join(names)}) : ({types}) -> ({results})
      return {", ".join(returned)} : {results}
    }}"""
    first, second = programs_of(parse_module(text), {"main": (), "other": ()}, check=True)
    expected = reference(text, inputs)
    assert_same(first(*inputs), expected, text)
    assert_same(second(np.zeros(0, np.float32), *inputs), expected, text)
