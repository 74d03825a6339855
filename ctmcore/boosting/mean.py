"""The conditional mean m(x), which centering subtracts from the response.

It is boosted by least squares on the model's own terms, so that it is as smooth as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, deal_folds, generator
from ctmcore.boosting.bases import DesignMatrix, TermBasis
from ctmcore.boosting.descent import Descent, still_falling
from ctmcore.boosting.expansion import Expansion
from ctmcore.boosting.learners import Learners, smoothings
from ctmcore.boosting.patterns import FoldedPatterns, PatternDesign
from ctmcore.data.sample import Sample

_FOLDS = 5
_RATE = 1.0
# The steps end when they gain less than this share of the variance; h takes up what is left.
_TOLERANCE = 1e-3
_NOT_ROUGH = np.zeros(1)


@stored("boosting.Mean")
@dataclass(frozen=True, eq=False)
class AdditiveMean:
    """m(x) = offset + Σ_j b_j(x)' β_j, averaged over folds that each left out some rows.

    `gains` is, for each term, how much its steps lowered the log of the residuals' spread.
    """

    offset: float
    coefficients: np.ndarray
    gains: np.ndarray
    n_iter: int
    smoothing: np.ndarray | None = None

    @classmethod
    def fit(
        cls,
        terms: Sequence[TermBasis],
        sample: Sample,
        target: np.ndarray,
        seed: int,
        n_iter: int | None,
        max_iter: int,
    ) -> tuple["AdditiveMean", np.ndarray]:
        """Take `n_iter` steps, or else as many as lower the held-out error, up to `max_iter`.

        Also returns each row's mean from the fold that left the row out. The residuals from those
        are as large as a new row's, while those from a fit to all rows would be too small.
        """
        terms = _of_location(terms)
        smoothing = smoothings(terms, _NOT_ROUGH, sample.values, sample.weights)
        everyone = PatternDesign.collapse(terms, sample.values, sample.weights)

        def folds_by(fold: np.ndarray) -> list[_Fold]:
            folds, numbers = FoldedPatterns(everyone, fold), range(fold.max() + 1)
            return [_Fold.of(terms, smoothing, target, folds, number) for number in numbers]

        if n_iter is None and sample.groups is not None and sample.groups.any():
            n_iter = _advance(folds_by(_folds(sample.groups, seed)), None, max_iter)[0]
        # Whole groups are left out only to choose the steps. Their residuals would hold all of a
        # group's own effect, and h would learn what the average of the folds has learned already.
        fold = _folds(np.arange(len(sample)), seed)
        folds = folds_by(fold)
        n_iter, coefficients = _advance(folds, n_iter, max_iter)

        starts = np.array([each.start for each in folds])
        held_out = starts[fold] + everyone.design.times(coefficients)[everyone.of_row, fold]
        average, columns = coefficients.mean(axis=1, keepdims=True), everyone.design.columns
        completed = np.concatenate([t.completed(average[columns(j)]) for j, t in enumerate(terms)])
        gains = np.mean([_gains(each.descent, n_iter, len(terms)) for each in folds], axis=0)
        return cls(float(starts.mean()), completed, gains, n_iter, smoothing), held_out

    def at(self, design: DesignMatrix) -> np.ndarray:
        return self.offset + design.times(self.coefficients)[:, 0]

    def refitted(
        self, terms: Sequence[TermBasis], patterns: PatternDesign, target: np.ndarray
    ) -> "AdditiveMean":
        """One descent of as many steps on other rows, which leaves none of them out."""
        assert self.smoothing is not None
        start, descent = _descent(_of_location(terms), self.smoothing, patterns, target)
        for _ in range(self.n_iter):
            descent.step()
        return replace(self, offset=start, coefficients=descent.coefficients)


@dataclass(frozen=True, eq=False)
class _Fold:
    """A descent on the other rows, and the risk of those left out, which have this `share`."""

    start: float
    descent: Descent
    held_out: Expansion
    share: float

    @classmethod
    def of(
        cls,
        terms: Sequence[TermBasis],
        smoothing: np.ndarray,
        target: np.ndarray,
        folds: FoldedPatterns,
        number: int,
    ) -> "_Fold":
        left_out, own = folds.fold == number, folds.parts[number]
        # A single row cannot be left out.
        training = own if left_out.all() else folds.without(number)
        start, descent = _descent(terms, smoothing, training, target)
        return cls(
            start, descent, _squared_risk(own, target[left_out] - start), folds.shares[number]
        )


def _of_location(terms: Sequence[TermBasis]) -> list[TermBasis]:
    """About half of a term's degrees of freedom go to the location, and a mean has no more."""
    return [replace(term, rank=1, df=term.df / 2) for term in terms]


def _descent(
    terms: Sequence[TermBasis], smoothing: np.ndarray, patterns: PatternDesign, target: np.ndarray
) -> tuple[float, Descent]:
    """The target's mean, and a descent from there."""
    start = float(np.sum(patterns.shares * target))
    learners = Learners(terms, smoothing, _NOT_ROUGH, patterns)
    return start, Descent(_squared_risk(patterns, target - start), learners, _RATE)


def _squared_risk(patterns: PatternDesign, residuals: np.ndarray) -> Expansion:
    """Half the mean squared error."""
    design, weighted = patterns.design, patterns.shares * residuals
    gradient = design.whole.T @ np.bincount(patterns.of_row, weighted)[:, None]
    risk = float(np.sum(weighted * residuals)) / 2
    return Expansion(risk, gradient, patterns, np.eye(1))


def _folds(clusters: np.ndarray, seed: int) -> np.ndarray:
    return deal_folds(clusters, _FOLDS, generator(seed, Purpose.CENTERING))


def _advance(folds: list[_Fold], n_iter: int | None, max_iter: int) -> tuple[int, np.ndarray]:
    """The number of steps that count, and the coefficients after them: columns × folds.

    The folds advance in step and stop together, so that none is tuned to its own rows.
    """
    lowest: list[float] = []
    while True:
        error = sum(fold.share * fold.held_out.risk() for fold in folds)
        if not lowest or error < lowest[-1] or len(lowest) == n_iter:
            best = len(lowest), np.hstack([fold.descent.coefficients for fold in folds])
        lowest.append(min([error, *lowest[-1:]]))
        if n_iter is None and (len(lowest) > max_iter or not still_falling(lowest, _TOLERANCE)):
            return best
        if best[0] == n_iter:
            return best
        for fold in folds:
            fold.held_out.add(*fold.descent.step())


def _gains(descent: Descent, n_iter: int, n_terms: int) -> np.ndarray:
    # The risk is a variance. It may reach zero, if the terms fit the rows exactly.
    least = max(descent.risk[0] * np.finfo(float).eps, np.finfo(float).tiny)
    spreads = np.log(np.maximum(descent.risk[: n_iter + 1], least)) / 2
    return np.bincount(np.array(descent.chosen[:n_iter], dtype=int), -np.diff(spreads), n_terms)
