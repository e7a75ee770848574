import itertools

import numpy as np
import pytest
from support.single_ops import agrees_with_mlir, builder_in, function, refused, round_trips

from insitu import ir
from insitu.dialects import memref
from insitu.dialects.common.slices import Slice
from insitu.syntax import parse_type

M8, M48 = "memref<8xf32>", "memref<4x8xf32>"
GAPPED = "memref<4x8xf32, strided<[16, 1], offset: ?>>"
TAG = "memref<1xi32>"
DMA = "memref.dma_start %a[%i], %b[%i, %i], %i, %c[%i]"
ATOMIC = f"memref.generic_atomic_rmw %a[%i] : {M8} {{\n^bb0(%x: f32):\n"

VALID = [function(*case) for case in [
    ([], "memref.alloc(%i) {alignment = 64} : memref<?x3xf32>"),
    ([], "memref.alloca()[%i] : memref<3xf32, strided<[1], offset: ?>>"),
    ([M8], f"memref.realloc %a(%i) : {M8} to memref<?xf32>"),
    ([M8], f"memref.dealloc %a : {M8}"),
    ([], "memref.alloca_scope {\n}"),
    ([], "memref.alloca_scope -> f32 {\nmemref.alloca_scope.return %f : f32\n}"),
    ([M48], f"memref.load %a[%i, %i] {{nontemporal = true}} : {M48}"),
    ([M8], f"memref.store %f, %a[%i] {{alignment = 16}} : {M8}"),
    ([M48, GAPPED], f"memref.copy %a, %b : {M48} to {GAPPED}"),
    ([M8], f"memref.atomic_rmw maxnumf %f, %a[%i] : (f32, {M8}) -> f32"),
    ([M8], ATOMIC + "%y = arith.addf %x, %f : f32\nmemref.atomic_yield %y : f32\n}"),
    ([M8], f"memref.prefetch %a[%i], write, locality<2>, instr : {M8}"),
    ([M8, M48, TAG], f"{DMA} : {M8}, {M48}, {TAG}"),
    ([M8, M48, TAG], f"{DMA}, %i, %i : {M8}, {M48}, {TAG}"),
    ([TAG], f"memref.dma_wait %a[%i], %i : {TAG}"),
    ([M48], f"memref.cast %a : {M48} to memref<?x8xf32, strided<[?, 1], offset: ?>>"),
    ([M8], f"memref.memory_space_cast %a : {M8} to memref<8xf32, 3>"),
    ([M8], f"memref.reinterpret_cast %a to offset: [%i], sizes: [4, 8], strides: [16, 1] : {M8} to {GAPPED}"),
    (["memref<64xi8>"], "memref.view %a[%i][%i] : memref<64xi8> to memref<?x2xf32>"),
    ([M8], f"memref.assume_alignment %a, 32 : {M8}"),
    ([M8, M48], f"memref.distinct_objects %a, %b : {M8}, {M48}"),
    ([M48], f"memref.subview %a[2, 1] [1, 3] [1, 2] : {M48} to memref<3xf32, strided<[2], offset: 17>>"),
    ([M48], f"memref.subview %a[0, 0] [1, 1] [1, 1] : {M48} to memref<1xf32, strided<[1]>>"),
    ([M48], f"memref.subview %a[0, 0] [1, 1] [1, 1] : {M48} to memref<1xf32, strided<[8]>>"),
    ([M48], f"memref.collapse_shape %a [[0, 1]] : {M48} into memref<32xf32>"),
    ([GAPPED], f"memref.expand_shape %a [[0], [1, 2]] output_shape [4, 2, 4] : {GAPPED} into memref<4x2x4xf32, strided<[16, 4, 1], offset: ?>>"),
    ([M8, TAG], f"memref.reshape %a(%b) : ({M8}, {TAG}) -> memref<?xf32>"),
    ([M48], f"memref.transpose %a (r, c) -> (c, r) : {M48} to memref<8x4xf32, strided<[1, 8]>>"),
    ([GAPPED], f"memref.extract_strided_metadata %a : {GAPPED} -> memref<f32>, index, index, index, index, index"),
    (["memref<f32>"], "memref.extract_strided_metadata %a : memref<f32> -> memref<f32>, index"),
    ([M8], f"memref.extract_aligned_pointer_as_index %a : {M8} -> index"),
    ([M8], f"memref.dim %a, %i : {M8}"),
    ([M8], f"memref.rank %a : {M8}"),
]] + [
    'memref.global "private" constant @g : memref<2xi32> = dense<[1, 2]> {alignment = 64}\n'
    + function([], "memref.get_global @g : memref<2xi32>"),
    "memref.global @g : memref<2xi32> = uninitialized",
    'memref.global "private" @g : memref<i32>',
    'memref.global @g : memref<1xi32> = dense_resource<w>\n{-# dialect_resources: {builtin: {w: "0x0400000007000000"}} #-}',
]  # fmt: skip

INVALID = [
    ([], "memref.alloc() : memref<?xf32>", "has 0 dynamic sizes"),
    ([], f"memref.alloc() : {GAPPED}", "its layout needs 1"),
    ([], f"memref.alloc() {{alignment = 3}} : {M8}", "power of 2"),
    ([M8], f"memref.realloc %a : {M8} to memref<9xf32, 1>", "same memory space"),
    ([], "memref.alloca_scope -> index {\nmemref.alloca_scope.return %f : f32\n}", "types of its results"),
    ([], f"memref.get_global @main : {M8}", "valid global"),
    ([], "memref.global @g : memref<?xf32>", "static shape"),
    ([], f"memref.global @g : {M8}", "parent must be a symbol table"),
    ([M48], f"memref.load %a[%i] : {M48}", "has 1 indices"),
    ([M8, M48], f"memref.copy %a, %b : {M8} to {M48}", "same shape"),
    ([M8], f"memref.atomic_rmw addi %f, %a[%i] : (f32, {M8}) -> f32", "integer type"),
    ([M8], ATOMIC + f"memref.store %x, %a[%i] : {M8}\nmemref.atomic_yield %x : f32\n}}", "has effects"),
    ([M8], f"memref.prefetch %a[%i], read, locality<4>, data : {M8}", "from 0 to 3"),
    ([M8, M48, TAG], f"{DMA}, %i : {M8}, {M48}, {TAG}", "or neither"),
    ([M48], f"memref.cast %a : {M48} to {GAPPED}", "cast incompatible"),
    ([M8], f"memref.memory_space_cast %a : {M8} to memref<?xf32, 3>", "cast incompatible"),
    ([M8], f"memref.reinterpret_cast %a to offset: [1], sizes: [8], strides: [1] : {M8} to {M8}", "offsets that disagree"),
    (["memref<64xi8>"], f"memref.view %a[%i][] : memref<64xi8> to {GAPPED}", "identity layout"),
    ([M8], f"memref.subview %a[2] [4] [1] : {M8} to memref<4xf32>", "strided<[1], offset: 2>"),
    ([M8], f"memref.subview %a[6] [4] [1] : {M8} to memref<4xf32, strided<[1], offset: 6>>", "out of bounds"),
    ([GAPPED], f"memref.collapse_shape %a [[0, 1]] : {GAPPED} into memref<32xf32, strided<[1], offset: ?>>", "not contiguous"),
    ([GAPPED], f"memref.expand_shape %a [[0], [1, 2]] output_shape [4, 2, 4] : {GAPPED} into memref<4x2x4xf32>", "strided<[16, 4, 1], offset: ?>"),
    ([M48], f"memref.transpose %a (r, c) -> (c, r) : {M48} to memref<8x4xf32>", "strided<[1, 8]>"),
    ([M48], f"memref.transpose %a (r, c) -> (r, r) : {M48} to {M48}", "permutation"),
    ([M8], f"memref.extract_strided_metadata %a : {M8} -> memref<f32>, index", "'sizes' must have type"),
]  # fmt: skip


@pytest.mark.parametrize("text", VALID)
def test_round_trip(text):
    round_trips(text)


def test_prints_what_mlir_prints():
    agrees_with_mlir(VALID)


@pytest.mark.parametrize(("types", "op", "message"), INVALID)
def test_refusal(types, op, message):
    refused(function(types, op), message)


def test_builders_mix_constants_and_values():
    module, builder, (source, index, _) = builder_in(["memref<?x8xf32>"])
    rows, columns = memref.sizes(builder, source)
    assert (rows.op.name, columns) == ("memref.dim", 8)
    fresh = memref.alloc(builder, source.type, [rows])
    row = memref.subview(builder, fresh, Slice([index, 0], [1, 4], [1, 2]), [4])
    assert str(row.type) == "memref<4xf32, strided<[2], offset: ?>>"
    assert memref.cast(builder, source, source.type) is source
    assert memref.cast(builder, source, parse_type(M48)).op.name == "memref.cast"
    ir.verify(module)


def addresses(type):
    layout = ir.layouts.strided_layout(type)
    return layout.offset + np.tensordot(layout.strides, np.indices(type.shape), 1)


def test_view_types_address_the_elements_that_numpy_picks():
    whole = parse_type("memref<4x6x4xf32>")
    choices = [(0, 4, 1), (1, 1, 1), (1, 2, 2), (0, 2, 1)]
    for box in itertools.product(choices, repeat=3):
        view = memref.subview_type(whole, Slice(*zip(*box)))
        picked = addresses(whole)[tuple(slice(o, o + n * step, step) for o, n, step in box)]
        np.testing.assert_array_equal(addresses(view), picked)

        shape = (*view.shape[:2], 1, view.shape[2])
        expanded = memref.expanded_type(view, shape, [[0], [1], [2, 3]])
        np.testing.assert_array_equal(addresses(expanded), picked.reshape(shape))

        flat = memref.collapsed_type(view, [[0, 1, 2]])
        assert (flat is not None) == (len(set(np.diff(picked.ravel()))) <= 1)
        if flat is not None:
            np.testing.assert_array_equal(addresses(flat), picked.ravel())


def test_collapse_needs_known_strides():
    unknown = parse_type("memref<4x8xf32, strided<[?, 1]>>")
    assert memref.collapsed_type(unknown, [[0, 1]]) is None
    assert memref.collapsed_type(unknown, [[0], [1]]) is unknown
    assert memref.collapsed_type(parse_type("memref<?x?xf32>"), [[0, 1]]).shape == (None,)


@pytest.mark.parametrize(
    ("source", "result", "expected"),
    [
        (M48, "memref<*xf32>", True),
        (GAPPED, "memref<?x?xf32, strided<[?, ?], offset: 3>>", True),
        (GAPPED, M48, False),
        (M48, "memref<4x8xf32, strided<[8, 1], offset: 1>>", False),
        (M48, "memref<4x8xf32, 1>", False),
        (M48, M8, False),
        ("memref<*xf32>", "memref<*xf32>", False),
    ],
)
def test_can_cast(source, result, expected):
    assert memref.can_cast(parse_type(source), parse_type(result)) == expected
