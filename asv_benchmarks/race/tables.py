"""Who races whom, at what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..benchmarks import models
from ..benchmarks.workloads import SPARSE, WORKLOADS, Workload


class Contender(NamedTuple):
    name: str
    module: str  # in `contenders`
    library: str | None = None  # where one module serves two
    is_peer: bool = True


NETWORK = Contender("fastffnn", "networks", "fastffnn", is_peer=False)
ESTIMATOR = Contender("fastffnn estimator", "estimators", "fastffnn", is_peer=False)
REFERENCE = Contender("NumPy reference", "networks", "fastffnn.reference")
SKLEARN = Contender("scikit-learn", "estimators", "sklearn.neural_network")
JAX = Contender("JAX", "with_jax")
TORCH = Contender("PyTorch", "with_torch")
ONNX = Contender("ONNX Runtime", "with_onnx")


class Job(NamedTuple):
    task: str  # a function of the contenders' modules
    workload: Workload
    # An estimator's one row is that of a trained model, so it is not the same job as a network's.
    kind: str = "network"

    @property
    def key(self) -> str:
        """All that must be the same for two timings to be compared."""
        return f"{self.kind} {self.task} {self.workload}"

    @property
    def units(self) -> int:
        """The steps or calls in one repetition."""
        return self.workload.steps if self.task == "fit" else 1

    @property
    def flops(self) -> int:
        """Of one step or call."""
        rows = self.workload.bulk_rows if self.task == "bulk" else 1
        return self.workload.step_flops if self.task == "fit" else rows * self.workload.row_flops


@dataclass(frozen=True)
class Table:
    title: str
    unit: str
    rows: dict[str, Job]
    ours: Contender
    peers: Sequence[Contender]
    peak_cores: int | None = None  # whose FMA peak ours is a share of
    floor: Contender | None = None  # another way into our engine, which ours should be close to


def tables(section: str, workloads: list[Workload], cores: int, *, reference: bool, extras: bool) -> list[Table]:
    def jobs(task: str) -> dict[str, Job]:
        return {workload.name: Job(task, workload) for workload in workloads}

    optional = [REFERENCE] * reference
    if section == "fit":
        return [Table("Training", "µs per step", jobs("fit"), NETWORK, [JAX, TORCH, SKLEARN, *optional], cores)]
    if section == "row":
        return [Table("Predicting one row", "µs per call", jobs("row"), NETWORK, [ONNX, TORCH, *optional], 1)]
    if section == "bulk":
        return [Table("Predicting in bulk", "µs per call", jobs("bulk"), NETWORK, [ONNX, TORCH, *optional], cores)]
    workloads = list(filter(models.suits_estimators, workloads))
    one_row = {name: job._replace(kind="estimator") for name, job in jobs("row").items()}
    found = [
        Table("Estimators: fit", "µs per step", jobs("fit"), ESTIMATOR, [SKLEARN], cores, floor=NETWORK),
        Table("Estimators: predicting one row", "µs per call", one_row, ESTIMATOR, [SKLEARN]),
    ]
    return found + [Table("Estimators: other uses", "µs", OTHER_USES, ESTIMATOR, [SKLEARN])] * extras


_default = WORKLOADS["default"]
OTHER_USES = {
    "float64 step": Job("fit", replace(_default, dtype="float64")),
    "sparse step": Job("fit", SPARSE),
    "lbfgs fit": Job("lbfgs", replace(_default, dtype="float64")),  # scikit-learn's is float64 whatever the input
    "partial_fit call": Job("partial_fit", _default),
    "GridSearchCV": Job("grid_search", _default),
}
