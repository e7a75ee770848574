"""A weight is in the object once, whatever reads it, and in whichever order."""

import numpy as np
import pytest
from support.emulated import compile_for, require_recent_qemu

import insitu
from insitu import interpret
from insitu.syntax import parse_module

ROWS, DEPTH = 1003, 96
TABLE = np.random.default_rng(0).integers(-3, 4, (ROWS, DEPTH)).astype(np.float32)


def spelled(shape):
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def constant(name, array):
    return f'%{name} = arith.constant dense<"0x{array.tobytes().hex()}"> : {spelled(array.shape)}'


def product(name, equation, x, weight, shape):
    """`x` and `weight` are names with shapes."""
    axes = equation.replace("->", ",").split(",")
    loops = ", ".join(dict.fromkeys(axes[2] + axes[0]))
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(each)})>" for each in axes)
    return f"""
    %{name}_zeros = arith.constant dense<0.0> : {spelled(shape)}
    %{name} = linalg.contract indexing_maps = [{maps}]
      ins(%{x[0]}, %{weight[0]} : {spelled(x[1])}, {spelled(weight[1])})
      outs(%{name}_zeros : {spelled(shape)}) -> {spelled(shape)}"""


def lookup(rows):
    return f"""
    %empty = tensor.empty() : {spelled((rows, DEPTH))}
    %x = linalg.generic {{iterator_types = ["parallel", "parallel"],
        indexing_maps = [affine_map<(m, k) -> (m)>, affine_map<(m, k) -> (m, k)>]}}
      ins(%ids : tensor<{rows}xi64>) outs(%empty : {spelled((rows, DEPTH))}) {{
    ^bb0(%id: i64, %out: f32):
      %row = arith.index_cast %id : i64 to index
      %k = linalg.index 1 : index
      %element = tensor.extract %table[%row, %k] : {spelled(TABLE.shape)}
      linalg.yield %element : f32
    }} -> {spelled((rows, DEPTH))}"""


def function(name, rows, lines, shape):
    return f"""
    func.func @{name}(%ids: tensor<{rows}xi64>) -> {spelled(shape)} {{
      {constant("table", TABLE)}
      {lookup(rows)}
      {"".join(lines)}
      return %y : {spelled(shape)}
    }}"""


def tied(name, rows, how):
    x, logits, flipped = ("x", (rows, DEPTH)), (rows, ROWS), ("flipped", (DEPTH, ROWS))
    head = product("y", "mk,kn->mn", x, flipped, logits)
    if how == "as it is":
        lines = [product("y", "mk,nk->mn", x, ("table", TABLE.shape), logits)]
    elif how == "folded":
        lines = [constant("flipped", TABLE.T), head]
    elif how == "transposed":
        transpose = f"""
        %blank = tensor.empty() : {spelled(flipped[1])}
        %flipped = linalg.transpose ins(%table : {spelled(TABLE.shape)})
          outs(%blank : {spelled(flipped[1])}) permutation = [1, 0]"""
        lines = [transpose, head]
    elif how == "reshaped":
        heads = TABLE.reshape(ROWS, 4, -1).transpose(1, 2, 0)
        split = f"""
        %split = tensor.expand_shape %x [[0], [1, 2]] output_shape [{rows}, 4, {DEPTH // 4}]
          : {spelled(x[1])} into {spelled((rows, 4, DEPTH // 4))}"""
        operands = ("split", (rows, 4, DEPTH // 4)), ("heads", heads.shape)
        lines = [constant("heads", heads), split, product("y", "mhk,hkn->mn", *operands, logits)]
    else:
        there = product("z", "mk,kn->mn", x, flipped, logits)
        back = product("y", "mk,kn->mn", ("z", logits), ("table", TABLE.shape), x[1])
        return function(name, rows, [constant("flipped", TABLE.T), there, back], x[1])
    return function(name, rows, lines, logits)


def object_bytes(text, tmp_path, **options):
    insitu.compile(text, threads=1, **options).save(tmp_path / "model.o")
    return (tmp_path / "model.o").stat().st_size


def check(program, text, name, rows):
    ids = np.random.default_rng(rows).integers(0, ROWS, rows)
    ids[0] = ROWS - 1
    np.testing.assert_array_equal(
        program(ids)[0], interpret.run(parse_module(text), name, [ids])[0]
    )


@pytest.mark.parametrize("how", ["as it is", "folded", "transposed", "reshaped", "both ways"])
def test_a_lookup_and_a_product(how, tmp_path):
    text = tied("main", 13, how)
    check(insitu.compile(text, threads=1), text, "main", 13)
    assert object_bytes(text, tmp_path, target="x86-64-v3") < 1.2 * TABLE.nbytes


@pytest.mark.parametrize("target", ["x86-64-v3", "neon", "sve"])
def test_prefill_and_decode(target, tmp_path):
    text = tied("prefill", 19, "folded") + tied("decode", 1, "as it is")
    size = object_bytes(text, tmp_path, entry=["prefill", "decode"], target=target)
    assert size < 1.2 * TABLE.nbytes


def test_entries_that_share_panels_keep_their_values():
    text = tied("prefill", 19, "folded") + tied("decode", 1, "as it is")
    program = insitu.compile(text, threads=1, entry=["prefill", "decode"])
    for name, rows in (("prefill", 19), ("decode", 1)):
        check(program.entries[name], text, name, rows)


def test_a_product_that_sme_leaves_to_neon_reads_panels():
    require_recent_qemu()
    text = tied("main", 1, "as it is")
    m1, m4 = (compile_for(target, text, threads=1) for target in ("apple-m1", "apple-m4"))
    check(m4, text, "main", 1)
    assert m4.count_instructions(np.arange(1)) < 1.05 * m1.count_instructions(np.arange(1))


def test_the_same_elements_in_an_order_that_is_no_transpose():
    other = TABLE.T.copy()
    other[-1] = np.roll(other[-1], 1)
    head = product("y", "mk,kn->mn", ("x", (5, DEPTH)), ("other", other.shape), (5, ROWS))
    text = function("main", 5, [constant("other", other), head], (5, ROWS))
    check(insitu.compile(text, threads=1), text, "main", 5)
