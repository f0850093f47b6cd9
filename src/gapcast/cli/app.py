"""The commands and their options. Heavy modules load inside a command, so that help is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from gapcast import settings
from gapcast.cli.request import DataRequest, Output
from gapcast.errors import InputError

app = typer.Typer(
    help="Train a neural classifier by gradient descent and learn its test loss from the training run.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

OutOption = Annotated[
    Path | None, Option(help="Folder for the curves and tables.  [default: a new one in gapcast-runs]")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace an earlier run's files in --out.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]
_NUMBER = "N|auto"


@app.command()
def fit(
    data: Annotated[str, typer.Argument(help="A CSV file, or mnist, or fashion-mnist.")],
    target: Annotated[
        str | None, Option(help="The label column: a name, or a position from 1.  [default: last]")
    ] = None,
    classes: Annotated[str | None, Option(help="Use only these classes, such as 0,1.")] = None,
    rows: Annotated[int | None, Option(min=2, help="Train on this many random rows.")] = None,
    test: Annotated[Path | None, Option(help="A CSV file to measure the test loss on.")] = None,
    group: Annotated[str | None, Option(help="A column whose equal values mark related rows.")] = None,
    drop: Annotated[list[str] | None, Option(help="Leave out this column. Repeatable.")] = None,
    keep: Annotated[
        list[str] | None, Option(help="Use this column though it looks like a row number.")
    ] = None,
    header: Annotated[
        bool | None, Option(help="Whether the first row holds names.  [default: detect]")
    ] = None,
    data_dir: Annotated[
        Path | None, Option(envvar="GAPCAST_DATA_DIR", help="A folder with one subfolder per image set.")
    ] = None,
    model: Annotated[
        Literal["network", "tangent"], Option(help="The network, or its linearisation.")
    ] = "network",
    width: Annotated[str, Option(metavar=_NUMBER, help="Units in each hidden layer.")] = "auto",
    depth: Annotated[str, Option(metavar=_NUMBER, help="Hidden layers.")] = "auto",
    activation: Annotated[settings.Activation | None, Option(help="The paper's is softplus.")] = None,
    step_size: Annotated[str, Option(metavar=_NUMBER, help="auto follows the descent lemma.")] = "auto",
    steps: Annotated[str, Option(metavar=_NUMBER, help="auto stops at the lowest forecast.")] = "auto",
    checkpoints: Annotated[
        str | None, Option(help="Steps to record, such as 10,100.  [default: ten a decade]")
    ] = None,
    solver: Annotated[settings.Solver, Option(help="exact takes every step.")] = "fast",
    scaling: Annotated[settings.Scaling, Option(help="auto standardises; unit gives rows norm 1.")] = "auto",
    initial_output: Annotated[
        settings.InitialOutput, Option(help="random is the paper's start; auto is zero under --scaling auto.")
    ] = "auto",
    forecast: Annotated[
        Literal["auto", "refit", "none"], Option(help="How to compute the forecast.")
    ] = "auto",
    folds: Annotated[str, Option(metavar="N|loo|auto", help="Folds of the forecast.")] = "auto",
    class_weight: Annotated[Literal["balanced"] | None, Option(help="Weigh all classes equally.")] = None,
    dtype: Annotated[settings.Precision, Option(help="The precision of training.")] = "float32",
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    random_state: Annotated[
        int, Option("--random-state", "--seed", min=0, max=2**32 - 1, help="The seed.")
    ] = 0,
    out: OutOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train on DATA, and report the forecast, the curves and the paper's bound."""
    chosen = {
        "width": _number(width),
        "depth": _number(depth),
        "activation": activation or "auto",
        "step_size": _number(step_size),
        "steps": _number(steps),
        "checkpoints": None if checkpoints is None else [_number(step) for step in checkpoints.split(",")],
        "solver": solver,
        "scaling": scaling,
        "initial_output": initial_output,
        "forecast": None if forecast == "none" else forecast,
        "folds": _number(folds),
        "class_weight": class_weight,
        "dtype": dtype,
        "device": device,
        "random_state": random_state,
    }
    request = DataRequest(data, target, classes, rows, test, group, drop or [], keep or [], header, data_dir)
    with _one_message():
        from gapcast.cli.loading import load_job

        output = Output.checked(out, overwrite, as_json)
        job = load_job(request, random_state)
        from gapcast.cli.fitting import run_job

        run_job(job, model, chosen, output)


@app.command()
def demo(out: OutOption = None, overwrite: OverwriteOption = False, as_json: JsonOption = False) -> None:
    """Forecast the test loss on scikit-learn's digits, then check it on rows that were kept aside."""
    with _one_message():
        output = Output.checked(out, overwrite, as_json)
        from gapcast.cli.fitting import run_job
        from gapcast.cli.loading import demo_job

        run_job(demo_job(), "network", {}, output)


def _number(typed: str) -> Any:
    """A number where the text is one, 1e4 as a whole one. Other text is left for the estimator to judge."""
    try:
        value = float(typed)
    except ValueError:
        return typed
    return int(value) if value.is_integer() else value


@contextmanager
def _one_message() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        from gapcast.cli.text import printable

        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
