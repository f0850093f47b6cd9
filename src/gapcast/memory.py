"""Refuse work that cannot fit, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

from gapcast.errors import InputError

# Containers and batch schedulers limit memory through Linux's control groups (cgroups).
_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


class _Layout(NamedTuple):
    """Where one version of cgroups keeps a group's figures."""

    folder: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, ...]
    """The entries of `memory.stat` that count cached files, which the kernel drops to make room."""


_VERSION_1 = _Layout(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
_VERSION_2 = _Layout("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def require_memory(needed: float, advice: str, free: float | None = None) -> None:
    """Refuse a job of `needed` bytes, with `advice`, unless it fits in `free`: by default `free_memory()`."""
    free = free_memory() if free is None else free
    if needed > free:
        raise InputError(
            f"This job needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free. "
            f"{advice}"
        )


def free_memory() -> int:
    """Return the bytes that this process can still take, from the machine and within its container."""
    free = psutil.virtual_memory().available
    for group, layout in _control_groups():
        # A group with no limit lacks the files, or has the word "max" for a number.
        with suppress(OSError, ValueError):
            free = min(free, _room_in(group, layout))
    return free


def _control_groups() -> Iterator[tuple[Path, _Layout]]:
    """Yield the folder of this process's group and of each group above it, since any may set the limit.

    A container may see its own group at the top, under none of the listed names.
    """
    try:
        lines = _MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    except OSError:  # Not Linux.
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            layout, group = _VERSION_1 if controllers else _VERSION_2, PurePosixPath(name.lstrip("/"))
            for each in (group, *group.parents):
                yield _MOUNT / layout.folder / each, layout


def _room_in(group: Path, layout: _Layout) -> int:
    limit, usage = (int((group / name).read_text()) for name in (layout.limit_file, layout.usage_file))
    page_cache = 0
    # Some sandboxes give a limit and no statistics.
    with suppress(FileNotFoundError):
        statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        page_cache = sum(int(statistics.get(key, 0)) for key in layout.page_cache_keys)
    return max(0, limit - max(0, usage - page_cache))
