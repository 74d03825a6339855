"""The assisted estimator: a model's predictions, corrected by the sample's residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.executor import Executor
from ctmcore.data.columns import rows_of
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.census import CensusGroups
from ctmcore.figures.request import Key, Request
from ctmcore.figures.response_bins import ResponseBins
from ctmcore.figures.sampled_cells import SampledCells
from ctmcore.resampling.bands import Bands
from ctmcore.tabulation.cell_estimators import Findings
from ctmcore.tabulation.corrected_cells import Correction, corrected_cells
from ctmcore.tabulation.design_bands import design_bands
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.folds import clusters_of
from ctmcore.tabulation.model_based import ModelBased, bins_of, failed_fits, single_rows
from ctmcore.tabulation.propensities import overlap, propensities
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains, LargeTable
from ctmcore.tabulation.targets import Projection, Standardization
from ctmcore.tabulation.working_model import CensusSums, ClassModel, HeldOut, WorkingModel

# Each class of each cell takes about as much memory as a cell of a direct table.
_MOST_CLASSES_OF_CELLS = 1_024
_CANCELS = (
    "With no population and nothing to standardize, the model cancels, and the assisted estimates "
    "are the direct ones."
)


class Assisted(ModelBased):
    name = "assisted"
    meaning = "from the model's predictions, corrected by the sample's held-out residuals"
    options = ("population", "standardize")

    def tabulate(
        self, survey: Domains, shell: Shell, fit: SharedFit, executor: Executor
    ) -> Findings:
        target = shell.target
        if isinstance(target, Standardization):
            survey, cautions = single_rows(survey, shell, "Its standardized figures")
            working = self.working_model(survey, shell, fit, executor, moves_rows=True)
            request, cells, remarks = _standardized(survey, target, working, shell.request)
            bands = design_bands(survey, request, cells, shell.tabulation.level, shell.along)
            return Findings(bands, cautions=cautions) | remarks
        if not isinstance(target, Projection):
            return Direct().tabulate(survey, shell, fit, executor) | Findings(cautions=(_CANCELS,))
        if survey.table is not None:
            return Findings(_in_classes(survey.table, target, shell))
        working = self.working_model(survey, shell, fit, executor)
        held_out = partial(working.held_out, rows=np.flatnonzero(survey.design.weights))
        sums = working.project(target.census, shell.key)
        bands = _Projected.of(shell, target, sums, working.bins).bands(held_out, survey)
        return Findings(bands, cautions=failed_fits(target, sums))


def propensities_of(
    survey: Domains, working: WorkingModel, column: str, has_level: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """The propensities of `rows`, given the model's other covariates and the other axes."""
    names = [each.name for each in working.covariates.columns]
    axes = survey.keys.drop(columns=names, errors="ignore").set_axis(survey.X.index)
    others = pd.concat([survey.X[names], axes], axis=1).drop(columns=column).take(rows)
    weights, clusters = survey.design.weights[rows], clusters_of(survey.design)[rows]
    found = np.zeros(len(survey.X))
    found[rows] = propensities(others, has_level[rows], weights, clusters, working.seed)
    return found


def overlap_caution(what: str, share: float) -> str:
    return (
        f"Poor overlap: {100 * share:.2g}% of {what}, given their other covariates. For them the "
        "figures rest on the model alone, and the intervals do not count its error."
    )


@dataclass(frozen=True, eq=False)
class _Projected:
    """A model's `totals` of CDFs over the `groups` of a census, which a survey is to correct.

    `members` (cells × groups) marks each cell's groups.
    """

    groups: CensusGroups
    members: sparse.csr_array
    totals: np.ndarray
    bins: ResponseBins
    request: Request
    level: float
    along: int | str | None

    @classmethod
    def of(cls, shell: Shell, target: Projection, sums: CensusSums, bins: ResponseBins) -> Self:
        intervals = shell.tabulation.level, shell.along
        return cls(target.groups, target.members, sums.cumulative, bins, shell.request, *intervals)

    def bands(
        self, held_out_of: Callable[[pd.DataFrame], HeldOut], survey: Domains
    ) -> dict[Key, Bands]:
        held_out, is_covered = held_out_of(survey.X), self.groups.covers(survey.keys)

        def cells(members: sparse.csr_array, groups: sparse.csr_array) -> SampledCells:
            each = zip(
                rows_of(members), groups @ self.groups.sizes, groups @ self.totals, strict=True
            )
            corrections = [
                Correction(held_out, size, rows[is_covered[rows]], projected=total / (size or 1))
                for rows, size, total in each
            ]
            return corrected_cells(survey, self.bins, corrections)

        request = self.request
        if request.needs_whole:
            everyone = sparse.csr_array(np.ones((1, len(self.totals))))
            request = request.relative_to(cells(survey.whole().members, everyone))
        own = cells(survey.members, self.members)
        return design_bands(survey, request, own, self.level, self.along)


def _in_classes(table: LargeTable, target: Projection, shell: Shell) -> dict[Key, Bands]:
    """Rows of one class have the same prediction, so they can be pooled with their residuals."""
    classified = table.classified((), _MOST_CLASSES_OF_CELLS // shell.size)
    model = ClassModel.of(classified, bins_of(table.sample, shell.request))
    projected = _Projected.of(shell, target, model.project(classified.census()), model.bins)
    bands = partial(projected.bands, model.held_out)
    return bands(shell.domains(classified.pooled(bands)))


def _standardized(
    survey: Domains, plan: Standardization, working: WorkingModel, request: Request
) -> tuple[Request, SampledCells, Findings]:
    weights = survey.design.weights
    used = np.flatnonzero(weights)
    held_out = [working.held_out(survey.X, used, {plan.column: each}) for each in plan.levels]
    chances = [
        propensities_of(survey, working, plan.column, plan.positions == at, used)
        for at in range(len(plan.levels))
    ]
    # The margin of the axis moves nobody, and so shows the population as it is.
    held_out.append(held_out[0])
    chances.append(np.ones(len(weights)))

    corrections, overlaps = [], []
    positions = np.indices(request.shape)[plan.axis].ravel()
    for at, sources, targets in zip(
        positions, rows_of(survey.members), rows_of(plan.targets), strict=True
    ):
        size = weights[targets].sum() * (len(sources) > 0)
        corrections.append(
            Correction(held_out[at], size, sources, 1 / chances[at][sources], targets)
        )
        overlaps.append(overlap(chances[at], weights, targets, sources))
    if request.needs_whole:
        request = request.relative_to(Direct().cells(survey.whole()))
    cells = corrected_cells(survey, working.bins, corrections)

    shares, is_poor = map(np.array, zip(*overlaps, strict=True))
    whom = "the population of a cell" if len(request.shape) > 1 else "the population"
    cautions = [
        overlap_caution(
            f"{whom} could hardly have {plan.column!r} at {name!r}",
            shares[is_poor & (positions == at)].max(),
        )
        for at, name in enumerate(plan.levels)
        if is_poor[positions == at].any()
    ]
    about = {"beyond_overlap": shares, "poor_overlap": is_poor}
    about = {name: array.reshape(request.shape) for name, array in about.items()}
    return request, cells, Findings({}, about, tuple(cautions))
