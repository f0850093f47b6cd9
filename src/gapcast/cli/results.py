"""A fit's results as plain data: what `--json` prints, and what the summary is written from."""

import math
from dataclasses import asdict
from typing import Any

import pandas as pd

from gapcast.cli.loading import Job
from gapcast.estimators.base import DescentClassifier


def collect_results(job: Job, model: str, classifier: DescentClassifier) -> dict[str, Any]:
    history = classifier.history_.to_dict("records")
    returned = next(record for record in history if record["step"] == classifier.steps_)
    measures = {
        str(name): value for name, value in returned.items() if not str(name).startswith(("forecast", "step"))
    }
    counts = pd.Series(job.train.labels).value_counts()
    bounds = classifier.bounds().to_dict("records")
    copies = [f"Copied rows, each kept in the fold of its original: {classifier.copies_:,}."]
    return {
        "data": job.name,
        "target": job.train.target,
        "rows": len(job.train.labels),
        "features": classifier.n_features_in_,
        "classes": classifier.classes_.tolist(),
        "class_counts": counts[classifier.classes_].tolist(),
        "test_rows": len(job.test.labels) if job.test else 0,
        "notes": [
            *job.train.notes,
            *(copies if classifier.copies_ else ()),
            *(job.test.notes if job.test else ()),
        ],
        "model": model,
        **classifier.architecture_._asdict(),
        **{name: getattr(classifier, name) for name in ("scaling", "solver", "class_weight", "random_state")},
        "step_size": classifier.step_size_,
        "lipschitz": classifier.lipschitz_,
        "steps": classifier.steps_,
        "stop_reason": classifier.stop_reason_,
        **measures,
        "gradients": history[-1]["gradients"],
        "forecast": classifier.forecast_ and asdict(classifier.forecast_),
        "bounds": [bound | {"value": None} if math.isinf(bound["value"]) else bound for bound in bounds],
        "history": history,
    }
