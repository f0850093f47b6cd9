"""Save a result: first the run itself, and then the files for people that are derived from it."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from gapcast.result import Result
from gapcast.store import paths
from gapcast.store.folder import committing
from gapcast.store.spreadsheet import write_csv
from gapcast.store.staging import Writer, write_files


def save_result(result: Result, folder: Path, overwrite: bool) -> None:
    tables = {"history.csv": partial(write_csv, result.history)}
    if result.left_out:
        tables |= {"rows.csv": partial(_write_rows, result), "suspects.csv": partial(_write_suspects, result)}
    with committing(result, folder, overwrite):
        write_derived(folder, tables)


def write_derived(folder: Path, writers: Mapping[str, Writer]) -> list[str]:
    """Write files that can be made again, so a failure is only a warning. Returns the names written."""
    written = []
    for name, write in writers.items():
        path = folder / name
        try:
            paths.refuse_users_file(path)
            write_files({path: write})
        # Whatever a plotting library or a disk may raise, the work that was saved before must stand.
        except Exception as error:
            warnings.warn(f"The results are saved, but without {name}: {error}", stacklevel=2)
        else:
            written.append(name)
    return written


def probability_names(classes: Iterable[object]) -> list[str]:
    return [f"probability_{label}" for label in classes]


def _named_suspects(result: Result) -> pd.DataFrame:
    assert result.suspects is not None
    return result.suspects.set_index("row").assign(row=lambda table: result.row_names[table.index])[
        list(result.suspects)
    ]


def _write_suspects(result: Result, path: Path) -> None:
    write_csv(_named_suspects(result), path)


def _write_rows(result: Result, path: Path) -> None:
    assert result.left_out
    probabilities = pd.DataFrame(result.left_out.probabilities, columns=probability_names(result.classes))
    table = pd.concat([_named_suspects(result).sort_index(), probabilities], axis=1)
    stability = result.left_out.stability
    write_csv(table if stability is None else table.assign(stability=stability), path)
