"""Scenarios with many rows, and the memory that they take beyond the data and the result."""

import tempfile
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np

from . import models, scenarios
from .workloads import WORKLOADS

WORKLOAD = WORKLOADS["tiny"]
ROWS = 1_000_000
CASES = (
    "fit",
    "full batch",
    "predict",
    "mapped fit",
    "mapped predict",
    "DataFrame fit",
    "DataFrame predict",
    "weighted fit",
)
WIDE_COLUMNS = 64  # so that a copy of a file or a frame, even in float32, is far more than the scratch allowed


def many_rows(case: str, rows: int = ROWS) -> scenarios.Run:
    workload = replace(WORKLOAD, batch_size=None) if case == "full batch" else WORKLOAD
    if case.startswith(("mapped", "DataFrame")):
        workload = replace(workload, sizes=(WIDE_COLUMNS, *workload.sizes[1:]))
    sample = workload.data(10_000)
    X, y = sample
    if case.startswith("mapped"):
        with tempfile.TemporaryFile() as file:  # the mapping outlives it
            for _ in range(rows // len(X)):
                X.astype(">f4").tofile(file)  # a dtype that has to be converted
            X = np.memmap(file, ">f4", "r", shape=(rows, WIDE_COLUMNS))
    else:
        X = np.resize(X, (rows, X.shape[1]))
    if case.startswith("DataFrame"):
        import pandas as pd

        X = pd.DataFrame(X).astype({0: np.float64, 1: np.int32})
    net = models.network(workload)
    scenarios.training(workload, net, sample, epochs=1)()  # compile first
    net.predict(sample[0])
    if case.endswith("predict"):
        return partial(net.predict, X)
    options = {"sample_weight": np.ones(rows), "class_weight": "balanced", "validation": 0.1}
    return scenarios.training(
        workload, net, (X, np.resize(y, rows)), epochs=1, **(options if case == "weighted fit" else {})
    )


def extra_bytes(run: scenarios.Run) -> int:
    """The peak of what NumPy and Python allocate, less the result. Resident size would count a mapped file's pages."""
    tracemalloc.start()
    try:
        result = run()
        return tracemalloc.get_traced_memory()[1] - getattr(result, "nbytes", 0)
    finally:
        tracemalloc.stop()
