"""Files to tables. The format is told from the content, since names and endings often say nothing."""

from pathlib import Path

from gapcast.errors import InputError
from gapcast.io.formats.arff import is_arff, read_arff
from gapcast.io.formats.arrays import IDX_TYPES, read_idx, read_numpy
from gapcast.io.formats.delimited import read_delimited
from gapcast.io.formats.libsvm import is_libsvm, read_libsvm
from gapcast.io.formats.parquet import read_parquet
from gapcast.io.formats.source import ReadOptions, Table, open_text, read_bytes, zip_members

__all__ = ["ReadOptions", "Table", "read_table"]

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
# How much of a text file is searched for the first line that shows its format.
_HEAD_CHARACTERS = 2**20


def read_table(path: Path, options: ReadOptions) -> Table:
    """Read a file of rows in any supported format, gzipped or not.

    Parameters
    ----------
    path : Path
        A CSV or TSV file, a workbook, or a Parquet, ARFF, LIBSVM, NumPy or idx file.
    options : ReadOptions
        What the user said about it.

    Returns
    -------
    Table
        Its cells, with at least one row.

    Raises
    ------
    InputError
        If the file is missing, damaged, ambiguous or past a limit.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "rows.csv")
    ...     _ = path.write_text("size;region\\n1,5;NA\\n2,5;EU\\n")
    ...     table = read_table(path, ReadOptions())
    >>> table.cells.to_dict("list")
    {'size': ['1,5', '2,5'], 'region': ['NA', 'EU']}
    """
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    table = _read(path, read_bytes(path), options)
    if not len(table.cells):
        raise InputError(f"{path} has no rows of data.")
    return table


def _read(path: Path, content: bytes, options: ReadOptions) -> Table:
    zipped = zip_members(path, content) if content.startswith(b"PK\x03\x04") else []
    if content.startswith(b"\x93NUMPY") or any(name.endswith(".npy") for name in zipped):
        return read_numpy(path, content, options)
    if content.startswith(_OLD_EXCEL) or any(name.startswith(("xl/", "content.xml")) for name in zipped):
        # Its library is loaded only for a workbook.
        from gapcast.io.formats.workbook import read_workbook

        return read_workbook(path, content, options)
    if zipped:
        raise InputError(f"{path} is a zip archive. Unpack it first.")
    if content.startswith(b"PAR1\x15"):
        return read_parquet(path, content)
    if content.startswith(tuple(bytes([0, 0, code]) for code in IDX_TYPES)):
        return read_idx(path, content)
    try:
        return _read_text(path, content, options)
    except UnicodeError as error:
        name = options.encoding.upper().removesuffix("-SIG")
        raise InputError(
            f"{path} cannot be read as {name} text. Save it as UTF-8, or name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16."
        ) from error


def _read_text(path: Path, content: bytes, options: ReadOptions) -> Table:
    head = open_text(content, options).readlines(_HEAD_CHARACTERS)
    if is_arff(head):
        return read_arff(path, open_text(content, options))
    if is_libsvm(head):
        return read_libsvm(path, open_text(content, options), options)
    return read_delimited(path, content, options)
