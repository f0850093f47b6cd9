"""What a plot reads from whatever it is given."""

from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gapcast.result import Result


def result_of(run: Any) -> Result | None:
    """None for a `Monitor` or a bare history."""
    if hasattr(run, "fit"):
        check_is_fitted(run)
        run = run.result_
    return run if isinstance(run, Result) else None


def history_of(run: Any) -> pd.DataFrame:
    if result := result_of(run):
        return result.history
    return run if isinstance(run, pd.DataFrame) else pd.DataFrame(run.history)
