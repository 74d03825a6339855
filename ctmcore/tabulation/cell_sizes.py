"""How much each cell of a table rests on."""

from dataclasses import replace

import numpy as np

from ctmcore.data.response import Response
from ctmcore.figures.sampled_cells import SampledCells
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.survey import Domains


def cell_sizes(survey: Domains) -> dict[str, np.ndarray]:
    """Each cell's rows, PSUs, degrees of freedom, design effect and effective rows.

    The design effect is the variance of the cell's mean, over that of the mean of a simple random
    sample with as many rows. The effective rows are the rows over the design effect of the
    responses' ranks, which speaks for the whole distribution and which no outlier can sway. They
    are never more than the rows. A censored response counts as the known end of its interval.
    """
    numbers = survey.response.known_ends
    counts, rows = np.broadcast_to(survey.counts, len(numbers)), _rows(survey)
    position = np.unique(numbers, return_inverse=True)[1]
    tied = np.bincount(position, counts)
    ranks = (tied.cumsum() - (tied - 1) / 2)[position]
    cells, ranked = (
        Direct().cells(replace(survey, response=Response(y, y))) for y in (numbers, ranks)
    )
    effect = _design_effect(ranked, rows)
    with np.errstate(divide="ignore"):
        effective = np.where(np.isnan(effect), ranked.independent_rows, rows / effect)
    most = rows if survey.standard is None else _standardized_rows(survey, counts, counts)
    return {
        "rows": rows,
        "psus": np.where(np.isinf(cells.psus), rows, cells.psus).astype(np.int64),
        "degrees_of_freedom": cells.df,
        "design_effect": _design_effect(cells, rows),
        "effective_rows": np.minimum(effective, most),
    }


def kish_sizes(survey: Domains) -> dict[str, np.ndarray]:
    """Each cell's rows, and its effective rows by Kish's formula, which knows only the weights."""
    weights, rows = survey.design.weights / survey.design.weights.max(), _rows(survey)
    squared = weights**2 * survey.unevenness
    total, squares = survey.members @ weights, survey.members @ squared
    effective = np.divide(total**2, squares, out=np.zeros(len(rows)), where=rows > 0)
    if survey.standard is not None:
        effective = _standardized_rows(survey, weights, squared)
    return {"rows": rows, "effective_rows": effective}


def _standardized_rows(survey: Domains, weights: np.ndarray, squared: np.ndarray) -> np.ndarray:
    """Kish's size under the standard's shares. A group of one row shows no variance, but has it."""
    assert survey.standard is not None
    totals, squares = (survey.parts @ w for w in (weights, squared))
    inverse = np.divide(squares, totals**2, out=np.full(len(totals), np.inf), where=totals > 0)
    shares = survey.standard.counted_shares
    return 1 / (inverse.reshape(-1, len(shares)) @ shares**2)


def _rows(survey: Domains) -> np.ndarray:
    return (survey.members @ np.broadcast_to(survey.counts, len(survey.X))).astype(np.int64)


def _design_effect(cells: SampledCells, rows: np.ndarray) -> np.ndarray:
    """NaN where a cell has one PSU, or its responses do not vary."""
    steps, mean = cells.plain.steps, cells.plain_mean()
    spread = steps.expect((steps.points - mean.value[steps.cell]) ** 2)
    is_known = (cells.psus > 1) & (spread > 1e-24 * mean.value**2)
    return cells.variances(mean.errors()) * (rows - 1) / np.where(is_known, spread, np.nan)
