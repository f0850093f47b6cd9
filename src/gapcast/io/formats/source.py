"""What every reader takes and gives, and the limits that it keeps to."""

import gzip
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gapcast import settings
from gapcast.errors import InputError
from gapcast.io.spelling import distinct_names
from gapcast.memory import require_memory

_BLOCK = 2**26
_SPLIT = "Split the file, or take a sample of its rows."


@dataclass(frozen=True)
class ReadOptions:
    target: str | None = None
    """The label column as the user typed it: a name, or a position from 1."""
    header: bool | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    labelled: bool = True
    """Whether the labels are known to be there, so that they can help to tell a header from data."""


@dataclass(frozen=True)
class Table:
    """A file's cells under distinct names, indexed by where each row stands in the file, from 1."""

    path: Path
    cells: pd.DataFrame
    has_header: bool = True
    """If not, the names are positions from 1."""
    label: str | None = None
    """The label column, where the format itself says which that is."""
    omits_zeros: bool = False
    """Whether a column that the file does not mention is zero."""
    notes: tuple[str, ...] = ()


def name_cells(
    cells: pd.DataFrame, names: list[str], path: Path, unit: str = "row", numbered: bool = False
) -> pd.DataFrame:
    """Give the columns distinct names, and the index the words that a message needs to point at a row."""
    cells.columns = pd.Index(distinct_names(names))
    cells.index = (cells.index if numbered else pd.RangeIndex(1, len(cells) + 1)).rename(f"{path}, {unit}")
    return cells


def check_shape(path: Path, rows: int, columns: int, cell_bytes: int) -> None:
    for count, limit, what in [(rows, settings.MAX_ROWS, "rows"), (columns, settings.MAX_COLUMNS, "columns")]:
        if count > limit:
            raise InputError(f"{path} has {count:,} {what}, and the limit is {limit:,}.")
    require_memory(rows * columns * cell_bytes, f"{path} has {rows:,} rows of {columns:,} columns. {_SPLIT}")


def check_size(path: Path, unpacked: int) -> None:
    if unpacked > settings.MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {settings.MAX_FILE_BYTES / 1e9:g} GB. {_SPLIT}"
        )
    require_memory(3 * unpacked, _SPLIT)


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzip."""
    check_size(path, path.stat().st_size)
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    blocks: list[bytes] = []
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while block := stream.read(_BLOCK):
                blocks.append(block)
                check_size(path, sum(map(len, blocks)))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from error
    return b"".join(blocks)


def open_text(content: bytes, options: ReadOptions) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(io.BytesIO(content), options.encoding)
    except LookupError as error:
        raise InputError(
            f"There is no encoding {options.encoding!r}. Try utf-8, cp1252 or utf-16."
        ) from error


def zip_members(path: Path, content: bytes) -> list[str]:
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    check_size(path, sum(member.file_size for member in members))
    return [member.filename for member in members]
