"""Measure a grid of fits into one table. With a folder, finished cells are kept and never repeated."""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from gapcast.plots.style import own_style, save_figure
from gapcast.plots.sweeps import draw_sweep
from gapcast.store.cells import PLOT, TABLE, CellStore, Record
from gapcast.store.paths import user_path
from gapcast.store.saving import write_derived
from gapcast.store.spreadsheet import write_csv
from gapcast.studies.grid import list_cells
from gapcast.studies.sweep_input import SweepInput
from gapcast.studies.workers import Failure, Workers


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    grid: Mapping[str, Any],
    *,
    groups: Any = None,
    eval_set: Any = None,
    sample_weight: Any = None,
    time: Any = None,
    folder: str | PathLike[str] | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    threads: int = 1,
    scheduler: str | None = None,
    on_cell: Callable[[int, int], object] | None = None,
) -> pd.DataFrame:
    """Fit a classifier at every combination of some settings. Each combination is a *cell* of the grid.

    Parameters
    ----------
    estimator : classifier
        Any of gapcast's. It gives the settings that the grid does not vary.
    X, y : array-like
        The rows and labels, as for `fit`.
    grid : dict
        From any of "width", "depth", "step_size", "rows", "label_noise" and "seed" to their values.
    groups, eval_set, sample_weight, time : optional
        As for `fit`.
    folder : path, optional
        Finished cells are kept here and never repeated. It also gets the table and a plot.
    overwrite : bool, default=False
        Whether to replace a sweep of other data or settings in `folder`.
    jobs : int, optional
        Fits at once on this machine. The default is as many as cores and memory allow.
    threads : int, default=1
        Threads for each fit.
    scheduler : str, optional
        The address of a Dask cluster to run on.
    on_cell : callable, optional
        Is called with how many cells have ended, and how many there are.

    Returns
    -------
    DataFrame
        One row for each cell, with its settings, `status`, forecast and measured losses.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gapcast import TangentClassifier, sweep
    >>> table = sweep(TangentClassifier(), *load_iris(return_X_y=True), {"rows": [30, 90]}, jobs=1)
    >>> table[["rows", "status"]]
       rows status
    0    30   done
    1    90   done
    """
    workers, per_row = (
        Workers(jobs, threads, scheduler),
        {"groups": groups, "sample_weight": sample_weight, "time": time},
    )
    problem = SweepInput.read(estimator, X, y, per_row, eval_set)
    cells = list_cells(grid, estimator.get_params(deep=False), len(problem.y), len(pd.unique(problem.y)))
    kept = (
        None
        if folder is None
        else CellStore(user_path(folder), problem.identity, problem.description, overwrite)
    )
    records = {index: record for index, cell in enumerate(cells) if kept and (record := kept.read(cell))}
    # The largest first, so that no worker is left alone with one at the end.
    waiting = sorted(set(range(len(cells))) - set(records), key=lambda index: (-cells[index]["rows"], index))
    tasks = {index: partial(SweepInput.measure, cell=cells[index]) for index in waiting}
    light = all(problem.is_light(cells[index]) for index in waiting)
    on_cell = on_cell or (lambda ended, total: None)
    on_cell(len(records), len(cells))
    for index, outcome in workers.run(tasks, problem, problem.estimator.device, problem.cell_bytes, light):
        if isinstance(outcome, Failure):
            records[index] = {"status": "failed", "notes": outcome.message}
        else:
            records[index] = {"status": "done", **outcome}
            if kept:
                kept.write(cells[index], records[index])
        on_cell(len(records), len(cells))
    table = _tabulate([cell | records[index] for index, cell in enumerate(cells)])
    if kept and (table["status"] == "done").any():
        _publish(table, kept.folder)
    return table


def _tabulate(records: list[Record]) -> pd.DataFrame:
    fullest = max(records, key=len)
    table = pd.DataFrame(
        records, columns=list({name: None for record in (fullest, *records) for name in record})
    )
    if "clean_test_loss" in table:
        for score in ("loss", "error"):
            table[f"clean_test_{score}"] = table[f"clean_test_{score}"].fillna(table[f"test_{score}"])
    return table.astype({name: "Int64" for name in ("steps", "width_used", "depth_used") if name in table})


def _publish(table: pd.DataFrame, folder: Path) -> None:
    # A column that mixes "auto" with numbers is written as text.
    plain = table.astype(dict.fromkeys(table.columns[table.dtypes == "object"], str))
    with own_style():
        write_derived(
            folder,
            {TABLE: partial(write_csv, plain), PLOT: lambda path: save_figure(draw_sweep(table), path)},
        )
