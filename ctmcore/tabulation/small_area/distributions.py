"""Each group's CDF, estimated and drawn: the model, shifted, plus a share of the residuals.

    F(t) = the shifted model over the group's units
           + γ × (the group's own sample − the shifted model over that sample)

The shift is the group's effect on the normal scores. γ grows from 0 to 1 with the group's sample.
A draw adds all that is unknown: the effect, the group's own shape, the chance of its unsampled
units, and the error of the model as a whole.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ctmcore.base.randomness import Purpose, generator
from ctmcore.figures.response_bins import ResponseBins, made_proper
from ctmcore.tabulation.small_area.effects import Noise
from ctmcore.tabulation.small_area.evidence import Evidence
from ctmcore.tabulation.working_model import CensusSums, normal_density

_TINY = 1e-7
_BISECTIONS = 24
_MOST_TRIALS = 1e12


@dataclass(frozen=True, eq=False)
class _Model:
    """The mean of many units' CDFs, in a form that can be shifted. Arrays are groups × bins.

    The mean CDF is Φ(`probits`). If every unit's scores rise by u, the probit falls by `slopes`
    times u. The slope is below 1 as far as the units differ. This is exact if their scores at a
    value are normally distributed, and right to first order in u otherwise.
    """

    probits: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, cumulative: np.ndarray, slopes: np.ndarray) -> Self:
        probits = special.ndtri(np.clip(cumulative, _TINY, 1 - _TINY))
        return cls(probits, np.clip(slopes / normal_density(probits), _TINY, 1))

    def widths(self, variance: np.ndarray | float) -> np.ndarray:
        """The spread of all units' scores, if each unit's own has this variance in place of 1."""
        return np.sqrt(1 + self.slopes**2 * (np.reshape(variance, (-1, 1)) - 1))

    def shifted(self, effects: np.ndarray, widths: np.ndarray, common: np.ndarray) -> np.ndarray:
        """The CDFs, given each group's effect, and a shift of each bin that all groups share."""
        return special.ndtr((self.probits + common - self.slopes * effects[:, None]) / widths)


@dataclass(frozen=True, eq=False)
class AreaDistributions:
    """`own` holds each group's direct CDF, and `trust` its γ for each bin.

    `effects` is draws × groups, and `variance` that of a unit's score within its group. `common`
    corrects the model for all groups alike. A group's draws vary as would a sample of so many
    `trials`, and the common correction as would one of `common_trials`.
    """

    bins: ResponseBins
    target: _Model
    sample: _Model
    own: np.ndarray
    trust: np.ndarray
    effects: np.ndarray
    variance: float
    trials: np.ndarray
    common_trials: float
    common: np.ndarray

    @classmethod
    def fit(cls, evidence: Evidence, sums: CensusSums | None, seed: int) -> Self:
        """`sums` are those over the census, if there is one."""
        bins, groups, scores, own = evidence.bins, evidence.groups, evidence.scores, evidence.sums
        noise, rng = evidence.noise(scores.working), generator(seed, Purpose.AREAS, 0)
        target, sample, effects = (
            _without_census(evidence) if sums is None else _with_census(evidence, noise, sums)
        )

        first = effects(0.0, rng)
        variance = scores.latent_variance(noise.variance)
        # A row's own score has drawn its group's center toward itself.
        deviation = np.sqrt(np.maximum(variance - first.var(axis=0), variance / 2))
        trust, left, spread = scores.trust_in_sample(
            groups.rows, noise, first.mean(axis=0), deviation, groups.listed_sizes
        )

        is_seen = own.seen.sum() / own.totals.sum()
        fractions, unseen = groups.fractions * is_seen, groups.unseen + own.rows * (1 - is_seen)
        trust = (fractions + (1 - fractions) * trust)[:, None] * own.life.is_known
        # Covariates explain part of a unit's variance, so its CDF varies less than a binomial.
        weights = bins.cumulative * (1 - bins.cumulative) + _TINY
        unexplained = np.average(
            target.slopes * np.sqrt(variance) / target.widths(variance), axis=1, weights=weights
        )
        chance = (1 - fractions) ** 2 * (left + noise.clustering / np.maximum(unseen, 1))
        trials = np.rint(1 / np.maximum(unexplained * chance, 1 / _MOST_TRIALS)).clip(1)
        shares = own.totals / own.totals.sum()
        common_chance = shares**2 @ (unexplained * (1 - fractions) / noise.independent.clip(_TINY))
        made = cls(
            bins,
            target,
            sample,
            own.life.cumulative,
            trust,
            effects(spread, rng),
            variance,
            trials.astype(np.int64),
            1 / max(common_chance, 1 / _MOST_TRIALS),
            np.zeros(len(bins)),
        )
        return made._calibrated(shares)

    def estimate(self) -> np.ndarray:
        """Groups × bins: the mean of the draws."""
        widths = self._widths(self.variance + self.effects.var(axis=0))
        return self._combined(self.effects.mean(axis=0), widths, self.common)

    def draws(self, seed: int) -> Iterator[np.ndarray]:
        rng, widths = generator(seed, Purpose.AREAS, 1), self._widths(self.variance)
        for effects in self.effects:
            expected = self._combined(effects, widths, self.common + self._common_error(rng))
            counts = rng.multinomial(self.trials, np.diff(expected, prepend=0))
            yield np.cumsum(counts, axis=1) / self.trials[:, None]

    def _widths(self, variance: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        return self.target.widths(variance), self.sample.widths(variance)

    def _combined(self, effects: np.ndarray, widths: tuple, common: np.ndarray) -> np.ndarray:
        target = self.target.shifted(effects, widths[0], common)
        is_same = self.sample is self.target
        sample = target if is_same else self.sample.shifted(effects, widths[1], common)
        return made_proper(target + self.trust * (self.own - sample))

    def _calibrated(self, shares: np.ndarray) -> Self:
        """With the `common` shifts at which the model, over the whole sample, nears that sample.

        The model is moved only as far as it misses the sample by more than chance, by the rule of
        James and Stein. A small sample is a rougher picture of the population than the model is.
        """
        widths = self.sample.widths(self.variance + self.effects.var(axis=0))
        effects, common, step = self.effects.mean(axis=0), self.common, 4.0
        bins, modeled = self.bins, shares @ self.sample.shifted(effects, widths, common)
        misfit = bins.shares @ (bins.cumulative - modeled) ** 2
        chance = bins.shares @ (bins.cumulative * (1 - bins.cumulative)) / self.common_trials
        wanted = bins.cumulative + (modeled - bins.cumulative) * chance / max(
            misfit, chance, _TINY**2
        )
        for _ in range(_BISECTIONS):
            is_low = shares @ self.sample.shifted(effects, widths, common) < wanted
            common, step = common + np.where(is_low, step, -step), step / 2
        return replace(self, common=common)

    def _common_error(self, rng: np.random.Generator) -> np.ndarray:
        """The error of a sample's CDF in probits, less the shift that the effects already hold."""
        shares = self.bins.shares
        probits = special.ndtri(np.clip(self.bins.cumulative, _TINY, 1 - _TINY))
        heights = normal_density(probits)
        errors = rng.standard_normal(len(shares)) * np.sqrt(shares)
        errors -= shares * errors.sum()
        of_shift = -np.diff(heights[:-1], prepend=0, append=0)
        errors -= of_shift * (of_shift / shares @ errors) / max(of_shift / shares @ of_shift, _TINY)
        return np.cumsum(errors) / heights / np.sqrt(self.common_trials)


_Located = tuple[_Model, _Model, Callable[[Any, np.random.Generator], np.ndarray]]
"""The model over each group's units and over its sample, and a function that draws the groups'
effects, given how far the groups differ in shape."""


def _with_census(evidence: Evidence, noise: Noise, sums: CensusSums) -> _Located:
    """The census gives each group's covariates, so only the residual scores have an effect."""
    bins, groups, cdfs = evidence.bins, evidence.groups, evidence.held_out.cumulative
    over_sample = evidence.mean_of(cdfs), evidence.mean_of(normal_density(special.ndtri(cdfs)))
    cumulative, slopes = map(groups.from_census, (sums.cumulative, sums.slopes), over_sample)
    for of_census, of_sample in zip((cumulative, slopes), over_sample, strict=True):
        of_census[groups.unseen == 0] = of_sample[groups.unseen == 0]  # These are the same units.
    # Areas that the model expects to do well tend to do better still, and large ones to differ.
    leading = np.column_stack([_mean_scores(bins, cumulative), np.log(groups.sizes.clip(_TINY))])
    areas = groups.model(leading, groups.summaries)

    def effects(spread: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
        return areas.draws(evidence.mean_scores, noise.precisions(spread), rng)

    return _Model.of(cumulative, slopes), _Model.of(*over_sample), effects


def _without_census(evidence: Evidence) -> _Located:
    """A group's covariates are then known only from its few rows, and are shrunk as well.

    Scores are taken in the whole sample's distribution. The model splits each into the part that
    the covariates explain and the rest, and each part has its own effects.
    """
    bins, groups, scores = evidence.bins, evidence.groups, evidence.scores
    by_cdf = _mean_scores(bins, evidence.held_out.cumulative) / scores.information
    explained, means = by_cdf[evidence.held_out.of_rows], evidence.mean_of(by_cdf)
    parts = [
        (means, evidence.noise(explained)),
        (evidence.mean_scores - means, evidence.noise(scores.working - explained)),
    ]

    def effects(spread: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
        first = groups.model().draws(parts[0][0], parts[0][1].precisions(spread), rng)
        areas = groups.model(first.mean(axis=0)[:, None])
        return rng.permutation(first) + areas.draws(
            parts[1][0], parts[1][1].precisions(spread), rng
        )

    shape = (len(means), len(bins))
    same = _Model.of(np.broadcast_to(bins.cumulative, shape), np.ones(shape))
    return same, same, effects


def _mean_scores(bins: ResponseBins, cumulative: np.ndarray) -> np.ndarray:
    """The mean, under each CDF, of the response's normal score in the whole sample."""
    scores = special.ndtri(bins.cumulative - bins.shares / 2)
    return cumulative @ -np.diff(scores, append=0).astype(cumulative.dtype)
