"""When function-space folds last, and what trying them gains or wastes against refits alone."""

from functools import partial
from unittest import mock

import pandas as pd
from measure import show, timed
from public_tables import names, split

from gapcast import NetworkClassifier
from gapcast.fitting import layered

PAPER = {"width": 256, "depth": 2, "activation": "softplus", "scaling": "unit"}
SETTINGS = {
    "defaults": {},
    "width 256, depth 2": {"width": 256, "depth": 2},
    "width 1,024": {"width": 1024},
    "the paper's, 1,000 steps": PAPER | {"steps": 1000},
    "the paper's, 30,000 steps": PAPER | {"steps": 30_000},
}


def compare(name, settings):
    X, _, y, _ = split(name, 1000)
    pays, verdicts = layered.shortcut_pays, []
    with mock.patch.object(layered, "shortcut_pays", lambda *given: verdicts.append(pays(*given)) or True):
        trying, tried = timed(partial(NetworkClassifier(**settings).fit, X, y))
    refitting, refitted = timed(partial(NetworkClassifier(**settings, forecast="refit").fit, X, y))
    return {
        "tables": 1,
        "lasted": tried.forecast_.method == "function-space",
        "chosen": verdicts[0],
        "refits s": refitting,
        "always trying s": trying,
        "as chosen s": trying if verdicts[0] else refitting,
        "forecast off by": abs(tried.forecast_.loss / refitted.forecast_.loss - 1),
    }


def run():
    # The rule for trying was chosen on the other half of the two-class tables.
    tables = names(classes=2)[1::2]
    compare(tables[0], {"steps": 9})
    totals = {}
    for title, settings in SETTINGS.items():
        records = pd.DataFrame([compare(name, settings) for name in tables])
        totals[title] = {**records.sum(), "forecast off by": records["forecast off by"].max()}
    show("Totals over the tables, and the worst relative difference", pd.DataFrame(totals).T)
