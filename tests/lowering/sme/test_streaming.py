"""Streaming mode and ZA at the boundaries of functions."""

import re

import numpy as np
import pytest
from support.emulated import compile_for, expand, matmul_text
from support.tile_cases import T

import insitu
from insitu import ExecutionError

# The callee is a leaf that overwrites all of ZA, while its caller still needs a tile.
CALLS = expand(f"""func.func private @clobber(%m: memref<64x64xf32>) attributes {{no_inline}} {{
  %c0 = arith.constant 0 : index
  %t = vector.load %m[%c0, %c0] : memref<64x64xf32>, <[8]x[8]>
  %u = vector.transpose %t, [1, 0] : <[8]x[8]> to <[8]x[8]>
  vector.store %u, %m[%c0, %c0] : memref<64x64xf32>, <[8]x[8]>
  return
}}
func.func @main(%kept: memref<64x64xf32>, %other: memref<64x64xf32>) {{
  %c0 = arith.constant 0 : index
  %t = vector.load %kept[%c0, %c0] : memref<64x64xf32>, {T}
  func.call @clobber(%other) : (memref<64x64xf32>) -> ()
  vector.print str "outside streaming mode"
  %u = vector.transpose %t, [1, 0] : {T} to {T}
  vector.store %u, %kept[%c0, %c0] : memref<64x64xf32>, {T}
  return
}}""")


@pytest.mark.parametrize("bits", [128, 1024])
def test_a_pending_lazy_save_is_committed_and_restored(bits, capsys):
    got = np.arange(2 * 64 * 64, dtype="f4").reshape(2, 64, 64)
    want = got.copy()
    for matrix, side in zip(want, (bits // 32, bits // 16)):
        matrix[:side, :side] = matrix[:side, :side].T.copy()
    compile_for("sme", CALLS).emulated(bits)(*got)
    np.testing.assert_array_equal(got, want)
    assert capsys.readouterr().out == "outside streaming mode"


@pytest.mark.parametrize(
    "text", [CALLS, matmul_text((None,) * 3, "bf16", "f32")], ids=["calls", "matmul"]
)
def test_scalable_registers_are_used_only_in_streaming_functions(text):
    """QEMU cannot leave out SVE, as Apple's processors do, so this reads the code."""
    program = insitu.compile(text, target="sme")
    streaming = set(re.findall(r"define .*@([\w.]+)\(.*pstate_sm_enabled", program.llvm_ir))
    bodies = re.findall(r"(?ms)^([\w.]+):\n(.*?)^\.Lfunc_end", program.assembly)
    scalable = r"\b[zp]\d+\b|\t(cnt[bhwd]|inc[bhwd]|dec[bhwd]|rdvl|add[vp]l)\t"
    users = {name for name, body in bodies if re.search(scalable, body)}
    assert users and users <= streaming


INDIRECT = expand(f"""func.func private @flip(%m: memref<64x64xf32>, %is_allowed: i1) {{
  %c0 = arith.constant 0 : index
  %t = vector.load %m[%c0, %c0] : memref<64x64xf32>, {T}
  cf.br ^check
^check:
  cf.assert %is_allowed, "not allowed"
  %u = vector.transpose %t, [1, 0] : {T} to {T}
  vector.store %u, %m[%c0, %c0] : memref<64x64xf32>, {T}
  return
}}
func.func private @rest(%m: memref<64x64xf32>, %is_allowed: i1) {{ return }}
func.func @main(%m: memref<64x64xf32>, %flips: i1, %is_allowed: i1) {{
  %flip = func.constant @flip : (memref<64x64xf32>, i1) -> ()
  %rest = func.constant @rest : (memref<64x64xf32>, i1) -> ()
  %f = arith.select %flips, %flip, %rest : (memref<64x64xf32>, i1) -> ()
  func.call_indirect %f(%m, %is_allowed) : (memref<64x64xf32>, i1) -> ()
  return
}}""")


def test_a_call_through_an_address_leaves_streaming_mode_even_when_it_fails():
    program, matrix = compile_for("sme", INDIRECT).emulated(2048), np.tri(64, dtype="f4")
    with pytest.raises(ExecutionError, match="not allowed"):
        program(matrix, True, False)
    program(matrix, True, True)
    np.testing.assert_array_equal(matrix, np.tri(64).T)
