"""Write files beside their final names, and move them into place only once all are safely on disk."""

import errno
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

Writer = Callable[[Path], object]
"""Writes one file at the path that it is given."""

PARTIAL = ".gapcast-partial-"


def write_files(writers: Mapping[Path, Writer]) -> None:
    """They appear in the order given. If one cannot be written, as on a full disk, none is replaced."""
    staged = {path: path.with_name(f"{PARTIAL}{secrets.token_hex(4)}{path.suffix}") for path in writers}
    try:
        for path, write in writers.items():
            try:
                write(staged[path])
                _sync_file(staged[path])
            except OSError as error:
                raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from error
        for path, temporary in staged.items():
            temporary.replace(path)
            _sync_folder(path.parent)
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()


def _sync_file(path: Path) -> None:
    with path.open("rb+") as stream:
        try:
            os.fsync(stream.fileno())
        except OSError as error:
            # A file system that cannot sync has still written the file. A full disk has not.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                raise


def _sync_folder(folder: Path) -> None:
    """Without this, a power cut may keep a later rename and lose an earlier one.

    Windows and many network file systems cannot do it. The rename has happened all the same.
    """
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
