"""What every reader takes and gives, and the limits that it keeps to."""

import gzip
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from gapcast import settings
from gapcast.arrays import Floats
from gapcast.errors import InputError
from gapcast.io.spelling import distinct_names
from gapcast.memory import require_memory

# A gzip file is unpacked in steps of this size, so that one past the limit is refused early.
_UNPACKED_BLOCK_BYTES = 2**26
# The bytes, their decoded text and the cells are in memory together.
_COPIES_OF_CONTENT = 3
_SPLIT = "Split the file, or take a sample of its rows."
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
"""What `zipfile` raises for a damaged or encrypted archive."""


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a file, where the file itself may not.

    Parameters
    ----------
    target : str, optional
        The label column as the user typed it: a name, or a position from 1.
    header : bool, optional
        Whether the first row holds names. By default this is detected.
    sheet : str, optional
        The sheet of a workbook. By default, the one visible sheet that holds a table.
    encoding : str, default="utf-8-sig"
        The encoding of a text file.
    labelled : bool, default=True
        Whether the labels are known to be there, so that they can help to tell a header from data.
    sparse : {"never", "if wide", "always"}, default="never"
        When the rows of a LIBSVM file stay sparse.

    Examples
    --------
    >>> ReadOptions(target="species").labelled
    True
    """

    target: str | None = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    labelled: bool = True
    sparse: Literal["never", "if wide", "always"] = "never"


@dataclass(frozen=True)
class Table:
    """A file's cells, before anything is decided about their meaning.

    Attributes
    ----------
    path : Path
        The file.
    cells : DataFrame
        The columns under distinct names, indexed by each row's line or row number in the file. A column has
        the type that the file gives it. Otherwise it is text as typed, and only an empty cell is null.
    has_header : bool
        Whether the file names its columns. If not, the names are positions from 1.
    label : str or None
        The label column, where the format itself says which that is.
    omits_zeros : bool
        Whether a column that the file does not mention is zero.
    notes : tuple of str
        Choices made in reading that the user should know of.
    declared : bool
        Whether the format declares every column's type, so that a column of text is meant as text.
    weights : ndarray of shape (rows,) or None
        The weight of each row, if the file gives any.
    text_dates : tuple of str
        Columns that are declared as dates and held as text, because the file does not give their century.
    sparse : sparse matrix or None
        The features, where they stay sparse. `cells` then has only the label.

    Examples
    --------
    >>> Table(Path("rows.csv"), pd.DataFrame({"size": ["1.5", "NA"]})).declared
    False
    """

    path: Path
    cells: pd.DataFrame
    has_header: bool = True
    label: str | None = None
    omits_zeros: bool = False
    notes: tuple[str, ...] = ()
    declared: bool = False
    weights: Floats | None = None
    text_dates: tuple[str, ...] = ()
    sparse: Any = None


def name_cells(
    cells: pd.DataFrame, names: list[str], path: Path, unit: str = "row", numbered: bool = False
) -> pd.DataFrame:
    """Give the columns distinct names, and the index the words that a message needs to point at a row."""
    cells.columns = pd.Index(distinct_names(names))
    cells.index = (cells.index if numbered else pd.RangeIndex(1, len(cells) + 1)).rename(f"{path}, {unit}")
    return cells


def check_shape(path: Path, rows: int, columns: int, cell_bytes: int) -> None:
    """Refuse a table past the limits, or too large for memory when reading takes `cell_bytes` a cell."""
    for count, limit, what in [(rows, settings.MAX_ROWS, "rows"), (columns, settings.MAX_COLUMNS, "columns")]:
        if count > limit:
            raise InputError(f"{path} has {count:,} {what}, and the limit is {limit:,}.")
    require_memory(rows * columns * cell_bytes, f"{path} has {rows:,} rows of {columns:,} columns. {_SPLIT}")


def check_size(path: Path, unpacked: int) -> None:
    """Refuse a file whose `unpacked` bytes are past the limit, or too many for memory."""
    if unpacked > settings.MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {settings.MAX_FILE_BYTES / 1e9:g} GB. {_SPLIT}"
        )
    require_memory(_COPIES_OF_CONTENT * unpacked, _SPLIT)


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzip."""
    check_size(path, path.stat().st_size)
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    blocks: list[bytes] = []
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while block := stream.read(_UNPACKED_BLOCK_BYTES):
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
    """The names in a zip archive whose unpacked size is within the limit."""
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except ZIP_ERRORS as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error
    check_size(path, sum(member.file_size for member in members))
    return [member.filename for member in members]
