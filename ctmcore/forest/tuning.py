"""Choosing a forest's settings by the out-of-bag scores of small forests on a pilot sample."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.data.sample import Sample
from ctmcore.forest.centering import Centering, why_not_centered
from ctmcore.forest.pilot import SUBSAMPLE, Pilot
from ctmcore.forest.plan import ForestPlan, ForestSettings
from ctmcore.trees.binned import BinnedSample

PILOT_ROWS = 10_000
_LEAVES = (3, 6, 12, 25, 50, 100, 200, 400)
_PULLS = (0.0005, 0.002, 0.01)
_DEGREES = (7, 15)
LEAF_GROWTH = 0.4
_LEAST_GAIN = 2e-4
# What a slower or less smooth model must gain in the log score to be chosen.
_CLEAR_GAIN = 0.01
_COMMON_VALUE = 0.2


def tuned_plan(
    sample: Sample,
    binned: BinnedSample,
    settings: ForestSettings,
    free: Collection[str],
    n_jobs: int | None,
    search: bool = True,
) -> ForestPlan:
    """Choose the settings named in `free`, starting from their values in `settings`.

    Without `search` those values stand, and the plan is the one that their choice would give.
    """
    if not free:
        return untuned_plan(binned, settings)
    pilot = Pilot(sample, binned, settings.seed, n_jobs, PILOT_ROWS)
    try:
        settings = _Search(pilot, sample, settings, free).best() if search else settings
    except InputError as error:  # With very rare events, the pilot may have drawn none.
        message = f"The forest was not tuned, because in the pilot sample: {error}"
        warnings.warn(message, FitWarning, stacklevel=2)
    if len(sample) > PILOT_ROWS:
        return untuned_plan(binned, settings)
    return ForestPlan.build(binned, settings, pilot.centering(settings), pilot.scale(settings))


def untuned_plan(
    sample: BinnedSample, settings: ForestSettings, rounds: int | None = None
) -> ForestPlan:
    """The plan for these very settings. Any centering is boosted for `rounds`, if given."""
    scale, centering = settings.scale(sample), None
    if settings.center:
        centering = Centering.fit(sample, settings.log, settings.seed, rounds, scale)
    return ForestPlan.build(sample, settings, centering, scale)


class _Search:
    """A coordinate search: it changes one setting at a time, and keeps what helps."""

    def __init__(
        self, pilot: Pilot, sample: Sample, settings: ForestSettings, free: Collection[str]
    ) -> None:
        self._pilot, self._sample, self._loss = pilot, pilot.sample, pilot.loss
        self._start, self._free, self._response = settings, free, sample.response
        # The best leaf grows with the rows in a tree, and the pilot's trees see fewer.
        in_bag = min(settings.subsample, 1) * len(sample)
        self._leaf_factor = (in_bag / (SUBSAMPLE * len(pilot.rows))) ** LEAF_GROWTH

    def best(self) -> ForestSettings:
        plain = self._start
        if "log" in self._free and self._may_take_logs():
            # Under delayed entry, no score can see probability that is lost to negative times.
            delayed = self._response.truncation_lower is not None and self._response.kind != "count"
            plain = replace(plain, log=True) if delayed else self._choose(plain, "log", [True])
        best = self._choose_center(plain)
        if "marginal" in self._free and self._has_narrow_modes(plain):
            marginal = self._choose_center(replace(plain, marginal=True))
            best = marginal if self._loss(marginal) < self._loss(best) - _CLEAR_GAIN else best
        best = self._choose(best, "link", ["logistic"])
        best = self._choose_degree(best)
        n_covariates = len(self._sample.bins.binnings) + best.center
        best = self._choose_leaf(self._choose(best, "max_features", [n_covariates]))
        best = self._choose(best, "pull", _PULLS)
        if "min_samples_leaf" in self._free:
            best = replace(best, min_samples_leaf=round(best.min_samples_leaf * self._leaf_factor))
        return best

    def _choose_center(self, plain: ForestSettings) -> ForestSettings:
        """The better of the plain and the centered forest, each with its own best leaves."""
        starts = [plain]
        if "center" in self._free and self._may_center(plain):
            centered = replace(plain, center=True)
            # The skew that called for logs may have been that of the mean alone.
            starts.append(centered if plain.marginal else self._choose(centered, "log", [False]))
        return self._least(self._choose_leaf(start) for start in starts)

    def _has_narrow_modes(self, smooth: ForestSettings) -> bool:
        """Whether the marginal scale fits clearly better: first without covariates, then with.

        The first comparison takes no forest, so a smooth response pays next to nothing for it.
        """
        if smooth.marginal or self._response.levels:
            return False
        smooth = replace(smooth, center=False)
        marginal = replace(smooth, marginal=True)
        if self._unconditional_loss(marginal) > self._unconditional_loss(smooth) - _CLEAR_GAIN:
            return False
        return self._loss(marginal) < self._loss(smooth) - _CLEAR_GAIN

    def _unconditional_loss(self, settings: ForestSettings) -> float:
        sample, pilot = self._sample, self._pilot
        scores = pilot.unconditional(settings).log_likelihood(sample.response)
        return pilot.optimism(settings) - float(np.average(scores, weights=sample.weights))

    def _may_take_logs(self) -> bool:
        response, support = self._response, self._start.support
        if response.kind != "continuous":
            return response.kind == "count" and (support is None or support[0] >= 0)
        if self._start.center and why_not_centered(response, log=True):
            return False
        return bool(response.upper.min() > 0) and (support is None or support[0] > 0)

    def _may_center(self, settings: ForestSettings) -> bool:
        """Effects and a given support are on the scale of y.

        Centering would also blur a common value, unless the marginal scale makes it a spike.
        """
        if settings.shift or settings.support or why_not_centered(self._response, settings.log):
            return False
        counts = np.unique(self._sample.response.upper, return_counts=True)[1]
        return settings.marginal or bool(counts.max() < _COMMON_VALUE * counts.sum())

    def _choose(self, best: ForestSettings, name: str, values: Iterable[Any]) -> ForestSettings:
        if name not in self._free:
            return best
        return self._least([best, *(replace(best, **{name: value}) for value in values)])

    def _choose_leaf(self, best: ForestSettings) -> ForestSettings:
        """Walk toward larger leaves while that helps, and else toward smaller ones."""
        size = best.min_samples_leaf
        larger = [leaf for leaf in _LEAVES if size < leaf <= SUBSAMPLE * len(self._sample)]
        # A spike lets a single row say something definite.
        smaller = [leaf for leaf in (*reversed(_LEAVES), *[1] * best.marginal) if leaf < size]
        for leaves in (larger, smaller):
            for leaf in leaves:
                best = self._choose(best, "min_samples_leaf", [leaf])
                if best.min_samples_leaf != leaf:
                    break
            if best.min_samples_leaf != size:
                break
        return best

    def _choose_degree(self, best: ForestSettings) -> ForestSettings:
        """A higher degree, which two modes need, is slower: it has to earn its place."""
        has_polynomial = best.marginal or not self._response.levels
        for degree in _DEGREES if "degree" in self._free and has_polynomial else ():
            trial = replace(best, degree=degree)
            if self._loss(trial) > self._loss(best) - _CLEAR_GAIN:
                break
            best = trial
        return best

    def _least(self, trials: Iterable[ForestSettings]) -> ForestSettings:
        """The first trial, unless another is better by more than a trifle."""
        best, *others = trials
        for trial in others:
            if self._loss(trial) < self._loss(best) - _LEAST_GAIN:
                best = trial
        return best
