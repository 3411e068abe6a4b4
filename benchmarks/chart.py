"""The race as a picture."""

import matplotlib
from matplotlib.figure import Figure

WON, LOST, INK = "#2b6cb0", "#c05621", "#333333"


def draw(path, speedups):
    """`speedups` maps each workload to the best peer's name, and its time over tecomp's."""
    rows = sorted(speedups.items(), key=lambda row: row[1][1])
    ratios = [ratio for _, (_, ratio) in rows]
    figure = Figure(figsize=(7.5, 1 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colors = [WON if ratio >= 1 else LOST for ratio in ratios]
    axes.barh([name for name, _ in rows], [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colors)
    for place, (_, (peer, ratio)) in enumerate(rows):
        label = f"{ratio:.2f}x {peer}"
        axes.annotate(label, (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", size=8, color=INK)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(*ratios, 1) / 1.1, max(*ratios, 2) * 1.5)
    axes.set_ylim(-0.6, len(rows) - 0.4)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("tecomp's speed over the fastest peer at each workload")
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tecomp"}):
        figure.savefig(path, metadata={"Date": None})
