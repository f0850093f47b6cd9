"""A sweep's folder: one small file for each finished cell. A failed cell has none, so it is tried again."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gapcast.errors import InputError
from gapcast.store.paths import check_vacant, check_writable
from gapcast.store.staging import write_files

Record = dict[str, Any]

MANIFEST, TABLE, PLOT = "sweep.json", "sweep.csv", "sweep.png"


class CellStore:
    """Nothing is changed before the first cell has finished."""

    def __init__(self, folder: Path, identity: str, overwrite: bool) -> None:
        """`identity` stands for the data and the settings that all cells share."""
        self.folder, self._manifest = folder, json.dumps({"format": 1, "identity": identity}).encode()
        check_writable(folder)
        is_sweep = (folder / MANIFEST).is_file()
        self._claimed = is_sweep and not overwrite
        if self._claimed and (folder / MANIFEST).read_bytes().strip() != self._manifest:
            raise InputError(
                f"{folder} holds a sweep of other data or settings. Choose another folder, or pass "
                "--overwrite (overwrite=True in Python)."
            )
        if not (is_sweep or overwrite):
            check_vacant(folder)

    def read(self, cell: Record) -> Record | None:
        """None if the cell is yet to be measured, or its file is damaged."""
        try:
            return dict(json.loads(self._path(cell).read_bytes())["results"]) if self._claimed else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def write(self, cell: Record, results: Record) -> None:
        if not self._claimed:
            self._claim()
        content = json.dumps({"cell": cell, "results": results}, indent=1)
        write_files({self._path(cell): lambda path: path.write_text(content, "ascii")})

    def _claim(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        # What an earlier sweep left would pass for this one's.
        for path in [
            *self.folder.glob(f"cell-{'[0-9a-f]' * 24}.json"),
            self.folder / TABLE,
            self.folder / PLOT,
        ]:
            path.unlink(missing_ok=True)
        write_files({self.folder / MANIFEST: lambda path: path.write_bytes(self._manifest)})
        self._claimed = True

    def _path(self, cell: Record) -> Path:
        digest = hashlib.sha256(self._manifest + json.dumps(cell).encode()).hexdigest()
        return self.folder / f"cell-{digest[:24]}.json"
