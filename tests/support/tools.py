"""Outside tools that some tests compare against."""

import os
import shutil

import pytest


def require(tool):
    """The tool's path. Without it the test skips, except in CI, which installs every tool."""
    path = shutil.which(tool)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")
    return path
