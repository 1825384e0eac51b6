"""Run the contenders, each in its own processes, and make sure that they computed the same thing."""

import importlib
import sys
from typing import TypedDict

import numpy as np

from .processes import in_new_process
from .tables import Contender, Job, Table
from .timing import seconds_per_repetition

# Relative. Adam turns the rounding of a gradient near zero into a whole step, so training is allowed more.
PREDICTION_TOLERANCE, TRAINING_TOLERANCE = 1e-4, 0.02


class Timing(TypedDict):
    seconds: float  # per step or call
    cores: int
    evidence: list[float]


# By contender's name, then job's key. None where the contender cannot run the job.
Timings = dict[str, dict[str, Timing | None]]


def _time_job(contender: Contender, job: Job, cores: int) -> Timing | None:
    task = getattr(importlib.import_module(f".contenders.{contender.module}", __package__), job.task)
    trial = task(job.workload, contender.library) if contender.library else task(job.workload)
    if trial is None:
        return None
    return Timing(seconds=seconds_per_repetition(trial.ways) / job.units, cores=cores, evidence=trial.evidence)


def _time_jobs(contender: Contender, jobs: list[Job], cores: int) -> list[Timing | None]:
    timings = []
    for job in jobs:
        try:
            timings.append(_time_job(contender, job, cores))
        except Exception as error:
            error.add_note(f"while timing {contender.name} on {job.key}")
            raise
    return timings


def _at_its_best(contender: Contender, jobs: list[Job], cores: int) -> dict[str, Timing | None]:
    attempts = []
    for threads in sorted({1, cores}) if contender.is_peer else [None]:
        print(f"{contender.name}: {len(jobs)} jobs, threads: {threads or 'default'}", file=sys.stderr)
        attempts.append(in_new_process(_time_jobs, contender, jobs, threads or cores, threads=threads))
    return {
        job.key: min(filter(None, timings), key=lambda timing: timing["seconds"], default=None)
        for job, *timings in zip(jobs, *attempts, strict=True)
    }


def measure(tables: list[Table], cores: int, earlier: Timings | None) -> Timings:
    """Time every contender of the tables, or, given `earlier` timings, ours alone."""
    entries: dict[Contender, dict[Job, None]] = {}
    for table in tables:
        for contender in filter(None, [table.ours, table.floor, *table.peers]):
            entries.setdefault(contender, {}).update(dict.fromkeys(table.rows.values()))
    timings: Timings = {}
    for contender, jobs in entries.items():
        if earlier is not None and contender.is_peer:
            timings[contender.name] = earlier.get(contender.name, {})
            if missing := [job.key for job in jobs if job.key not in timings[contender.name]]:
                raise SystemExit(f"--peers-from has no timing of {contender.name} for {missing[0]}")
    for contender, jobs in entries.items():
        if contender.name not in timings:
            timings[contender.name] = _at_its_best(contender, list(jobs), cores)
    return timings


def disagreements(table: Table, timings: Timings) -> list[str]:
    found = []
    for label, job in table.rows.items():
        tolerance = (
            PREDICTION_TOLERANCE if job.task in ("row", "bulk") and job.kind == "network" else TRAINING_TOLERANCE
        )
        ours = timings[table.ours.name][job.key]
        for other in filter(None, [table.floor, *table.peers]):
            if ours and (theirs := timings[other.name][job.key]):
                difference = np.linalg.norm(np.subtract(ours["evidence"], theirs["evidence"]))
                size = np.linalg.norm(theirs["evidence"])
                if not difference <= tolerance * size:  # NaN disagrees too
                    found.append(f"{table.title}, {label}: {other.name} differs from ours by {difference / size:.2g}")
    return found
