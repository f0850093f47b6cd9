"""All 60,000 rows of MNIST, 0-4 against 5-9, with the defaults."""

import time

import numpy as np
import pandas as pd
from measure import call, command, show


def peer():
    """scikit-learn's MLP: seconds, test loss and test error."""
    from problems import all_images
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier

    (X, y), (test_X, test_y) = (
        (np.float32(each.features / 255), each.labels > 4) for each in all_images("mnist")
    )
    started = time.perf_counter()
    mlp = MLPClassifier(random_state=0).fit(X, y)
    return (
        time.perf_counter() - started,
        log_loss(test_y, mlp.predict_proba(test_X)),
        1 - mlp.score(test_X, test_y),
    )


def floor(multiply_adds):
    """Seconds for that many, at the rate of a large product."""
    import torch

    left, right = torch.randn(768, 785), torch.randn(785, 4096)
    started = time.perf_counter()
    for _ in range(50):
        left @ right
    return (time.perf_counter() - started) * multiply_adds / (50 * 768 * 785 * 4096)


def run(models=("network", "tangent")):
    rows = {}
    for model in models:
        seconds, peak, result = command(f"fit mnist --classes 0-4,5-9 --model {model} --json")
        forecast, width = result["forecast"], result["width"]
        parameters = width * (785 + width * (result["depth"] - 1) + 1)
        work = 2 * result["rows"] * parameters * (forecast["folds"] + 1) * result["gradients"]
        rows[model] = {
            "seconds": seconds,
            "peak GB": peak,
            "floor s": call("large", "floor", work)[2],
            **{name: result[name] for name in ("steps", "gradients", "test_loss", "test_error")},
            **{f"forecast {name}": forecast[name] for name in ("loss", "error")},
            **dict(zip(["loss from", "loss to"], forecast["loss_interval"], strict=True)),
        }
        show(model, {model: rows[model]})
    _, peak, (seconds, loss, error) = call("large", "peer")
    # Five folds of four fifths each, and the whole.
    rows["MLP, 5 folds extrapolated"] = {
        "seconds": 5 * seconds,
        "peak GB": peak,
        "test_loss": loss,
        "test_error": error,
    }
    show("MNIST, 60,000 rows", pd.DataFrame(rows).T)
