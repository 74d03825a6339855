"""Bands for the tables of the estimator "model". One set of refits serves them all."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctmcore.base.executor import Executor
from ctmcore.data.rows import Training
from ctmcore.distributions.family import Family
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.populations import Averages
from ctmcore.figures.request import Key, Request
from ctmcore.figures.scales import Floats
from ctmcore.resampling.bands import Bands
from ctmcore.resampling.bootstrap import Bootstrap, ModeledTable
from ctmcore.resampling.spread import Figure
from ctmcore.survey.designs import Design, everyone
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.estimates import Estimates
from ctmcore.tabulation.imputed import scale_of, widened
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains, Survey


@dataclass(frozen=True, eq=False)
class Unbanded:
    """A modeled table as `tabulate` gives it. `design` is that of the rows that it averages."""

    estimates: Estimates
    shell: Shell
    survey: Survey
    design: Design

    def figures(self, family: Family) -> dict[Key, Figure]:
        shell, request = self.shell, self.shell.request
        values = request.figures({str(k): array.values for k, array in self.estimates.data.items()})
        survey = shell.domains(self.survey) if shell.tabulation.has_domains else self.survey
        figures = figures_to_band(request, values, family, survey, shell.projection is not None)
        along = shell.axes[shell.along].name if isinstance(shell.along, int) else shell.along
        parts = dict(self.estimates.parts())
        for (part, name), figure in figures.items():
            if along in (dims := parts[part].data[name].dims):
                figures[part, name] = replace(figure, axis=dims.index(along))
        return figures


def with_refit_bands(
    tables: Sequence[Unbanded], bootstrap: Bootstrap, fit: SharedFit, executor: Executor
) -> list[Estimates]:
    """The tables with their bands. Any failed refits are among the first one's cautions."""
    asked, family = tables[0].shell.tabulation, fit.model.family_for(tables[0].survey.response)
    read = [ModeledTable(each.shell.request, each.shell.averages, each.design) for each in tables]
    figures, keys = [each.figures(family) for each in tables], [each.shell.key for each in tables]
    found = bootstrap.bands(fit, read, figures, asked.level, executor, keys)
    if tables[0].survey.others:
        found = _with_imputations(found, tables, fit, executor.within("imputations", *keys))
    first = next(iter(found[0].values()))
    about = {
        "kind": bootstrap.kind,
        "replicates": first.replicates,
        "failed": first.failed,
        "level": asked.level,
        "degrees_of_freedom": bootstrap.design.degrees_of_freedom,
        "simultaneous": asked.simultaneous,
    }
    pairs = zip(tables, found, strict=True)
    banded = [each.estimates.with_bands(bands, bootstrap=about) for each, bands in pairs]
    if first.failed:
        banded[0] = replace(banded[0], cautions=(*banded[0].cautions, first.describe_failures()))
    return banded


def _with_imputations(
    found: list[dict[Key, Bands]], tables: Sequence[Unbanded], fit: SharedFit, executor: Executor
) -> list[dict[Key, Bands]]:
    """The bootstrap varies the first imputation. One refit to each shows how much they differ."""
    shells = zip(*(each.shell.imputations for each in tables), strict=True)
    pieces = [(n, [(own.request, own.averages) for own in each]) for n, each in enumerate(shells)]
    own = [fit.of_imputation(number) for number, _ in pieces]
    shared = fit.to_refit(), *(each.fitted_alone() or each.training() for each in own)
    refits = list(executor.cached_map("refit", _of_one_imputation, pieces, *shared))
    return [
        {
            key: widened(
                bands,
                np.stack([dict(each[n])[key] for each in refits]),
                scale_of(key, table.shell.request, table.survey),
            )
            for key, bands in own.items()
        }
        for n, (own, table) in enumerate(zip(found, tables, strict=True))
    ]


def _of_one_imputation(
    piece: tuple[int, list[tuple[Request, Averages]]],
    model: DistributionEstimator,
    *each: Training | DistributionEstimator,
) -> list[tuple]:
    """All refits have one seed, so that they differ in little but their imputation."""
    own, tables = each[piece[0]], piece[1]
    if isinstance(own, Training):
        own = model.refit(own.X, own.response, own.weights, 0, own.groups)
    return [tuple(request.evaluate(own, averages).items()) for request, averages in tables]


def figures_to_band(
    request: Request,
    values: Mapping[Key, Floats],
    family: Family,
    survey: Survey,
    has_census: bool = False,
) -> dict[Key, Figure]:
    """A model's estimates, with what their bands must respect.

    The cells of a survey that is divided into `Domains` also have direct estimates. Unless a census
    describes them, they rest on their own PSUs.
    """
    design, facts, direct = survey.design, np.full((2, *request.shape), math.inf), {}
    facts[1] = design.df(everyone(design))[0]
    if isinstance(survey, Domains) and not has_census:
        own = design.psus(survey.members), design.df(survey.members)
        facts[:] = np.reshape(own, facts.shape)
    if isinstance(survey, Domains) and Direct().takes(survey.response):
        # Only the estimates and their standard errors are used, so any level will do.
        direct = Direct().bands(survey, request.comparable(has_census), 0.95)
    scales = {each.variable: each.scale(family, survey.response) for each in request.statistics}
    contrasts = {each.name: each for each in request.contrasts}

    def figure(part: str, name: str, value: Floats) -> Figure:
        scale, own = scales[name], list(facts)
        if part:
            scale = scale.of_differences()
            own = [contrasts[part].sides(each).min(axis=0) for each in own]
        psus, df = (np.expand_dims(a, tuple(range(a.ndim, value.ndim))) for a in own)
        return Figure(value, scale, None, psus, df, direct.get((part, name)))

    return {key: figure(*key, value) for key, value in values.items()}
