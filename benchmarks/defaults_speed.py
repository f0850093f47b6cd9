"""The timings of `defaults` alone, which take a quarter as long."""

import warnings

import pandas as pd
from datasets import CONFIRMING, TUNING
from defaults import compare
from measure import geometric_mean, show
from rivals import RIVALS


def run():
    warnings.simplefilter("ignore")
    _, *records = (compare(name, 0, {"MLP": RIVALS["MLP"]}) for name in ["iris", *TUNING, *CONFIRMING])
    show("Against the MLP with 5 folds", pd.DataFrame(records).filter(like="speed-up").agg(geometric_mean))
