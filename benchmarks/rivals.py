"""The scikit-learn classifiers that a user would otherwise reach for."""

from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def mlp():
    return make_pipeline(StandardScaler(), MLPClassifier(random_state=0))


def fit_svc(X, y):
    grid = {
        "svc__C": [0.1, 1, 10, 100],
        "svc__gamma": [scale / X.shape[1] for scale in (0.03, 0.1, 0.3, 1, 3)],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=5).fit(X, y)
    return CalibratedClassifierCV(search.best_estimator_, cv=5, ensemble=False).fit(X, y)


def fit_logistic(X, y):
    return make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)).fit(
        X, y
    )


RIVALS = {
    "MLP": lambda X, y: mlp().fit(X, y),
    "SVC": fit_svc,
    "logistic": fit_logistic,
    "boosting": lambda X, y: HistGradientBoostingClassifier(random_state=0).fit(X, y),
}
