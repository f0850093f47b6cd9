"""A sweep's folder: one small file for each finished cell. A failed cell has none, so it is tried again."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gapcast.errors import InputError, listing
from gapcast.store.paths import check_vacant, check_writable, refuse_existing
from gapcast.store.staging import write_files

Record = dict[str, Any]

MANIFEST, TABLE, PLOT = "sweep.json", "sweep.csv", "sweep.png"


class CellStore:
    """Nothing is changed before the first cell has finished."""

    def __init__(self, folder: Path, identity: str, description: Record, overwrite: bool) -> None:
        """`identity` stands for the data and settings that all cells share. `description` is for people."""
        self.folder, self._identity = folder, identity
        self._manifest = {"format": 1, "identity": identity, "settings": description}
        check_writable(folder)
        found = _read(folder / MANIFEST)
        self._claimed = found.get("identity") == identity
        if not (isinstance(found.get("settings"), dict) or self._cell_files()):
            refuse_existing([folder / name for name in (MANIFEST, TABLE, PLOT)])
        if self._claimed or overwrite:
            return
        if isinstance(earlier := found.get("settings"), dict):
            changed = [name for name, value in description.items() if earlier.get(name) != value]
            raise InputError(
                f"{folder} holds a sweep of other data or settings "
                f"({listing(changed) or 'the rows'}). Choose "
                "another folder, or pass --overwrite (overwrite=True in Python)."
            )
        check_vacant(folder)

    def read(self, cell: Record) -> Record | None:
        """None if the cell is yet to be measured, or its file is damaged."""
        return _read(self._path(cell)).get("results") if self._claimed else None

    def write(self, cell: Record, results: Record) -> None:
        if not self._claimed:
            self._claim()
        _write(self._path(cell), {"cell": cell, "results": results})

    def _claim(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # What an earlier sweep left would pass for this one's.
        for path in [*self._cell_files(), self.folder / TABLE, self.folder / PLOT]:
            path.unlink(missing_ok=True)
        _write(self.folder / MANIFEST, self._manifest)
        self._claimed = True

    def _cell_files(self) -> list[Path]:
        return list(self.folder.glob(f"cell-{'[0-9a-f]' * 24}.json"))

    def _path(self, cell: Record) -> Path:
        digest = hashlib.sha256(json.dumps([self._identity, cell]).encode()).hexdigest()
        return self.folder / f"cell-{digest[:24]}.json"


def _read(path: Path) -> Record:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _write(path: Path, content: Record) -> None:
    write_files({path: lambda staged: staged.write_text(json.dumps(content, indent=1), "ascii")})
