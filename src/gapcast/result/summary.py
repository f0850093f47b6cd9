"""A fit's headline numbers as text, for the terminal, the report and notebooks."""

import pandas as pd

from gapcast.result.forecasts import Forecast
from gapcast.result.whole import Result

Row = tuple[str, str, str, str]


def score_table(result: Result) -> pd.DataFrame:
    rows, last = [], result.returned
    if forecast := result.forecast:
        rows += _forecast_rows(forecast)
        rows.append(
            _row("Majority-class baseline", forecast.baseline_loss, forecast.baseline_error, "measured")
        )
    counts = {"train": len(result.sample.position), "test": result.held_out.rows if result.held_out else 0}
    for name, source in [("Training", "train"), ("Test", "test")]:
        if counts[source]:
            title = f"{name}, {counts[source]:,} rows"
            rows.append(_row(title, last[f"{source}_loss"], last[f"{source}_error"], "measured"))
    return pd.DataFrame(rows, columns=["", "log loss", "error", "kind"]).set_index("").rename_axis(None)


def _forecast_rows(forecast: Forecast) -> list[Row]:
    whole = forecast.loss_interval, forecast.error_interval
    if (batches := forecast.batches) is None:
        title = "Forecast for later rows" if forecast.split == "time" else "Forecast for new rows"
        return [_row(title, forecast.loss, forecast.error, "estimate"), _interval("  95% interval", *whole)]
    return [
        _row("New rows like these", forecast.loss, forecast.error, "estimate"),
        _interval("  95% interval", forecast.narrow_loss_interval, forecast.narrow_error_interval),
        _row("A new batch, site or period", batches.loss, batches.error, "estimate"),
        _interval("  95% interval", batches.loss_interval, batches.error_interval),
        _interval("Overall 95% interval", *whole),
    ]


def _row(title: str, loss: float, error: float, kind: str) -> Row:
    return title, f"{loss:.4f}", f"{error:.1%}", kind


def _interval(title: str, loss: tuple[float, float], error: tuple[float, float]) -> Row:
    return title, "{:.4f} to {:.4f}".format(*loss), "{:.1%} to {:.1%}".format(*error), ""
