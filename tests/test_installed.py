"""insitu works when it is installed from a wheel, and from a git URL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.tools import require


@pytest.mark.skipif(not os.environ.get("CI"), reason="it installs packages: run make installed")
def test_clean_installations():
    require("git")
    require("cc")
    script = Path(__file__).with_name("installed.sh")
    subprocess.run([script], env=os.environ | {"PYTHON": sys.executable}, check=True)
