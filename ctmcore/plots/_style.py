"""What all the pictures share: axes, colors, and text that appears as typed."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex

from ctmcore.base.errors import InputError
from ctmcore.base.formatting import level_name

Labels = Mapping[Any, str] | None

# Okabe and Ito's colors, which people with color blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, RED = PALETTE[:2]
GRAY = "#777777"


def prepare(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new figure, in the common style."""
    if ax is None:
        # Importing pyplot picks a display back end, which callers with axes do not need.
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.6)
    ax.set_axisbelow(True)
    return ax


def ordered_colors(count: int) -> list[str]:
    """Colors for curves that have an order, such as quantiles."""
    if count == 1:
        return [BLUE]
    return [to_hex(color) for color in colormaps["viridis"](np.linspace(0.05, 0.8, count))]


def label_of(name: Any, labels: Labels) -> str:
    return str((labels or {}).get(name, name))


def characters_across(ax: Axes) -> int:
    """About how many characters of ordinary size fit into the width of the axes."""
    return max(12, int(13 * ax.bbox.width / ax.figure.dpi))


def add_title(ax: Axes, lines: Sequence[str]) -> None:
    # Matplotlib's own wrapping reads dollar signs as mathematics, whatever `parse_math` says.
    text = "\n".join(textwrap.fill(line, characters_across(ax) + 4) for line in lines)
    ax.set_title(text, fontsize="medium", parse_math=False)


def name_axes(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    if x is not None:
        ax.set_xlabel(x, parse_math=False)
    if y is not None:
        ax.set_ylabel(y, parse_math=False)


def name_ticks(axis: Axis, positions: Any, names: Sequence[Any], **style: Any) -> None:
    axis.set_ticks(positions, [level_name(name) for name in names], parse_math=False, **style)


def name_levels(ax: Axes, levels: Sequence[Any], positions: Any = None) -> None:
    """Write levels along the x axis, slanted if they would not fit side by side."""
    width = max(len(level_name(level)) for level in levels) * len(levels)
    room = characters_across(ax)
    style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if width > room else {}
    name_ticks(ax.xaxis, range(len(levels)) if positions is None else positions, levels, **style)


def add_legend(
    ax: Axes,
    handles: Sequence[Artist],
    names: Sequence[str],
    title: str | None = None,
    outside: bool = False,
) -> None:
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
    # The names are set afterwards, since a legend may drop those that start with "_".
    legend = ax.legend(handles, [" "] * len(handles), title=title, frameon=False, **place)
    for handle in legend.get_lines():
        handle.set_markersize(5)
    legend.get_title().set_parse_math(False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def panel_columns(n_panels: int) -> int:
    """How many of these panels stand side by side."""
    if n_panels <= 3:
        return n_panels
    return 2 if n_panels == 4 else 3 if n_panels in (5, 6, 9) else 4


def subdivide(ax: Axes, n_panels: int) -> list[Axes]:
    """Panels with shared scales over the area of `ax`, which only keeps the legend."""
    area = ax.get_subplotspec()
    if area is None:
        raise InputError("Facets need axes made by `subplots` or `add_subplot`.")
    columns = panel_columns(n_panels)
    # The legend gets a column of its own, since layout engines do not stack nested grids.
    parts = area.subgridspec(1, 2, width_ratios=[1, 1e-3], wspace=0)
    grid = parts[0].subgridspec(math.ceil(n_panels / columns), columns)
    ax.set_subplotspec(parts[1])
    ax.set_axis_off()
    panels: list[Axes] = []
    for number in range(n_panels):
        first = panels[0] if panels else None
        panel = ax.figure.add_subplot(grid[number], sharex=first, sharey=first)
        panels.append(prepare(panel))
    return panels
