"""The options that run these tests as another host."""

import subprocess
import sys
from pathlib import Path

import pytest

from insitu import targets

SHOW = """
from insitu import targets
from insitu.runtime.cores import available_cores
host = targets.host()
seen = host.vector_bits, host.has("avx512f"), host.l1_bytes, host.l3_bytes, available_cores()
assert seen == (256, False, 16 << 10, 1 << 20, 1), seen
"""
INNER = f"""
import subprocess, sys

def test_here_and_in_a_child():
    exec({SHOW!r})
    subprocess.run([sys.executable, "-c", {SHOW!r}], check=True)
"""


@pytest.mark.skipif(not targets.host().has("avx2"), reason="needs a processor with AVX2")
def test_the_tests_and_their_children_see_the_other_host(tmp_path):
    (tmp_path / "test_inner.py").write_text(INNER)
    flags = ["--host-cpu=avx2", "--host-caches=16,128,1024", "--host-cores=1"]
    command = [sys.executable, "-m", "pytest", "-p", "conftest", *flags, str(tmp_path)]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr
