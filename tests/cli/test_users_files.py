"""Files as people have them give the result of a clean one, or a message that names the cause."""

import gzip
import io
import pickle
import subprocess
import zipfile

import numpy as np
import pytest
from support.tools import require, require_module

import insitu
from insitu.cli import opt
from insitu.cli.main import main

CLEAN = """// Doubles a matrix.
#same = affine_map<(i, j) -> (i, j)>
func.func @main(%a: tensor<2 x 3 x f32>) -> tensor<2x3xf32> {
  %true = arith.constant true
  cf.assert %true, "a\xa0b // c"
  %r = arith.addf %a, %a : tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}
"""
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
DOUBLED = "result 0: tensor<2x3xf32> =\n[[ 0.,  2.,  4.],\n [ 6.,  8., 10.]]\n"
NOTE = '// Größe "überprüft\n'
SAVED = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace(" %", "\t%").encode(),
    "no final newline": (CLEAN + "// end").encode(),
    "UTF-8 comment": (NOTE + "// 行列\n" + CLEAN).encode(),
    "Latin-1 comment": (NOTE + CLEAN).encode("latin-1"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "web page": (NOTE + CLEAN.replace(" ", "\xa0").replace("\n", "\u200b\n")).encode(),
    "web page in Latin-1": CLEAN.replace(" ", "\xa0").encode("latin-1"),
    "dump": f"// -----// IR Dump After CSE (cse) //----- //\n{CLEAN}\n\n".encode(),
    "colours": CLEAN.replace("arith.addf", "\x1b[1;34marith.addf\x1b[0m").encode(),
    "old dump": f"*** IR Dump After CSE ***\n{CLEAN}".encode(),
}


@pytest.fixture
def run(tmp_path, capsys):
    def run(data, *flags, array=None, suffix=".mlir"):
        program, matrix = tmp_path / f"my model (1){suffix}", tmp_path / "an input.npy"
        program.write_bytes(data)
        np.save(matrix, MATRIX if array is None else array)
        status = main(["run", str(program), "--input", str(matrix), *flags])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_program(how, run):
    assert run(SAVED[how], "--interpret") == (0, DOUBLED)


def test_utf_16_needs_its_mark(run):
    status, text = run(CLEAN.encode("utf-16-le"), "--interpret")
    assert status == 1 and "internal error" not in text


def test_pasted_text_in_python():
    (result,) = insitu.compile("\ufeff" + CLEAN.replace(" ", "\xa0"))(MATRIX)
    np.testing.assert_array_equal(result, 2 * MATRIX)


def test_a_string_keeps_its_odd_space(tmp_path, capsys):
    (path := tmp_path / "m.mlir").write_bytes(SAVED["PowerShell"])
    assert opt.run([str(path)]) == 0
    assert r'"a\C2\A0b // c"' in capsys.readouterr().out


@pytest.mark.parametrize("array", [np.asfortranarray(MATRIX), MATRIX.astype(">f4").T.copy().T])
def test_an_input_in_another_order(array, run):
    assert run(CLEAN.encode(), array=array) == (0, DOUBLED)


def header_of(*shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


def archive_of(content, name="arr_0.npy", flags=0):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
        archive.getinfo(name).flag_bits |= flags
    return file.getvalue()


BAD_ARRAYS = {
    "cut short": (header_of(2, 3) + bytes(7), "expected 24 bytes got 7"),
    "a size past 64 bits": (header_of(10**30), "is not a .npy or .npz file that can be read"),
    # The elements are missing, so this message shows that they were not asked for.
    "another shape": (archive_of(header_of(10**12)), "has shape (1000000000000,)"),
    "encrypted": (archive_of(header_of(2, 3) + bytes(24), flags=1), "can be read: File"),
    "a checkpoint": (archive_of(b"", "model/data.pkl"), "a PyTorch checkpoint"),
    "text": (b"1,2,3\n4,5,6\n", "numpy.save"),
}


@pytest.mark.parametrize("name", BAD_ARRAYS)
def test_an_input_that_cannot_be_used(name, tmp_path, capsys):
    data, cause = BAD_ARRAYS[name]
    (program := tmp_path / "m.mlir").write_text(CLEAN)
    (given := tmp_path / "a.npz").write_bytes(data)
    assert main(["run", str(program), "--interpret", "--input", str(given)]) == 1
    assert cause in capsys.readouterr().err


def test_a_pickle_is_never_loaded(run, tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    (tmp_path / "p.npy").write_bytes(pickle.dumps(Creates()))
    for status, text in (
        run(CLEAN.encode(), array=np.array([Creates()])),
        run(CLEAN.encode(), "--input", str(tmp_path / "p.npy")),
    ):
        assert status == 1 and "pickled arrays are refused" in text
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("suffix", "data", "cause"),
    [
        (".pb", b"\x08\x01\x12\xe5\x83\x02\n\xb0", "a TensorFlow SavedModel"),
        (".pt", archive_of(b"", "model/data.pkl"), "a PyTorch file"),
        (".hlo", b"HloModule jit_f\n", "XLA's HLO text"),
        (".py", b"import jax\n", "Python, not MLIR"),
        (".md", f"```mlir\n{CLEAN}```\n".encode(), "Markdown"),
        (".mlir.gz", gzip.compress(CLEAN.encode()), "gzip"),
        (".mlir", CLEAN.encode("utf-16")[:-1], "as text"),
        (".mlir", 2 * b"// -----// IR Dump //----- //\nmodule {}\n", "2 modules"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(suffix, data, cause, run):
    status, text = run(data, suffix=suffix)
    assert status == 1 and cause in text


def test_bytecode_is_named(run):
    command = [require("mlir-opt-22"), "--emit-bytecode"]
    data = subprocess.run(command, input=b"module {}", capture_output=True, check=True).stdout
    assert "MLIR bytecode; turn it into text" in run(data)[1]


def test_an_artifact_of_jax_is_named(run):
    jax = require_module("jax")
    exported = jax.export.export(jax.jit(lambda x: 2 * x))(MATRIX)
    assert "a serialized StableHLO artifact" in run(exported.mlir_module_serialized)[1]
    assert (
        "a serialized StableHLO artifact" in run(b"\x28\0\0\0" + exported.mlir_module_serialized)[1]
    )


@pytest.mark.parametrize("flags", [[], ["--interpret"]])
@pytest.mark.parametrize("dialect", ["arith", "stablehlo"])
@pytest.mark.parametrize(
    "constant",
    ["dense_resource<__elided__>", 'opaque<"_", "0xDEADBEEF">', "dense<...>", 'dense<"0x00...">'],
)
def test_an_elided_constant_is_named(constant, dialect, flags, run):
    weights = f"%w = {dialect}.constant {constant} : tensor<2x3xf32>\n  %r = arith.addf %w,"
    status, text = run(CLEAN.replace("%r = arith.addf %a,", weights).encode(), *flags)
    assert status == 1 and ".mlir:6:" in text and "print it again without" in text
