"""A fit's results as plain data: what `--json` prints, and what the summary is written from."""

from dataclasses import asdict
from typing import Any

import numpy as np

from gapcast.estimators.base import DescentClassifier
from gapcast.estimators.scores import classifier_notes, returned_record


def collect_results(classifier: DescentClassifier) -> dict[str, Any]:
    history, source, columns = classifier.history_.to_dict("records"), classifier.source_, classifier.columns_
    returned = returned_record(classifier)
    measures = {
        str(name): value for name, value in returned.items() if not str(name).startswith(("forecast", "step"))
    }
    bounds = map(asdict, classifier.formulas_.bounds(returned["summed_loss"], returned["train_loss"]))
    return {
        "data": source["name"],
        "target": source["target"],
        "rows": len(classifier.record_.input_labels),
        "features": int(columns["used"].sum()),
        "classes": classifier.classes_.tolist(),
        "class_counts": np.bincount(classifier.record_.input_labels).tolist(),
        "columns": dict(zip(columns["column"], columns["kind"], strict=True)),
        "left_out": [*source["dropped"], *columns["column"][~columns["used"]]],
        "gives_label_away": columns["column"][columns["gives_label_away"]].tolist(),
        "repeated_rows": classifier.repeats_,
        **{name: source[name] for name in ("unlabelled_rows", "seconds")},
        "test_rows": classifier.held_out_.rows if classifier.held_out_ else 0,
        "notes": [*source["notes"], *classifier_notes(classifier)],
        "model": classifier.model_name,
        **classifier.architecture_._asdict(),
        **{name: getattr(classifier, name) for name in ("scaling", "solver", "class_weight", "random_state")},
        "step_size": classifier.step_size_,
        "lipschitz": classifier.lipschitz_,
        "steps": classifier.steps_,
        "stop_reason": classifier.stop_reason_,
        **measures,
        "gradients": history[-1]["gradients"],
        "forecast": classifier.forecast_ and asdict(classifier.forecast_),
        "bounds": list(bounds),
        "history": history,
    }
