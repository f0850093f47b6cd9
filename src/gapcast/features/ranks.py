"""Each feature's place among the training rows' values, which no skew or unit changes."""

from dataclasses import dataclass

import numpy as np

from gapcast.arrays import Singles

# More knots than this would place a threshold no better than the rows do.
_MOST_KNOTS = 1024


@dataclass(frozen=True)
class Ranks:
    """Ranks from 0 to 1, interpolated between knots. Indicators come last, and are left as they are."""

    knots: list[Singles]
    """For each feature that is no indicator, (2, knots): rising values, and their ranks."""

    @classmethod
    def fit(cls, rows: Singles, indicators: int) -> "Ranks":
        knots = []
        for ordered in np.sort(rows.T[: rows.shape[1] - indicators], axis=1):
            values = np.unique(np.append(ordered[:: -(-len(ordered) // _MOST_KNOTS)], ordered[-1]))
            # Tied rows share the middle of their ranks.
            middles = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
            knots.append(np.array([values, middles / len(ordered)], np.float32))
        return cls(knots)

    def transform(self, rows: Singles) -> Singles:
        """(rows, features), with each feature's values together in memory."""
        ranks = np.array(rows, order="F")
        for feature, (values, known) in zip(ranks.T, self.knots, strict=False):
            feature[:] = np.interp(feature, values, known)
        return ranks

    def spread(self, ranks: Singles) -> Singles:
        """The ranks' log odds, which are bell-shaped: close to normal scores, and far cheaper."""
        scores = ranks.copy("K")
        ranked = scores[:, : len(self.knots)]
        np.log(ranked / (1 - ranked), out=ranked)
        return scores
