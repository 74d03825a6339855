"""Sampled responses as normal scores under a model, and what they say of the areas' shapes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ctmcore.data.response import Response
from ctmcore.figures.response_bins import Binned
from ctmcore.tabulation.small_area.effects import GroupedRows, Noise, deviations_tried, size_factors
from ctmcore.tabulation.working_model import normal_density

_NARROW = 1e-4
_WAVES = np.array([2, 3, 4])
_SPREADS_TRIED = 64
ROWS_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class Scores:
    """Each row's normal score lies from `low` to `high`, which differ for ties and censoring.

    `working` stands in for the score: if all true scores rise by u, its mean does too.
    `information` is the share of an exact score's information about u that a row holds.
    """

    model: Binned
    low: np.ndarray
    high: np.ndarray
    working: np.ndarray
    information: float

    @classmethod
    def of(cls, model: Binned, response: Response, weights: np.ndarray, rows: int) -> Self:
        """`model` holds a distribution for each row. They are all or some of so many `rows`."""
        values, is_censored = response.values, np.isnan(response.values)
        below = model.share_up_to(
            np.where(is_censored, response.lower, np.nextafter(values, -np.inf))
        )
        upto = np.where(is_censored, 1, model.share_up_to(np.nan_to_num(values)))
        entry = model.share_up_to(response.window[0])
        # One wild row must not carry off its area, so no score lies beyond what n rows can show.
        least = 1 / (2 * rows)
        mean, variance = _truncated_normal(below, upto, least)
        seen_mean, seen_variance = _truncated_normal(entry, np.ones(len(values)), least)
        information = max(float(np.average(seen_variance - variance, weights=weights)), least)
        low, high = special.ndtri(below), special.ndtri(upto)
        return cls(model, low, high, (mean - seen_mean) / information, information)

    def latent_variance(self, of_working: float) -> float:
        """The variance of the true scores, from that of the working ones."""
        return self.information**2 * of_working + 1 - self.information

    def trust_in_sample(
        self,
        rows: GroupedRows,
        noise: Noise,
        center: np.ndarray,
        deviation: np.ndarray,
        sizes: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How far the groups differ in shape, once their scores are moved to a `center` of 0.

        A group's share below any value strays from the model's with ρ times the variance of one
        unit, as under a Dirichlet process. The residuals of m rows then deserve the weight
        γ = mρ / (1 + mρ). This returns each group's γ and the variance ρ(1 − γ) that is left,
        and ρ itself, all averaged over what the sample says of ρ.

        The evidence is the spread between the groups' mean residuals in cos(kπU), where U is the
        rank of a response in the whole sample. These waves make up the error of a CDF with weights
        1 / k². The first wave is the shift, which the areas' effects have taken care of.
        """
        center, deviation = center[rows.group], deviation[rows.group]
        parts = np.array_split(np.arange(len(center)), 1 + len(center) // ROWS_AT_ONCE)
        waves = np.vstack([self._residual_waves(at, center[at], deviation[at]) for at in parts])
        trend = np.column_stack([np.ones(len(center)), self.working - center])
        roots = np.sqrt(rows.weights / rows.weights.mean())[:, None]
        waves -= trend @ np.linalg.lstsq(roots * trend, roots * waves)[0]
        spread = np.sqrt(np.mean((roots * waves) ** 2, axis=0))
        means = (rows.averaging @ waves / np.maximum(spread, _NARROW))[rows.rows > 0]

        tried, prior = deviations_tried(_SPREADS_TRIED)
        spreads = np.minimum(size_factors(sizes)[:, None] * tried[:, None], 1) ** 2
        spreads, independent = spreads.reshape(-1, rows.count), noise.independent
        # Of a large table, these rows are only a sample.
        seen = replace(noise, sizes=rows.sizes).independent
        variances = (spreads + (1 - spreads) / seen.clip(_NARROW))[:, rows.rows > 0]
        weights = (_WAVES[0] / _WAVES) ** 2 * (spread > _NARROW) * (len(means) > 1)
        misfit = weights.sum() * np.log(variances) + means**2 @ weights / variances
        posterior = special.softmax(np.resize(prior, len(spreads)) - misfit.sum(axis=1) / 2)
        trust = spreads * independent / (1 + spreads * independent)
        return posterior @ trust, posterior @ (spreads * (1 - trust)), posterior @ spreads

    def _residual_waves(
        self, rows: np.ndarray, center: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        """Rows × waves: each wave at a row's response, minus its mean under the shifted model."""
        bins, probits = self.model.bins, special.ndtri(self.model.cumulative[rows].clip(0, 1))
        low, high, expected = (
            special.ndtr((scores - center[:, None]) / deviation[:, None])
            for scores in (self.low[rows, None], self.high[rows, None], probits)
        )
        # A censored or tied response is spread over its interval as the model would spread it.
        own = np.clip((expected - low) / np.maximum(high - low, 1e-12), 0, 1)
        own[:, -1] = expected[:, -1] = 1
        middle, width = bins.cumulative - bins.shares / 2, bins.shares
        waves = np.cos(np.pi * np.outer(middle, _WAVES)) * np.sinc(np.outer(width, _WAVES) / 2)
        return np.diff(own - expected, prepend=0) @ waves


def _truncated_normal(
    below: np.ndarray, upto: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of a normal score that lies between two probabilities."""
    low, high = (special.ndtri(np.clip(end, 1e-15, 1 - 1e-15)) for end in (below, upto))
    is_wide = upto - below > _NARROW
    width, at_low, at_high = np.where(is_wide, upto - below, 1), *map(normal_density, (low, high))
    mean = (at_low - at_high) / width
    variance = np.clip(1 + (low * at_low - high * at_high) / width - mean**2, 0, 1)
    mean = np.where(is_wide, mean, special.ndtri((below + upto) / 2))
    reach = -special.ndtri(least)
    return np.clip(mean, -reach, reach), variance * is_wide
