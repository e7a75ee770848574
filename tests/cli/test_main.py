"""The `insitu` command."""

import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import insitu
from insitu.cli.main import main

SCALE = """func.func @scale(%a: tensor<3xf32>, %k: f32) -> tensor<3xf32> {
  %zero = arith.constant -100.0 : f32
  %valid = arith.cmpf ogt, %k, %zero : f32
  cf.assert %valid, "k is too low"
  %ks = tensor.splat %k : tensor<3xf32>
  %r = arith.mulf %a, %ks : tensor<3xf32>
  return %r : tensor<3xf32>
}"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.mlir").write_text(SCALE)
    (tmp_path / "bad.mlir").write_text(SCALE.replace("%ks :", "%kz :"))
    (tmp_path / "broken.npz").write_bytes(b"PK\x03\x04 and no more")
    np.save("a.npy", np.array([1, 2, 3], ">f4"))
    np.save("double.npy", np.ones(3))
    np.savez("both.npz", z=np.array([1, 2, 3], "f4"), a=np.float32(-2))


@pytest.mark.parametrize(
    "flags",
    [
        "--input [1,2,3] --input -2",
        "--input a.npy --input -2.0 --interpret",
        "--input both.npz --donate 0 --strict-fp --check --no-fold --threads 1 --target host",
    ],
)
def test_run(flags, capsys):
    assert main(["run", "m.mlir", *flags.split()]) == 0
    assert capsys.readouterr().out == "result 0: tensor<3xf32> = [-2., -4., -6.]\n"


def test_random_inputs_are_the_same_for_the_interpreter(capsys):
    assert main(["run", "m.mlir", "--random-inputs", "--output", "native.npz"]) == 0
    assert main(["run", "m.mlir", "--random-inputs", "--output", "oracle", "--interpret"]) == 0
    assert capsys.readouterr().out == ""
    assert np.load("native.npz")["arr_0"].any()
    np.testing.assert_array_equal(np.load("native.npz")["arr_0"], np.load("oracle")["arr_0"])


def test_bf16_goes_through_files_and_literals_name_special_values(tmp_path):
    (tmp_path / "id.mlir").write_text(
        "func.func @f(%a: tensor<3xbf16>) -> tensor<3xbf16> { return %a : tensor<3xbf16> }"
    )
    assert main(["run", "id.mlir", "--input", "[1.5, -inf, true]", "--output", "x.npz"]) == 0
    assert main(["run", "id.mlir", "--input", "x.npz", "--output", "y.npz"]) == 0
    assert np.load("y.npz")["arr_0"].view(ml_dtypes.bfloat16).tolist() == [1.5, -np.inf, 1]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("run absent.mlir", 1, "cannot read 'absent.mlir'"),
        ("run bad.mlir", 1, "bad.mlir:6:"),
        ("run m.mlir", 1, "takes 2 arguments, but got 0"),
        ("run m.mlir --entry f", 1, "scale"),
        ("run m.mlir --input double.npy --input 1", 1, "argument 0 has dtype float64"),
        ("run m.mlir --input [1,2] --input 1", 1, "argument 0 has shape (2,)"),
        ("run m.mlir --input [1,[2],3] --input 1", 1, "argument 0"),
        ("run m.mlir --input [1,2 --input 1", 1, "argument 0 is no number"),
        ("run m.mlir --input absent.npy", 1, "cannot read 'absent.npy'"),
        ("run m.mlir --input broken.npz", 1, "not a .npy or .npz"),
        ("run m.mlir --input a.npy --input -200", 1, "m.mlir:4:3: error: assertion failed: k is"),
        ("run m.mlir --random-inputs --output no/such.npz", 1, "cannot write"),
        ("run m.mlir --threads 0", 2, "not in the range"),
        ("run m.mlir --target vax", 2, "host"),
        ("run m.mlir --donate x", 2, "such as 1,2"),
        ("run m.mlir --interpret --donate 0", 2, "no meaning"),
        ("run", 2, "FILE"),
        ("walk", 2, "walk"),
    ],
)
def test_errors(command, status, message, capsys):
    assert main(command.split()) == status
    assert message in capsys.readouterr().err


def test_bench(capsys):
    assert main(["bench", "m.mlir", "--seconds", "0"]) == 0
    labels = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert labels == ["time", "arena", "compile"]


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"insitu {insitu.__version__}\n"


def test_standard_input():
    code = "import sys; from insitu.cli.main import main; sys.exit(main())"
    text = 'func.func @main() { vector.print str "hello\\n"\nreturn }'
    command = [sys.executable, "-c", code, "run", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert done.stdout == "hello\n"


def identity(type):
    with open("same.mlir", "w") as file:
        file.write(f"func.func @main(%a: {type}) -> {type} {{ return %a : {type} }}")
    return ["run", "same.mlir"]


@pytest.mark.parametrize("element", ["f8E5M2", "f8E4M3FN"])
def test_saved_8_bit_floats_can_be_read_again(element, capsys):
    command = identity(f"tensor<2x{element}>")
    assert main([*command, "--input", "[1.5, -2]", "--output", "saved.npz"]) == 0
    assert main([*command, "--input", "saved.npz"]) == 0
    assert re.search(r"\[ ?1\.5, -2\.? ?\]", capsys.readouterr().out)


def test_an_empty_list_fits_an_empty_matrix(capsys):
    assert main([*identity("tensor<0x3xf32>"), "--input", "[]"]) == 0
    assert capsys.readouterr().out == "result 0: tensor<0x3xf32> = []\n"


@pytest.mark.parametrize(
    ("type", "flag", "message"),
    [
        ("tensor<2x2xf32>", "--input=[[1,2],[3]]", "argument 0 has rows of different lengths"),
        ("tensor<3xf32>", "--input=header.npy", "'header.npy' is not a .npy or .npz file"),
        (f"tensor<{2**31}x{2**31}xi8>", "--random-inputs", "more than can be addressed"),
        (f"tensor<{'1x' * 65}f32>", "--random-inputs", "argument 0 has more dimensions"),
    ],
)
def test_inputs_that_no_array_can_hold(type, flag, message, tmp_path, capsys):
    damaged = (tmp_path / "a.npy").read_bytes().replace(b"(3,)", b"(3,(")
    (tmp_path / "header.npy").write_bytes(damaged)
    assert main([*identity(type), flag]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.npy", "both.npz"])
def test_an_array_in_place_of_the_program(name, capsys):
    assert main(["run", name]) == 1
    assert "not MLIR text; " in capsys.readouterr().err
