"""The benchmark plots of the manual."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

_STYLES = {
    "ctmflow": ("#0072B2", "o"),
    "quantile-forest": ("#E69F00", "s"),
    "NGBoost": ("#777", "^"),
    "CatBoost": ("#009E73", "D"),
    "LightGBM": ("#CC79A7", "v"),
}


def _dots(table: pd.DataFrame, label: str, ticks: list[float], path: Path) -> None:
    figure = Figure(figsize=(7, 1.3 + 0.28 * len(table)), layout="constrained")
    ax = figure.subplots()
    for method, (color, marker) in reversed(_STYLES.items()):
        if method in table:
            ax.plot(table[method], table.index, marker, color=color, label=method)
    ax.set(xlabel=label, xscale="log", ylim=(len(table) - 0.5, -0.5))
    low, high = ax.get_xlim()
    ticks = [tick for tick in ticks if low <= tick <= high]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.grid(color="#e5e5e5")
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False, reverse=True)
    figure.savefig(path, dpi=120)


def draw_accuracy(results: pd.DataFrame, folder: Path) -> None:
    crps = results.crps.reset_index()
    crps["package"] = crps.method.str.split(",").str[0]
    best = crps.pivot_table("crps", "data", "package", aggfunc="min", sort=False)
    ratios = best.div(best.drop(columns="ctmflow").min(axis=1), axis=0)
    label = "Test CRPS relative to the best peer (lower is better)"
    _dots(ratios, label, [0.8, 0.9, 1, 1.1, 1.25, 1.5, 2], folder / "accuracy.png")


def draw_speed(table: pd.DataFrame, folder: Path) -> None:
    label = "CPU seconds to fit and predict, for the same work"
    _dots(table.seconds, label, [0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300], folder / "speed.png")
