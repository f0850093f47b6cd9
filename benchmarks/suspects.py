"""Finding 10% of flipped labels: AUROC against cleanlab on the MLP's 5-fold probabilities."""

import warnings

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from datasets import CONFIRMING, TUNING, split
from defaults import OURS
from joblib import Parallel, delayed
from measure import show
from rivals import mlp
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict


def compare(name):
    warnings.simplefilter("ignore")
    X, _, y, _ = split(name, 0, 600)
    rng, classes = np.random.default_rng(0), y.max() + 1
    flipped = rng.permutation(len(y)) < 0.1 * len(y)
    y = (y + flipped * rng.integers(1, classes, len(y))) % classes
    quality = {model: fit(X, y).suspects_["row"].to_numpy().argsort() for model, fit in OURS.items()}
    quality["cleanlab"] = get_label_quality_scores(
        y, cross_val_predict(mlp(), X, y, cv=5, method="predict_proba")
    )
    return {model: roc_auc_score(flipped, -scores) for model, scores in quality.items()}


def run():
    names = TUNING + CONFIRMING
    table = pd.DataFrame(Parallel(n_jobs=-1)(map(delayed(compare), names)), index=names)
    show("AUROC for flipped labels", table)
    show(
        "Summary",
        {"mean": table.mean(), "at least cleanlab's on": table.ge(table["cleanlab"], axis=0).mean()},
    )
