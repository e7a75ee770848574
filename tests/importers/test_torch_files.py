"""An `ExportedProgram`, and its `.pt2` file, from which no code may run."""

import json
import pickle
import random
import zipfile

import numpy as np
import pytest
from support.model_files import damaged, judging, pt2
from support.pytorch import torch

import insitu
from insitu.cli.main import main
from insitu.importers.model import read_model

nn = torch.nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)
        self.register_buffer("total", torch.ones(2), persistent=False)
        self.table = torch.arange(12.0).view(3, 4).t()[1:3]

    def forward(self, batch, twice, *, scale):
        x = self.fc(batch["x"] + self.table[0]).clamp(max=float("inf"))
        with torch.no_grad():
            self.total += x.sum(0)
        x = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x,))
        _, x = torch.while_loop(
            lambda i, x: i < 2, lambda i, x: (i + 1, x * x), (torch.tensor(0), x)
        )
        low, high = x.split(1, 1)
        return {"y": (low - high) * twice.view(-1, 2) * scale, "total": self.total * 1}


def inputs(rows):
    return ({"x": torch.randn(rows, 3)}, torch.randn(2 * rows)), {"scale": 2}


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    rows = torch.export.Dim("rows", min=1, max=6)
    shapes = {"batch": {"x": {0: rows}}, "twice": {0: 2 * rows}, "scale": None}
    return torch.export.export(Model().eval(), *inputs(3), dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def saved(program, tmp_path_factory):
    torch.export.save(program, path := tmp_path_factory.mktemp("torch") / "model.pt2")
    return path


@pytest.mark.parametrize("form", ["program", "file", "decomposed file"])
def test_values_names_and_state(form, program, saved, tmp_path):
    if form == "decomposed file":
        torch.export.save(program.run_decompositions(), saved := tmp_path / "core.pt2")
    compiled = insitu.compile(program if form == "program" else saved)
    torch.manual_seed(0)
    eager = Model()
    assert compiled.arena_bytes is not None
    assert form != "program" or "rows" in str(compiled.names)
    for rows in (3, 1, 6):
        (batch, twice), keywords = inputs(rows)
        got = compiled.run({"batch_x": batch["x"].numpy(), "twice": twice.numpy()})
        for name, expected in eager(batch, twice, **keywords).items():
            np.testing.assert_allclose(got[name], expected.detach(), 1e-4, 1e-5)
    for rows, length in ((7, 14), (3, 8)):
        with pytest.raises(insitu.InsituError):
            compiled(np.ones((rows, 3), np.float32), np.ones(length, np.float32))


def test_the_commands_speak_of_the_users_lines(saved, capsys):
    assert main(["explain", str(saved)]) in (0, None)
    assert "@total" in (shown := capsys.readouterr().out) and "test_torch_files.py:" in shown


def test_verify_follows_state_and_control_flow(saved, capsys):
    given = ["--input", "[[1, 2, 3]]", "--input", "[4, 5]"]
    assert main(["verify", str(saved), *given]) == 0
    assert "4 results agree with eager PyTorch" in capsys.readouterr().out


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_verify_compares_written_inputs(is_decomposed, tmp_path, capsys, monkeypatch):
    class Writes(nn.Module):
        def forward(self, x, step, y, count):
            y.add_(step)
            return x.t().view(-1) * count, None, 3, y.sum(), count + 1

    examples = (torch.ones(3, 2).t(), 2, torch.ones(4, dtype=torch.bfloat16), 5)
    shapes = (None, None, None, torch.export.Dim.DYNAMIC)
    program = torch.export.export(Writes(), examples, dynamic_shapes=shapes)
    program = program.run_decompositions() if is_decomposed else program
    torch.export.save(program, path := str(tmp_path / "writes.pt2"))
    command = ["verify", path, "--input", "count=7"]
    assert main(command) == 0
    assert "4 results agree with eager PyTorch" in capsys.readouterr().out
    monkeypatch.setattr("insitu.importers.torch.eager._array", lambda x: np.zeros(6, np.float32))
    assert main(command) == 1
    assert "but eager PyTorch gives 0.0" in capsys.readouterr().err


def edited(saved, path, edits):
    """`edits` has a function of the bytes, by the end of a member's name."""
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            edit = next((edits[end] for end in edits if name.endswith(end)), lambda data: data)
            new.writestr(name, edit(old.read(name)))
    return path


def replacing(old, new):
    def edit(data):
        assert old.encode() in data
        return data.replace(old.encode(), json.dumps(new)[1:-1].encode())

    return {"model.json": edit}


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    class Small(nn.Linear):
        def forward(self, x, twice):
            return super().forward(x).clamp(max=1) * twice.view(-1, 2)

    rows, path = torch.export.Dim("rows"), tmp_path_factory.mktemp("torch") / "small.pt2"
    examples, shapes = (torch.ones(3, 3), torch.ones(6)), ({0: rows}, {0: 2 * rows})
    torch.export.save(torch.export.export(Small(3, 2), examples, dynamic_shapes=shapes), path)
    return path


def test_no_code_from_a_file_runs(small, tmp_path):
    mark = tmp_path / "mark"
    code, payload = f"open({str(mark)!r}, 'w')", pickle.dumps(Touches(str(mark)))
    flagged = {
        "weights_config.json": lambda data: data.replace(b'pickle": false', b'pickle": true')
    }
    for edits, message in [
        (flagged | {"weight_0": lambda _: payload}, "as a pickle"),
        (replacing("Mul(Integer(2), ", f"Mul({code}, "), "is not supported"),
        (replacing("torch.ops.aten.clamp.default", "torch.save"), "torch.save is not supported"),
        (replacing("aten.clamp.default", "aten.save.default"), "aten.save is not supported"),
        (replacing("aten.clamp.default", "aten.from_file.default"), "from_file is not supported"),
        (replacing("L['twice']", code), "guard that cannot be read"),
    ]:
        with pytest.raises(insitu.InsituError, match=message):
            insitu.compile(edited(small, tmp_path / "bad.pt2", edits))
    names = replacing("p_weight", f"x={code}")
    insitu.compile(edited(small, tmp_path / "odd.pt2", names | {"model.pt": lambda _: payload}))
    assert not mark.exists()


def test_a_damaged_file_gets_an_error(small, tmp_path):
    (path := tmp_path / "bad.pt2").write_bytes(small.read_bytes()[:-100])
    with pytest.raises(insitu.InputError, match=r"not a whole file of torch\.export\.save"):
        insitu.compile(path)
    for edits in [
        {"weight_0": lambda data: data[:-4]},
        {"model.json": lambda data: data[:-9]},
        {"model.json": lambda _: b"[]"},
        replacing("as_tensor", "as_other"),
        replacing("aten.linear.default", "aten.mm.default"),
    ]:
        with pytest.raises(insitu.InsituError):
            insitu.compile(edited(small, path, edits))


@pytest.mark.parametrize("seed", range(6))
def test_a_file_with_damaged_fields(seed, small):
    files = damaged(random.Random(seed), pt2, {"model.pt2": small.read_bytes()}, print)
    try:
        assert judging.judge(pt2, files, chance=1) == "imported"
    except insitu.InsituError as error:
        judging.check_refusal(error)


def test_a_small_file_cannot_ask_for_much_memory(small, tmp_path):
    for method, stated, message in [
        (zipfile.ZIP_DEFLATED, 1 << 30, "would unpack to"),
        (zipfile.ZIP_BZIP2, 0, "another method"),
    ]:
        with zipfile.ZipFile(edited(small, path := tmp_path / "bad.pt2", {}), "a", method) as file:
            file.writestr("small/more", b"")
            file.getinfo("small/more").file_size = stated
        with pytest.raises(insitu.InputError, match=message):
            insitu.compile(path)

    def overlapping(data):
        listed = json.loads(data)
        meta = listed["config"]["weight"]["tensor_meta"]
        meta.update(sizes=[{"as_int": 9000}] * 2, strides=[{"as_int": 1}] * 2)
        return json.dumps(listed)

    edits = {"weights_config.json": overlapping, "weight_0": lambda _: bytes(72000)}
    with pytest.raises(insitu.InputError, match="overlap"):
        insitu.compile(edited(small, path, edits))


def test_an_example_in_a_file_takes_no_memory(small, tmp_path):
    def with_more_rows(data):
        program = json.loads(data)
        values = program["graph_module"]["graph"]["tensor_values"]
        for name, hint in (("x", 1 << 40), ("twice", 1 << 41)):
            values[name]["sizes"][0]["as_expr"]["hint"]["as_int"] = hint
        return json.dumps(program)

    path = edited(small, tmp_path / "large.pt2", {"model.json": with_more_rows})
    assert read_model(path).module()


def test_sizes_in_a_file_cannot_grow_without_bound(tmp_path):
    class Grows(nn.Module):
        def forward(self, x):
            return x * x.shape[0] ** 64

    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(Grows(), (torch.ones(3),), dynamic_shapes=shapes)
    torch.export.save(program, path := tmp_path / "grows.pt2")
    with pytest.raises(insitu.InputError, match="does not fit in 64 bits"):
        insitu.compile(path)
