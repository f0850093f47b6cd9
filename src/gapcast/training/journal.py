"""Keep a long fit's progress in one file, from which another process reaches the very same result."""

import json
import time
import warnings
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError

from gapcast.errors import InputError
from gapcast.resumable import Resumable, Snapshot
from gapcast.store.staging import write_files
from gapcast.store.tree import Arrays, join, split

# Saves are spaced so that they take about a twentieth of the time at most.
_SPACING = 20


class Journal:
    """A fit makes one or more attempts. Each has parts, which it must track in the same order every time."""

    def __init__(self, path: Path | None, fingerprint: str, seconds: float, device: torch.device) -> None:
        self._path, self._fingerprint, self._seconds = path, fingerprint, seconds
        self._due = time.monotonic() + seconds
        self._parts: list[Resumable] = []
        self._saved: list[Snapshot] = []
        self.attempt: str | None = None
        if path and path.exists():
            self._read(path, device)

    def begin(self, attempt: str) -> None:
        if attempt != self.attempt:
            self.attempt, self._saved = attempt, []
        self._parts = []

    def drop_after(self, part: Resumable) -> None:
        """Leave the parts that were tracked after this one out of later saves."""
        del self._parts[self._parts.index(part) + 1 :]

    def track(self, part: Resumable) -> None:
        """Bring `part` to where it was, and include it in later saves."""
        if self._saved:
            part.restore(self._saved.pop(0))
        self._parts.append(part)

    def save_if_due(self) -> None:
        started = time.monotonic()
        if self._path is None or started < self._due or self._saved:
            return
        facts = {"fingerprint": self._fingerprint, "attempt": self.attempt}
        content = _pack(facts | {"parts": [part.snapshot() for part in self._parts]})
        try:
            write_files({self._path: lambda path: path.write_bytes(content)})
        except OSError as error:
            # The finished run is far smaller, and may still fit.
            warnings.warn(f"Training goes on without saving its progress: {error}", stacklevel=2)
            self._path = None
        ended = time.monotonic()
        self._due = ended + (self._seconds and max(self._seconds, _SPACING * (ended - started)))

    def _read(self, path: Path, device: torch.device) -> None:
        try:
            saved = _unpack(path.read_bytes(), device)
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or from another version of gapcast. Remove it to start again."
            ) from error
        if saved["fingerprint"] != self._fingerprint:
            raise InputError(
                f"{path} holds the progress of a fit with other data, settings or library versions. "
                "Remove it to start again."
            )
        self.attempt, self._saved = saved["attempt"], saved["parts"]


def _pack(tree: Snapshot) -> bytes:
    """In memory, since safetensors' own writer leaves a temporary file behind if it is killed."""
    arrays: Arrays = {}
    arrays["description"] = np.frombuffer(json.dumps(split(tree, arrays)).encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"checksum": np.array([_checksum(arrays)])})


def _unpack(content: bytes, device: torch.device) -> Snapshot:
    arrays = safetensors.numpy.load(content)
    if arrays.pop("checksum")[0] != _checksum(arrays):
        raise ValueError("The checksum is wrong.")
    return dict(
        join(json.loads(arrays["description"].tobytes()), arrays, partial(torch.tensor, device=device))
    )


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, checksum)
    return checksum
