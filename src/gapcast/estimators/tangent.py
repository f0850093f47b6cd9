"""The linearised network as a scikit-learn classifier."""

from functools import partial

from gapcast.estimators.docstrings import with_shared_parts
from gapcast.estimators.layered import LayeredClassifier
from gapcast.fitting.layered import TangentLearner
from gapcast.fitting.learner import MakeLearner
from gapcast.settings import Settings


@with_shared_parts
class TangentClassifier(LayeredClassifier):
    """The paper's network linearised at its initial weights, with a forecast of its test loss.

    Φ(w, x) = Φ(w_0, x) + ⟨∇Φ(w_0, x), w − w_0⟩, without the first term where `initial_output_` is "zero".
    Its loss is convex, and it is the regime that the paper's theorems describe. With more than two classes,
    each has an output with its own w − w_0, and the loss is softmax.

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
        [W_1, ..., W_L, v] in float64, each W of shape (out, in). With more than two classes, each layer
        of `weights_` has a leading axis of classes.

    See Also
    --------
    NetworkClassifier : The network itself, which can learn features of its own.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from gapcast import TangentClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> clf = TangentClassifier().fit(X, y)
    >>> clf.forecast_.error < 0.05
    True
    >>> clf.predict_proba(X[:3]).shape
    (3, 2)
    """

    model_name = "tangent"

    def _learner(self, chosen: Settings) -> MakeLearner:
        return partial(TangentLearner, chosen)
