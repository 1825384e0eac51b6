"""MLPClassifier and MLPRegressor."""

from . import models, scenarios
from .workloads import SPARSE, WORKLOADS, in_dtype

CASES = {**WORKLOADS, "float64": in_dtype(WORKLOADS["default"], "float64"), "sparse": SPARSE}


class Estimators:
    params = (list(CASES),)
    param_names = ("workload",)

    def setup(self, name: str) -> None:
        self.X, self.y = models.estimator_data(CASES[name])
        self.model = models.estimator(CASES[name]).fit(self.X, self.y)
        self.predict_rows = scenarios.warmed(scenarios.repeated(self.model.predict, self.X[:1]))

    def time_fit(self, name: str) -> None:
        self.model.fit(self.X, self.y)

    def time_thousand_one_row_calls(self, name: str) -> None:
        self.predict_rows()


class WholeJobs:
    params = (["lbfgs", "grid_search"],)
    param_names = ("job",)

    def setup(self, job: str) -> None:
        self.run = scenarios.warmed(getattr(scenarios, job)(WORKLOADS["default"]))

    def time_job(self, job: str) -> None:
        self.run()
