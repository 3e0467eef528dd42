"""Every case's gain, as a dot in the line of its group."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .figures import Figures

_GROUPS = {
    "Entropy, cross-entropy, KL": ["core"],
    "Their other shapes and types": ["pipeline"],
    "Their hard data": ["hard"],
    "compare and top_k": ["judging"],
    "The other functions": ["family", "short"],
    "Users' own losses": ["user"],
    "Awkward layouts": ["awkward"],
    "100,000 values": ["medium"],
    "One row of 10": ["row"],
}


def draw(figures: Figures, file: Path) -> None:
    gains = {
        title: [race.speedup for suite in suites for race in figures.races[suite]]
        for title, suites in _GROUPS.items()
    }
    gains["A random sweep"] = [drawn.gain for drawn in figures.sweep[1]]
    figure, rng = Figure((8, 4.2), layout="constrained"), np.random.default_rng(0)
    axes = figure.add_subplot(xscale="log", xlabel="the fastest peer's time over fastloss's")
    for line, found in enumerate(gains.values()):
        colours = ["#c0392b" if gain < 1 else "#1f6fb2" for gain in found]
        heights = line + rng.uniform(-0.25, 0.25, len(found))
        axes.scatter(found, heights, 14, colours, alpha=0.7, linewidths=0, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="grey", linewidth=1, linestyle=":")
    axes.set_yticks(range(len(gains)), list(gains))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_title("A dot is a case: red where fastloss is behind. Dotted: 2×.", size="medium")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)
