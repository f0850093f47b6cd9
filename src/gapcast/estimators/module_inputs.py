"""A module gets its input as it was passed. Whatever would have to be changed for that is refused by name."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import nn

from gapcast.devices import on_host
from gapcast.errors import InputError, listing
from gapcast.estimators.features import fit_encoder, read_rows
from gapcast.features.encoding import Encoder, Values
from gapcast.models.modules.function import looks_up
from gapcast.models.modules.trained import RowLayout

_VECTOR = [-1]


def flat_rows(X: Any, module: nn.Module) -> tuple[Any, RowLayout]:
    """Images and sequences are held flat, and get their shape back for the module."""
    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    if hasattr(X, "columns"):
        return X, RowLayout(_VECTOR, looks_up(module) and all(dtype.kind in "iu" for dtype in X.dtypes))
    X = X if sparse.issparse(X) else np.asarray(X)
    layout = RowLayout(
        list(X.shape[1:]) if X.ndim > 2 else _VECTOR, looks_up(module) and X.dtype.kind in "iu"
    )
    return X.reshape(len(X), -1) if X.ndim > 2 else X, layout


def read_training_rows(
    classifier: Any, X: Any, y: Any, layout: RowLayout, dtype: torch.dtype
) -> tuple[Encoder, Values, Any]:
    if classifier.scaling != "none" and looks_up(classifier.module):
        raise InputError(
            f"scaling={classifier.scaling!r} would change the ids that the module looks up. "
            "Use scaling='none'."
        )
    encoder, values, y = fit_encoder(classifier, X, y, keep_all=True)
    others = [
        f"{each.name!r} ({each.kind})" for each in encoder.columns if each.kind not in ("number", "boolean")
    ]
    if others:
        raise InputError(
            f"A module gets its columns as they are, and these are not numbers: {listing(others)}. "
            "Encode them first, as with scikit-learn's ColumnTransformer."
        )
    _refuse_gaps(encoder, values, allowed=np.zeros(len(encoder.used), dtype=bool))
    # Rows are held in the module's precision, in which whole numbers are exact up to here.
    if layout.ids and abs(values.matrix).max() > 2 / torch.finfo(dtype).eps:
        raise InputError("These ids are too large to keep their digits in float32. Pass dtype='float64'.")
    return encoder, values, y


def read_later_rows(classifier: Any, encoder: Encoder, X: Any, layout: RowLayout) -> Values:
    X = on_host(X)
    if not (isinstance(X, Values) or hasattr(X, "columns") or sparse.issparse(X)):
        X = np.asarray(X)
        if layout.shape != _VECTOR and list(X.shape[1:]) != layout.shape:
            raise InputError(f"X has rows of shape {X.shape[1:]}, and training had {tuple(layout.shape)}.")
        X = X.reshape(len(X), -1) if X.ndim > 2 else X
    values = read_rows(classifier, encoder, X)
    # A run of format 1 may have been trained on encoded gaps and categories.
    _refuse_gaps(
        encoder, values, np.array([each.has_gaps or each.kind == "category" for each in encoder.used])
    )
    if layout.ids and (fractions := _cells(values) % 1 != 0).any():
        raise InputError(f"X holds {_cells(values)[fractions][0]:g}, and the module looks up whole numbers.")
    return values


def _refuse_gaps(encoder: Encoder, values: Values, allowed: Any) -> None:
    gapped = np.isnan(np.asarray(values.matrix.sum(0)).ravel()) & ~allowed
    if gapped.any():
        names = listing([repr(encoder.used[index].name) for index in np.flatnonzero(gapped)])
        raise InputError(
            f"A module gets its columns as they are, and these have gaps (NaN): {names}. Fill them in first, "
            "as with scikit-learn's SimpleImputer."
        )


def _cells(values: Values) -> Any:
    return values.matrix.data if sparse.issparse(values.matrix) else values.matrix
