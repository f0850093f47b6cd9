"""Fit a job with a progress bar, save its run, and print the result."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gapcast.cli.destination import Destination, is_finished, progress_file
from gapcast.cli.loading import Job
from gapcast.cli.results import collect_results
from gapcast.cli.summary import print_summary
from gapcast.cli.terminal import print_json, progress_bar
from gapcast.cli.text import printable
from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.saving import classifier_named, load, save_run
from gapcast.estimators.scores import score_table
from gapcast.plots.curves import save_curves
from gapcast.report.run import audit_is_quick, write_report
from gapcast.store.identity import fingerprint
from gapcast.store.paths import REPORT


def run_job(
    job: Job, model: str, chosen: dict[str, Any], destination: Destination, save_every: float, as_json: bool
) -> None:
    identity = fingerprint((job.identity, model, chosen))
    with destination.claim(job.name, identity) as folder:
        finished = destination.resume and is_finished(folder, identity)
        if finished:
            classifier = load(folder)
        else:
            classifier = classifier_named(model)(**chosen, keep=job.keep or None)
            _fit(classifier, job, progress_file(folder, identity), save_every)
            classifier.source_["job"] = identity
        # A finished run is saved again, since a kill may have come between it and its tables.
        curves = partial(save_curves, classifier, printable(job.name))
        save_run(classifier, folder, destination.overwrite or finished, {"curves.png": curves})
    report = folder / REPORT if destination.report else None
    if report:
        write_report(classifier, report, whole_audit=audit_is_quick(classifier))
    results = collect_results(classifier) | {"out": str(folder), "report": report and str(report)}
    if as_json:
        print_json(results)
    else:
        print_summary(results, score_table(classifier))


def _fit(classifier: DescentClassifier, job: Job, progress: Path, save_every: float) -> None:
    train = job.train
    started = time.perf_counter()
    with progress_bar("Training", classifier.steps if isinstance(classifier.steps, int) else None) as on_step:
        classifier.fit(
            train.features,
            train.labels,
            groups=train.groups,
            eval_set=job.eval_set,
            sample_weight=train.weights,
            on_step=on_step,
            progress_file=progress,
            save_every=save_every,
        )
    classifier.source_ = {
        "name": job.name,
        "target": train.target,
        "schema": job.schema and vars(job.schema),
        "dropped": job.dropped,
        "chosen_classes": job.chosen_classes,
        "merged_classes": list(job.merged_classes.items()),
        "other_classes": job.other_classes,
        "spellings": list(train.spellings.values()),
        "rows": train.row_names(np.arange(len(train.labels))),
        "unlabelled_rows": train.unlabelled,
        "notes": [*job.notes, *classifier.scaler_.encoder.notes],
        "seconds": time.perf_counter() - started,
    }
