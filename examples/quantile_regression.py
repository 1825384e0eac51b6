"""An 80% prediction interval from a loss written in plain NumPy. Nobody writes its derivative."""

import numpy as np

from fastffnn import Network

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 12_000)
y = 50 + 10 * np.sin(x) + rng.normal(0, 0.5 + x / 2)  # the noise grows with x
train, test = slice(10_000), slice(10_000, None)


def predict_quantile(quantile: float) -> np.ndarray:
    def pinball(prediction, target):
        error = target - prediction
        return np.maximum(quantile * error, (quantile - 1) * error)

    net = Network([1, 64, 64, 1], activation="silu", loss=pinball, standardize=True, seed=0)
    net.fit(x[train], y[train], epochs=300, validation=0.2, patience=20)
    return net.predict(x[test])


low, high = predict_quantile(0.1), predict_quantile(0.9)
print(f"new points inside the 80% interval: {((low <= y[test]) & (y[test] <= high)).mean():.1%}")
print(
    f"its width: {(high - low)[x[test] < 1].mean():.1f} where x < 1, {(high - low)[x[test] > 9].mean():.1f} where x > 9"
)
