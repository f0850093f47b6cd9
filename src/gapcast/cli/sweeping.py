"""`gapcast sweep`: run a grid with a progress bar, and print its means."""

from pathlib import Path
from typing import Any

import pandas as pd

from gapcast.cli.loading import LoadedData
from gapcast.cli.terminal import number_table, plain_console, print_json, print_path, progress_bar
from gapcast.errors import InputError
from gapcast.estimators.loading import CLASSIFIERS
from gapcast.plots.sweeps import varied_axes
from gapcast.store.cells import PLOT, TABLE
from gapcast.studies.sweep import sweep
from gapcast.text import printable
from gapcast.training.identity import fingerprint

_COLUMNS = {
    "seeds": ("seeds", "d"),
    "forecast_loss": ("forecast\nloss", ".4f"),
    "forecast_error": ("forecast\nerror", ".1%"),
    "test_loss": ("test\nloss", ".4f"),
    "test_error": ("test\nerror", ".1%"),
    "train_loss": ("train\nloss", ".4f"),
}
_SHOWN_ROWS, _SHOWN_FAILURES = 40, 5


def run_sweep(
    loaded: LoadedData,
    model: str,
    chosen: dict[str, Any],
    grid: dict[str, list[Any]],
    out: Path | None,
    how: dict[str, Any],
    as_json: bool,
) -> None:
    # The same data and settings find the same folder, whatever their grid.
    identity = fingerprint((loaded.identity, model, chosen | {"device": None}))
    folder = out or Path("gapcast-sweeps", f"{Path(loaded.name).stem}-{identity[:8]}")
    with progress_bar("Sweeping", None, "cell") as on_cell:
        table = sweep(
            CLASSIFIERS[model](**chosen, keep=loaded.keep or None),
            loaded.train.features,
            loaded.train.labels,
            grid,
            groups=loaded.train.groups,
            eval_set=loaded.eval_set,
            sample_weight=loaded.train.weights,
            time=loaded.train.times,
            folder=folder,
            on_cell=on_cell,
            **how,
        )
    done, failed = (table[table["status"] == status] for status in ("done", "failed"))
    if done.empty:
        raise InputError(f"Every cell failed. The first: {failed['notes'].iloc[0]}")
    notes = [*loaded.notes, *filter(None, done.nlargest(1, "rows")["notes"])]
    if as_json:
        facts = {"out": str(folder), "table": str(folder / TABLE), "plot": str(folder / PLOT), "notes": notes}
        cells = table.astype(object).where(table.notna(), None).to_dict("records")
        print_json(facts | {"done": len(done), "failed": len(failed), "cells": cells})
        return
    _print_summary(table, done, failed, notes)
    print_path("Table", folder / TABLE)
    print_path("Plot", folder / PLOT)


def _print_summary(table: pd.DataFrame, done: pd.DataFrame, failed: pd.DataFrame, notes: list[str]) -> None:
    console, axes = plain_console(), varied_axes(table) or ["rows"]
    groups = done.groupby(axes, sort=False)
    means = groups.mean(numeric_only=True).assign(seeds=groups.size()).reset_index()
    layouts = {name: (name.replace("_", "\n"), "") for name in axes} | _COLUMNS
    console.print(number_table(means.head(_SHOWN_ROWS).to_dict("records"), layouts))
    shown = f" The first {_SHOWN_ROWS} of {len(means):,} lines are shown." if len(means) > _SHOWN_ROWS else ""
    console.print(f"{len(done):,} of {len(table):,} cells finished. Lines are means over their seeds.{shown}")
    if "forecast_loss" in table:
        console.print(
            "Forecasts are estimates, with intervals in the table. The lowest of many is too hopeful."
        )
    if table["label_noise"].any():
        console.print("Under label noise, these losses and errors are against labels with that noise.")
    if "class_weight" in table:
        console.print("The classes are weighted equally in every loss and error.")
    for note in notes:
        console.print(f"Note: {printable(note)}")
    for cell in failed.head(_SHOWN_FAILURES).to_dict("records"):
        place = ", ".join(f"{name} {cell[name]}" for name in (*axes, "seed"))
        console.print(f"Failed at {place}: {printable(cell['notes'])}")
    if len(failed) > _SHOWN_FAILURES:
        console.print(f"The table has all {len(failed):,} failures.")
