"""The tensor and linalg dialects, against NumPy."""

import numpy as np
import pytest
from support.differential import assert_same, reference

from insitu.errors import ExecutionError
from insitu.interpret import structured

pytestmark = pytest.mark.filterwarnings("error")

A = np.arange(12, dtype=np.int32).reshape(3, 4) * 7 % 11 - 4
B = np.arange(16, dtype=np.int32).reshape(4, 4) * 5 % 13 - 6
V = np.array([3, -1, 4, 1], np.int32)
TA, TB, TV = "tensor<3x4xi32>", "tensor<4x4xi32>", "tensor<4xi32>"


def run(body, type):
    text = f"""func.func @main(%a: {TA}, %b: {TB}, %v: {TV}) -> {type} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %nine = arith.constant 9 : i32
      {body}
      return %r : {type} }}"""
    return reference(text, [A, B, V])


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


def generic(maps, iterators, ins, out, body):
    """An op on `%x` (or `%x` and `%y`) and `%o`, over the loops `i` (or `i` and `j`)."""
    loops = ", ".join("ij"[: len(iterators)])
    kinds = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in iterators)
    spelled = ", ".join(f"affine_map<({loops}) -> ({map})>" for map in maps)
    args = ", ".join(f"%{name}: i32" for name in [*"xy"[: len(maps) - 1], "o"])
    return f"""%r = linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{kinds}]}}
      ins({ins}) outs({out}) {{ ^bb0({args}): {body}
      linalg.yield %z : i32 }} -> {out.partition(":")[2]}"""


HORNER = "%m = arith.muli %o, %nine : i32\n %z = arith.addi %m, %x : i32"
POINTS = "%at = arith.constant dense<[[2, 1], [0, 3]]> : tensor<2x2xindex>\n"

CASES = {
    "strided slice": (f"%r = tensor.extract_slice %a[%c1, 1] [2, 2] [1, 2] : {TA} to tensor<2x2xi32>", A[1:, 1::2]),
    "reversed slice": (f"%r = tensor.extract_slice %v[3] [4] [-1] : {TV} to {TV}", V[::-1]),
    "empty slice": (f"%r = tensor.extract_slice %v[%c3] [0] [1] : {TV} to tensor<0xi32>", V[:0]),
    "slice to rank 0": (f"%r = tensor.extract_slice %a[1, 2] [1, 1] [1, 1] : {TA} to tensor<i32>", A[1, 2]),
    "insert a column": (f"%r = tensor.insert_slice %v into %b[0, %c3] [4, 1] [1, 1] : {TV} into {TB}", changed(B, np.s_[:, 3], V)),
    "insert": (f"%r = tensor.insert %nine into %a[%c1, %c3] : {TA}", changed(A, (1, 3), 9)),
    "concat": (f"%r = tensor.concat dim(0) %a, %b : ({TA}, {TB}) -> tensor<7x4xi32>", np.concatenate([A, B])),
    "expand": (f"%r = tensor.expand_shape %a [[0], [1, 2]] output_shape [3, 2, 2] : {TA} into tensor<3x2x2xi32>", A.reshape(3, 2, 2)),
    "pad with indices": (
        f"""%r = tensor.pad %v low[2] high[1] {{ ^bb0(%i: index):
              %x = arith.index_cast %i : index to i32
              tensor.yield %x : i32 }} : {TV} to tensor<7xi32>""",
        [0, 1, *V, 6],
    ),
    "generate starts each element afresh": (
        f"""%r = tensor.generate {{ ^bb0(%i: index):
              %w = tensor.insert %nine into %v[%i] : {TV}
              %x = tensor.extract %w[%c1] : {TV}
              tensor.yield %x : i32 }} : {TV}""",
        [-1, 9, -1, -1],
    ),
    "gather": (POINTS + f"%r = tensor.gather %a[%at] gather_dims([0, 1]) : ({TA}, tensor<2x2xindex>) -> tensor<2xi32>", A[[2, 0], [1, 3]]),
    "gather columns": (
        f"""%at = arith.constant dense<[[3], [0]]> : tensor<2x1xi32>
            %r = tensor.gather %a[%at] gather_dims([1]) : ({TA}, tensor<2x1xi32>) -> tensor<2x3x1xi32>""",
        A.T[[3, 0], :, None],
    ),
    "scatter": (
        POINTS + f"""%s = arith.constant dense<[70, 80]> : tensor<2xi32>
            %r = tensor.scatter %s into %a[%at] scatter_dims([0, 1]) unique : (tensor<2xi32>, {TA}, tensor<2x2xindex>) -> {TA}""",
        changed(A, ([2, 0], [1, 3]), [70, 80]),
    ),
    "forall": (
        f"""%r = scf.forall (%i) in (3) shared_outs(%o = %b) -> {TB} {{
              %row = tensor.extract_slice %b[%i, 0] [1, 4] [1, 1] : {TB} to {TV}
              scf.forall.in_parallel {{ tensor.parallel_insert_slice %row into %o[0, %i] [4, 1] [1, 1] : {TV} into {TB} }} }}""",
        changed(B, np.s_[:, :3], B[:3].T),
    ),
    "matmul onto its input": (f"%r = linalg.matmul ins(%a, %b : {TA}, {TB}) outs(%a : {TA}) -> {TA}", A + A @ B),
    "transpose": (f"%r = linalg.transpose ins(%b : {TB}) outs(%b : {TB}) permutation = [1, 0]", B.T),
    "reduce": (f"%r = linalg.reduce {{ arith.maxsi }} ins(%a : {TA}) outs(%v : {TV}) dimensions = [0]", np.maximum(V, A.max(0))),
    "convolution": (
        f"""%k = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
            %z = arith.constant dense<0> : tensor<2x3xi32>
            %r = linalg.conv_2d ins(%a, %k : {TA}, tensor<2x2xi32>) outs(%z : tensor<2x3xi32>) -> tensor<2x3xi32>""",
        A[:-1, :-1] + 2 * A[:-1, 1:] + 3 * A[1:, :-1] + 4 * A[1:, 1:],
    ),
    "reductions keep their order": (generic(["j, i", "i"], "pr", f"%a : {TA}", f"%v : {TV}", HORNER), ((V * 9 + A[0]) * 9 + A[1]) * 9 + A[2]),
    "a diagonal leaves the rest": (generic(["i", "i, i"], "p", f"%v : {TV}", f"%b : {TB}", HORNER), B + np.diag(np.diag(B) * 8 + V)),
    "maps that are not linear": (generic(["(i + j) mod 4", "i, j"], "pp", f"%v : {TV}", f"%a : {TA}", HORNER), A * 9 + [np.roll(V, -i) for i in range(3)]),
    "outputs that collide": (
        "%k = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>\n" + generic(["i, j", "i + j"], "pp", "%k : tensor<2x2xi32>", f"%v : {TV}", HORNER),
        [3 * 9 + 1, (-9 + 2) * 9 + 3, 4 * 9 + 4, 1],
    ),
    "index and extract": (
        generic(["i", "i"], "p", f"%v : {TV}", f"%v : {TV}", f"%i = linalg.index 0 : index\n %z = tensor.extract %b[%i, %c1] : {TB}"),
        B[:, 1],
    ),
    "pack": (
        f"""%e = tensor.empty() : tensor<2x2x2x2xi32>
            %r = linalg.pack %a padding_value(%nine : i32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [2, 2]
                 into %e : {TA} -> tensor<2x2x2x2xi32>""",
        np.vstack([A, [9] * 4]).reshape(2, 2, 2, 2).transpose(2, 0, 3, 1),
    ),
    "unpack": (
        f"""%e = tensor.empty() : tensor<11xi32>
            %r = linalg.unpack %a inner_dims_pos = [0] inner_tiles = [4] into %e : {TA} -> tensor<11xi32>""",
        A.ravel()[:11],
    ),
}  # fmt: skip


@pytest.mark.parametrize("by_element", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name, by_element, monkeypatch):
    if by_element:
        monkeypatch.setattr(structured, "is_lanewise", lambda *_: False)
    body, expected = CASES[name]
    expected = np.asarray(expected, np.int32)
    type = "tensor<" + "".join(f"{size}x" for size in expected.shape) + "i32>"
    assert_same(run(body, type), [expected])


@pytest.mark.parametrize("type", ["f16", "bf16", "f32"])
def test_a_long_float_sum_is_rounded_at_every_step(type):
    text = f"""func.func @main(%x: tensor<?xf32>) -> tensor<{type}> {{
      %zero = arith.constant dense<0.0> : tensor<{type}>
      %r = linalg.reduce ins(%x : tensor<?xf32>) outs(%zero : tensor<{type}>) dimensions = [0] (%a: f32, %b: {type}) {{
        %wide = arith.extf %a : f32 to f64
        %narrow = arith.truncf %wide : f64 to {type}
        %sum = arith.addf %narrow, %b : {type}
        linalg.yield %sum : {type} }}
      return %r : tensor<{type}> }}"""
    terms = np.random.default_rng(0).random(3000, np.float32)
    (total,) = reference(text, [terms])
    expected = total.dtype.type(0)
    for term in terms.astype(total.dtype):
        expected += term
    assert total == expected


def test_softmax():
    text = """func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
      %r = linalg.softmax dimension(1) ins(%x : tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) -> tensor<2x2xf32>
      return %r : tensor<2x2xf32> }"""
    got = reference(text, [np.float32([[900, 900], [0, np.log(3)]])])
    assert_same(got, [np.float32([[0.5, 0.5], [0.25, 0.75]])], tolerance=1e-6)


def test_undefined_contents_stand_out():
    assert np.isnan(run("%r = tensor.empty(%c3) : tensor<?xf32>", "tensor<?xf32>")).all()
    assert run("%r = tensor.empty() : tensor<i32>", "tensor<i32>") == [0x7FFA7FFA]


SHORT = f"%s = tensor.extract_slice %v[0] [%c3] [1] : {TV} to tensor<?xi32>\n%t = tensor.cast %v : {TV} to tensor<?xi32>\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"%r = tensor.extract %a[%c3, %c0] : {TA}", "index 3 in dimension 0, of size 3"),
        (f"%m = arith.constant -1 : index\n%r = tensor.extract %v[%m] : {TV}", "index -1"),
        (f"%x = tensor.extract_slice %v[%c3] [2] [1] : {TV} to tensor<2xi32>", "index 4"),
        (SHORT + f"%x = tensor.cast %s : tensor<?xi32> to {TV}", r"gives the shape \[3\]"),
        (SHORT + "%x = arith.addi %s, %t : tensor<?xi32>", "sizes that disagree"),
        (SHORT + f"%x = linalg.copy ins(%s : tensor<?xi32>) outs(%v : {TV}) -> {TV}", "sizes that disagree"),
        (SHORT + f"%x = tensor.insert_slice %s into %v[0] [%c1] [1] : tensor<?xi32> into {TV}", "sizes that disagree"),
        ("%m = arith.subi %c0, %c1 : index\n%x = tensor.empty(%m) : tensor<?xi32>", "negative size"),
    ],
)  # fmt: skip
def test_undefined_behaviour(body, message):
    ending = "" if "%r =" in body else "\n%r = arith.constant 0 : i32"
    with pytest.raises(ExecutionError, match=rf"<string>:\d+:\d+: error: .*{message}"):
        run(body + ending, "i32")
