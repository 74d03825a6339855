"""The calibration of a table that no process holds. X'WX and X'Wz add up over its pieces.

See `ctmcore.survey.calibration` and `ctmcore.survey.jackknife` for the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.persistence import stored
from ctmcore.data.columns import members_of
from ctmcore.partitions.hierarchy import DesignRows, Hierarchy, Passes
from ctmcore.survey import calibration, jackknife
from ctmcore.survey.stages import SamplingStage


@stored("SummedCalibration")
@dataclass(frozen=True, eq=False)
class SummedCalibration:
    """`inverse` is that of X'QX, where Q holds the weights of the regression.

    The jackknife leaves out the `psus` of most leverage, which are keys in these `strata`.
    `to_terms` turns the totals of `columns` into one term for each.
    """

    inverse: np.ndarray
    is_linear: bool
    has_design_weights: bool
    psus: np.ndarray = field(default_factory=lambda: np.empty(0))
    strata: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    to_terms: np.ndarray = field(default_factory=lambda: np.empty((3, 0)))

    @classmethod
    def of(cls, hierarchy: Hierarchy, passes: Passes) -> Self:
        final, before, with_ratios, known = passes(_products)
        slopes = calibration.generalized_inverse(final) @ with_ratios
        (misfits,) = passes(partial(_misfits, slopes))
        is_linear = calibration.is_linear(misfits, bool(known))
        products = before if is_linear else final
        found = cls(calibration.generalized_inverse(products), is_linear, bool(known))

        (top,) = passes(partial(found._leverages, hierarchy), _of_most_leverage)
        (top,) = _of_most_leverage([(top.assign(is_shared=False),)])
        found = replace(found, psus=top["key"].to_numpy(), strata=top["stratum"].to_numpy())
        strata, stratum = np.unique(found.strata, return_inverse=True)
        (totals, own), sizes = passes(found._sums_of_x), hierarchy.sizes[0][strata]
        terms = jackknife.terms_of_sums(totals, own, products, stratum, sizes)
        entries = terms.tocoo()
        return replace(found, to_terms=np.array([entries.data, *entries.coords]))

    def columns(self, rows: DesignRows) -> list[sparse.csr_array]:
        """Matrices that turn the rows' values z into X'Qz, into the weighted totals of the
        jackknife's PSUs and strata, and into X'Qz within each of those."""
        qx, members = self._weighted(rows), self._members(rows)
        return [qx, (members * rows.weights).T.tocsr(), jackknife.apart(qx, members)]

    def slopes(self, totals: sparse.csr_array) -> np.ndarray:
        """The regression's coefficients, from the totals of the `columns`."""
        return totals[:, : len(self.inverse)].toarray() @ self.inverse

    def moved(self, totals: sparse.csr_array) -> list[sparse.csr_array]:
        """Of the jackknife's PSUs and strata: the totals, and those with the jackknife's terms."""
        strata, stratum = np.unique(self.strata, return_inverse=True)
        width, count = len(self.inverse), len(self.psus) + len(strata)
        own, sums = totals[:, width : width + count], totals[:, width + count :]
        entries, *places = self.to_terms
        shape = sums.shape[1], len(self.psus)
        terms = sums @ sparse.csr_array((entries, tuple(np.array(places, np.int64))), shape)
        in_strata = terms @ members_of(stratum, len(strata)).T
        return [own, own + sparse.hstack([terms, in_strata], format="csr")]

    def factors(self, first: SamplingStage) -> np.ndarray:
        """What the square of each of the totals that are `moved` adds to a variance."""
        return np.append(
            first.factors[self.strata], -(first.factors / first.sizes)[np.unique(self.strata)]
        )

    def _weighted(self, rows: DesignRows) -> sparse.csr_array:
        return sparse.diags_array(self._weights(rows), format="csr") @ rows.x

    def _weights(self, rows: DesignRows) -> np.ndarray:
        return _before(rows) if self.is_linear else rows.weights

    def _members(self, rows: DesignRows) -> sparse.csr_array:
        groups = (self.psus, _psus(rows)), (np.unique(self.strata), rows.strata)
        parts = [members_of(pd.Index(keys).get_indexer(own), len(keys)) for keys, own in groups]
        return sparse.vstack(parts, format="csr")

    def _leverages(self, hierarchy: Hierarchy, rows: DesignRows) -> tuple[pd.DataFrame]:
        levels = hierarchy.levels(rows)
        psus, first = levels[1], next(hierarchy.stages(rows, levels))
        by_row = self._weights(rows) * calibration.leverages(rows.x, self.inverse)
        totals, some_row = np.bincount(psus.nodes, by_row), np.full(psus.nodes.max() + 1, -1)
        some_row[psus.nodes] = np.arange(len(by_row))
        is_varied = (first.sizes > 1) & (first.variability > 0)
        nodes = np.flatnonzero((some_row >= 0) & is_varied[psus.parent[: len(totals)]])
        own = np.sort(totals[nodes[nodes >= psus.shared]])[-jackknife.MOST_PSUS :]
        nodes = nodes[(nodes < psus.shared) | (totals[nodes] >= own.min(initial=np.inf))]
        at = some_row[nodes]
        found = {"key": _psus(rows)[at], "stratum": rows.strata[at], "label": rows.labels[at]}
        found |= {"is_shared": nodes < psus.shared, "leverage": totals[nodes]}
        return _of_most_leverage([(pd.DataFrame(found),)])

    def _sums_of_x(self, rows: DesignRows) -> tuple:
        _, to_totals, to_sums = self.columns(rows)
        return (to_totals.T @ rows.x).toarray(), sparse.csr_array(to_sums.T @ rows.x)


def _psus(rows: DesignRows) -> np.ndarray:
    return rows.units[0] if rows.units else rows.labels


def _before(rows: DesignRows) -> np.ndarray:
    return (rows.weights > 0) * 1.0 if rows.before is None else rows.before


def _products(rows: DesignRows) -> tuple:
    x, before = rows.x, _before(rows)
    assert x is not None
    final, first = (sparse.csr_array(x.T * each) for each in (rows.weights, before))
    ratios = calibration.ratios_and_logs(rows.weights, before)
    return (final @ x).toarray(), (first @ x).toarray(), final @ ratios, rows.before is not None


def _misfits(slopes: np.ndarray, rows: DesignRows) -> tuple:
    ratios = calibration.ratios_and_logs(rows.weights, _before(rows))
    return (calibration.misfits(rows.x, rows.weights, ratios, slopes),)


def _of_most_leverage(parts: Sequence[tuple[pd.DataFrame]]) -> tuple[pd.DataFrame]:
    """The shared PSUs all stay, since their leverage may still grow."""
    psus = pd.concat([part for (part,) in parts])
    psus = psus.groupby(["stratum", "label", "key", "is_shared"], as_index=False).sum()
    psus = psus.sort_values("leverage", ascending=False, kind="stable")
    return (psus[psus["is_shared"] | ((~psus["is_shared"]).cumsum() <= jackknife.MOST_PSUS)],)
