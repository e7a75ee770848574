"""Outside tools that some tests compare against."""

import importlib
import importlib.util
import os
import shutil

import pytest


def require(tool):
    """The tool's path. Without it the test skips, except in CI, which installs every tool."""
    path = shutil.which(tool)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")
    return path


def require_module(name):
    """An optional package, imported. Its absence is treated as that of a tool."""
    if importlib.util.find_spec(name) is None:
        if os.environ.get("CI"):
            pytest.fail(f"{name} is not installed")
        pytest.skip(f"{name} is not installed", allow_module_level=True)
    return importlib.import_module(name)


def require_hub():
    """Hugging Face, to download a model. CI cannot install a network, so it skips too."""
    hub = require_module("huggingface_hub")
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:  # Each client of HTTP has errors of its own.
        pytest.skip(f"Hugging Face cannot be reached: {error}")
