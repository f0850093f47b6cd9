"""Fit a job with a progress bar, write its files, and print the result."""

import json
import time
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gapcast.cli.loading import Job
from gapcast.cli.request import Output
from gapcast.cli.results import collect_results
from gapcast.cli.summary import print_summary
from gapcast.cli.text import inert, printable
from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.network import NetworkClassifier
from gapcast.estimators.tangent import TangentClassifier
from gapcast.report.curves import save_curves

_MODELS: dict[str, type[DescentClassifier]] = {"network": NetworkClassifier, "tangent": TangentClassifier}


def run_job(job: Job, model: str, chosen: dict[str, Any], output: Output) -> None:
    classifier = _MODELS[model](**chosen)
    started = time.perf_counter()
    _fit_with_progress(classifier, job)
    seconds = time.perf_counter() - started
    folder = output.make_folder(job.name)
    results = collect_results(job, model, classifier) | {"seconds": seconds, "out": str(folder)}
    _write_files(job, classifier, folder)
    if output.as_json:
        print(json.dumps(results, allow_nan=False))
    else:
        print_summary(results)


def _fit_with_progress(classifier: DescentClassifier, job: Job) -> None:
    console = Console(stderr=True)
    columns = TextColumn("Training"), BarColumn(), TextColumn("step {task.completed:,}"), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=console.is_terminal) as progress:
        task = progress.add_task("", total=classifier.steps if isinstance(classifier.steps, int) else None)
        classifier.fit(
            job.train.features,
            job.train.labels,
            groups=job.train.groups,
            eval_set=job.test and (job.test.features, job.test.labels),
            on_step=lambda step: progress.update(task, completed=step),
        )


def _write_files(job: Job, classifier: DescentClassifier, folder: Path) -> None:
    classifier.history_.to_csv(folder / "history.csv", index=False)
    suspects = folder / "suspects.csv"
    if classifier.suspects_ is None:
        # One left by an overwritten run would pass for this run's.
        suspects.unlink(missing_ok=True)
    else:
        ranked = classifier.suspects_.assign(row=job.train.row_names(classifier.suspects_["row"].to_numpy()))
        ranked.map(inert).to_csv(suspects, index=False)
    save_curves(classifier.history_, classifier.steps_, printable(job.name), folder / "curves.png")
