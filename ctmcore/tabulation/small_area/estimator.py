"""The small-area estimator: each area's figures, with intervals from draws of its CDF."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.errors import InputError
from ctmcore.base.executor import Executor
from ctmcore.base.randomness import Purpose, generator
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.request import Key, Request
from ctmcore.figures.response_bins import Binned, BinnedCells, ResponseBins
from ctmcore.figures.scales import Scale
from ctmcore.resampling.bands import Bands, BandStatus
from ctmcore.tabulation.cell_estimators import Findings
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.model_based import ModelBased, bins_of, failed_fits
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.small_area.distributions import AreaDistributions
from ctmcore.tabulation.small_area.effects import DRAWS
from ctmcore.tabulation.small_area.evidence import Evidence
from ctmcore.tabulation.small_area.groups import AreaGroups, area_column
from ctmcore.tabulation.survey import Domains
from ctmcore.tabulation.working_model import CensusSums, ClassModel

MAX_GROUPS = 50_000
MAX_FIGURES = 500_000
"""Cells times figures. Every draw of each is held in memory."""
_MOST_RAKINGS = 2_000
_RAKED = 1e-12


class SmallArea(ModelBased):
    name = "small_area"
    meaning = "from the model, an effect for each area, and the area's own rows"
    options = ("population", "benchmark")
    variance, trusts_model = "posterior", True

    def held(self, keys: pd.DataFrame) -> tuple[str, ...]:
        """A model that knew the area would absorb part of its effect, with no measure of error."""
        return () if (column := area_column(keys)) is None else (column,)

    def tabulate(
        self, survey: Domains, shell: Shell, fit: SharedFit, executor: Executor
    ) -> Findings:
        request, level, target = shell.request, shell.tabulation.level, shell.projection
        evidence, sums = self._evidence(survey, shell, fit, executor)
        groups, fitted = evidence.groups, AreaDistributions.fit(evidence, sums, shell.seed)
        reader, estimate = _Reader(request, fitted.bins, groups), fitted.estimate()
        if shell.tabulation.benchmark:
            estimate = _benchmarked(estimate, fitted.own, groups)
        values = reader.figures(estimate)
        draws = {key: np.empty((DRAWS, *value.shape), np.float32) for key, value in values.items()}
        factors = _size_factors(survey, shell)
        for number, cumulative in enumerate(fitted.draws(shell.seed)):
            for key, drawn in reader.figures(cumulative, factors[number]).items():
                with np.errstate(invalid="ignore"):
                    draws[key][number] = drawn - values[key]

        bands: dict[Key, Bands] = {}
        for statistic in request.statistics:
            scale = statistic.scale(survey.family, survey.response)
            for key in (key for key in values if key[1] == statistic.variable):
                axis = _axis(request, key[0], shell.along, statistic.dim)
                own_scale = scale.of_differences() if key[0] else scale
                bands[key] = _bands(values[key], draws[key], own_scale, level, axis)
        weights = reader.shares @ fitted.trust.max(axis=1)
        about = {"direct_weight": np.where(reader.is_empty, np.nan, weights).reshape(request.shape)}
        failed = failed_fits(target, sums) if target and sums else ()
        return Findings(bands, about, groups.cautions + failed)

    def _evidence(
        self, survey: Domains, shell: Shell, fit: SharedFit, executor: Executor
    ) -> tuple[Evidence, CensusSums | None]:
        target, table = shell.projection, survey.table
        rows = survey if table is None else shell.domains(table.sample)
        groups = AreaGroups.of(rows, target)
        figures = shell.size * sum(len(each.columns()) for each in shell.request.statistics)
        if groups.rows.count > MAX_GROUPS or figures > MAX_FIGURES:
            raise InputError(
                f"Small-area estimates are limited to {MAX_GROUPS:,} areas or parts of areas, and "
                f"to {MAX_FIGURES:,} figures. This table has {groups.rows.count:,} and {figures:,}."
            )
        if table is None:
            working = self.working_model(survey, shell, fit, executor)
            held_out = working.held_out(survey.X, groups.used)
            evidence = Evidence.of(survey, shell, groups, working.bins, held_out)
            return evidence, None if target is None else working.project(target.census, shell.key)
        classified = table.classified(self.held(rows.keys))
        model = ClassModel.of(classified, bins_of(rows, shell.request))
        evidence = Evidence.of_table(survey, shell, groups, classified, model)
        return evidence, None if target is None else model.project(classified.census())


class _Reader:
    """Reads a table's figures off the CDFs of its groups."""

    def __init__(self, request: Request, bins: ResponseBins, groups: AreaGroups) -> None:
        self._request, self._bins, self._sizes = request, bins, groups.sizes
        sizes = self._cell_sizes = groups.members @ groups.sizes
        self.is_empty = sizes == 0
        scaling = sparse.diags_array(1 / np.where(self.is_empty, 1, sizes))
        self.shares = sparse.csr_array(scaling @ (groups.members * groups.sizes))

    def figures(
        self, cumulative: np.ndarray, factors: np.ndarray | float = 1.0
    ) -> dict[Key, np.ndarray]:
        """`factors` multiply the sizes of the cells."""
        request, sizes = self._request, self._sizes
        if request.needs_whole:
            whole = Binned(self._bins, (sizes / sizes.sum() @ cumulative)[None])
            request = request.relative_to(BinnedCells(whole, sizes.sum()))
        of_cells = self.shares @ cumulative
        of_cells[self.is_empty] = np.nan
        cells = BinnedCells(Binned(self._bins, of_cells), self._cell_sizes * factors)
        with np.errstate(invalid="ignore", divide="ignore"):
            return request.figures(request.combine([request.read(cells)]))


def _benchmarked(cumulative: np.ndarray, own: np.ndarray, groups: AreaGroups) -> np.ndarray:
    """The CDFs, raked until their average over the population is the direct estimate.

    Raking scales each bin by one factor in all groups, and then each group to a total of 1.
    """
    shares = groups.sizes / groups.sizes.sum()
    direct = np.average(
        np.diff(own, prepend=0), axis=0, weights=groups.sampled.totals * (shares > 0)
    )
    masses = np.diff(cumulative, prepend=0) + _RAKED
    for _ in range(_MOST_RAKINGS):
        average = shares @ masses
        masses *= (direct + _RAKED**2) / average
        masses /= masses.sum(axis=1, keepdims=True)
        if np.abs(average - direct).max() < _RAKED:
            break
    return np.cumsum(masses, axis=1)


def _axis(request: Request, contrast: str, along: int | str | None, dim: str | None) -> int | None:
    """The axis of a figure's array along which its band is to hold at once, if any."""
    if not isinstance(along, int):
        return -1 if along is not None and along == dim else None
    dropped = [axis for each in request.contrasts if each.name == contrast for axis in each.pairs]
    return None if along in dropped else along - sum(axis < along for axis in dropped)


def _bands(
    value: np.ndarray, errors: np.ndarray, scale: Scale, level: float, axis: int | None
) -> Bands:
    """`errors` holds each draw minus the estimate. A draw with no figure opens the interval."""
    tail, is_lost = (1 - level) / 2, ~np.isfinite(errors)
    lost = is_lost.mean(axis=0)
    errors = np.where(is_lost, 0, errors)
    se = np.sqrt(np.mean(errors.astype(float) ** 2, axis=0) / np.maximum(1 - lost, 1 / DRAWS))
    below, above = (
        np.quantile(sign * errors, tail, axis=0, method="inverted_cdf").clip(max=0).astype(float)
        for sign in (1, -1)
    )
    # The margin keeps a draw inside its own interval, though it was stored in single precision.
    stretch = 1 if scale.kind == "whole" else 1 + 1e-6
    lower, upper = value + below * stretch, np.where(lost > tail, np.inf, value - above * stretch)
    limits = [lower, upper]
    if axis is not None:
        ratios = np.abs(errors) / np.where(se > 0, se, np.inf)
        critical = np.quantile(ratios.max(axis + (axis >= 0), keepdims=True), level, axis=0)
        limits += [
            np.minimum(lower, value - critical * se),
            np.maximum(upper, value + critical * se),
        ]
    is_known = np.isfinite(value)
    status = np.select([~is_known, lost > tail], [BandStatus.NO_ESTIMATE, BandStatus.OPEN], 0)
    lower, upper, *along = (
        np.where(is_known, np.clip(e, scale.low, scale.high), np.nan) for e in limits
    )
    low, high = along or (None, None)
    se, df = np.where(is_known, se, np.nan), np.full(value.shape, np.inf)
    return Bands(
        value, se, lower, upper, low, high, status.astype(np.uint8), level, 0, Counter(), df
    )


def _size_factors(survey: Domains, shell: Shell) -> np.ndarray:
    """Draws × cells of each cell's true size over its estimate. A census leaves no doubt of it."""
    if shell.projection is not None:
        return np.ones((DRAWS, 1))
    cells = Direct().cells(survey)
    size = cells.size()
    relative = cells.variances(size.errors()) / np.where(size.value > 0, size.value, 1) ** 2
    rng = generator(shell.seed, Purpose.AREAS, 2)
    return rng.lognormal(0, np.sqrt(np.log1p(relative)), (DRAWS, len(relative)))
