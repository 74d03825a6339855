"""The one way from a survey and a model to a table of figures, for Python and for runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from ctmcore.base.executor import SERIAL, Executor
from ctmcore.base.formatting import agreeing, counted, level_name
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.request import Key
from ctmcore.resampling.bands import Bands
from ctmcore.survey.designs import everyone
from ctmcore.survey.replicates import ReplicateWeights
from ctmcore.tabulation.cell_estimators import CellEstimator, Findings
from ctmcore.tabulation.cell_sizes import cell_sizes, kish_sizes
from ctmcore.tabulation.decomposition import PARTS, decomposed
from ctmcore.tabulation.estimates import Estimates
from ctmcore.tabulation.imputed import combined_findings
from ctmcore.tabulation.labeling import (
    about_contrast,
    labeled,
    labeled_contrast,
    thinness,
    values_of,
)
from ctmcore.tabulation.model_check import checked
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains, Survey
from ctmcore.tabulation.variables import LACKS_GROUP

_CELLS_NAMED = 4


def tabulate(
    survey: Survey, shell: Shell, fit: SharedFit, executor: Executor = SERIAL
) -> Estimates:
    """The table, with all intervals that need no refit. Only what needs a model touches `fit`."""
    tabulation, domains = shell.tabulation, shell.domains(survey)
    estimator = CellEstimator.named(tabulation.estimator)
    each = [
        (own, own_shell, fit.of_imputation(n), executor.within("imputation", n) if n else executor)
        for n, (own, own_shell) in enumerate(
            zip(domains.imputations, shell.imputations, strict=True)
        )
    ]
    # One model was fitted to all plausible values, so its own figures are the same for each.
    distinct = each[:1] if estimator.needs_refits and survey.has_same_rows else each
    apart = [_about_cells(*given[:2]) | estimator.tabulate(*given) for given in distinct]
    found = combined_findings(apart, shell, survey)
    if survey.others:
        found |= Findings(attributes={"imputations": len(each)})
    intervals = _intervals(survey, shell, estimator.variance)
    estimates = labeled(shell, found).with_bands(_bands(found), intervals=intervals)
    if tabulation.details and tabulation.has_domains and estimator.needs_model:
        estimates = checked(estimates, domains, shell)

    for contrast in shell.request.contrasts:
        if tabulation.differences[contrast.name].is_decomposed:
            gaps = [values_of(own, contrast.name) for own in apart] * (len(each) // len(apart))
            splits = [
                decomposed(own, own_shell, contrast, gap, own_fit, inner)
                for (own, own_shell, own_fit, inner), gap in zip(each, gaps, strict=True)
            ]
            split = combined_findings(splits, shell, survey)
            about = about_contrast(shell, contrast, found) | dict(split.about)
            parts = {}
            for part in PARTS:
                own = labeled_contrast(shell, contrast, part, found | split, about)
                bands = {("", name): b for (of, name), b in _bands(split).items() if of == part}
                parts[f"{contrast.name}_{part}"] = own.with_bands(
                    bands, part=part, part_of=contrast.name, intervals=_intervals(survey, shell)
                )
            contrasts, cautions = {**estimates.contrasts, **parts}, estimates.cautions
            estimates = replace(estimates, contrasts=contrasts, cautions=cautions + split.cautions)
    return estimates


def _about_cells(survey: Domains, shell: Shell) -> Findings:
    """What is known of the cells, whichever estimator gives their figures."""
    tabulation, shape = shell.tabulation, shell.request.shape
    attributes: dict[str, Any] = {"kind": tabulation.kind, "estimator": tabulation.estimator}
    if not tabulation.has_domains:
        at = {name: None if value != value else value for name, value in shell.at.items()}
        return Findings(attributes=attributes | ({"at": at} if at else {}))

    sizes = cell_sizes(survey) if tabulation.details else {}
    if not (tabulation.details and survey.is_described):
        sizes |= kish_sizes(survey)
    about = {name: array.reshape(shape) for name, array in sizes.items()}
    about |= thinness(shell, about["rows"] == 0, about["effective_rows"] < tabulation.min_rows)
    # Margins do not count as cells here.
    inside = about["rows"][tuple(slice(len(axis.levels)) for axis in shell.axes)].sum()
    used = everyone(survey.design) @ np.broadcast_to(survey.counts, len(survey.X))
    attributes["rows_in_no_cell"] = int(used[0] - inside)
    found = Findings(about=about, attributes=attributes)
    if survey.standard is not None:
        return found | _lacking_groups(survey, shell, about["reason"])
    if (census := shell.projection) is None:
        return found
    # The classes of a large table take in every unit, even if the tally kept only a sample.
    if survey.table is not None and not CellEstimator.named(tabulation.estimator).needs_refits:
        census = replace(census, census=replace(census.census, is_sampled=False))
    cautions = census.cautions(survey.keys, survey.counts * (survey.design.weights > 0))
    return found | Findings({}, census.about(shape), cautions)


def _lacking_groups(survey: Domains, shell: Shell, reasons: np.ndarray) -> Findings:
    """The cells that have rows, but not in all of the standard's groups."""
    assert survey.standard is not None
    counts, shape, reasons = survey.group_rows, shell.request.shape, reasons.flatten()
    is_lacking, named = np.asarray(counts.any(axis=1) & ~counts.all(axis=1)), []
    for cell in np.flatnonzero(is_lacking):
        group = survey.standard.name(int(counts[cell].argmin()))
        places = zip(shell.axes, np.unravel_index(cell, shape) if shape else (), strict=True)
        name = ", ".join(f"{axis.column} {level_name(axis.labels[at])}" for axis, at in places)
        reasons[cell] = LACKS_GROUP.format(group)
        named.append(f"{name} has no {group}")
    caution = (
        f"{len(named):,} of {counted(shell.size, 'cell')} "
        f"{agreeing(len(named), 'lacks|lack')} a group of the standard, and so "
        f"{agreeing(len(named), 'has|have')} no estimate: {'; '.join(named[:_CELLS_NAMED])}"
        f"{'; and others' if named[_CELLS_NAMED:] else ''}."
    )
    about = {"lacks_group": np.reshape(is_lacking, shape), "reason": reasons.reshape(shape)}
    return Findings({}, about, (caution,) if named else ())


def _bands(found: Findings) -> dict[Key, Bands]:
    return {key: figure for key, figure in found.figures.items() if isinstance(figure, Bands)}


def _intervals(survey: Survey, shell: Shell, kind: str | None = None) -> dict[str, Any]:
    """How the intervals were found. Without a `kind` of their own, they follow from the design."""
    has_replicates = isinstance(survey.design, ReplicateWeights)
    return {
        "kind": kind or ("replicate_weights" if has_replicates else "linearization"),
        "level": shell.tabulation.level,
        "simultaneous": shell.tabulation.simultaneous,
    }
