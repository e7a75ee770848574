"""CPU quotas, in made-up trees of control groups."""

import os

import pytest

from insitu.runtime import cores

V1 = "30 25 0:27 {root} {folder}/cpu rw,nosuid shared:9 - cgroup cgroup rw,cpu,cpuacct"
V2 = "31 25 0:28 {root} {folder}/all rw - cgroup2 cgroup2 rw,nsdelegate"
CPUSET = "32 25 0:29 / {folder}/cpuset rw - cgroup cgroup rw,cpuset"


def v1(group, allowed, period=100_000):
    return {f"{group}/cpu.cfs_quota_us": allowed, f"{group}/cpu.cfs_period_us": period}


def v2(group, allowed):
    return {f"{group}/cpu.max": f"{allowed} 100000"}


# The process's groups, the mounts, the root of those, the files, and the cores that follow.
TREES = {
    "no limit": ("0::/a", [V2], "/", v2("all/a", "max"), 16),
    "more than there are": ("0::/a", [V2], "/", v2("all/a", 9_000_000), 16),
    "a namespace": ("0::/", [V2], "/", v2("all", 250_000), 3),
    "less than a core": ("0::/", [V2], "/", v2("all", 1000), 1),
    "a nested group": ("0::/a/b:c", [V2], "/", v2("all/a/b:c", 200_000), 2),
    "a parent": ("0::/a/b", [V2], "/", v2("all/a", 200_000) | v2("all/a/b", "max"), 2),
    "a tighter parent": ("0::/a/b", [V2], "/", v2("all/a", 200_000) | v2("all/a/b", 400_000), 2),
    "a sibling": ("0::/a", [V2], "/", v2("all/b", 200_000), 16),
    "outside the namespace": ("0::/../b", [V2], "/", v2("all", 200_000), 16),
    "a mount of another group": ("0::/a", [V2], "/b", v2("all", 200_000), 16),
    "damaged": ("0::/", [V2], "/", {"all/cpu.max": "5 0"}, 16),
    "v1": ("4:cpu,cpuacct:/a", [V1], "/", v1("cpu/a", 150_000, 50_000), 3),
    "v1 with no limit": ("4:cpu,cpuacct:/a", [V1], "/", v1("cpu/a", -1), 16),
    "v1 with a parent": ("4:cpu:/a/b", [V1], "/", v1("cpu/a", 400_000) | v1("cpu/a/b", -1), 4),
    "v1 in a container": ("4:cpu:/docker/f00", [V1], "/docker/f00", v1("cpu", 200_000), 2),
    "both versions": (
        "5:cpuset:/b\n4:cpu,cpuacct:/a\n1:name=systemd:/b\n0::/b",
        [CPUSET, V2, V1],
        "/",
        v1("cpu/a", 500_000) | v1("cpu/b", 100_000) | v1("cpuset/a", 100_000),
        5,
    ),
}


@pytest.fixture(autouse=True)
def _sixteen_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)), raising=False)


@pytest.mark.parametrize("name", TREES)
def test_the_tightest_quota_counts(name, tmp_path):
    groups, mounts, root, files, expected = TREES[name]
    folder = tmp_path / "with a space"
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"{content}\n")
    listing = "\n".join(["22 1 8:1 / / rw - ext4 /dev/sda1 rw", *mounts, ""])
    escaped = str(folder).replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(listing.format(root=root, folder=escaped))
    (tmp_path / "cgroup").write_text(f"{groups}\n")
    assert cores.available_cores() == expected


def test_a_system_without_groups():
    assert cores.available_cores() == 16
