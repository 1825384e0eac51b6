"""Race fastffnn against its peers, and print the results as Markdown."""

import argparse
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..benchmarks.workloads import SEED, WORKLOADS, Workload, in_dtype, random_workloads
from . import report
from .limits import LIMITS, limits_table, measure_limit
from .measure import disagreements, measure
from .peak import peak_flops
from .processes import CAN_PIN, pin, usable_cores
from .tables import Table, tables

SECTIONS = ("fit", "row", "bulk", "estimators", "limits")


def parse_options() -> argparse.Namespace:
    names = f"Workloads: {', '.join(WORKLOADS)}, random0, random1, ... Limits: {', '.join(LIMITS)}."
    parser = argparse.ArgumentParser("python -m asv_benchmarks.race", description=__doc__, epilog=names)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: the first three)")
    add("--only", nargs="+", metavar="NAME", help="only these workloads or limits")
    add("--random", type=int, default=0, metavar="N", help="N random architectures in place of the named workloads")
    add("--seed", type=int, default=SEED, metavar="S", help="of the random architectures")
    add("--dtype", choices=["float32", "float64"], help="in place of each workload's own")
    add("--cores", type=int, default=2, metavar="N", help="peers get the better of one core and N (default: 2)")
    add("--reference", action="store_true", help="race the NumPy reference too")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--chart", type=Path, metavar="FILE", help="draw the speed-ups, as .svg or .png")
    add("--peers-from", type=Path, metavar="FILE", help="time only ours, and take the peers from an earlier --json")
    options = parser.parse_args()
    options.sections = options.sections or SECTIONS[:3]
    known = [workload.name for workload in all_workloads(options)] + list(LIMITS) * ("limits" in options.sections)
    for given, allowed in ((options.sections, SECTIONS), (options.only or [], known)):
        if unknown := [name for name in given if name not in allowed]:
            parser.error(f"{', '.join(unknown)}: expected any of {', '.join(allowed)}")
    if options.chart and options.chart.suffix not in (".svg", ".png"):
        parser.error("--chart must end in .svg or .png")
    if options.cores < 1 or options.random < 0:
        parser.error("--cores and --random must be positive")
    # Where we cannot be confined to fewer, the peers get all the cores too.
    options.cores = min(options.cores, len(usable_cores())) if CAN_PIN else len(usable_cores())
    return options


def all_workloads(options: argparse.Namespace) -> list[Workload]:
    workloads = random_workloads(options.random, options.seed) or list(WORKLOADS.values())
    return [in_dtype(workload, options.dtype or workload.dtype) for workload in workloads]


def chosen_tables(options: argparse.Namespace) -> list[Table]:
    workloads = [each for each in all_workloads(options) if not options.only or each.name in options.only]
    extras = WORKLOADS["default"].name in [workload.name for workload in workloads]  # they are variations on it
    return [
        table
        for section in SECTIONS[:-1]
        if section in options.sections
        for table in tables(section, workloads, options.cores, reference=options.reference, extras=extras)
        if table.rows
    ]


def race(options: argparse.Namespace, races: list[Table], results: dict[str, Any]) -> list[str]:
    """Print the tables and add to `results`, or return how the contenders disagree."""
    earlier = json.loads(options.peers_from.read_text()) if options.peers_from else None
    results["peers_timed"] = f"{results['date']} on {results['hardware']}"
    if earlier:
        results["peers_timed"] = earlier["peers_timed"]
        print(f"**Not side by side:** the peers' timings are from {options.peers_from}, {earlier['peers_timed']}.\n")
    timings = results["timings"] = measure(races, options.cores, earlier["timings"] if earlier else None)
    if problems := [problem for table in races for problem in disagreements(table, timings)]:
        return ["The contenders did not compute the same thing:", *problems]
    dtypes = sorted({job.workload.dtype for table in races for job in table.rows.values()})
    peaks = {dtype: {str(cores): peak_flops(dtype, cores) for cores in {1, options.cores}} for dtype in dtypes}
    results["peak_flops"] = peaks
    print(
        "FMA peak:", ", ".join(f"{peaks[dtype][str(options.cores)] / 1e9:.0f} GFLOP/s in {dtype}" for dtype in dtypes)
    )
    for table in races:
        print(f"\n{report.race_table(table, timings, peaks)}", end="", flush=True)
    print()
    if options.chart:
        from .chart import draw

        draw(options.chart, races, timings, results["hardware"] + ". Peers timed earlier." * bool(earlier))
    return []


def main() -> None:
    options = parse_options()
    pin(usable_cores()[: options.cores])
    results: dict[str, Any] = {
        "date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "hardware": report.hardware(options.cores),
        "versions": report.versions(),
    }
    print(f"{results['hardware']}. {results['versions']}.\n")
    races = chosen_tables(options)
    problems = race(options, races, results) if races else []
    if "limits" in options.sections:
        outcomes = {name: measure_limit(name) for name in LIMITS if not options.only or name in options.only}
        print(limits_table(outcomes))
        results["limits"] = {name: [each._asdict() for each in outcome.readings] for name, outcome in outcomes.items()}
        problems += [f"{name} could not be measured" for name, outcome in outcomes.items() if outcome.failed]
    if options.json:  # also after a disagreement: the peers' timings will serve once ours is mended
        options.json.write_text(json.dumps(results))
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
