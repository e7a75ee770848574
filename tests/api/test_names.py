"""Arguments and results by the model's own names."""

import numpy as np
import pytest
from click.testing import CliRunner

import insitu
from insitu.cli.run import run

TEXT = """
func.func @main(%a: tensor<?xf32> {insitu.name = "input.ids"}, %b: tensor<?xf32> loc("int"),
                %c: f32 {insitu.name = "*/ arena"}, %d: f32 {insitu.name = "int"})
    -> (tensor<?xf32> {jax.result_info = "result['gap']"}, f32) {
  %gap = arith.subf %a, %b : tensor<?xf32>
  %ratio = arith.divf %c, %d : f32
  return %gap, %ratio : tensor<?xf32>, f32
}"""


@pytest.fixture(scope="module")
def program():
    return insitu.compile(TEXT)


def test_ports(program):
    assert [port.name for port in program.inputs] == ["input.ids", "int", "*/ arena", "arg3"]
    assert program.outputs == (("result['gap']", np.float32, (None,)), ("result1", np.float32, ()))


def test_run(program):
    ones = np.ones(2, np.float32)
    given = {"arg3": 2.0, "*/ arena": 6.0, "int": ones, "input.ids": 5 * ones}
    results = {name: array.tolist() for name, array in program.run(given).items()}
    assert results == {"result['gap']": [4, 4], "result1": 3}
    with pytest.raises(insitu.InputError, match="no input is named 'ids'"):
        program.run(given | {"ids": ones})
    with pytest.raises(insitu.InputError, match=r"'input\.ids' is missing"):
        program.run({})


def test_the_header_has_names_that_c_allows(program, tmp_path):
    program.save(tmp_path / "model.o")
    declared = (tmp_path / "model.h").read_text().partition("int32_t model(")[2].partition(")")[0]
    names = [part.split()[-1].lstrip("*") for part in declared.split(",")]
    wanted = "input_ids arg0_dim0 int_ arg1_dim0 arena_ arg3 result_gap result1 arena"
    assert names == wanted.split()


@pytest.mark.parametrize("flags", [[], ["--interpret"]])
def test_inputs_by_name(flags, tmp_path):
    (tmp_path / "m.mlir").write_text(TEXT)
    np.save(tmp_path / "ids.npy", np.array([5, 7], np.float32))
    inputs = ["arg3=2", "[1, 1]", f"input.ids={tmp_path / 'ids.npy'}", "6"]
    given = [f"--input={text}" for text in inputs]
    output = CliRunner().invoke(run, [str(tmp_path / "m.mlir"), *flags, *given]).output
    assert "[4., 6.]" in output and "= 3." in output


def test_random_inputs_are_at_their_bounds(tmp_path):
    (tmp_path / "m.mlir").write_text(TEXT)
    flags = ["--size=arg1_dim0=1:6", "--random-inputs", f"--output={tmp_path / 'out.npz'}"]
    assert CliRunner().invoke(run, [str(tmp_path / "m.mlir"), *flags]).exit_code == 0
    assert np.load(tmp_path / "out.npz")["arr_0"].shape == (6,)


@pytest.mark.parametrize("flags", [[], ["--interpret"]])
def test_sizes_and_inputs_with_odd_names(flags, tmp_path):
    (path := tmp_path / "m.mlir").write_text(r"""
    func.func @main(%a: tensor<?xui8> {insitu.name = "k=v", insitu.dims = ["n"]},
                    %b: tensor<?xf32> {insitu.dims = ["2*n + 1"]},
                    %c: tensor<?xf32> {insitu.dims = ["a\0Ab"]}) -> (tensor<?xf32>, tensor<?xf32>) {
      return %b, %c : tensor<?xf32>, tensor<?xf32>
    }""")
    given = [str(path), *flags, "--size=n=1:3", "--size=a\nb=2", "--random-inputs"]
    given.append(f"--output={tmp_path / 'out.npz'}")
    for inputs, size in (([], 7), (["--input=k=v=[200]"], 3)):
        assert CliRunner().invoke(run, given + inputs).exit_code == 0
        assert [array.size for array in np.load(tmp_path / "out.npz").values()] == [size, 2]
    refused = CliRunner().invoke(run, [*given, "--input=[1, 2, 3, 4]"])
    assert "is not from 1 to 3" in str(refused.exception)
