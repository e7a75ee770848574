"""Tile and fuse keeps values on static and open sizes, and does what its preview says."""

import random
import re

import numpy as np
import pytest
from support import networks
from support.differential import assert_preserved, assert_same, reference

import insitu
from insitu import provenance
from insitu.autoschedule.likely import LikelySizes
from insitu.dialects import linalg
from insitu.schedule.fuse import fuse_producers, preview
from insitu.schedule.fuse_elementwise import fuse_elementwise_ops
from insitu.schedule.nest import Nest
from insitu.schedule.tile import tile, tile_overlapping
from insitu.syntax import parse_module, print_module


def structured(module):
    return list(filter(linalg.is_structured, module.walk()))


def everything(_):
    return True


def with_open_rows(text, inputs):
    """The network with `?` as the first size of every tensor."""
    text = re.sub(r"empty\(\) : tensor<(\d+)", r"empty(%n\1) : tensor<\1", text)
    text = re.sub(r"(extract_slice \S+ \d+, \d+\] \[|output_shape \[)(\d+)", r"\1%n\2", text)
    sizes = sorted({int(size) for size in re.findall(r"%n(\d+)", text)})
    text = text.replace("@main(", "@main(" + "".join(f"%n{size}: index, " for size in sizes))
    return re.sub(r"tensor<\d+x", "tensor<?x", text), [*map(np.int64, sizes), *inputs]


def fusing(seed):
    def transform(module):
        rng, root = random.Random(seed), structured(module)[-1]
        loop, size = rng.choice([0, 0, 1]), rng.randint(1, 5)
        if seed % 3:
            tiles = [tile_overlapping(root, loop, size)]
        else:
            tiles = tile(root, {loop: size}, peel=[loop] * (seed % 2))
        for op, _ in tiles:
            fuse_producers(op, everything, exact=seed % 5 == 0)

    return transform


@pytest.mark.parametrize("seed", range(30))
def test_static_sizes(seed):
    assert_preserved(*networks.generate(seed), fusing(seed))


@pytest.mark.parametrize("seed", range(30))
def test_open_sizes(seed):
    assert_preserved(*with_open_rows(*networks.generate(seed)), fusing(seed))


@pytest.mark.parametrize("seed", range(30))
def test_the_preview_has_the_shapes_of_the_tiles(seed):
    module = parse_module(networks.generate(seed)[0])
    before, root = print_module(module), structured(module)[-1]
    links = preview(Nest(root), 0, 2, everything, 99, LikelySizes())[1:]
    assert print_module(module) == before
    chain = {link.op for link in links}
    tiles = fuse_producers(tile_overlapping(root, 0, 2).op, chain.__contains__)
    for link in links:
        assert not link.loop_sizes or tiles[link.op].result.type.shape == link.shape


RESIDUAL = """
#id = affine_map<(i) -> (i)>
func.func @main(%a: tensor<Nxf32>, %w: tensor<3xf32>) -> tensor<Nxf32> {
  %x = linalg.abs ins(%a : tensor<Nxf32>) outs(%a : tensor<Nxf32>) -> tensor<Nxf32>
  %p = tensor.pad %x low[1] high[1] { ^bb0(%i: index):
    %one = arith.constant 1.0 : f32
    tensor.yield %one : f32 } : tensor<Nxf32> to tensor<Mxf32>
  %c = linalg.conv_1d ins(%p, %w : tensor<Mxf32>, tensor<3xf32>) outs(%a : tensor<Nxf32>) -> tensor<Nxf32>
  %r = linalg.sub ins(%c, %x : tensor<Nxf32>, tensor<Nxf32>) outs(%a : tensor<Nxf32>) -> tensor<Nxf32>
  return %r : tensor<Nxf32>
}"""


def residual(size):
    return RESIDUAL.replace("<N", f"<{size or '?'}").replace("<M", f"<{size + 2 if size else '?'}")


def in_strips(module):
    fuse_producers(tile_overlapping(structured(module)[-1], 0, 4).op, everything)


def lines(op):
    return sorted(place.line for place in provenance.sources_at(op.loc))


@pytest.mark.parametrize("size", [0, 1, 3, 4, 5, 13])
def test_nothing_of_an_open_size_is_computed_whole(size):
    inputs = [np.arange(size, dtype=np.float32) - 2, np.float32([1, 2, 3])]
    module = assert_preserved(residual(None), inputs, in_strips)
    assert [op.parent_op.name for op in structured(module)] == ["scf.for"] * 3


def test_the_arena_of_an_open_size_holds_only_tiles():
    inputs = [np.arange(9999, dtype=np.float32) % 7 - 2, np.float32([1, 2, 3])]
    in_strips(module := parse_module(residual(None)))
    program = insitu.compile(print_module(module), threads=1, check=True)
    assert_same(program(*inputs), reference(residual(None), inputs))
    assert program.sizes(*inputs).arena_bytes < 1000


def test_one_static_tile_with_a_halo_serves_both_consumers():
    inputs = [np.arange(13, dtype=np.float32) - 2, np.float32([1, 2, 3])]
    module = assert_preserved(residual(13), inputs, in_strips)
    assert [op.result.type.shape for op in structured(module)] == [(6,), (4,), (4,)]


def test_the_loop_lists_the_lines_that_were_fused_into_it():
    in_strips(module := parse_module(residual(13)))
    assert lines(structured(module)[0].parent_op) == [4, 5, 8, 9]
    assert list(map(lines, structured(module))) == [[4], [8], [9]]


def test_an_elementwise_op_lists_the_lines_that_were_fused_into_it():
    module = parse_module(residual(13).replace("ins(%c, %x", "ins(%x, %x"))
    fuse_elementwise_ops(module, everything)
    assert lines(structured(module)[-1]) == [4, 9]
