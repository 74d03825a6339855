"""The estimator "model": each cell's figures are read off the model's own distributions."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.executor import Executor
from ctmcore.base.persistence import OnDemand
from ctmcore.distributions.distribution import Distribution
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.populations import Averages
from ctmcore.figures.request import Arrays, Request, cells_of
from ctmcore.figures.statistics import Quantile
from ctmcore.tabulation.cell_estimators import CellEstimator, Findings
from ctmcore.tabulation.queries import queries_of
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains, Survey

_Piece = tuple[Distribution, sparse.csr_array]


class Modeled(CellEstimator):
    name, meaning = "model", "from the model alone"
    options = ("population", "rows", "moves", "standard")
    needs_refits, trusts_model = True, True

    def prepare(self, survey: Survey, shell: Shell, covariates: pd.DataFrame) -> Shell:
        return replace(shell, queries=queries_of(survey, shell, covariates))

    def tabulate(
        self, survey: Domains, shell: Shell, fit: SharedFit, executor: Executor
    ) -> Findings:
        request, queries, executor = (
            shell.request,
            shell.averages,
            executor.within("cube", shell.key),
        )

        def pieces(averages: Averages) -> OnDemand:
            return OnDemand(partial(_piece, fit, averages), averages.runs)

        if queries.everyone is not None:
            whole = executor.cached_map("whole", _references, pieces(queries.everyone), request)
            request = request.referring_to(whole[0])
        blocks = list(executor.cached_map("block", _cube_block, pieces(queries), request))
        arrays = request.combine([arrays for arrays, _ in blocks])
        if survey.standard is not None:  # A cell that lacks a group has no size either.
            is_whole = survey.group_rows.all(axis=1).reshape(request.shape)
            for name in (each.variable for each in request.statistics if each.is_additive):
                arrays[name] = np.where(is_whole, arrays[name], np.nan)
        about = {name: arrays[name] for name in ("fits", "flagged")}
        if (quantiles := arrays.get(Quantile.variable)) is not None:
            least, most = (-np.inf, np.inf) if survey.response.levels else survey.response.range
            about["extrapolated"] = (quantiles < least) | (quantiles > most)
        attributes = {"rows_averaged": int(about["fits"].max()), "rows_sampled": queries.is_sampled}
        return Findings(
            request.figures(arrays),
            about,
            attributes={} if shell.tabulation.kind == "profile" else attributes,
            labels={"term": blocks[0][1]},
        )


def _piece(fit: SharedFit, averages: Averages, cells: range) -> _Piece:
    rows, shares = averages.block(cells, averages.base_weights)
    return fit.distribution(rows), shares


def _references(piece: _Piece, request: Request) -> list[Any]:
    return request.references(cells_of(*piece))


def _cube_block(piece: _Piece, request: Request) -> tuple[Arrays, tuple[str, ...]]:
    """The figures of some cells with the flags of their fits, and the names of the shift terms."""
    distribution, shares = piece
    arrays, behind = request.read(cells_of(distribution, shares)), (shares > 0).astype(np.int64)
    arrays["fits"] = behind.sum(axis=1)
    arrays["flagged"] = behind @ distribution.flags().to_numpy(np.int64)
    return arrays, distribution.effect_names
