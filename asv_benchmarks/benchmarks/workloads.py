"""The networks that are timed, with their seeded data and initial weights."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

SMOOTH_ACTIVATIONS = ("sigmoid", "tanh", "elu", "softplus", "silu", "gelu", "sin")
FULL_BATCH_ROWS = 10_000
# An epoch is long enough to hide what is done once per epoch, yet takes the slowest peer well under a second.
EPOCH_FLOPS = 2e9
EPOCH_STEPS = (4, 1024)
BULK_FLOPS = 10e9
BULK_ROWS = (4096, 200_000)
MAX_VALUES = 2**24  # in the widest layer, over all the rows
SEED = 0


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple[int, ...]
    batch_size: int | None  # None is the full batch
    activation: str = "relu"
    output: str = "softmax"
    loss: str = "cross_entropy"
    optimizer: str = "adam"  # or "sgd"
    momentum: float = 0.0
    dtype: str = "float32"
    density: float | None = None  # of sparse input

    @property
    def classifies(self) -> bool:
        return self.loss.endswith("cross_entropy")

    @property
    def learning_rate(self) -> float:
        # Curvature grows with width, and SGD must not diverge on any drawn architecture.
        return 0.001 if self.optimizer == "adam" else min(0.01, 0.1 / max(self.sizes))

    @property
    def weight_count(self) -> int:
        return sum(inputs * outputs for inputs, outputs in pairwise(self.sizes))

    @property
    def row_flops(self) -> int:
        return 2 * self.weight_count

    @property
    def step_flops(self) -> int:
        """The three products of each layer, unpadded, less the residuals of the input, which nobody needs."""
        return self.batch_rows * (3 * self.row_flops - 2 * self.sizes[0] * self.sizes[1])

    @property
    def batch_rows(self) -> int:
        return self.batch_size or FULL_BATCH_ROWS

    @property
    def steps(self) -> int:
        """In one epoch. No batch is short."""
        if self.batch_size is None:
            return 1
        affordable = min(EPOCH_FLOPS / self.step_flops, MAX_VALUES / max(self.sizes) / self.batch_size)
        return int(np.clip(affordable, *EPOCH_STEPS))

    @property
    def rows(self) -> int:
        return self.steps * self.batch_rows

    @property
    def bulk_rows(self) -> int:
        return int(np.clip(min(BULK_FLOPS / self.row_flops, MAX_VALUES / max(self.sizes)), *BULK_ROWS))

    @property
    def epochs(self) -> int:
        """Some tens of milliseconds of training, from the shapes alone, so that every commit does the same work."""
        rough_step_seconds = 1e-6 + self.step_flops / 100e9 + self.weight_count * 0.2e-9
        return math.ceil(0.05 / (self.steps * rough_step_seconds))

    def describe(self, *, training: bool) -> str:
        """The sizes, and the settings that matter and are not the usual ones."""
        words = ["-".join(map(str, self.sizes))] + [f"batch {self.batch_rows:,}"] * training
        settings = ("activation", "loss", "optimizer", "dtype") if training else ("activation", "output", "dtype")
        words += [getattr(self, name) for name in settings if getattr(self, name) != getattr(Workload, name)]
        return ", ".join(words + ["momentum"] * (training and self.momentum > 0))

    def inputs(self, rows: int) -> Any:
        rng = np.random.default_rng(SEED)
        X = rng.standard_normal((rows, self.sizes[0]), dtype=np.dtype(self.dtype))
        if self.density is None:
            return X
        from scipy.sparse import csr_matrix

        return csr_matrix(X * (rng.random(X.shape, dtype=np.float32) < self.density))

    def data(self, rows: int | None = None) -> tuple[Any, np.ndarray]:
        """Inputs, and labels or targets from a teacher whose noise keeps gradients from dying away."""
        X = self.inputs(rows or self.rows)
        rng = np.random.default_rng(SEED + 1)
        inputs, outputs = self.sizes[0], self.sizes[-1]
        scores = X @ rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(self.dtype)
        scores += 0.5 * rng.standard_normal(scores.shape, dtype=scores.dtype)
        if self.output == "softmax":
            labels = scores.argmax(axis=1)
            labels[:outputs] = np.arange(outputs)[: len(labels)]  # estimators count the classes that they see
            return X, labels
        return X, (scores > 0).astype(self.dtype) if self.classifies else np.tanh(scores)

    def initial_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each `W`, as `(in, out)`, and `b`: those that scikit-learn draws from SEED, as it cannot be given any."""
        rng = np.random.RandomState(SEED)
        layers = []
        for inputs, outputs in pairwise(self.sizes):
            bound = math.sqrt((2 if self.activation == "sigmoid" else 6) / (inputs + outputs))
            W, b = rng.uniform(-bound, bound, (inputs, outputs)), rng.uniform(-bound, bound, outputs)
            layers.append((W.astype(self.dtype), b.astype(self.dtype)))
        return layers


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("classic", (400, 25, 10), 1, "sigmoid", "sigmoid", "binary_cross_entropy", "sgd"),
        Workload("tiny", (4, 16, 16, 3), 32),
        Workload("online", (784, 30, 10), 10),
        Workload("default", (64, 100, 10), 200),
        Workload("narrow", (32, 64, 64, 64, 4), 128),
        Workload("fullbatch", (4, 32, 16, 4), None, "tanh", "identity", "squared_error"),
        Workload("mnist", (784, 128, 10), 64),
        Workload("tabular", (54, 256, 256, 7), 256),
        Workload("wide", (1024, 1024, 1024, 10), 512),
    )
}
SPARSE = Workload("sparse", (5000, 100, 10), 200, density=0.005)


def in_dtype(workload: Workload, dtype: str) -> Workload:
    return replace(workload, dtype=dtype)


def random_workloads(count: int, seed: int = SEED) -> list[Workload]:
    """Architectures that nobody tuned for. A longer draw starts with the shorter one."""
    rng = np.random.default_rng(seed)

    def log_uniform(largest: int) -> int:
        return round(largest ** rng.random())

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    def draw(name: str) -> Workload:
        layers = rng.integers(1, 5)
        sizes = tuple(log_uniform(2000) for _ in range(layers + 1))
        binary = ("sigmoid", "binary_cross_entropy")
        multiclass = ("softmax", "cross_entropy") if sizes[-1] > 1 else binary
        regression = ("identity", pick("squared_error", "squared_error", "absolute_error", "huber"))
        activation = pick("relu", pick("leaky_relu", "tanh", *SMOOTH_ACTIVATIONS)) if layers > 1 else "relu"
        output, loss = pick(multiclass, multiclass, binary, regression, regression)
        optimizer, momentum = pick(("adam", 0.0), ("adam", 0.0), ("sgd", 0.0), ("sgd", 0.9))
        dtype = pick("float32", "float64")
        return Workload(name, sizes, log_uniform(4096), activation, output, loss, optimizer, momentum, dtype)

    return [draw(f"random{number}") for number in range(count)]
