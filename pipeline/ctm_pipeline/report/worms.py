"""Worm plots within ranges of a covariate, by which growth charts are judged."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ctm_pipeline.report.parts import Picture, picture
from ctm_pipeline.report.study import Study
from ctmcore import plots


def worm_pictures(study: Study) -> Iterator[Picture]:
    """A picture for each covariate of the table `worms`, if the run has that table."""
    if "worms" not in study.results.tables:
        return
    for column, table in study.results.tables["worms"].groupby("covariate", sort=False):
        label, panels = study.label(str(column)), table["low"].nunique()
        caption = (
            f"The z-scores within ranges of {label}. A worm above the gray band means that the "
            "distributions there are too low; a rising one, that they are too narrow; and a bent "
            "one, that their skewness is wrong."
        )
        size = 9.2, 2.7 if panels <= 3 else 4.9  # One row of panels, or two.
        yield picture(size, caption, partial(_draw, table, label))


def _draw(table: pd.DataFrame, label: str, ax: Axes) -> None:
    plots.worms(table, name=label, ax=ax)
