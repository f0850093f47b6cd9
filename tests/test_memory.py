"""The memory check, on control groups laid out as the kernel's documentation describes them."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from gapcast import InputError
from gapcast.memory import free_memory, require_memory

GB = 10**9
HOST = 64 * GB


def version_2(folder, limit, used=0, cached=0):
    # Shared memory counts under "file" too, and cannot be dropped.
    stat = f"file {used}\nactive_file {cached // 4}\ninactive_file {cached - cached // 4}\n"
    files = {"memory.max": limit, "memory.current": used, "memory.stat": stat}
    return {f"{folder}/{name}": text for name, text in files.items()}


def version_1(folder, limit, used=0, cached=0):
    stat = f"inactive_file 0\ntotal_active_file {cached // 4}\ntotal_inactive_file {cached - cached // 4}\n"
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}
    return {f"memory/{folder}/{name}": text for name, text in files.items()}


MACHINES = {
    "not Linux": (None, {}, HOST),
    "no limit": ("0::/a", version_2("a", "max", GB), HOST),
    "a limit above the host's memory": ("4:memory:/", version_1(".", 2**63 - 4096, GB), HOST),
    "a container": ("0::/", version_2(".", 4 * GB, GB), 3 * GB),
    "full of cached files": ("0::/", version_2(".", 4 * GB, 4 * GB, 3 * GB), 3 * GB),
    "over its limit": ("0::/", version_2(".", GB, 2 * GB), 0),
    "a parent's limit": ("0::/a/b:c", version_2("a", 5 * GB, 3 * GB) | version_2("a/b:c", 4 * GB), 2 * GB),
    "version 1": ("5:cpu:/x\n4:memory:/job\n0::/", version_1("job", 4 * GB, 3 * GB, GB), 2 * GB),
    "version 1, seen from inside": ("4:memory:/docker/1f", version_1(".", 4 * GB, GB), 3 * GB),
    "no statistics": ("0::/", {"memory.max": 4 * GB, "memory.current": GB}, 3 * GB),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_free_memory_is_the_least_that_any_limit_leaves(machine, tmp_path, monkeypatch):
    membership, files, expected = MACHINES[machine]
    if membership:
        (tmp_path / "cgroup").write_text(membership + "\n")
    for name, text in files.items():
        path = tmp_path / "mount" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(text))
    monkeypatch.setattr("gapcast.memory._MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr("gapcast.memory._MOUNT", tmp_path / "mount")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=HOST))
    assert free_memory() == expected
    require_memory(expected, "")
    with pytest.raises(InputError, match=f"{expected / GB:.1f} GB are free. Use less."):
        require_memory(expected + 1, "Use less.")


def test_the_check_imports_nothing_heavy():
    code = (
        "import sys, gapcast.memory as m; print(m.free_memory() > 0, {'numpy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True set()"
