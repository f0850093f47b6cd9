"""What a command was asked to read, and where it was asked to write."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from gapcast.errors import InputError

_RUNS = Path("gapcast-runs")


@dataclass(frozen=True)
class DataRequest:
    source: str
    target: str | None
    classes: str | None
    rows: int | None
    test: Path | None
    group: str | None
    drop: list[str]
    keep: list[str]
    header: bool | None
    data_dir: Path | None


@dataclass(frozen=True)
class Output:
    folder: Path | None
    as_json: bool

    @classmethod
    def checked(cls, folder: Path | None, overwrite: bool, as_json: bool) -> "Output":
        """Refuse now what would otherwise fail, or destroy a run, after the training."""
        if folder is not None and folder.is_dir() and any(folder.iterdir()) and not overwrite:
            raise InputError(f"{folder} is not empty. Choose another --out, or pass --overwrite.")
        wanted = (folder or _RUNS).absolute()
        existing = next(path for path in (wanted, *wanted.parents) if path.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise InputError(
                f"Cannot write to {wanted}: {existing} is not a writable folder. Choose another --out."
            )
        return cls(folder, as_json)

    def make_folder(self, name: str) -> Path:
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            return self.folder
        numbers = itertools.count(1)
        while True:
            folder = _RUNS / f"{Path(name).stem}-{next(numbers)}"
            try:
                folder.mkdir(parents=True)
            except FileExistsError:
                continue
            return folder
