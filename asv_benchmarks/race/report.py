"""The results as Markdown."""

import contextlib
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from .measure import Timing, Timings
from .tables import Contender, Job, Table

PACKAGES = ("fastffnn", "numba", "numpy", "jax", "optax", "torch", "onnxruntime", "scikit-learn")
Peaks = dict[str, dict[str, float]]  # operations per second, by dtype and then by the number of cores


def processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def hardware(cores: int) -> str:
    from fastffnn_kernels import native, target

    return f"{processor()} ({native.PROCESSOR}, {8 * target.VECTOR_BYTES}-bit vectors), cores: {cores}"


def versions() -> str:
    found = [f"{platform.system()}, Python {platform.python_version()}"]
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{package} {metadata.version(package)}")
    return ", ".join(found)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 2) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def speed_ups(table: Table, timings: Timings, peers: Sequence[Contender]) -> dict[str, tuple[float, str]]:
    """For each row that one of `peers` can run, how many times as fast ours is as the best of them, and its name."""
    found = {}
    for label, job in table.rows.items():
        ours = timings[table.ours.name][job.key]
        rivals = [(timing["seconds"], peer.name) for peer in peers if (timing := timings[peer.name][job.key])]
        if ours and rivals:
            seconds, name = min(rivals)
            found[label] = seconds / ours["seconds"], name
    return found


def _peer_cell(timing: Timing | None) -> str:
    return f"{figure(timing['seconds'] * 1e6)} ({timing['cores']})" if timing else "–"


def _case(job: Job) -> str:
    description = job.workload.describe(training=job.task not in ("row", "bulk"))
    return f"{description}, {job.workload.bulk_rows:,} rows" if job.task == "bulk" else description


def _summary(against: str, ratios: dict[str, tuple[float, str]]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    mean = geometric_mean(ratio for ratio, _ in ratios.values())
    return f"- Against {against}: geometric mean **{figure(mean)}×**, worst row {figure(ratios[worst][0])}× ({worst})"


def race_table(table: Table, timings: Timings, peaks: Peaks) -> str:
    header = ["workload", "case", table.ours.name, *(peer.name for peer in table.peers), "speed-up"]
    header += ["of FMA peak"] * bool(table.peak_cores) + ["time over `Network.fit`"] * bool(table.floor)
    best, rows = speed_ups(table, timings, table.peers), []
    for label, job in table.rows.items():
        ours = timings[table.ours.name][job.key]
        assert ours is not None
        cells = [label, _case(job), figure(ours["seconds"] * 1e6)]
        cells += [_peer_cell(timings[peer.name][job.key]) for peer in table.peers]
        cells.append(f"**{figure(best[label][0])}×**" if label in best else "–")
        if table.peak_cores:
            cells.append(f"{job.flops / ours['seconds'] / peaks[job.workload.dtype][str(table.peak_cores)]:.0%}")
        if table.floor and (floor := timings[table.floor.name][job.key]):
            cells.append(f"{figure(ours['seconds'] / floor['seconds'])}×")
        rows.append(cells)
    against = {"the best peer": best} if len(table.peers) > 1 else {}
    against |= {peer.name: speed_ups(table, timings, [peer]) for peer in table.peers}
    summaries = "\n".join(_summary(name, ratios) for name, ratios in against.items() if ratios)
    legend = f"{table.unit}; in brackets, the number of cores on which the peer did best."
    if table.peak_cores:
        legend += f" Cores in the FMA peak: {table.peak_cores}."
    return f"### {table.title}\n\n{legend}\n\n{markdown(header, rows)}\n\n{summaries}\n"
