"""Training and prediction on the workloads, and each feature beside its plain case."""

from collections.abc import Callable

from . import scenarios
from .workloads import WORKLOADS, Workload, in_dtype, random_workloads

CASES = {
    **WORKLOADS,
    **{f"{name} float64": in_dtype(workload, "float64") for name, workload in WORKLOADS.items()},
    **{workload.name: workload for workload in random_workloads(6)},
}


class _OnWorkloads:
    params = (list(CASES),)
    param_names = ("workload",)
    scenario: Callable[[Workload], scenarios.Run]

    def setup(self, name: str) -> None:
        self.run = scenarios.warmed(type(self).scenario(CASES[name]))


class Training(_OnWorkloads):
    scenario = scenarios.training

    def time_fit(self, name: str) -> None:
        self.run()


class OneRow(_OnWorkloads):
    scenario = scenarios.one_row

    def time_thousand_calls(self, name: str) -> None:
        self.run()


class Bulk(_OnWorkloads):
    scenario = scenarios.bulk

    def time_predict(self, name: str) -> None:
        self.run()


class Features:
    params = (list(scenarios.FEATURES),)
    param_names = ("feature",)

    def setup(self, name: str) -> None:
        self.run = scenarios.warmed(scenarios.FEATURES[name]())

    def time_feature(self, name: str) -> None:
        self.run()
