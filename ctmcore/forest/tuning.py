"""Choosing a forest's settings by the out-of-bag scores of small forests on a pilot sample."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.base.executor import SERIAL, Executor
from ctmcore.data.sample import Sample
from ctmcore.distributions.scale import ResponseScale
from ctmcore.forest.centering import Centering, why_not_centered
from ctmcore.forest.pilot import SUBSAMPLE, Pilot
from ctmcore.forest.plan import ForestPlan
from ctmcore.forest.racing import Losses, race
from ctmcore.forest.settings import ForestSettings, Scales
from ctmcore.trees.binned import BinnedSample

PILOT_ROWS = 10_000
_LEAVES = (3, 6, 12, 25, 50, 100, 200, 400)
# A spike or a narrow mode lets a row or two say something definite.
_TINY_LEAVES = (1, 2)
_STRONG_PULL, _WEAK_PULL = 0.01, 0.0005
_DEGREES = (7, 15)
LEAF_GROWTH = 0.4
_LEAST_GAIN = 2e-4
# What a slower or less smooth model must gain in the log score to be chosen.
_CLEAR_GAIN = 0.01
_COMMON_VALUE = 0.2
# Each halving of the leaves gains less than the last, so all that follow gain at most about this
# many times as much.
_GAINS_TO_COME = 3


def tuned_plan(
    sample: Sample,
    binned: BinnedSample,
    scales: Scales,
    settings: ForestSettings,
    free: Collection[str],
    executor: Executor,
    search: bool = True,
) -> ForestPlan:
    """Choose the settings named in `free`, starting from their values in `settings`.

    Without `search` those values stand, and the plan is the one that their choice would give.
    """
    if not free:
        return untuned_plan(binned, settings, scales(settings), executor=executor)
    pilot = Pilot(sample, binned, scales, settings.seed, executor, PILOT_ROWS)
    try:
        settings = _Search(pilot, sample, settings, free).best() if search else settings
    except InputError as error:  # With very rare events, the pilot may have drawn none.
        message = f"The forest was not tuned, because in the pilot sample: {error}"
        warnings.warn(message, FitWarning, stacklevel=2)
    centering = pilot.completed(settings) if settings.center else None
    return ForestPlan.build(binned, settings, centering, pilot.scale(settings))


def untuned_plan(
    sample: BinnedSample,
    settings: ForestSettings,
    scale: ResponseScale | None,
    rounds: int | None = None,
    executor: Executor = SERIAL,
) -> ForestPlan:
    """The plan for these very settings. Any centering is boosted for `rounds`, if given."""
    centering = None
    if settings.center:
        centering = Centering.fit(sample, settings.log, settings.seed, rounds, scale, executor)
    return ForestPlan.build(sample, settings, centering, scale)


def has_several_modes(values: np.ndarray) -> bool:
    """Whether some tenth of the values is less than half as dense as one on each side of it.

    By tenths, the heaps at round numbers do not count as modes.
    """
    widths = np.diff(np.quantile(values, np.linspace(0, 1, 11)))
    below, above = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    return bool(np.any(widths > 2 * np.maximum(below, above)))


class _Search:
    """A coordinate search: it changes one setting at a time, and keeps what helps."""

    def __init__(
        self, pilot: Pilot, sample: Sample, settings: ForestSettings, free: Collection[str]
    ) -> None:
        self._pilot, self._sample = pilot, pilot.sample
        self._start, self._free, self._response = settings, free, sample.response
        # The best leaf grows with the rows in a tree, and the pilot's trees see fewer.
        in_bag = min(settings.subsample, 1) * len(sample)
        self._leaf_factor = (in_bag / (SUBSAMPLE * len(pilot.rows))) ** LEAF_GROWTH

    def best(self) -> ForestSettings:
        plain = self._start
        if "split_degree" in self._free and self._has_polynomial(plain):
            plain = replace(plain, split_degree=1)
        # Under the normal link a few outlying rows would decide the scale, and so that of the mean.
        if "link" in self._free and not plain.marginal and self._may_center(plain):
            plain = replace(plain, link="logistic")
        if "log" in self._free and self._may_take_logs():
            # Under delayed entry, no score can see probability that is lost to negative times.
            delayed = self._response.truncation_lower is not None and self._response.kind != "count"
            plain = replace(plain, log=True) if delayed else self._choose(plain, "log", [True])
        best = self._least([self._refined(each) for each in self._finalists(plain)])
        if "min_samples_leaf" in self._free:
            best = replace(best, min_samples_leaf=round(best.min_samples_leaf * self._leaf_factor))
        return best

    def _refined(self, best: ForestSettings) -> ForestSettings:
        if best.center:
            self._pilot.completed(best)
        best = self._choose(replace(best, link=self._start.link), "link", ["logistic"])
        best = self._choose_degree(best)
        n_covariates = len(self._sample.bins.binnings) + best.center
        # Residuals leave the trees little to find, and their noise must not pass for a gain.
        chosen = self._choose(best, "split_degree", [None], caution=best.center)
        chosen = self._choose(chosen, "max_features", [n_covariates], caution=best.center)
        return self._choose_pull(best if chosen is best else self._choose_leaf(chosen))

    def _finalists(self, smooth: ForestSettings) -> list[ForestSettings]:
        """The centered forest, the plain one or both, each with its own scale and leaves."""
        scales = [smooth]
        if "marginal" in self._free and self._has_narrow_modes(smooth):
            scales.insert(0, replace(smooth, marginal=True))
        plain = scales[0]
        # The skew that called for logs may have been that of the mean alone.
        if "log" in self._free and smooth.log and not smooth.marginal:
            scales.append(replace(smooth, log=False))
        is_free = "center" in self._free
        trials = [
            self._centered(each)
            for each in scales
            if each.center or (is_free and self._may_center(each))
        ]
        if not trials:
            return [self._choose_leaf(plain)]
        # These choices change the whole model, so their noise is large. It must not overturn the
        # scale that suits the plain forest, or the centered forest, whose fits are the steadier.
        best = self._least(trials, caution=1)
        if not (is_free and self._pilot.rough(best).has_stopped):
            self._pilot.completed(best)
        best = self._choose_leaf(best)
        if not is_free:
            return [best]
        # Between modes, a mean is a value that hardly occurs. A plain forest that finds the splits
        # between them then does better, and only the later steps of the search show whether it can.
        if has_several_modes(self._sample.response.known_ends):
            return [best, self._choose_leaf(plain)]
        return [self._least([best, self._choose_leaf(plain, best)], caution=1)]

    def _centered(self, plain: ForestSettings) -> ForestSettings:
        """The search for the leaves of residuals starts near half the root of the rows."""
        leaf = plain.min_samples_leaf
        if "min_samples_leaf" in self._free:
            leaf = min(_LEAVES, key=lambda size: abs(np.log(4 * size**2 / len(self._sample))))
        return replace(plain, center=True, min_samples_leaf=leaf)

    def _has_narrow_modes(self, smooth: ForestSettings) -> bool:
        """Whether the marginal scale fits clearly better: first without covariates, then with.

        The first comparison takes no forest, so a smooth response pays next to nothing for it.
        """
        if smooth.marginal or self._response.levels:
            return False
        smooth = replace(smooth, center=False, link=self._start.link)
        marginal = replace(smooth, marginal=True)
        if self._unconditional_loss(marginal) > self._unconditional_loss(smooth) - _CLEAR_GAIN:
            return False
        return self._least([smooth, marginal]).marginal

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

    def _choose(
        self, best: ForestSettings, name: str, values: Iterable[Any], caution: float = 0
    ) -> ForestSettings:
        if name not in self._free:
            return best
        return self._least([best, *(replace(best, **{name: value}) for value in values)], caution)

    def _choose_leaf(
        self, best: ForestSettings, rival: ForestSettings | None = None
    ) -> ForestSettings:
        """Walk toward larger leaves while that helps, and else toward smaller ones.

        The walk is given up once it cannot hope to beat the `rival`.
        """
        if "min_samples_leaf" not in self._free:
            return best
        size, larger = best.min_samples_leaf, self._larger_leaves(best)
        sizes = (*_TINY_LEAVES, *_LEAVES) if best.marginal else _LEAVES
        smaller = [leaf for leaf in reversed(sizes) if leaf < size]
        if best.center:  # In the smallest leaves, the pilot's allowance for the echo is too rough.
            smaller = [leaf for leaf in smaller if leaf > _LEAVES[0]]
        for leaves in (larger, smaller):
            for leaf in leaves:
                if rival and leaves is smaller and self._is_hopeless(best, rival):
                    return best
                before, best = best, self._choose(best, "min_samples_leaf", [leaf])
                if best is before:
                    break
            if best.min_samples_leaf != size:
                break
        return best

    def _larger_leaves(self, settings: ForestSettings) -> list[int]:
        most = SUBSAMPLE * len(self._sample)
        return [leaf for leaf in _LEAVES if settings.min_samples_leaf < leaf <= most]

    def _is_hopeless(self, now: ForestSettings, rival: ForestSettings) -> bool:
        """Whether it would lose to the rival even with all that smaller leaves may still gain."""
        if not (larger := self._larger_leaves(now)):
            return False
        before = replace(now, min_samples_leaf=larger[0])

        def losses(_: Sequence[ForestSettings], n_rows: int) -> list[Losses]:
            earlier, own, other = self._losses([before, now, rival], n_rows)
            hope = _GAINS_TO_COME * max(earlier.total - own.total, 0)
            return [other, own.plus(own.standard_error(other) - hope)]

        return race([rival, now], losses, len(self._pilot.scored)) is rival

    def _has_polynomial(self, settings: ForestSettings) -> bool:
        return settings.marginal or not self._response.levels

    def _choose_degree(self, best: ForestSettings) -> ForestSettings:
        for degree in _DEGREES if self._has_polynomial(best) else ():
            before, best = best, self._choose(best, "degree", [degree])
            if best is before:
                break
        return best

    def _choose_pull(self, best: ForestSettings) -> ForestSettings:
        """A weak pull can help only a neighborhood far narrower than all the rows together."""
        chosen = self._choose(best, "pull", [_STRONG_PULL])
        return (
            self._choose(best, "pull", [_WEAK_PULL])
            if chosen is best and not best.center
            else chosen
        )

    def _least(self, trials: Sequence[ForestSettings], caution: float = 0) -> ForestSettings:
        """The first trial, unless another wins by a trifle plus `caution` standard errors."""

        def losses(running: Sequence[ForestSettings], n_rows: int) -> list[Losses]:
            first, *others = found = self._losses(running, n_rows)
            if running[0] is not trials[0]:
                return found
            margins = (_LEAST_GAIN + caution * own.standard_error(first) for own in others)
            return [first, *map(Losses.plus, others, margins)]

        return race(trials, losses, len(self._pilot.scored))

    def _losses(self, trials: Sequence[ForestSettings], n_rows: int) -> list[Losses]:
        """The marginal scale and a higher degree are less smooth: each must earn its place."""
        found = zip(trials, self._pilot.losses(trials, n_rows), strict=True)
        return [
            own.plus(_CLEAR_GAIN * (trial.marginal + sum(trial.degree >= d for d in _DEGREES)))
            for trial, own in found
        ]
