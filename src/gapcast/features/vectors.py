"""Vectors for what is no column of a table: a free text, or a row of a wide sparse matrix.

SciPy, scikit-learn and a sentence encoder are imported on use, so that other models predict without them.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from gapcast.arrays import Floats, Indices, Singles
from gapcast.errors import InputError

# Pieces of text are hashed, so that no vocabulary is saved. With so many buckets, few of them collide.
_BUCKETS = 2**22
_PIECES: dict[str, dict[str, Any]] = {
    # Words and punctuation marks, alone and in pairs.
    "words": {"token_pattern": r"\w+|[^\w\s]", "ngram_range": (1, 2)},
    "characters": {"analyzer": "char_wb", "ngram_range": (2, 4)},
}
# Stands before a text, so that its first word makes a pair too.
_START = "\N{PILCROW SIGN} "
# A feature counts by its inverse document frequency to this power. Common words often tell the most.
_RARITY_POWER = {"words": 0.0, "characters": 1.0, "matrix": 0.5}
# Past this, the rarest features are left out. Each takes a coefficient for every output and checkpoint.
_MOST_FEATURES = 200_000
# A sentence whose embedding tells one encoder from another.
_PROBE = "Which model wrote these numbers?"


@dataclass(frozen=True)
class SparseBlock:
    """TF-IDF, with each row at norm 1."""

    view: Literal["words", "characters", "matrix"]
    source: int
    """Its place in `Values.unstructured`."""
    kept: Indices
    """The buckets, or the matrix's columns, that training saw."""
    typical: Floats
    """The mean size of each one's entries, as a matrix's columns may have any unit."""
    rarity: Singles

    @classmethod
    def fit(cls, view: Any, source: int, cells: Any) -> tuple["SparseBlock", Any]:
        """The block, and the training rows' vectors."""
        counts = _count(view, cells)
        seen, place, rows_with = np.unique(counts.indices, return_inverse=True, return_counts=True)
        typical = np.bincount(place, abs(counts.data)) / rows_with if view == "matrix" else np.ones(len(seen))
        rarity = (1 + np.log((1 + counts.shape[0]) / (1 + rows_with))) ** _RARITY_POWER[view]
        kept = np.sort(np.argsort(-rows_with, kind="stable")[:_MOST_FEATURES])
        block = cls(view, source, seen[kept], typical[kept], rarity[kept].astype(np.float32))
        return block, block._weigh(counts)

    def __call__(self, cells: Any) -> Any:
        return self._weigh(_count(self.view, cells))

    def _weigh(self, counts: Any) -> Any:
        from scipy import sparse

        place = self.kept.searchsorted(counts.indices)
        known = np.append(self.kept, -1)[place] == counts.indices
        place[~known] = -1
        # A left-out row's own rare features count in its norm, so a new row's unseen ones must too. Each
        # counts as one that training saw once, in this row.
        typical = np.where(
            known, np.append(self.typical, 1)[place], abs(counts.data) if self.view == "matrix" else 1
        )
        values = np.arcsinh(counts.data / typical) * np.append(self.rarity, self.rarity.max(initial=1))[place]
        row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        values /= np.sqrt(np.bincount(row, values**2))[row].clip(1e-300)
        entries = values[known].astype(np.float32), (row[known], place[known])
        return sparse.csr_array(entries, (counts.shape[0], len(self.kept)))


def _count(view: str, cells: Any) -> Any:
    """A sparse matrix with one entry for each cell that is not zero. A gap counts as zero."""
    from scipy import sparse

    if view != "matrix":
        from sklearn.feature_extraction.text import HashingVectorizer

        hasher = HashingVectorizer(
            preprocessor=_plain, n_features=_BUCKETS, norm=None, alternate_sign=False, **_PIECES[view]
        )
        cells = hasher.transform(cells)
    counts = sparse.csr_array(cells, dtype=np.float64, copy=True)
    counts.sum_duplicates()
    counts.data[np.isnan(counts.data)] = 0
    counts.eliminate_zeros()
    return counts


def _plain(text: str) -> str:
    words = unicodedata.normalize("NFKC", text).casefold().strip()
    return words and _START + words


@dataclass(frozen=True)
class EmbeddingBlock:
    """A pretrained sentence encoder's vectors, at norm 1. A run holds the encoder's name, not its weights."""

    model: str
    source: int
    probe: Singles
    view: Literal["embedding"] = "embedding"

    @classmethod
    def fit(cls, model: str, source: int, cells: Any) -> tuple["EmbeddingBlock", Singles]:
        """The block, and the training rows' vectors."""
        block = cls(model, source, _load_encoder(model)[1])
        return block, block(cells)

    def __call__(self, cells: Any) -> Singles:
        encoder, probe = _load_encoder(self.model)
        if probe.shape != self.probe.shape or probe @ self.probe < 0.999:
            raise InputError(f"The text model {self.model!r} has changed since this run was trained with it.")
        # Each different text once, and in an order of their own, since rounding depends on a text's batch.
        texts, place = np.unique(cells, return_inverse=True)
        return _encode(encoder, texts.tolist())[place]


@cache
def _load_encoder(model: str) -> tuple[Any, Singles]:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError("text_model needs gapcast's extra 'text': pip install '.[text]'.") from error
    try:
        encoder = SentenceTransformer(model, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"The text model {model!r} could not be loaded: {error}") from error
    return encoder, _encode(encoder, [_PROBE])[0]


def _encode(encoder: Any, texts: list[str]) -> Singles:
    return np.asarray(encoder.encode(texts, normalize_embeddings=True, show_progress_bar=False), np.float32)


VectorBlock = SparseBlock | EmbeddingBlock


def by_view(blocks: Sequence[VectorBlock], vectors: Sequence[Any]) -> dict[str, Any]:
    """The blocks' `vectors`, with those of several text columns side by side."""
    if not blocks:
        return {}
    from scipy import sparse

    parts: dict[str, list[Any]] = {}
    for block, rows in zip(blocks, vectors, strict=True):
        parts.setdefault(block.view, []).append(rows)
    return {
        view: np.hstack(each) if view == "embedding" else sparse.hstack(each, format="csr")
        for view, each in parts.items()
    }
