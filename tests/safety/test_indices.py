"""Accesses out of bounds: errors at compile time where that is certain, and else under `check`."""

import itertools

import numpy as np
import pytest

import insitu
from insitu import interpret
from insitu.syntax import parse_module

B, T, V, MASK = "memref<3x6xf32>", "tensor<3x6xf32>", "vector<4xf32>", "vector<4xi1>"


def function(body):
    """The access is on line 2 and later. What is in `%r` is returned."""
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in range(8))
    return f"""func.func @main(%m: {B}, %t: {T}, %i: index, %j: index) -> f32 {{ {constants} %x = arith.constant 2.0 : f32 %v = arith.constant dense<2.0> : {V} %odd = arith.constant dense<[false, true, true, false]> : {MASK}
      {body}
      return {"%r" if "%r =" in body else "%x"} : f32
    }}"""


def summed(read):
    return f"%w = {read} %r = vector.reduction <add>, %w : {V} into f32"


SQUARE = "%s = arith.constant dense<1.0> : vector<2x2xf32>"
ACCESSES = {
    "extract": f"%r = tensor.extract %t[%i, %j] : {T}",
    "insert": f"%u = tensor.insert %x into %t[%i, %j] : {T} %r = tensor.extract %u[%c0, %c0] : {T}",
    "store": f"memref.store %x, %m[%i, %j] : {B}",
    "affine": f"%r = affine.load %m[symbol(%i) floordiv 2, 5 - symbol(%j)] : {B}",
    "slice": f"%u = tensor.extract_slice %t[%i, %j] [1, 2] [1, 2] : {T} to tensor<2xf32> %r = tensor.extract %u[%c1] : tensor<2xf32>",
    "stride": f"%u = memref.subview %m[0, %i] [1, 3] [1, %j] : {B} to memref<3xf32, strided<[?], offset: ?>> %r = memref.load %u[%c2] : memref<3xf32, strided<[?], offset: ?>>",
    "in a body": f"%g = tensor.generate {{ ^bb0(%k: index): %l = arith.addi %k, %j : index %e = tensor.extract %t[%i, %l] : {T} tensor.yield %e : f32 }} : tensor<3xf32> %r = tensor.extract %g[%c1] : tensor<3xf32>",
    "transfer": f"vector.transfer_write %v, %m[%i, %j] {{in_bounds = [true]}} : {V}, {B}",
    "clipped": summed(f"vector.transfer_read %t[%i, %j], %x : {T}, {V}"),
    "masked": f"vector.transfer_write %v, %m[%i, %j], %odd : {V}, {B}",
    "counted": f"%k = vector.create_mask %i : {MASK} vector.mask %k {{ vector.transfer_write %v, %m[%c1, %j] {{in_bounds = [true]}} : {V}, {B} }} : {MASK}",
    "two masked axes": f"{SQUARE} %k = arith.constant dense<[[false, true], [false, false]]> : vector<2x2xi1> vector.transfer_write %s, %m[%i, %j], %k {{in_bounds = [true, true]}} : vector<2x2xf32>, {B}",
    "across rows": f"vector.store %v, %m[%i, %j] : {B}, {V}",
    "masked store": f"vector.maskedstore %m[%i, %j], %odd, %v : {B}, {MASK}, {V}",
    "packed": f"vector.compressstore %m[%i, %j], %odd, %v : {B}, {MASK}, {V}",
    "gather": "%k = arith.constant dense<[99, -1, 3, 99]> : vector<4xi32> "
    + summed(f"vector.gather %m[%i, %j] [%k], %odd, %v : {B}, vector<4xi32>, {MASK}, {V} into {V}"),
}


def arguments(i, j):
    table = np.arange(18, dtype=np.float32).reshape(3, 6)
    return [table, table.copy(), np.array(i), np.array(j)]


@pytest.mark.parametrize("name", ACCESSES)
def test_check_refuses_just_what_the_interpreter_does(name):
    text = function(ACCESSES[name])
    program, module, outcomes = insitu.compile(text, check=True), parse_module(text), set()
    for place in itertools.product([-1, 0, 2, 3, 6], range(-2, 8)):
        ours, theirs = arguments(*place), arguments(*place)
        try:
            expected = interpret.run(module, "main", theirs)
        except insitu.ExecutionError:
            with pytest.raises(insitu.ExecutionError, match=r":2:\d+: error: .* out of bounds"):
                program(*ours)
            outcomes.add("refused")
        else:
            assert program(*ours) == expected, place
            np.testing.assert_array_equal(ours[0], theirs[0])
            outcomes.add("ran")
    assert outcomes == {"refused", "ran"}


def test_the_default_build_checks_no_index():
    assert "icmp ult" not in insitu.compile(function(ACCESSES["store"])).llvm_ir
    assert "icmp ult" in insitu.compile(function(ACCESSES["store"]), check=True).llvm_ir


def loop(bounds, body):
    return f"scf.for %k = {bounds} {{ {body} }}"


STORE, PAST = f"memref.store %x, %m[%c0, %k] : {B}", f"memref.store %x, %m[%c3, %c0] : {B}"
CERTAIN = {
    f"%r = tensor.extract %t[%c1, %c6] : {T}": "index 6 in dimension 1 of argument 1",
    PAST: "index 3 in dimension 0",
    f"%u = tensor.extract_slice %t[0, %c5] [1, 2] [1, 1] : {T} to tensor<2xf32> %r = tensor.extract %u[%i] : tensor<2xf32>": "index 6",
    loop("%c0 to %c7 step %c2", STORE): "index 6",
    f"affine.for %k = 0 to 6 {{ affine.store %x, %m[0, %k - 1] : {B} }}": "index -1",
    f"scf.forall (%k) in (7) {{ {STORE} }}": "index 6",
    f"vector.transfer_write %v, %m[%c0, %c3] {{in_bounds = [true]}} : {V}, {B}": "index 6",
}  # fmt: skip
HARMLESS = [
    loop("%c0 to %c7 step %c4", STORE),
    loop("%c0 to %i step %c1", PAST),
    loop("%c7 to %c7 step %c1", PAST),
    loop("%c0 to %c7 step %c1", f"%in = arith.cmpi ult, %k, %c6 : index scf.if %in {{ {STORE} }}"),
    f"%unused = tensor.extract %t[%c3, %c0] : {T} %also = arith.negf %unused : f32",
    f"%e = tensor.extract %t[%c3, %c0] : {T} %in = arith.cmpi ult, %c3, %c3 : index %r = arith.select %in, %e, %x : f32",
    f"vector.transfer_write %v, %m[%c0, %c3] : {V}, {B}",
]


@pytest.mark.parametrize("body", CERTAIN)
def test_an_access_that_is_sure_to_be_out_of_bounds_does_not_compile(body):
    with pytest.raises(insitu.CompileError, match=rf":2:\d+: error: .* reaches {CERTAIN[body]}"):
        insitu.compile(function(body))


@pytest.mark.parametrize("body", HARMLESS)
def test_dead_and_guarded_accesses_compile(body):
    assert insitu.compile(function(body))(*arguments(0, 0)) == [2]


def test_a_callee_counts_only_if_it_is_sure_to_be_called():
    callee = f"""func.func private @put(%m: {B}, %x: f32, %k: index) {{
      %c0 = arith.constant 0 : index {STORE} return }}"""
    call = f"func.call @put(%m, %x, %c6) : ({B}, f32, index) -> ()"
    with pytest.raises(insitu.CompileError, match="reaches index 6"):
        insitu.compile(function(call) + callee)
    insitu.compile(function(loop("%c0 to %i step %c1", call)) + callee)
