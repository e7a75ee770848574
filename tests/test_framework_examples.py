"""The example for each framework runs."""

import runpy
from pathlib import Path

import numpy as np
from support.tools import require_module

import insitu

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_jax():
    require_module("jax")
    assert runpy.run_path(str(EXAMPLES / "jax_training.py"))["value"] < 0.01


def test_torch():
    require_module("torch")
    assert runpy.run_path(str(EXAMPLES / "torch_classifier.py"))["logits"].shape == (4, 10)


def test_tensorflow():
    (chances,) = insitu.compile(EXAMPLES / "tensorflow_classifier.mlir")(np.float32([[1, 2, 3]]))
    np.testing.assert_allclose(chances, [[0.5, 0.5]])
