"""Between the layers of image networks, nothing is copied only to pad, join or reorder it."""

import numpy as np
import pytest
from support.onnx_text import check, model_of

RANDOM = np.random.default_rng(0)
FILTERS = {"first": (32, 3, 1, 1), "point": (32, 32, 1, 1), "each": (32, 1, 3, 3)}
FILTERS |= {"wide": (64, 1, 3, 3), "last": (16, 64, 1, 1), "up": (32, 32, 2, 2)}
PADDED = "pads = [1, 1, 1, 1]"

BLOCKS = {
    "branches": f"""p = Conv(a, point) d = Conv<group = 32, {PADDED}>(p, each)
        q = Conv(a, point) r = Relu(q) b = Concat<axis = 1>(r, d)""",
    "halves": """h, k = Split<axis = 1, num_outputs = 2>(a) p = Conv(a, point)
        b = Concat<axis = 1>(h, k, p)""",
    "padded skip": f"""p = Conv(a, point) j = Concat<axis = 1>(a, p)
        b = Conv<group = 64, {PADDED}>(j, wide)""",
    "transposed": """m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
        u = ConvTranspose<strides = [2, 2]>(m, up) b = Concat<axis = 1>(a, u)""",
    "shuffle": """p = Conv(a, point) j = Concat<axis = 1>(a, p)
        fine = Constant<value_ints = [1, 2, 32, 18, 18]>() g = Reshape(j, fine)
        t = Transpose<perm = [0, 2, 1, 3, 4]>(g)
        flat = Constant<value_ints = [1, 64, 18, 18]>() s = Reshape(t, flat)
        b = Conv<group = 64, pads = [0, 0, 0, 0]>(s, wide)""",
}


@pytest.mark.parametrize("name", BLOCKS)
def test_layers_write_where_the_next_reads(name):
    graph = f"""(float[1, 3, 18, 18] x) => (float[1, 16, 1, 1] y) {{
        c = Conv(x, first) a = Relu(c) {BLOCKS[name]} z = Conv(b, last) y = GlobalAveragePool(z) }}"""
    weights = {
        key: RANDOM.normal(size=shape).astype(np.float32) / 4
        for key, shape in FILTERS.items()
        if f"{key})" in graph
    }
    program = check(model_of(graph, **weights), tolerance=1e-4, threads=1, check=True)
    copies = [copy for copy in program.report.copies if copy.bytes > 18 * 18 * 32]
    assert len(copies) == (name in ("shuffle", "transposed"))  # These interleave, in one pass.


def roll(source, result, axis, shift):
    return f"""{result}_at = Constant<value_ints = [{shift}, {12 - shift}]>()
        {result}_a, {result}_b = Split<axis = {axis}>({source}, {result}_at)
        {result} = Concat<axis = {axis}>({result}_b, {result}_a)"""


def test_shifted_windows_are_cut_out_in_one_pass_and_put_back_in_none():
    graph = f"""(float[2, 12, 12, 16] x) => (float[2, 12, 12, 16] y) {{
        {roll("x", "r", 1, 2)} {roll("r", "s", 2, 1)}
        fine = Constant<value_ints = [2, 3, 4, 4, 3, 16]>() f = Reshape(s, fine)
        t = Transpose<perm = [0, 1, 3, 2, 4, 5]>(f)
        windows = Constant<value_ints = [24, 12, 16]>() w = Reshape(t, windows)
        m = MatMul(mixing, w)
        back = Constant<value_ints = [2, 3, 4, 4, 3, 16]>() g = Reshape(m, back)
        u = Transpose<perm = [0, 1, 3, 2, 4, 5]>(g)
        image = Constant<value_ints = [2, 12, 12, 16]>() v = Reshape(u, image)
        {roll("v", "p", 1, 10)} {roll("p", "q", 2, 11)} y = Add(x, q) }}"""
    mixing = RANDOM.normal(size=(12, 12)).astype(np.float32)
    program = check(model_of(graph, mixing=mixing), threads=1, check=True)
    assert sum(copy.bytes for copy in program.report.copies) <= 2 * 12 * 12 * 16 * 4
