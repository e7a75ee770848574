"""Each weight is held once, and goes from its model to memory or a file without becoming text."""

import mmap
import pickle

import numpy as np
import pytest
from support.differential import assert_same
from support.emulated import require_emulator
from support.tools import require_module

import insitu
from insitu.errors import Source
from insitu.importers.model import MlirText, Model, read_model
from insitu.ir import blobs
from insitu.runtime import identity
from insitu.syntax import hex_weights

RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return RANDOM.integers(-2, 3, shape).astype(np.float32)


def products(constants, side, rows=8, name="main"):
    """A chain of products. A constant that is None is the one before, again."""
    row, square, lines = f"tensor<{rows}x{side}xf32>", f"tensor<{side}x{side}xf32>", []
    for i, constant in enumerate(constants):
        if constant:
            lines.append(f"  {(w := f'%w{i}')} = stablehlo.constant {constant} : {square}")
        lines.append(f"  %x{i + 1} = stablehlo.dot %x{i}, {w} : ({row}, {square}) -> {row}")
    head = f"func.func @{name}(%x0: {row}) -> {row} {{"
    return "\n".join([head, *lines, f"  return %x{len(constants)} : {row}", "}\n"])


def in_hex(array):
    return f'dense<"0x{array.tobytes().hex()}">'


def model_of(*arrays):
    text = products([f"dense_resource<w{i}>" for i in range(len(arrays))], len(arrays[0]))
    return MlirText(Source(text), {f"w{i}": a.data.cast("B") for i, a in enumerate(arrays)})


def held(program):
    return [data.content for data in program._generated.data.values()]


def test_blobs_that_differ_in_one_byte_stay_apart():
    contents = [bytes(at) + b"\1" + bytes(blobs.LARGE - at) for at in (100, 101, 100)]
    first, second, again = map(blobs.blob_of, contents)
    assert first is again and first is not second
    assert [bytes(first), bytes(second)] == contents[:2]


@pytest.mark.parametrize("gap", [0, hex_weights._WINDOW - 200, hex_weights._WINDOW // 2])
def test_a_file_is_read_without_its_weights(tmp_path, gap):
    a, b, x = numbers(200, 200), numbers(200, 200), numbers(8, 200)
    blob = f'{{-# dialect_resources: {{builtin: {{b: "0x04000000{b.tobytes().hex()}"}}}} #-}}'
    text = f"// {'.' * gap}\n" + products([in_hex(a), "dense_resource<b>"], 200) + blob
    (path := tmp_path / "net.mlir").write_text(text)
    assert len(read_model(path).texts[0].text) < gap + 2000
    assert_same(insitu.compile(path)(x), [x @ a @ b])


@pytest.mark.parametrize(
    ("end", "message"),
    [('0">', "hex digits"), ('zz">', "hex digits"), ('00">', "160001 bytes"), ("", "closing")],
)
def test_a_damaged_weight_is_an_error_at_its_line(tmp_path, end, message):
    (path := tmp_path / "net.mlir").write_text(
        products([in_hex(numbers(200, 200))[:-2] + end], 200)
    )
    with pytest.raises(insitu.CompileError, match=f"net.mlir:2:.*{message}"):
        insitu.compile(path)


def test_equal_weights_are_one():
    a = numbers(300, 300)
    program, x = insitu.compile(model_of(a, a.copy())), numbers(8, 300)
    assert_same(program(x), [x @ a @ a])
    assert len(held(program)) == 1


def test_products_of_one_weight_read_one_packed_copy():
    a, x = numbers(384, 384), numbers(60, 384)
    text = products([in_hex(a), None], 384, 60, "prefill") + products([in_hex(a)], 384, 1, "decode")
    program = insitu.compile(text, entry=["prefill", "decode"], target="x86-64-v3")
    (data,) = held(program)
    assert len(data) == a.nbytes and bytes(data) != a.tobytes()
    entries = insitu.compile(text, entry=["prefill", "decode"]).entries
    assert_same(entries["prefill"](x), [x @ a @ a])
    assert_same(entries["decode"](x[:1]), [x[:1] @ a])


def test_the_cache_maps_them_and_notices_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "IMPORTED_AT", float("inf"))
    a, x = numbers(1100, 1100), numbers(8, 1100)
    _, cached = (insitu.compile(model_of(a), cache=tmp_path) for _ in range(2))
    (memory,), (content,) = cached._machine.globals.values(), held(cached)
    assert type(content.obj) is mmap.mmap and np.shares_memory(memory, np.asarray(content))
    (entry,) = tmp_path.iterdir()
    damaged = bytearray(entry.read_bytes())
    damaged[-100_000] ^= 64
    entry.unlink()
    entry.write_bytes(damaged)
    for program in (cached, insitu.compile(model_of(a), cache=tmp_path)):
        assert_same(program(x), [x @ a])
    a[5, 5] += 1
    assert_same(insitu.compile(model_of(a), cache=tmp_path)(x), [x @ a])


def test_any_model_pickles_with_its_weights_as_bytes():
    a, x = numbers(200, 200), numbers(8, 200)

    class Foreign(Model):
        name, module, contents = "net", model_of(a).module, model_of(a).contents

    for model in (model_of(a), Foreign()):
        stored = pickle.dumps(insitu.compile(model))
        assert a.tobytes() in stored and len(stored) < 2.5 * a.nbytes
        assert_same(pickle.loads(stored)(x), [x @ a])


def test_a_model_that_has_changed_is_not_saved_as_the_program(tmp_path):
    a, x = numbers(200, 200), numbers(8, 200)
    program, expected = insitu.compile(model_of(a)), x @ a
    a += 1
    assert_same(program(x), [expected])
    for use in (pickle.dumps, lambda program: program.save(tmp_path / "net.o")):
        with pytest.raises(insitu.InputError, match="have changed since it was compiled"):
            use(program)


def test_jax_prints_no_weight():
    jax = require_module("jax")
    jnp, a, x = jax.numpy, numbers(300, 300), numbers(8, 300)
    others = [a.T, a[::-1], a > 0, a.astype(np.uint8), a.astype(jnp.bfloat16), np.ones_like(a)]
    square = np.float32([[2, 0], [0, 4]])
    inner = jax.jit(lambda x: x @ jnp.asarray(a))

    def network(x):
        results = [x @ jnp.asarray(w).astype(jnp.float32) for w in others]
        # For `solve`, the function is lowered again in other ways.
        return [inner(x), *results, jnp.linalg.solve(square, x[0, :2])]

    fast = insitu.jit(network)
    assert_same(fast(x), list(map(np.asarray, network(x))))
    assert len(fast.programs[0]._recipe.model.source.text) < a.nbytes // 2


@pytest.mark.parametrize("target", ["neon", "rvv"])
def test_they_are_appended_to_the_objects_of_other_targets(target):
    require_emulator(target)
    a, b, x = numbers(130, 130), numbers(130, 130), numbers(8, 130)
    assert_same(insitu.compile(model_of(a, b), target=target)(x), [x @ a @ b])
