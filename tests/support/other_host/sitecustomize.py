"""Makes a Python process see the machine that `tests/conftest.py` describes.

Python runs this as it starts, as its folder is on `PYTHONPATH`. It imports nothing that insitu
would, since some tests look at what a command has loaded.
"""

import os
import sys
from importlib.machinery import PathFinder

_V3 = "64bit cmov cx8 cx16 fxsr mmx sahf sse sse2 sse3 ssse3 sse4.1 sse4.2 crc32 popcnt xsave avx avx2 bmi bmi2 f16c fma lzcnt movbe"
PROCESSORS = {
    "avx2": ("znver3", _V3.split()),
    "avx512": ("skylake-avx512", f"{_V3} evex512 avx512f avx512bw avx512cd avx512dq avx512vl".split()),
}  # fmt: skip


def _change_processor(llvm):
    name, kept = PROCESSORS[os.environ["TEST_HOST_CPU"]]
    features = llvm.get_host_cpu_features()
    features.update({feature: False for feature in features if feature not in kept})
    llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: name, lambda: features


def _change_caches(targets):
    sizes = [int(size) << 10 for size in os.environ["TEST_HOST_CACHES"].split(",")]
    assert hasattr(targets.detection, "cache_bytes")
    targets.detection.cache_bytes = lambda: sizes


class _AfterImport:
    """Changes a module as soon as it is loaded."""

    def __init__(self, name, change):
        self.name, self.change = name, change
        if name in sys.modules:
            change(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name, path, target=None):
        if name != self.name or not (spec := PathFinder.find_spec(name, path)):
            return None
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), self.change(module))
        return spec


def pretend():
    if "TEST_HOST_CPU" in os.environ:
        _AfterImport("llvmlite.binding", _change_processor)
    if "TEST_HOST_CACHES" in os.environ:
        _AfterImport("insitu.targets", _change_caches)
    if cores := os.environ.get("TEST_HOST_CORES"):
        os.sched_getaffinity = lambda process: set(range(int(cores)))
        os.cpu_count = lambda: int(cores)


if __name__ == "sitecustomize":
    pretend()
