"""Cells in which a model stands for some target, and the sample's residuals correct the model.

    F(t) = the model's mean CDF over the target + the source rows' mean of 1{y ≤ t} − F̂(t | x)

The target is a census, or rows of the sample. The source rows are weighted to resemble it. Then
the estimate is right on average whatever the model, and a good model makes it more precise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ctmcore.distributions.direct import DirectEstimates
from ctmcore.distributions.kaplan_meier import KaplanMeier
from ctmcore.figures.cells import Cells
from ctmcore.figures.response_bins import ResponseBins, made_proper
from ctmcore.figures.sampled_cells import SampledCells
from ctmcore.tabulation.survey import Domains
from ctmcore.tabulation.working_model import HeldOut


@dataclass(frozen=True, eq=False)
class Correction:
    """One cell. `held_out` holds the model's CDFs of all sampled rows, and `size` its units.

    The `sources` count with their sampling weights times their `ratios`. The target is either the
    sampled rows `targets`, or a census over which the model's mean CDF is `projected`.
    """

    held_out: HeldOut
    size: float
    sources: np.ndarray
    ratios: np.ndarray | float = 1.0
    targets: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))
    projected: np.ndarray | None = None


def corrected_cells(
    survey: Domains, bins: ResponseBins, corrections: Sequence[Correction]
) -> SampledCells:
    cells = [_Cell(survey, bins, each) for each in corrections]
    values, masses, means = zip(*(cell.steps for cell in cells), strict=True)
    until = np.array([cell.followed_until for cell in cells])
    steps = DirectEstimates(bins.family, list(values), list(masses), until)
    ends = np.cumsum([len(each) for each in values[:-1]], dtype=int)

    def contributions(at_steps: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(_Cell.contributions, cells, np.split(at_steps, ends))))

    def marking(rows: list[np.ndarray]) -> sparse.csr_array:
        starts = np.cumsum([0, *map(len, rows)])
        entries = (np.ones(starts[-1]), np.concatenate(rows), starts)
        return sparse.csr_array(entries, shape=(len(cells), len(survey.X)))

    sizes = np.array([each.size for each in corrections])
    sampled = _SampledCells(
        _Cells(steps, sizes, means=np.array(means)),
        survey.design,
        marking([cell.members for cell in cells]),
        contributions,
        is_size_known=any(each.projected is not None for each in corrections),
        sources=marking([cell.sources for cell in cells]),
    )
    return survey.watched(sampled)


@dataclass(frozen=True, eq=False)
class _Cells(Cells):
    """Making a CDF proper would bias the mean of a small cell, so `means` are taken before that."""

    means: np.ndarray | float = np.nan

    def mean(self) -> np.ndarray:
        return self.steps.where_known(np.inf, self.each(self.means))


@dataclass(frozen=True, eq=False)
class _SampledCells(SampledCells):
    """All members make a cell uncertain, but only the `sources` show how its responses vary."""

    sources: sparse.csr_array | None = None

    @cached_property
    def df(self) -> np.ndarray:
        return self._of_sources.df

    @cached_property
    def psus(self) -> np.ndarray:
        return np.where(np.diff(self._of_sources.members.indptr) > 0, self._of_sources.psus, 0)

    @cached_property
    def independent_rows(self) -> np.ndarray:
        return self._of_sources.independent_rows

    @cached_property
    def _of_sources(self) -> SampledCells:
        assert self.sources is not None
        return SampledCells(self.plain, self.design, self.sources, self.contributions)


class _Cell:
    """The steps of a cell lie at its own responses, and at the medians of the bins."""

    def __init__(self, survey: Domains, bins: ResponseBins, given: Correction) -> None:
        weights, self._bins = survey.design.weights, bins
        if not given.size > 0:
            given = replace(given, sources=given.sources[:0], ratios=1.0)
        self._given = given
        self.sources, targets = self._given.sources, given.targets
        self.members = np.union1d(self.sources, targets)
        self._of_sources, self._of_targets = given.held_out[self.sources], given.held_out[targets]
        self._source_shares = _shares(weights[self.sources] * given.ratios)
        self._target_shares = _shares(weights[targets])
        self._member_shares = _shares(weights[self.members])
        self._curve = KaplanMeier.of(survey.response[self.sources], self._source_shares)
        self.followed_until = min(self._curve.followed_until, bins.followed_until)
        points = np.where(bins.medians > self.followed_until, np.inf, bins.medians)
        self._values, at = np.unique(np.append(points, self._curve.values), return_inverse=True)
        self._at_bins, self._at_responses = np.split(at, [len(bins)])

    @property
    def steps(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The values and probabilities of the proper distribution, and the mean."""
        given, values = self._given, self._values
        if not given.size > 0 or (given.projected is None and not len(self.sources)):
            self._values = values[:0]
            return values[:0], values[:0], np.nan
        target = given.projected
        if target is None:
            target = self._of_targets.mean(self._target_shares)
        model = np.diff(target - self._of_sources.mean(self._source_shares), prepend=0)
        masses = np.bincount(self._at_bins, model, len(values))
        masses[self._at_responses] += self._curve.masses
        family = self._bins.family
        amounts = family.level_scores[values.astype(int)] if family.levels else values
        mean = masses @ np.where(np.isfinite(amounts), amounts, 0)
        proper = np.diff(made_proper(np.cumsum(masses)), prepend=0)
        return values, proper, float(np.clip(mean, amounts.min(), amounts.max()))

    def contributions(self, at_steps: np.ndarray) -> np.ndarray:
        """Each member's influence on the mean of a function, given its value at each step."""
        influence = np.zeros(len(self.members))
        if not len(self.sources):
            return influence
        # Summation by parts turns the function's values into weights for a CDF.
        by_parts = -np.diff(at_steps[self._at_bins], append=0)
        own = self._curve.contributions(at_steps[self._at_responses])
        for rows, shares, values in (
            (self.sources, self._source_shares, own - self._of_sources @ by_parts),
            (self._given.targets, self._target_shares, self._of_targets @ by_parts),
        ):
            influence[np.searchsorted(self.members, rows)] += shares * (values - shares @ values)
        return influence / self._member_shares


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum() if len(weights) else weights
