import gc
import os
import re

import pytest
from support.other_host import sitecustomize as other_host

# Tests compile afresh, and leave the user's cache alone. So do the commands that they start.
os.environ["INSITU_CACHE"] = "off"


def pytest_addoption(parser):
    group = parser.getgroup("host", "running as another host")
    group.addoption("--host-cpu", choices=list(other_host.PROCESSORS), help="Its processor")
    group.addoption("--host-caches", metavar="L1,L2,L3", help="Its data caches, in KiB")
    group.addoption("--host-cores", type=int, metavar="N", help="Its number of cores")


def pytest_configure(config):
    cpu, caches, cores = (config.getoption(f"host_{part}") for part in ("cpu", "caches", "cores"))
    chosen = {"TEST_HOST_CPU": cpu, "TEST_HOST_CACHES": caches, "TEST_HOST_CORES": cores}
    chosen = {name: str(value) for name, value in chosen.items() if value is not None}
    if not chosen:
        return
    if caches is not None and not re.fullmatch(r"\d+,\d+,\d+", caches):
        raise pytest.UsageError("--host-caches takes three sizes in KiB, such as 32,512,8192")
    paths = [os.path.dirname(other_host.__file__), os.environ.get("PYTHONPATH")]
    os.environ.update(chosen, PYTHONPATH=os.pathsep.join(filter(None, paths)))
    other_host.pretend()

    from insitu import targets
    from insitu.runtime.cores import available_cores

    # Features can only be taken away, as the code still runs on this processor.
    if cpu and not targets.host().has({"avx2": "avx2", "avx512": "avx512f"}[cpu]):
        raise pytest.UsageError(f"this processor cannot run code for {cpu}")
    if cores is not None and available_cores() != cores:
        raise pytest.UsageError(f"insitu sees {available_cores()} cores here, not {cores}")


def pytest_collection_finish():
    # The collector would scan the frameworks and the tests themselves, for a tenth of the run.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_report_header():
    from insitu import targets
    from insitu.runtime.cores import available_cores

    host = targets.host()
    caches = ",".join(str(size >> 10) for size in (host.l1_bytes, host.l2_bytes, host.l3_bytes))
    return f"host: {host.cpu}, caches of {caches} KiB, {available_cores()} cores"
