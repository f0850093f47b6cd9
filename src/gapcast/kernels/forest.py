"""The kernel of a small forest: two rows are alike by the nodes that they share on their way down."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gapcast.arrays import Floats, Indices, Singles
from gapcast.inference.blend import Term, TreeTerm
from gapcast.inference.trees import Trees
from gapcast.kernels.growing import grow_tree
from gapcast.kernels.operators import Operator
from gapcast.training.targets import Targets

# Few trees that see most rows and try many features find sharp thresholds. The other kernels are smooth.
_TREES, _ROW_SHARE, _TRIES_FOR_ROOT = 10, 0.85, 4
# A feature with the highest chance has so many cards in the deck that features are drawn from.
_CARDS = 16
# More rows than this place a cut no better, at this depth.
_MOST_ROWS = 20_000
# A class counts in a cut by its share to this power, so that rare ones get cuts too.
_CLASS_POWER = -0.75
# A node counts in the kernel by its share of the rows to this power, so that small ones are learnt too.
_NODE_POWER = -0.6


@dataclass(frozen=True)
class Forest:
    trees: Trees
    parent: Indices
    """−1 at a root."""
    share: Floats
    """Of its tree's rows, in each node."""
    gain: Singles
    """In purity, by each node's cut. 0 at a leaf."""

    @classmethod
    def grow(
        cls, ranks: Singles, targets: Targets, weights: Floats, chances: Floats, rng: np.random.Generator
    ) -> "Forest":
        """On the rows that have `weights`. Features are tried by their `chances`, of at most 1."""
        single, features = weights.astype(np.float32), np.ascontiguousarray(ranks.T)
        seen = np.flatnonzero(single > 0)
        deck = np.repeat(np.arange(len(chances)), np.ceil(_CARDS * chances).astype(np.intp))
        emphasis = (np.bincount(targets.labels, weights, targets.classes) + 1) ** _CLASS_POWER
        tries = min(len(features), round(_TRIES_FOR_ROOT * math.sqrt(len(features))))
        forests = []
        for _ in range(_TREES):
            rows = rng.permutation(seen)[: min(_MOST_ROWS, math.ceil(_ROW_SHARE * len(seen)))]
            *nodes, parent, share, gain = grow_tree(
                features,
                rows if len(rows) else np.zeros(1, np.intp),
                targets.labels,
                single,
                emphasis.astype(np.float32),
                deck,
                tries,
                int(rng.integers(2**31)),
            )
            forests.append(cls(Trees(np.zeros(1, np.intp), *nodes), parent, share, gain))
        return cls.join(forests)

    @classmethod
    def join(cls, forests: list["Forest"]) -> "Forest":
        starts = np.cumsum([0, *(len(each.parent) for each in forests)])
        parents = [
            each.parent + start * (each.parent >= 0) for each, start in zip(forests, starts, strict=False)
        ]
        return cls(
            Trees.join([each.trees for each in forests]),
            np.concatenate(parents),
            np.concatenate([each.share for each in forests]),
            np.concatenate([each.gain for each in forests]),
        )


class ForestOperator(Operator):
    """K = L P D Pᵀ Lᵀ: L marks each row's leaves, P each leaf's path, and D weighs the nodes."""

    def __init__(self, forest: Forest, leaves: Indices) -> None:
        """`leaves` are the training rows', (trees, rows)."""
        (trees, rows), nodes = leaves.shape, len(forest.parent)
        self._trees = forest.trees
        self._leaves = sparse.csr_array(
            (np.ones(leaves.size, np.float32), leaves.T.ravel(), trees * np.arange(rows + 1)), (rows, nodes)
        )
        self._paths = _paths(forest.parent)
        self._node_weights = (forest.share**_NODE_POWER / trees).astype(np.float32)[:, None]
        # Transposing a small sparse matrix takes as long as a product with it.
        self._leaves_of, self._paths_through = self._leaves.T, self._paths.T

    def multiply(self, coefficients: Singles) -> Singles:
        return np.asarray((self._leaves @ self.weights(coefficients)).T)

    def weights(self, coefficients: Singles) -> Singles:
        in_nodes = self._paths_through @ (self._leaves_of @ coefficients.T)
        return np.asarray(self._paths @ (self._node_weights * in_nodes))

    def term(self) -> Term:
        return TreeTerm(self._trees, np.zeros(0, np.float32))


def _paths(parent: Indices) -> sparse.csr_array:
    """(nodes, nodes): for each leaf, itself and the nodes above it but the root, which all rows share."""
    leaves = np.setdiff1d(np.flatnonzero(parent >= 0), parent)
    pairs, above = [np.zeros((2, 0), np.intp)], leaves
    while len(leaves):
        pairs.append(np.stack([leaves, above]))
        goes_on = parent[parent[above]] >= 0
        leaves, above = leaves[goes_on], parent[above[goes_on]]
    entries = np.concatenate(pairs, axis=1)
    return sparse.csr_array((np.ones(entries.shape[1], np.float32), tuple(entries)), (len(parent),) * 2)
