"""The core of ONNX against ONNX Runtime, with static and with open sizes."""

import itertools

import numpy as np
import pytest
from support.differential import assert_same
from support.onnx_text import check, check_import, expected, inputs_for, model_of

import insitu

INF, NAN, END = float("inf"), float("nan"), 2**63 - 1
SIZES = [{"n": 5, "m": 3}, {"n": 1, "m": 1}, {"n": 2, "m": 20}]


def ints(**lists):
    return {name: np.array(values, np.int64) for name, values in lists.items()}


# Each runs on `x`, which is n by m, and `v`, which has m elements.
OPEN = {
    "broadcasting": "t = Transpose(x) s = Softplus(v) y = Sub(x, s) z = MatMul(t, y)",
    "powers": "c = Constant<value_float = 3.0>() y = Pow(x, c) a = Abs(x) z = Pow(a, v)",
    "activations": "a = Selu(x) b = Mish(a) y = Celu<alpha = 2.0>(b) c = HardSwish(x) z = Shrink(c)",
    "reductions": "y = ReduceLogSumExp<keepdims = 0>(x, last) z = ReduceL2(x)",
    "no axes": "y = ReduceSumSquare<noop_with_empty_axes = 1>(x) z = ReduceMean(x, first)",
    "places": "a = Round(x) b = ArgMax<axis = 1, select_last_index = 1>(a) c = ArgMin(a) y = Cast<to = 1>(b) z = Cast<to = 1>(c)",
    "running": "y = CumSum<exclusive = 1, reverse = 1>(x, one) z = CumSum(x, zero)",
    "slices": "y = Slice(x, last, least, last, last) z = Slice(x, second, last, first)",
    "sizes": "s = Shape(x) a = Gather(s, first) b = Neg(a) y = Slice(x, b, end, second) c = Div(a, pair) z = Slice(v, first, c)",
    "reshapes": "s = Shape<start = 1>(x) t = Concat<axis = 0>(last, s, second) y = Reshape(x, t) z = Flatten<axis = 2>(x)",
    "tiles": "s = Shape(x) y = Tile(x, s) z = Expand(v, s)",
    "triangles": "y = Trilu<upper = 0>(x, one) z = EyeLike<k = 1>(x)",
    "einsum": 'y = Einsum<equation = "ij,j,kj->ki">(x, v, x) z = Einsum<equation = "...ii">(y)',
    "gemm": "t = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(x, x, v) y = Identity(t) z = Gemm<transB = 1>(x, x)",
    "gathers": "i = ArgMax<axis = 1>(x) y = GatherElements<axis = 1>(x, i) z = Gather<axis = 1>(x, i)",
    "tuples": "i = ArgMax<axis = 1>(x) y = GatherND<batch_dims = 1>(x, i) z = ScatterND<reduction = \"add\">(v, i, y)",
    "scatters": "i = ArgMin(x) u = ReduceMax(x, first) y = ScatterElements(x, i, u) z = Gather(v, last)",
    "top": "k = Shape(v) y, i = TopK<largest = 0>(x, k) z, j = TopK<axis = 0>(x, second)",
    "masks": "h = Floor(v) c = Less(h, v) y = Compress<axis = 1>(x, c) r = Relu(x) i = NonZero(r) z = Cast<to = 1>(i)",
    "range": "s = Size(x) r = Range(s, zero, minus) y = Cast<to = 1>(r) f = Cast<to = 1>(s) h = Constant<value_float = 0.75>() z = Range(h, f, h)",
}  # fmt: skip
LISTS = ints(zero=0, one=1, minus=-2, first=[0], second=[1], pair=[2], last=[-1], end=[END], least=[-END])  # fmt: skip


@pytest.mark.parametrize("name", OPEN)
def test_one_program_takes_every_size(name):
    model = model_of(f"(float[n, m] x, float[m] v) => (y, z) {{ {OPEN[name]} }}", **LISTS)
    (check if name in ("sizes", "masks") else check_import)(model, *SIZES)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_their_bounds(step):
    bounds = [-END, -7, -5, -1, 0, 2, 5, 9]
    pairs = list(itertools.product(bounds, bounds))
    text = "(float[n] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b, axis, step) }"
    cases = [{"n": n, "a": [a], "b": [b]} for n in (5, 1) for a, b in pairs[n % 2 :: 3]]
    check(model_of(text, **ints(axis=[0], step=[step])), *cases)
    nodes = " ".join(f"y{i} = Slice(x, b{abs(a)}_{a < 0}, b{abs(b)}_{b < 0}, axis, step)" for i, (a, b) in enumerate(pairs[::5]))  # fmt: skip
    outputs = ", ".join(f"y{i}" for i in range(len(pairs[::5])))
    weights = ints(axis=[0], step=[step], **{f"b{abs(b)}_{b < 0}": [b] for b in bounds})
    check_import(model_of(f"(float[5] x) => ({outputs}) {{ {nodes} }}", **weights))
    check_import(
        model_of(f"(float[n] x) => ({outputs}) {{ {nodes} }}", **weights), {"n": 5}, {"n": 1}
    )


def test_a_shape_from_data():
    model = model_of("(float[n, 6] x, int64[3] s) => (y) { y = Reshape(x, s) }")
    program = check(model, {"n": 2, "s": [0, -1, 2]}, {"n": 4, "s": [1, 24, 1]})
    for shape in ([5, 1, 1], [-1, -1, 2], [-2, 3, -2], [2**62 + 3, 4, 1]):
        with pytest.raises(insitu.ExecutionError, match="Reshape"):
            program(np.ones((2, 6), np.float32), np.array(shape))


def test_old_opsets_have_attributes_for_inputs():
    text = """(float[4, 1, 6] x) => (a, b, c, d) {
        s = Squeeze<axes = [1]>(x)
        t = Slice<starts = [1], ends = [-1], axes = [0]>(s)
        a, b = Split<axis = 1, split = [2, 4]>(t)
        u = Clip<min = -0.5>(s)
        c = ReduceSum<axes = [1]>(u)
        d, i = TopK<k = 2>(s)
    }"""
    check(model_of(text, opset=7))


def test_special_numbers():
    text = """(float[8] x, float[8] v) => (a, b, c, d, e, f) {
        a = Relu(x) b = Max(x, v) c = Softplus(x) d = IsInf<detect_negative = 0>(x) e = Sign(v) f = Mod<fmod = 1>(x, v)
    }"""
    check(model_of(text), {"x": [NAN, INF, -INF, 0, 100, -100, 1, -7], "v": [1, 2, 3, -1, 7, 7, INF, 2]})  # fmt: skip


def test_a_half_precision_sum_reaches_its_logarithm_unrounded():
    program = insitu.compile(model_of("(float16[2] x) => (y) { s = ReduceSum(x) y = Log(s) }"))
    assert program(np.float16([1, 1e-4]))[0] == pytest.approx(1e-4, rel=0.01)


def test_integers_are_exact():
    text = "(int64[4] x, int64[4] v) => (a, b, c) { a = Div(x, v) b = Mod(x, v) c = Mod<fmod = 1>(v, v) }"
    program = check(model_of(text), {"x": [2**62 + 1, -7, 7, -7], "v": [3, 2, -2, -2]})
    with pytest.raises(insitu.ExecutionError, match="divides an integer by zero"):
        program(np.ones(4, np.int64), np.zeros(4, np.int64))


@pytest.mark.parametrize("attributes", ["", "<sorted = 0>", "<axis = 1>", "<axis = 0, sorted = 0>"])
def test_unique(attributes):
    text = f"(int64[n, m] x) => (a, b, c, d) {{ a, b, c, d = Unique{attributes}(x) }}"
    check_import(model_of(text), {"n": 12, "m": 2}, {"n": 2, "m": 12}, {"n": 1, "m": 1})


def test_suppression():
    text = "(float[2, n, 4] b, float[2, 3, n] s) => (y) { y = NonMaxSuppression(b, s, most, overlap, least) }"
    weights = {"overlap": np.float32([0.2]), "least": np.float32([-0.5]), **ints(most=[6])}
    check(model_of(text, **weights), {"n": 40}, {"n": 1})


@pytest.mark.parametrize(
    "node",
    ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, x)", "ScatterND(x, i, x)"],
)  # fmt: skip
def test_indices_are_checked(node):
    model = model_of(f"(float[3, 1] x, int64[3, 1] i) => (y) {{ [lookup] y = {node} }}")
    program, x = check(model, {"i": [[-3], [2], [1]]}), np.ones((3, 1), np.float32)
    for index in (3, -4, 2**32):
        with pytest.raises(insitu.ExecutionError, match=r"lookup.*out of bounds"):
            program(x, np.array([[0], [index], [1]]))
    insitu.compile(model, trust_indices=True)(x, np.array([[0], [3], [1]]))


ENCODER = """(int64[batch, tokens] ids, int64[batch, tokens] mask) => (y) {
    shape = Shape(ids)
    b = Gather(shape, zero)
    t = Gather(shape, one)
    b1 = Unsqueeze(b, first)
    t1 = Unsqueeze(t, first)
    places = Slice(positions, first, t1, second)
    e = Gather(words, ids)
    p = Gather(words, places)
    x = Add(e, p)
    heads = Concat<axis = 0>(b1, t1, pair, last)
    split = Reshape(x, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)
    k = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(q, k)
    wanted = Concat<axis = 0>(b1, second, t1, t1)
    rank = Shape(wanted)
    ones = ConstantOfShape<value = int64[1] {1}>(rank)
    minus_ones = Mul(ones, last)
    is_kept = Equal(wanted, minus_ones)
    sizes = Where(is_kept, ones, wanted)
    inner = Constant<value_ints = [1, 2]>()
    row = Unsqueeze(mask, inner)
    spread = Expand(row, sizes)
    factor = Cast<to = 1>(spread)
    masked = Mul(scores, factor)
    mixed = MatMul(masked, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    count = Mul(b1, t1)
    flat_shape = Concat<axis = 0>(count, last)
    flat = Reshape(back, flat_shape)
    out = Gemm(flat, w)
    width = Shape<start = 1>(out)
    full = Concat<axis = 0>(b1, last, width)
    again = Reshape(out, full)
    y = Add(again, x)
}"""


def test_chains_of_shapes_need_no_heap():
    random = np.random.default_rng(0)
    words, w = (random.normal(size=shape).astype(np.float32) for shape in ((40, 16), (16, 16)))
    model = model_of(ENCODER, words=words, w=w, positions=np.arange(32)[None], **LISTS)
    cases = [{"batch": 2, "tokens": 7}, {"batch": 1, "tokens": 1}, {"batch": 1, "tokens": 32}]
    program = check(
        model, *cases, tolerance=1e-3, heap=False, sizes={"batch": (1, 2), "tokens": (1, 40)}
    )
    assert [port.name for port in program.inputs] == ["ids", "mask"]
    with pytest.raises(insitu.ExecutionError):
        program.run(inputs_for(model, {"batch": 1, "tokens": 33}))
    assert program.arena_bytes


def test_branches():
    text = """(float[n] x, bool c) => (y, z) {
        y, z = If<then_branch = a () => (p, q) { p = Concat<axis = 0>(x, x) q = ReduceSum<keepdims = 0>(x) },
                  else_branch = b () => (p, q) { p = Neg(x) q = Constant<value_float = 2.0>() }>(c)
    }"""
    check(model_of(text), {"n": 3, "c": True}, {"n": 4, "c": False})


def test_a_fixed_size_may_decide_a_rank():
    text = """(float[n, 3] x, float[n] v) => (y) {
        s = Size(v) c = Equal(s, one)
        r = If<then_branch = a () => (t) { t = Squeeze(x) }, else_branch = b () => (t) { t = Identity(x) }>(c)
        y = Neg(r)
    }"""
    model = model_of(text, **ints(one=1))
    with pytest.raises(insitu.CompileError, match="a size that --size can fix"):
        insitu.compile(model)
    check(model, {"n": 2}, sizes={"arg1_dim0": 2})
    assert check(model, {"n": 1}, sizes={"n": 1}).outputs[0].shape == (3,)


LOOP = """(float[n] x, int64 most, bool begins) => (y, rows) {{
    y, rows = Loop<body = b (int64 i, bool c, float[] v) => (bool goes_on, float[] w, float[] row) {{ {} }}>({}, x)
}}"""
STEP = "f = Cast<to = 1>(i) w = Add(v, f) row = Mul(w, x)"


@pytest.mark.parametrize(
    ("body", "limits"),
    [
        (f"{STEP} goes_on = Identity(c)", 'most, ""'),
        (f"{STEP} goes_on = Identity(c)", "most, begins"),
        (f"{STEP} goes_on = Less(i, six)", '"", begins'),
        (f"{STEP} goes_on = Less(i, one)", "six, begins"),
        ("w = Concat<axis = 0>(v, x) row = ReduceMax(w) goes_on = Less(i, six)", "most, begins"),
        ("w = Neg(v) k = Equal(x, x) row = Compress(w, k) goes_on = Identity(c)", 'most, ""'),
    ],
)
def test_loops(body, limits):
    model = model_of(LOOP.format(body, limits), **ints(one=1, six=6))
    cases = [{"n": 3, "most": 9, "begins": True}, {"n": 1, "most": 1, "begins": True}]
    program = check(model, *cases)
    y, rows = program(x := np.ones(3, np.float32), np.array(-1), np.array(False))
    assert np.array_equal(y, x) and not len(rows)


def test_a_scan_needs_no_heap():
    text = """(float[3] h, float[3, n] a, float[n, 3] b) => (y, rows) {
        y, rows = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
                       scan_output_axes = [-1], scan_output_directions = [1],
                       body = g (float[3] s, float[3] p, float[3] q) => (t, r) { m = Mul(s, p) t = Add(m, q) r = Tanh(t) }>(h, a, b)
    }"""
    check(model_of(text), {"n": 6}, {"n": 1}, heap=False)


def test_a_scan_of_opset_8_has_a_batch():
    text = """(float[2, 3] h, float[2, 4, 3] a) => (y, rows) {
        y, rows = Scan<num_scan_inputs = 1, body = g (float[3] s, float[3] p) => (float[3] t, float[3] r) { t = Add(s, p) r = Neg(t) }>("", h, a)
    }"""
    check(model_of(text, opset=8))


def test_sequences_of_a_known_length():
    text = """(float[5, n] x, int64 at) => (y, z) {
        parts = SplitToSequence<keepdims = 0>(x)
        z = SequenceAt(parts, at)
        fewer = SequenceErase(parts, one)
        mapped = SequenceMap<body = g (float[n] p) => (float[n] q) { q = Exp(p) }>(fewer)
        more = SequenceInsert(mapped, z, zero)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(more)
    }"""
    check(model_of(text, **ints(zero=0, one=1)), {"n": 2, "at": -2})


def test_local_functions():
    text = """(float[n, 4] x) => (y, z) { y = own.Twice<slope = 0.5>(x) z = own.Leak(x) }
    <domain: "own", opset_import: ["" : 18, "own" : 1]>
    Twice <slope> (a) => (c) { b = own.Leak<rate: float = @slope>(a) c = own.Leak<rate: float = @slope>(b) }
    <domain: "own", opset_import: ["" : 18]>
    Leak <rate: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @rate>(a) }"""
    check(model_of(text), {"n": 3})


def test_a_composite_op_is_its_function_body():
    text = """(float[n, 4] x, int64[n] t) => (y) { y = NegativeLogLikelihoodLoss<ignore_index = 2>(x, t) }"""
    check(model_of(text), {"n": 9})


def test_what_no_fold_gives_is_evaluated():
    text = "(float[2, 3] x) => (y) { a = ArgMax(w) y = ReduceSum(x, a) }"
    check(model_of(text, w=np.float32([1, 5])))


def test_the_backend_specializes_only_where_it_has_to(monkeypatch):
    text = "(float[n, 3] x, int64[1] axes, int64[1] k) => (y) { s = ReduceSum(x, axes) y = Expand(s, k) }"
    model = model_of(text)
    with pytest.raises(insitu.CompileError, match=r"ReduceSum needs its axes .* the input 'axes'"):
        insitu.compile(model)
    prepared, programs = insitu.onnx_backend.prepare(model, "CPU"), []

    def counted(*arguments, **options):
        programs.append(insitu.compile(*arguments, **options))
        return programs[-1]

    monkeypatch.setattr(insitu.onnx_backend, "compile", counted)
    for n, axis, k in ((2, 1, 4), (5, 1, 2), (5, 0, 3), (2, 1, 1)):
        inputs = inputs_for(model, {"n": n, "axes": [axis], "k": [k]})
        found = prepared.run(list(inputs.values()))
        assert_same([found["y"]], expected(model, inputs), tolerance=1e-5)
    assert [[port.name for port in each.inputs] for each in programs] == [["x", "k"]] * 2
