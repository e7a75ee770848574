"""`stablehlo.fft`, against NumPy in f64."""

import numpy as np
import pytest
from support.flags import passes

import insitu
from insitu import interpret
from insitu.importers import lower_to_linalg
from insitu.syntax import parse_module

ELEMENTS = {
    "float32": "f32",
    "float64": "f64",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")


def spelled(array, open_axes=()):
    sizes = ("?" if axis in open_axes else size for axis, size in enumerate(array.shape))
    return f"tensor<{''.join(f'{size}x' for size in sizes)}{ELEMENTS[array.dtype.name]}>"


def signal(kind, batch, lengths, dtype=np.float32):
    last = lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]
    re, im = (
        np.random.default_rng(lengths).normal(size=(2, *batch, *lengths[:-1], last)).astype(dtype)
    )
    return re if kind == "RFFT" else re + 1j * im


def expected(kind, x, lengths):
    wide = x.astype(np.result_type(x, np.float64))
    return getattr(np.fft, f"{kind.lower()}n")(wide, lengths, range(-len(lengths), 0))


def text(kind, x, lengths, open_axes=()):
    dtype = x.real.dtype if kind == "IRFFT" else np.result_type(x, np.complex64)
    given = spelled(x, open_axes)
    result = spelled(expected(kind, x, lengths).astype(dtype), open_axes)
    return f"""
    func.func @main(%x: {given}) -> {result} {{
      %y = stablehlo.fft %x, type = {kind}, length = {list(lengths)} : ({given}) -> {result}
      return %y : {result}
    }}"""


def assert_accurate(found, wanted):
    """A good library's error is about one epsilon, in the root mean square."""
    assert found.shape == wanted.shape
    error = np.linalg.norm((found - wanted).ravel())
    assert error <= 4 * np.finfo(found.dtype).eps * np.linalg.norm(wanted.ravel())


def check(kind, batch, lengths, dtype=np.float32, **options):
    x = signal(kind, batch, lengths, dtype)
    program = insitu.compile(text(kind, x, lengths), **options)
    assert_accurate(program(x)[0], expected(kind, x, lengths))
    return program


LENGTHS = {
    "tiny": [1, 2, 3, 4, 6],
    "prime": [5, 13, 31, 37, 127, 1009, 10007],
    "prime power": [9, 49, 121, 243, 625, 37**2],
    "composite": [12, 60, 74, 210, 400, 1001, 2018, 44100],
    "power of two": [16, 64, 512, 8192],
}


@pytest.mark.parametrize("family", LENGTHS)
@pytest.mark.parametrize("seed", range(4))
def test_lengths(family, seed):
    rng = np.random.default_rng([seed, len(LENGTHS[family])])
    batch = [(), (3,), (19,), (2, 5)][rng.integers(4)]
    dtype = [np.float32, np.float64][rng.integers(2)]
    check(KINDS[seed], batch, (int(rng.choice(LENGTHS[family])),), dtype)


@pytest.mark.parametrize(
    ("kind", "batch", "lengths", "dtype"),
    [
        ("FFT", (), (1,), np.float32),
        ("IRFFT", (9,), (1,), np.float32),
        ("RFFT", (9,), (2,), np.float64),
        ("IFFT", (), (1 << 17,), np.float64),
        ("RFFT", (), (1 << 18,), np.float32),
        ("FFT", (), (128, 128), np.float32),
        ("FFT", (2,), (12, 37), np.float32),
        ("IFFT", (), (3, 1, 20), np.float64),
        ("RFFT", (), (5, 6, 18), np.float32),
        ("IRFFT", (2,), (4, 10, 7), np.float32),
        ("IRFFT", (), (128, 2), np.float64),
    ],
)
def test_shapes(kind, batch, lengths, dtype):
    check(kind, batch, lengths, dtype, check=True)


@pytest.mark.parametrize(
    ("kind", "lengths"), [("FFT", (37,)), ("IFFT", (3, 4)), ("RFFT", (40,)), ("IRFFT", (16384,))]
)
def test_dynamic_batches(kind, lengths):
    program = insitu.compile(
        text(kind, signal(kind, (1,), lengths), lengths, open_axes=[0]), heap=False
    )
    for count in (0, 1, 8, 21):
        x = signal(kind, (count,), lengths)
        assert_accurate(program(x)[0], expected(kind, x, lengths))


def test_a_batch_that_is_fixed_later():
    x = signal("RFFT", (1,), (256,))
    source = text("RFFT", x, (256,), open_axes=[0])
    fixed = insitu.compile(source, sizes={"arg0_dim0": 1})
    assert_accurate(fixed(x)[0], expected("RFFT", x, (256,)))
    assert fixed.arena_bytes == insitu.compile(text("RFFT", x, (256,))).arena_bytes


@pytest.mark.parametrize("kind", KINDS)
def test_the_interpreter(kind):
    x = signal(kind, (2,), (3, 6))
    lower_to_linalg(module := parse_module(text(kind, x, (3, 6))))
    assert_accurate(interpret.run(module, "main", [x])[0], expected(kind, x, (3, 6)))


@pytest.mark.parametrize(("batch", "length"), [((8,), 12), ((), 256), ((), 9)])
def test_the_real_bins_have_no_imaginary_part(batch, length):
    x = signal("IRFFT", batch, (length,))
    wanted = expected("IRFFT", x, (length,))
    x.imag[..., [0] if length % 2 else [0, -1]] = np.nan
    assert_accurate(insitu.compile(text("IRFFT", x, (length,)))(x)[0], wanted)


def test_a_nan_stays_in_its_own_transform():
    x = signal("RFFT", (11,), (30,))
    x[4, 7] = np.nan
    (found,) = insitu.compile(text("RFFT", x, (30,)))(x)
    assert np.isnan(found[4]).all()
    assert_accurate(np.delete(found, 4, 0), np.delete(expected("RFFT", x, (30,)), 4, 0))


def test_a_window_and_a_magnitude_take_no_whole_buffers():
    jnp = pytest.importorskip("jax.numpy")
    x, window = signal("RFFT", (500,), (200,)), np.hanning(200).astype(np.float32)
    fast = insitu.jit(lambda x: abs(jnp.fft.rfft(x * window, 256)), threads=1)
    assert_accurate(fast(x), abs(np.fft.rfft(x * window.astype(float), 256)))
    assert fast.programs[0].arena_bytes < x.nbytes / 4


def test_results_with_other_users_and_gradients():
    jax = pytest.importorskip("jax")
    fft = jax.numpy.fft

    def loss(x, y):
        bins = fft.rfft(x)
        return (fft.irfft(bins * fft.rfft(y)) ** 2).sum() + bins.real.max() + bins.imag[3, 2]

    both = jax.value_and_grad(loss, (0, 1))
    x, y = signal("RFFT", (2, 10), (24,))
    for found, wanted in zip(*map(jax.tree.leaves, (insitu.jit(both)(x, y), jax.jit(both)(x, y)))):
        np.testing.assert_allclose(found, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("length", [101, 4096])
def test_the_arena_does_not_grow_with_the_batch(length):
    few, many = (check("RFFT", (n,), (length,), threads=1).arena_bytes for n in (64, 128))
    assert few == many


def test_a_long_transform_keeps_one_whole_intermediate():
    length = 1 << 15
    assert check("FFT", (), (length,), threads=1).arena_bytes < 1.5 * 8 * length


def test_threads_and_strict_floats():
    check("FFT", (256,), (256,), threads=2, strict_fp=True, check=True)


def test_the_pass_leaves_only_upstream_ops():
    x = signal("RFFT", (9,), (12,))
    passes("stablehlo-legalize-to-linalg")(module := parse_module(text("RFFT", x, (12,))))
    assert_accurate(interpret.run(module, "main", [x])[0], expected("RFFT", x, (12,)))
    assert not any(op.name.startswith("insitu.") for op in module.walk())


@pytest.mark.parametrize(
    ("clauses", "given", "result", "message"),
    [
        ("FFT, length = [4]", "4xf32", "4xcomplex<f32>", "needs complex<f32> or complex<f64>"),
        ("RFFT, length = [4]", "4xf16", "3xcomplex<f16>", "needs f32 or f64"),
        ("RFFT, length = [5]", "4xf32", "3xcomplex<f32>", "does not fit"),
        ("RFFT, length = [4]", "4xf32", "4xcomplex<f32>", "3xcomplex"),
        ("RFFT, length = [4, 4]", "4xf32", "3xcomplex<f32>", "more entries"),
        ("RFFT, length = []", "4xf32", "3xcomplex<f32>", "1 to 3 entries"),
    ],
)
def test_errors(clauses, given, result, message):
    source = f"""
    func.func @main(%x: tensor<{given}>) -> tensor<{result}> {{
      %y = stablehlo.fft %x, type = {clauses} : (tensor<{given}>) -> tensor<{result}>
      return %y : tensor<{result}>
    }}"""
    with pytest.raises(insitu.CompileError, match=message):
        insitu.compile(source)
