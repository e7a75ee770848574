"""Accesses out of bounds: errors at compile time where that is certain, and else at run time."""

import itertools

import numpy as np
import pytest
from support.tools import require

import insitu
from insitu import interpret
from insitu.simplify.guards import check_indices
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
    "loop": f"scf.for %k = %i to %j step %c2 {{ memref.store %x, %m[%c1, %k] : {B} }}",
    "falling loop": f"affine.for %k = 0 to %j {{ affine.store %x, %m[1, symbol(%i) - %k] : {B} }}",
    "least bound": f"affine.for %k = 0 to min affine_map<()[s] -> (s, 4)>()[%j] {{ affine.store %x, %m[symbol(%i), %k * 2] : {B} }}",
    "fixed in a loop": f"scf.for %k = %c0 to %j step %c1 {{ memref.store %x, %m[%i, %c0] : {B} }}",
    "uneven in a loop": f"scf.for %k = %c0 to %j step %c1 {{ %l = arith.muli %k, %k : index memref.store %x, %m[%i, %l] : {B} }}",
    "under a condition": f"scf.for %k = %c0 to %j step %c1 {{ %in = arith.cmpi ult, %k, %c4 : index scf.if %in {{ memref.store %x, %m[%i, %k] : {B} }} }}",
    "parallel": f"scf.parallel (%k, %l) = (%c0, %c1) to (%i, %j) step (%c1, %c3) {{ memref.store %x, %m[%k, %l] : {B} }}",
    "vectors in a loop": f"scf.for %k = %c0 to %j step %c4 {{ vector.store %v, %m[%i, %k] : {B}, {V} }}",
    "masked in a loop": f"scf.for %k = %c0 to %j step %c1 {{ vector.transfer_write %v, %m[%i, %k], %odd {{in_bounds = [true]}} : {V}, {B} }}",
    "a fixed place under a condition": f"%in = arith.cmpi sgt, %j, %c4 : index scf.if %in {{ memref.store %x, %m[%c3, %c0] : {B} }}",
    "tensor.gather": f"%k = tensor.from_elements %i, %j : tensor<1x2xindex> %g = tensor.gather %t[%k] gather_dims([0, 1]) : ({T}, tensor<1x2xindex>) -> tensor<1xf32> %r = tensor.extract %g[%c0] : tensor<1xf32>",
    "reinterpreted": f"%u = memref.reinterpret_cast %m to offset: [%j], sizes: [4], strides: [%i] : {B} to memref<4xf32, strided<[?], offset: ?>> affine.for %k = 0 to 4 {{ affine.store %x, %u[%k] : memref<4xf32, strided<[?], offset: ?>> }}",
}


def arguments(i, j):
    table = np.arange(18, dtype=np.float32).reshape(3, 6)
    return [table, table.copy(), np.array(i), np.array(j)]


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("name", ACCESSES)
def test_a_run_refuses_just_what_the_interpreter_does(name, check):
    text = function(ACCESSES[name])
    program, module, outcomes = insitu.compile(text, check=check), parse_module(text), set()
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


def can_fail(text, **options):
    failures = insitu.compile(text, **options)._generated.failures
    return any("out of bounds" in failure.message for failure in failures)


@pytest.mark.parametrize("name", ["store", "in a body", "loop", "gather"])
def test_trusted_indices_are_not_checked(name):
    text = function(ACCESSES[name])
    assert can_fail(text) and not can_fail(text, trust_indices=True)


@pytest.mark.parametrize(
    ("body", "value"),
    [
        (summed(f"vector.load %m[%i, %j] : {B}, {V}"), 14 + 15 + 16 + 17),
        ("%k = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]> : vector<3x3xf32> %r = vector.extract %k[%i, %j] : f32 from vector<3x3xf32>", 9),
        (f"%tag = memref.alloca() : memref<1xi32> %u = memref.alloc() : memref<4xf32> memref.dma_start %m[%i, %j], %u[%c0], %c4, %tag[%c0] : {B}, memref<4xf32>, memref<1xi32> memref.dma_wait %tag[%c0], %c4 : memref<1xi32> %r = memref.load %u[%c3] : memref<4xf32> memref.dealloc %u : memref<4xf32>", 17),
    ],
)  # fmt: skip
def test_the_last_place_is_taken_and_the_next_is_not(body, value):
    program = insitu.compile(function(body))
    assert program(*arguments(2, 2)) == [value]
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(*arguments(2, 3))


PICKED = "%in = arith.cmpi eq, %j, %c0 : index %r = arith.select %in, %x, %e : f32"
FIRST = f"%s = arith.select %odd, %w, %v : {MASK}, {V} %r = vector.extract %s[1] : f32 from {V}"
PAIR = "memref<2xf32, strided<[1], offset: ?>>"
CALLEES = "".join(
    f"""func.func private @{name}(%m: {type}, %k: index) -> f32 {{
      %u = memref.reinterpret_cast %m to offset: [%k], sizes: [2], strides: [1] : {type} to {PAIR}
      %r = affine.load %u[1] : {PAIR} return %r : f32 }}"""
    for name, type in [("ranked", B), ("unranked", "memref<*xf32>")]
)
# Each body, a place (%i, %j) at which it runs, and those at which it fails.
FROM_DATA = {
    "pad": (f"%u = tensor.pad %t low[0, %i] high[0, %j] {{ ^bb0(%k: index, %l: index): tensor.yield %x : f32 }} : {T} to tensor<3x8xf32> %r = tensor.extract %u[%c0, %c0] : tensor<3x8xf32>", (1, 1), [(7, 0), (-1, 3)]),
    "view": ("%b = memref.alloca() : memref<32xi8> %u = memref.view %b[%j][] : memref<32xi8> to memref<2xf32> memref.store %x, %u[%c0] : memref<2xf32> %r = memref.load %u[%c0] : memref<2xf32>", (0, 24), [(0, 28), (0, -4)]),
    "reshape": (f"%s = tensor.from_elements %i, %j : tensor<2xindex> %u = tensor.reshape %t(%s) : ({T}, tensor<2xindex>) -> tensor<2x9xf32> %r = tensor.extract %u[%c0, %c0] : tensor<2x9xf32>", (2, 9), [(9, 2)]),
    "selected gather": (f"%k = vector.broadcast %j : index to vector<4xindex> %w = vector.gather %m[%c0, %c0] [%k], %odd, %v : {B}, vector<4xindex>, {MASK}, {V} into {V} {FIRST}", (0, 17), [(0, 18)]),
    "selected masked load": (f"%k = vector.create_mask %j : {MASK} %w = vector.maskedload %m[%c2, %c4], %k, %v : {B}, {MASK}, {V} into {V} {FIRST}", (0, 2), [(0, 3)]),
    "selected lane": (f"%e = vector.extract %v[%i] : f32 from {V} {PICKED}", (3, 1), [(4, 1)]),
    "selected fixed load": (f"%e = memref.load %m[%c3, %c0] : {B} {PICKED}", (0, 0), [(0, 1)]),
    "padding by select": (f"%g = tensor.generate {{ ^bb0(%k: index): %e = tensor.extract %t[%c0, %k] : {T} %n = arith.negf %e : f32 %in = arith.cmpi ult, %k, %j : index %s = arith.select %in, %n, %x : f32 tensor.yield %s : f32 }} : tensor<8xf32> %r = tensor.extract %g[%i] : tensor<8xf32>", (6, 6), [(6, 7)]),
    "start of a vector": (summed(f"vector.load %m[%i, %j] : {B}, {V}"), (0, 5), [(0, 6), (-1, 6), (1 << 62, 0)]),
    "end of a fixed vector": (f"%in = arith.cmpi eq, %j, %c1 : index scf.if %in {{ %w = vector.load %m[%c2, %c4] : {B}, {V} vector.store %w, %m[%c0, %c0] : {B}, {V} }}", (0, 0), [(0, 1)]),
    "callee's argument": (f"%r = call @ranked(%m, %j) : ({B}, index) -> f32", (0, 16), [(0, 17), (0, -1)]),
    "unranked argument": (f"%u = memref.cast %m : {B} to memref<*xf32> %r = call @unranked(%u, %j) : (memref<*xf32>, index) -> f32", (0, 16), [(0, 17), (0, -1)]),
    "selected buffer": (f"%b = memref.alloca() : {B} %in = arith.cmpi eq, %i, %c0 : index %s = arith.select %in, %m, %b : {B} %u = memref.reinterpret_cast %s to offset: [%j], sizes: [2], strides: [1] : {B} to {PAIR} %r = affine.load %u[1] : {PAIR}", (0, 16), [(0, 17)]),
}  # fmt: skip


@pytest.mark.parametrize("name", FROM_DATA)
def test_data_cannot_lead_out_of_a_buffer(name):
    body, inside, outside = FROM_DATA[name]
    program = insitu.compile(function(body) + CALLEES)
    program(*arguments(*inside))
    for place in outside:
        with pytest.raises(insitu.ExecutionError, match=r"out of bounds|padding|new shape"):
            program(*arguments(*place))


def test_the_check_option_refuses_a_discarded_read_too():
    program = insitu.compile(function(FROM_DATA["selected fixed load"][0]), check=True)
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(*arguments(0, 0))


def test_a_counter_whose_last_step_overflows_ends_its_loop():
    most = (1 << 63) - 1
    add = f"%l = arith.subi %k, %from : index %e = memref.load %m[%c0, %l] : {B} %b = arith.addf %a, %e : f32 %n = arith.addf %b, %x : f32 scf.yield %n : f32"
    for start, rest, place in [("%c1", "%c6 step %j", (0, most)), ("%i", "%j step %c4", (most - 2, most))]:  # fmt: skip
        body = f"%r = scf.for %k = %from to {rest} iter_args(%a = %x) -> f32 {{ {add} }}"
        assert insitu.compile(function(body.replace("%from", start)))(*arguments(*place)) == [4]


def test_a_stablehlo_slice_names_its_argument_as_the_caller_does():
    program = insitu.compile("""func.func @main(%t: tensor<8xf32>, %a: tensor<1xi64>, %b: tensor<1xi64>) -> tensor<?xf32> {
      %r = stablehlo.real_dynamic_slice %t, %a, %b, %a : (tensor<8xf32>, tensor<1xi64>, tensor<1xi64>, tensor<1xi64>) -> tensor<?xf32>
      return %r : tensor<?xf32> }""")
    with pytest.raises(insitu.ExecutionError, match=r"out of bounds .* argument 0 of @main"):
        program(np.ones(8, np.float32), np.array([1]), np.array([10]))


def test_an_index_that_wraps_around_is_not_taken_for_a_small_one():
    clamped = "%a = arith.maxsi %j, %c0 : index %b = arith.muli %a, %c4 : index %k = arith.minsi %b, %c5 : index"
    stepped = f"scf.for %k = %c0 to %j step %c1 {{ %l = arith.muli %k, %c4 : index memref.store %x, %m[%c0, %l] : {B} }}"
    for body, j in [(f"{clamped} {STORE}", 1 << 61), (stepped, (1 << 62) + 1)]:
        with pytest.raises(insitu.ExecutionError, match="out of bounds"):
            insitu.compile(function(body))(*arguments(0, j))


def test_a_read_does_not_leave_a_loop_ahead_of_its_check():
    read = f"%e = tensor.extract %t[%i, %c0] : {T} memref.store %e, %m[%k, %l] : {B}"
    body = f"scf.for %k = %c0 to %c3 step %c1 {{ scf.for %l = %c0 to %c6 step %c1 {{ {read} }} }}"
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        insitu.compile(function(body))(*arguments(1 << 40, 0))


def lookup(index, table="tensor<256xf32>", place="%k", ids="i32"):
    return f"""func.func @main(%table: {table}, %ids: tensor<?x{ids}>, %to: tensor<?x40xf32>) -> tensor<?x40xf32> {{
      %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}} ins(%ids : tensor<?x{ids}>) outs(%to : tensor<?x40xf32>) {{
      ^bb0(%id: {ids}, %old: f32):
        %j = linalg.index 1 : index {index}
        %found = tensor.extract %table[{place}] : {table}
        linalg.yield %found : f32
      }} -> tensor<?x40xf32>
      return %r : tensor<?x40xf32>
    }}"""


CAST = "%k = arith.index_cast %id : i32 to index"
LOOKUPS = {
    "rows": (lookup(CAST, "tensor<?x40xf32>", "%k, %j"), (90, 40), 89, lambda t, k, j: t[k, j]),
    "columns": (lookup(CAST, "tensor<40x?xf32>", "%j, %k"), (40, 90), 89, lambda t, k, j: t[j, k]),
    "windows": (lookup(f"{CAST} %l = arith.addi %k, %j : index", place="%l"), (256,), 216, lambda t, k, j: t[k + j]),
    "elements": (lookup(f"{CAST} %l = arith.muli %k, %j : index", place="%l"), (256,), 6, lambda t, k, j: t[k * j]),
}  # fmt: skip


@pytest.mark.parametrize("target", ["host", "sve", "rvv"])
@pytest.mark.parametrize("name", LOOKUPS)
def test_lookups_are_checked_and_stay_in_vectors(name, target):
    text, shape, last, expected = LOOKUPS[name]
    if target != "host":
        require({"sve": "qemu-aarch64", "rvv": "qemu-riscv64"}[target])
    program, trusting = (
        insitu.compile(text, target=target, trust_indices=t) for t in (False, True)
    )
    assert ("gather" in program.llvm_ir) == ("gather" in trusting.llvm_ir)
    assert "x float>" in program.llvm_ir
    table = np.random.default_rng(0).random(shape, np.float32)
    ids, to = np.array([0, last, 3, 1, 2], np.int32), np.zeros((5, 40), np.float32)
    np.testing.assert_array_equal(
        program(table, ids, to)[0], expected(table, ids[:, None], np.arange(40))
    )
    for stray in (-1, last + 1, 1 << 30):
        ids[4] = stray
        with pytest.raises(insitu.ExecutionError, match=r":5:\d+: error: .* out of bounds"):
            program(table, ids, to)


@pytest.mark.parametrize(
    ("index", "ids"),
    [
        ("%k = arith.index_castui %id : i8 to index", "i8"),
        ("%c = arith.constant 255 : i32 %a = arith.andi %id, %c : i32 %k = arith.index_cast %a : i32 to index", "i32"),
        ("%c = arith.constant 255 : i64 %z = arith.constant 0 : i64 %a = arith.maxsi %id, %z : i64 %b = arith.minsi %a, %c : i64 %k = arith.index_cast %b : i64 to index", "i64"),
    ],
)  # fmt: skip
def test_an_index_that_is_proved_to_be_in_range_has_no_check(index, ids):
    module = parse_module(lookup(index, ids=ids))
    check_indices(module.walk())
    assert not {"cf.assert", "insitu.in_bounds"} & {op.name for op in module.walk()}


def test_a_window_that_dynamic_sizes_push_below_zero_is_refused():
    program = insitu.compile("""func.func @main(%a: tensor<8xf32>, %to: tensor<?xf32>) -> tensor<?xf32> {
      %r = linalg.generic {indexing_maps = [affine_map<(i) -> (7 - i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%a : tensor<8xf32>) outs(%to : tensor<?xf32>) {
      ^bb0(%x: f32, %old: f32): linalg.yield %x : f32 } -> tensor<?xf32>
      return %r : tensor<?xf32> }""")
    a = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(program(a, a)[0], a[::-1])
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(a, np.zeros(9, np.float32))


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
