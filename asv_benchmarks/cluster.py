"""Training on Dask: `python -m asv_benchmarks.cluster [scaling | accuracy]`."""

import argparse
import gzip
import logging
import tempfile
import time
from typing import Any

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster

from fastffnn import SGD, Adam, Network

from .benchmarks.scenarios import FASHION_MNIST

SIZES = [784, 512, 256, 10]
CHUNK_ROWS = 8192
WORKER_BYTES = 500_000_000
# The interpreter and its libraries take 40% of so small a limit, so Dask must spill long before its usual 60%.
SPILL_EARLY = {"distributed.worker.memory.target": 0.2}


def _chunk(index: int) -> np.ndarray:
    return np.random.default_rng(index).random((CHUNK_ROWS, SIZES[0]), np.float32)


def _labels(index: int) -> np.ndarray:
    return _chunk(index)[:, : SIZES[-1]].argmax(axis=1)


def _peak_bytes() -> int:
    """Resident memory at its highest, as Linux records it; elsewhere, as it is now."""
    if not psutil.LINUX:
        return psutil.Process().memory_info().rss
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def _timed_fit(workers: int, X: Any, y: Any, epochs: int) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({**SPILL_EARLY, "temporary-directory": folder}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=WORKER_BYTES,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        Network(SIZES, output="softmax").fit(X[:CHUNK_ROWS], y[:CHUNK_ROWS], epochs=1)  # imports and compiled code
        addresses, ends, start = set(client.nthreads()), [], time.perf_counter()
        net = Network(SIZES, output="softmax", seed=0)
        history = net.fit(X, y, epochs=epochs, batch_size=256, callback=lambda *_: ends.append(time.perf_counter()))
        seconds, peaks = time.perf_counter() - start, client.run(_peak_bytes)
    each = " + ".join(f"{duration:.1f}" for duration in np.diff([start, *ends]))
    cells = [workers, f"{seconds:.1f}", each, f"{max(peaks.values()) / 1e6:.0f}", len(addresses - set(peaks))]
    print("|", " | ".join(map(str, cells)), f"| {history.loss[-1]:.4f} |", flush=True)
    return seconds


def scaling(epochs: int) -> None:
    """The whole `fit`, dealing included, on rows that are generated lazily and take four times two workers' memory."""
    chunks = -(-4 * 2 * WORKER_BYTES // (CHUNK_ROWS * SIZES[0] * 4))
    rows = [dask.delayed(_chunk)(index) for index in range(chunks)]
    X = da.concatenate([da.from_delayed(chunk, (CHUNK_ROWS, SIZES[0]), np.float32) for chunk in rows])
    y = np.concatenate([_labels(index) for index in range(chunks)]).astype(np.int8)
    print(f"{X.nbytes / 1e9:.2f} GB, {len(y):,} rows, network {SIZES}, {WORKER_BYTES / 1e6:.0f} MB per worker\n")
    print("| workers | seconds | by epoch | peak MB per worker | workers lost | loss |\n|---|---|---|---|---|---|")
    one, two = (_timed_fit(workers, X, y, epochs) for workers in (1, 2))
    print(f"\nTwo workers are {one / two:.2f} times as fast as one.")


def _fashion(part: str) -> tuple[np.ndarray, np.ndarray]:
    def read(kind: str, header: int) -> np.ndarray:
        content = gzip.decompress((FASHION_MNIST / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784) / np.float32(255), read("labels-idx1", 8)


def accuracy(epochs: int, seeds: int = 3) -> None:
    """Fashion-MNIST's test accuracy. Results depend on the number of workers alone, so threads stand in for them."""
    (X, y), (X_test, y_test) = _fashion("train"), _fashion("t10k")
    by_class = np.argsort(y, kind="stable")
    orders = {"shuffled": (X, y), "by class": (X[by_class], y[by_class])}

    def score(optimizer: Adam | SGD, inputs: Any, labels: Any) -> str:
        scores = []
        for seed in range(seeds):
            net = Network([784, 128, 10], output="softmax", seed=seed)
            net.fit(inputs, labels, epochs=epochs, optimizer=optimizer, progress=False)
            scores.append(np.mean(net.predict_classes(X_test) == y_test))
        return f"{100 * np.mean(scores):.1f}"

    print(f"Mean of {seeds} seeds after {epochs} epochs\n")
    print("| optimizer | rows | in memory | 2 workers | 4 workers | 8 workers |\n|---|---|---|---|---|---|")
    for optimizer in Adam(0.001), Adam(0.01), SGD(0.01), SGD(0.1):
        for order, (inputs, labels) in orders.items():
            cells = [
                f"`{type(optimizer).__name__}({optimizer.learning_rate})`",
                order,
                score(optimizer, inputs, labels),
            ]
            lazy = da.from_array(inputs, (5000, -1), name=False)
            for workers in 2, 4, 8:
                with dask.config.set(scheduler="threads", num_workers=workers):
                    cells.append(score(optimizer, lazy, labels))
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    modes = {"scaling": (scaling, 3), "accuracy": (accuracy, 3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", nargs="?", choices=modes, default="scaling")
    parser.add_argument("--epochs", type=int)
    arguments = parser.parse_args()
    run, default_epochs = modes[arguments.mode]
    run(arguments.epochs or default_epochs)
