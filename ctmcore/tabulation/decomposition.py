"""Why two groups differ: because of who is in them, or because like people fare differently.

The counterfactual is the first group's covariates with the second group's conditional distribution.
Composition is the counterfactual minus the second group, and structure is the rest of the gap.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.executor import Executor
from ctmcore.data.columns import rows_of
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.request import Contrast, Request
from ctmcore.resampling.bands import Bands
from ctmcore.tabulation.assisted import Assisted, overlap_caution, propensities_of
from ctmcore.tabulation.cell_estimators import Findings
from ctmcore.tabulation.corrected_cells import Correction, corrected_cells
from ctmcore.tabulation.design_bands import design_bands
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.model_based import single_rows
from ctmcore.tabulation.propensities import overlap
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains
from ctmcore.tabulation.working_model import HeldOut, WorkingModel

PARTS = ("composition", "structure")
_FIRST, _COUNTERFACTUAL, _SECOND = range(3)


def decomposed(
    survey: Domains,
    shell: Shell,
    contrast: Contrast,
    gaps: Mapping[str, np.ndarray],
    fit: SharedFit,
    executor: Executor,
) -> Findings:
    """The two `PARTS` of a contrast, which add up to its figures `gaps`, whatever estimated those.

    Totals and sizes are left out, since they differ with the sizes of the groups as well.
    """
    request = shell.request
    survey, cautions = single_rows(survey, shell, f"The parts of the contrast {contrast.name!r}")
    working = Assisted().working_model(survey, shell, fit, executor, moves_rows=True)
    (axis,) = contrast.pairs
    column, weights = survey.keys.columns[axis], survey.design.weights
    cells = contrast.sides(np.arange(survey.members.shape[0]).reshape(request.shape))
    first, second = (survey.members[side.ravel()] for side in cells)
    held_out, chances = _model_and_chances(survey, working, column, first, second)

    corrections, overlaps = [], []
    for targets, sources in zip(rows_of(first), rows_of(second), strict=True):
        size, odds = weights[targets].sum(), 1 / chances[sources] - 1
        # Groups with nothing in common leave no source any weight. They are flagged below.
        ratios = np.maximum(odds, 1e-9)
        corrections.append(
            [
                Correction(held_out, size, targets, 1.0, targets),
                Correction(held_out, size * (len(sources) > 0), sources, ratios, targets),
                Correction(held_out, weights[sources].sum(), sources, 1.0, sources),
            ]
        )
        overlaps.append(overlap(chances, weights, targets, sources))
    others = request.shape_of(contrast.name)
    table = np.moveaxis(np.array(corrections).reshape(*others, 3), -1, axis)
    parts = Request(
        tuple(each for each in request.statistics if not each.is_additive),
        table.shape,
        (
            Contrast(PARTS[0], {axis: (_COUNTERFACTUAL, _SECOND)}),
            Contrast(PARTS[1], {axis: (_FIRST, _COUNTERFACTUAL)}),
        ),
        request.is_ordinal,
    )
    if parts.needs_whole:
        parts = parts.relative_to(Direct().cells(survey.whole()))
    sampled = corrected_cells(survey, working.bins, list(table.flat))
    found = design_bands(survey, parts, sampled, shell.tabulation.level, shell.along)
    bands = {key: each for key, each in found.items() if key[0] == PARTS[0]}
    for (_, name), composition in list(bands.items()):
        bands[PARTS[1], name] = _moved(found[PARTS[1], name], gaps[name] - composition.value)

    shares, is_poor = (np.reshape(each, others) for each in zip(*overlaps, strict=True))
    what = f"the first group of the contrast over {column!r} could hardly be in the second"
    cautions += (overlap_caution(what, shares[is_poor].max()),) if is_poor.any() else ()
    return Findings(bands, {"beyond_overlap": shares, "poor_overlap": is_poor}, cautions)


def _model_and_chances(
    survey: Domains,
    working: WorkingModel,
    column: str,
    first: sparse.csr_array,
    second: sparse.csr_array,
) -> tuple[HeldOut, np.ndarray]:
    """Both groups' CDFs as members of the second, and their propensities to be in the second."""
    rows, is_second = np.union1d(first.indices, second.indices), second.sum(axis=0) > 0
    moves = {}
    if column in survey.X and is_second.any():
        # A range of a number has many values, for which the middle one stands.
        values = pd.Series(survey.X[column][is_second]).sort_values()
        moves[column] = values.iloc[len(values) // 2]
    held_out = working.held_out(survey.X, rows, moves)
    return held_out, propensities_of(survey, working, column, is_second, rows)


def _moved(bands: Bands, value: np.ndarray) -> Bands:
    """The bands for another estimate of the same thing, stretched to surround both estimates."""
    shift = value - bands.value
    reach = {"lower": np.minimum(shift, 0), "upper": np.maximum(shift, 0)}
    reach |= {f"simultaneous_{end}": more for end, more in reach.items()}
    given = {end: getattr(bands, end) for end in reach}
    moved = {end: limits + reach[end] for end, limits in given.items() if limits is not None}
    return replace(bands, value=np.asarray(value), **moved)
