"""`gapcast xor`: one run step by step, or all three methods against the dimension."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from gapcast.cli.terminal import number_table, plain_console, print_json, progress_bar
from gapcast.store.spreadsheet import write_table
from gapcast.xor import fit_growth, measure_growth, train_xor

_COLUMNS = {
    "step": ("step", ",d"),
    "samples": ("samples", ",d"),
    "test_error": ("test\nerror", ".2%"),
    "test_error_low": ("95%\nfrom", ".2%"),
    "test_error_high": ("\nto", ".2%"),
    "signal": ("signal", ".3g"),
    "population_signal": ("E.3\nsignal", ".3g"),
    "noise": ("noise", ".3g"),
    "population_noise": ("E.3\nnoise", ".3g"),
    "log2_scale": ("times\n2^", "d"),
}
_SHOWN_ROWS = 24


def run_xor(dim: int, chosen: dict[str, Any], out: Path | None, as_json: bool) -> None:
    with progress_bar("Training", chosen["steps"]) as on_step:
        run = train_xor(dim, **chosen, on_step=on_step)
    if out:
        write_table(run.history, out)
    history, audit = run.history.to_dict("records"), run.audit().to_dict("records")
    interval = [history[-1]["test_error_low"], history[-1]["test_error_high"]]
    if as_json:
        facts = {"method": run.method, **asdict(run.options), "test_error": run.test_error}
        print_json(facts | {"test_error_interval": interval, "history": history, "audit": audit})
        return
    console = plain_console()
    console.print(
        f"Test error {run.test_error:.2%} (95% interval {interval[0]:.2%} to {interval[1]:.2%}, measured on "
        f"{run.options.test_rows:,} clean rows) after {run.steps:,} steps."
    )
    console.print(
        "{method}: d = {dim:,}, width {width:,}, batch {batch:,}, step size {step_size:g}".format(
            method=run.method, **asdict(run.options)
        )
    )
    unused = {"log2_scale"} if not history[-1].get("log2_scale") else set()
    columns = {name: layout for name, layout in _COLUMNS.items() if name not in unused}
    shown = [*history[: -1 : -(-len(history) // _SHOWN_ROWS)], history[-1]]
    console.print(number_table(shown, columns))
    console.print("Theorem 2.4's conditions:")
    for each in audit:
        verdict = "yes" if each["holds"] else "NO "
        console.print(
            f"  {verdict}  " + "{condition}: {measured:.6g}, needs {relation} {required:.3g}".format_map(each)
        )


def run_growth(chosen: dict[str, Any], out: Path | None, as_json: bool) -> None:
    with progress_bar("Training", None, "run") as on_run:
        runs = measure_growth(on_run=on_run, **chosen)
    if out:
        write_table(runs, out)
    growth = fit_growth(runs).to_dict("records")
    if as_json:
        print_json({"runs": runs.to_dict("records"), "growth": growth})
        return
    medians = runs.groupby(["method", "dim"], sort=False).agg(
        {"steps": "median", "samples": "median", "reached": "mean"}
    )
    console = plain_console()
    console.print("Steps and samples to 1% test error (medians), and the share of runs that got there:")
    layouts = {"method": "s", "dim": ",d", "steps": ",.0f", "samples": ",.0f", "reached": ".0%"}
    console.print(
        number_table(
            medians.reset_index().to_dict("records"), {name: (name, each) for name, each in layouts.items()}
        )
    )
    for each in growth:
        console.print(
            "{method}: samples grow as d^{samples_power:.2f} ± {samples_power_error:.2f}, and steps as "
            "d^{steps_power:.2f} ({steps_per_doubling:,.1f} more per doubling).".format_map(each)
        )
