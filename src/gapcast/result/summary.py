"""A fit's headline numbers and notes as text, for the terminal, the report and notebooks."""

from collections.abc import Iterator

import pandas as pd

from gapcast.errors import listing
from gapcast.result.whole import Result

_LEFT_OUT = {
    "identifier": "Left out as row identifiers (--keep overrules; --group keeps related rows together)",
    "free text": "Left out as free text (--keep overrules)",
    "constant": "Left out as constant",
    "empty": "Left out as empty",
}


def score_table(result: Result) -> pd.DataFrame:
    last = result.returned
    rows = {}
    if forecast := result.forecast:
        rows["Forecast for new rows"] = f"{forecast.loss:.4f}", f"{forecast.error:.1%}", "estimate"
        intervals = (
            "{:.4f} to {:.4f}".format(*forecast.loss_interval),
            "{:.1%} to {:.1%}".format(*forecast.error_interval),
        )
        rows["  95% interval"] = *intervals, ""
        rows["Majority-class baseline"] = (
            f"{forecast.baseline_loss:.4f}",
            f"{forecast.baseline_error:.1%}",
            "measured",
        )
    counts = {
        "train": len(result.sample.position),
        "test": result.held_out and result.held_out.rows,
    }
    for name, source in [("Training", "train"), ("Test", "test")]:
        if counts[source]:
            rows[f"{name}, {counts[source]:,} rows"] = (
                f"{last[f'{source}_loss']:.4f}",
                f"{last[f'{source}_error']:.1%}",
                "measured",
            )
    return pd.DataFrame.from_dict(rows, orient="index", columns=["log loss", "error", "kind"])


def fit_notes(result: Result) -> Iterator[str]:
    yield from result.transformation.encoder.notes
    columns = result.columns
    findings = {
        **{text: columns["kind"] == kind for kind, text in _LEFT_OUT.items()},
        "Taken as categories": columns["kind"] == "category",
        "Taken as dates": columns["kind"] == "date",
        "Gaps filled in and marked": columns["has_gaps"],
        "Gives the label away by itself (--drop it unless new rows will have it too)": columns[
            "gives_label_away"
        ],
    }
    for text, found in findings.items():
        if found.any():
            yield f"{text}: {listing(list(map(repr, columns['column'][found])))}."
    if result.sample.repeats:
        yield (
            f"Repeated rows: {result.sample.repeats:,}. Copies among them, each kept in the fold of its "
            f"original: {result.sample.copies:,}."
        )
