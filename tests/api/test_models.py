"""A program whose source is no text, and whose weights are held by reference."""

import pickle

import numpy as np

import insitu
from insitu.importers.model import Model
from insitu.ir import (
    F32,
    Block,
    Builder,
    DenseResourceAttr,
    FunctionType,
    Region,
    TensorType,
    create,
)
from insitu.ir.attributes import Resource
from insitu.runtime.memory import aligned_bytes

TYPE = TensorType([16384], F32)


class Scaling(Model):
    name = "scaling"

    def __init__(self, seed):
        self.weights = aligned_bytes(16384 * 4).view(np.float32)
        self.weights[:] = np.random.default_rng(seed).random(16384)

    def module(self):
        builder = Builder(body := Block([TYPE]))
        resource = Resource("weights", self.weights.data.cast("B").toreadonly())
        weights = builder.value("arith.constant", (), TYPE, value=DenseResourceAttr(resource, TYPE))
        builder.op("func.return", [builder.value("arith.mulf", [body.args[0], weights])])
        module = create("builtin.module", regions=[Region([Block()])])
        signature = FunctionType([TYPE], [TYPE])
        Builder(module.body).op(
            "func.func", regions=[Region([body])], sym_name="main", function_type=signature
        )
        return module

    def contents(self):
        yield self.weights.data


X = np.arange(16384, dtype=np.float32)


def test_programs_share_one_copy_of_its_weights():
    model = Scaling(0)
    program, other = (insitu.compile(model, cache=False) for _ in range(2))
    assert np.shares_memory(*program._machine.globals.values(), *other._machine.globals.values())
    assert (program.report.file, program.report.arena_bytes) == ("scaling", 0)
    expected = X * model.weights
    model.weights[:] = 0
    np.testing.assert_array_equal(program(X)[0], expected)


def test_the_cache_and_a_pickle_tell_two_apart(tmp_path):
    for model in map(Scaling, (0, 1, 0)):
        program = pickle.loads(pickle.dumps(insitu.compile(model, cache=tmp_path)))
        np.testing.assert_array_equal(program(X)[0], X * model.weights)


def test_an_object_holds_the_weights(tmp_path):
    insitu.compile(model := Scaling(0)).save(tmp_path / "scaling.o")
    assert model.weights.tobytes() in (tmp_path / "scaling.o").read_bytes()
