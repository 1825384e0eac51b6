"""The speed-ups as a bar chart."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from .measure import Timings
from .report import speed_ups
from .tables import Table

FASTER, SLOWER, MUTED = "#2a78c2", "#c8553d", "#666666"
STYLE = {"font.size": 10, "svg.hashsalt": "fastffnn"}  # the salt keeps an SVG's ids the same from run to run


@matplotlib.rc_context(STYLE)
def draw(path: Path, tables: list[Table], timings: Timings, caption: str) -> None:
    """One panel per table, three abreast, on white so that it reads on a dark page too."""
    panels = {table.title: ratios for table in tables if (ratios := speed_ups(table, timings, table.peers))}
    columns = min(3, len(panels))
    rows, bars = -(-len(panels) // columns), max(map(len, panels.values()))
    figure = Figure(figsize=(max(7, 4 * columns), 0.7 + rows * (0.7 + 0.3 * bars)), layout="constrained")
    figure.suptitle("How many times as fast fastffnn is as the best peer", fontweight="bold", fontsize=13)
    figure.supxlabel(f"Dashed: as fast as the peer named. {caption}", color=MUTED, fontsize=8)
    for number, (title, best) in enumerate(panels.items(), start=1):
        ratios = [ratio for ratio, _ in best.values()]
        axes = figure.add_subplot(rows, columns, number)
        axes.barh(list(best), ratios, height=0.68, color=[FASTER if ratio >= 1 else SLOWER for ratio in ratios])
        axes.axvline(1, color="#222222", linewidth=0.8, linestyle="--")
        for position, (ratio, peer) in enumerate(best.values()):
            beside = {"textcoords": "offset points", "xytext": (4, 0), "va": "center"}
            label = axes.annotate(f"{ratio:.1f}×", (max(ratio, 1), position), fontweight="bold", **beside)
            axes.annotate(peer, (1, 0.5), xycoords=label, color=MUTED, fontsize=8, **beside)
        axes.set_title(f"{title}\n{geometric_mean(ratios):.1f}× (geometric mean)", loc="left", fontsize=11)
        axes.set(xlim=(0, 1.7 * max(1, *ratios)), ylim=(len(ratios) - 0.5, -0.5), xticks=[])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=150, facecolor="white", metadata={"Date": None} if path.suffix == ".svg" else None)
