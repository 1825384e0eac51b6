"""fastffnn and its NumPy reference, through their public calls."""

from ...benchmarks import models
from ...benchmarks.workloads import Workload
from . import Trial, check_rows, movement, repeating, sample


def fit(workload: Workload, library: str) -> Trial:
    X, y = workload.data()
    net, options = models.network(workload, library), models.fit_options(workload, library)
    rows, epochs = check_rows(workload)
    net.fit(X[:rows], y[:rows], epochs=epochs, shuffle=False, **options)
    evidence = movement(workload, zip((W.T for W in net.weights), net.biases, strict=True))
    return Trial([lambda epochs: net.fit(X, y, epochs=epochs, **options)], evidence)


def _predict(workload: Workload, library: str, rows: int) -> Trial:
    net, X = models.network(workload, library), workload.inputs(rows)
    return Trial([repeating(net.predict, X)], sample([net.predict(X)]))


def row(workload: Workload, library: str) -> Trial:
    return _predict(workload, library, 1)


def bulk(workload: Workload, library: str) -> Trial:
    return _predict(workload, library, workload.bulk_rows)
