"""The paper's network as a scikit-learn classifier."""

from functools import partial

from gapcast.estimators.docstrings import with_shared_parts
from gapcast.estimators.layered import LayeredClassifier
from gapcast.fitting.layered import NetworkLearner
from gapcast.fitting.learner import MakeLearner
from gapcast.settings import Settings


@with_shared_parts
class NetworkClassifier(LayeredClassifier):
    """The network of Theorem 2.1, trained by full-batch gradient descent, with a forecast of its test loss.

    u_0 = x,  u_l = σ(W_l u_{l−1}) / √m,  Φ = v · u_L,  with weights from N(0, 1). Two classes have one
    output and the logistic loss, as in the paper. More have one output each, and the softmax loss.

    Parameters
    ----------
    {architecture}
    {settings}

    Attributes
    ----------
    {attributes}
    {descent_attributes}
    architecture_ : Architecture
        The `width`, `depth` and `activation` that were used.
    initial_weights_, weights_ : list of ndarray
        [W_1, ..., W_L, v] in float64, each W of shape (out, in). v has shape (width,) for two classes,
        and otherwise (n_classes, width).

    See Also
    --------
    TangentClassifier : Its linearisation, which on small tables is faster and usually as good.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gapcast import NetworkClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> clf = NetworkClassifier().fit(X, y)
    >>> clf.forecast_.error < 0.05
    True
    >>> clf.predict(X[[0, -1]])
    array([0, 2])
    """

    model_name = "network"

    def _learner(self, chosen: Settings) -> MakeLearner:
        return partial(NetworkLearner, chosen)
