"""The kernel model on free text, with and without a sentence encoder, against tuned logistic regression."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from measure import show, timed
from public_tables import split
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from gapcast import KernelClassifier

TEXT_COLUMNS = {"trec": "text", "banking77": "text", "ramen_mixed": "variety"}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The vectors were tuned on seeds 0 and 1.
SEEDS = (2, 3, 4)


def logistic_regression(column):
    features = make_column_transformer(
        (TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), column),
        (TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True), column),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    strengths = np.logspace(-0.5, 3.5, 9)
    return make_pipeline(features, LogisticRegressionCV(Cs=strengths, cv=3, scoring="neg_log_loss"))


def compare(name, seed):
    X, test_X, y, test_y = split(name, 1000, seed)
    test_X, test_y, record = test_X[:2500], test_y[:2500], {"table": name}
    models = {
        "peer": logistic_regression(TEXT_COLUMNS[name]),
        "gapcast": KernelClassifier(),
        "with encoder": KernelClassifier(text_model=ENCODER),
    }
    for model, estimator in models.items():
        record[f"{model} s"], _ = timed(partial(estimator.fit, X, y))
        record[f"{model} loss"] = log_loss(test_y, estimator.predict_proba(test_X), labels=estimator.classes_)
    return record


def run():
    warnings.simplefilter("ignore")
    X, _, y, _ = split("ramen_mixed", 200)
    KernelClassifier(text_model=ENCODER).fit(X, y)
    records = pd.DataFrame([compare(name, seed) for name in TEXT_COLUMNS for seed in SEEDS])
    show("1,000 rows, means of three splits", records.groupby("table", sort=False).mean())
