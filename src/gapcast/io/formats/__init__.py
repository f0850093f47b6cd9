"""Files to tables. The format is told from the content, since names and endings often say nothing."""

from pathlib import Path

from gapcast.errors import InputError
from gapcast.io.formats.arrays import IDX_TYPES, read_idx, read_numpy
from gapcast.io.formats.declared import ARFF, LIBSVM, read_arff, read_libsvm, read_parquet
from gapcast.io.formats.delimited import read_delimited
from gapcast.io.formats.source import ReadOptions, Table, open_text, read_bytes, zip_members
from gapcast.io.formats.workbook import read_workbook

__all__ = ["ReadOptions", "Table", "read_table"]

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read_table(path: Path, options: ReadOptions) -> Table:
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
    head = "".join(open_text(content, options).readlines(2**20))
    if ARFF.match(head):
        return read_arff(path, open_text(content, options).read())
    if LIBSVM.match(head):
        return read_libsvm(path, open_text(content, options).read())
    return read_delimited(path, content, options)
