"""What a command was asked to read."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class FileRequest:
    """How to read a file, where it does not say."""

    header: bool | None
    sheet: str | None
    encoding: str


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
    data_dir: Path | None
    file: FileRequest

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "DataRequest":
        """From a command's options."""
        named = {name: given[name] for name in ("target", "classes", "rows", "test", "group", "data_dir")}
        file = FileRequest(given["header"], given["sheet"], given["encoding"])
        return cls(given["data"], **named, drop=given["drop"] or [], keep=given["keep"] or [], file=file)
