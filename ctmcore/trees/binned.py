"""Training rows as trees use them: binned covariates to split on, and shift terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctmcore._kernels.draws import subsample
from ctmcore.base.errors import InputError
from ctmcore.base.persistence import stored
from ctmcore.data.features import Features
from ctmcore.data.response import Response
from ctmcore.data.sample import Sample
from ctmcore.data.shift import ShiftTerms
from ctmcore.trees.bins import Bins


@stored("BinnedSample")
@dataclass(frozen=True, eq=False)
class BinnedSample:
    """Like a `Sample`, with `codes` and `shift_matrix` in place of the covariates' values."""

    features: Features
    bins: Bins
    shift: ShiftTerms
    codes: np.ndarray
    shift_matrix: np.ndarray
    response: Response
    weights: np.ndarray
    groups: np.ndarray | None
    kept: np.ndarray

    @classmethod
    def learn(cls, sample: Sample, shift: Sequence[str], most_bins: int) -> "BinnedSample":
        terms = shift_terms(sample, shift)
        bins = Bins.learn(sample.features, sample.values, terms.positions, most_bins)
        return cls.encode(sample, bins, terms)

    @classmethod
    def encode(cls, sample: Sample, bins: Bins, shift: ShiftTerms) -> "BinnedSample":
        return cls(
            sample.features,
            replace(bins, binnings=bins.binnings[: len(bins.positions)]),
            shift,
            bins.codes(sample.values),
            shift.matrix(sample.values),
            sample.response,
            sample.weights,
            sample.groups,
            sample.kept,
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_groups(self) -> int:
        """The number of things that are drawn: clusters, or else rows."""
        return len(self) if self.groups is None else int(self.groups.max()) + 1

    def by_row(self, by_group: np.ndarray) -> np.ndarray:
        return by_group if self.groups is None else by_group[self.groups]

    def draw_rows(self, share: float, with_replacement: bool, seed: int) -> np.ndarray:
        """The rows of a `share` of the groups. Sampling weights play no part here."""
        n = self.n_groups
        size = max(round(share * n), 1)
        if with_replacement:
            drawn = np.random.default_rng(seed).integers(n, size=size)
        else:
            drawn = subsample(n, size, seed)
            if self.groups is None:
                return drawn
        return np.repeat(np.arange(len(self)), self.by_row(np.bincount(drawn, minlength=n)))


def shift_terms(sample: Sample, names: Sequence[str]) -> ShiftTerms:
    """The checked shift terms of a tree or forest."""
    positions = [sample.features.position(name) for name in names]
    if len(set(positions)) == len(sample.features.columns):
        raise InputError("Every covariate is a shift term, which leaves none to split on")
    terms = ShiftTerms.learn(sample.features, sample.values, positions)
    terms.refuse_collinear(terms.matrix(sample.values))
    return terms
