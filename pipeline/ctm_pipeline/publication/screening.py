"""Cubes that hold only what may be published. All files of a publication are made from these.

They are built up from the figures and a list of what else is allowed. Anything else that is added
to the cubes stays confidential until it is named here.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_

import numpy as np
import xarray as xr

from ctm_pipeline.base.variables import DIRECT, STATUS, Status
from ctm_pipeline.dataset import DataSummary
from ctm_pipeline.publication.rules import Decision, Reason, decide
from ctm_pipeline.results.reliability import is_doubtful, numbers_of, variation
from ctm_pipeline.results.results import Results
from ctmcore.figures.statistics import statistics_among

_ATTRIBUTES = ("axes", "kind", "estimator", "cube", "bootstrap", "intervals")
_OF_A_CONTRAST = ("column", "level", "minus", "part", "part_of")
_INTERVAL = ("_se", "_lower", "_upper")
_STATUSES = {
    Reason.NONE: Status.PUBLISHED,
    Reason.NO_ESTIMATE: Status.NO_ESTIMATE,
    Reason.IMPRECISE: Status.UNRELIABLE,
}
# In a design-based table, each of these is one respondent's value, or a known multiple of it.
_ORDER_STATISTICS = ("value", "poverty_line")
_DIGITS = 3


@dataclass(frozen=True)
class Outcome:
    """The figures of one table by their `Reason`, and those published with a reservation."""

    reasons: Counter[Reason]
    marked: int
    without_interval: int


@dataclass(frozen=True)
class Screened:
    """`tallies` are by the name of a cube, or by `CUBE.CONTRAST`."""

    cubes: dict[str, xr.Dataset]
    contrasts: dict[str, dict[str, xr.Dataset]]
    tallies: dict[str, Outcome]


@dataclass(frozen=True)
class _Treatment(Decision):
    """How a figure is shown. If it is rounded, `decimals` has a number for each quantile."""

    is_marked: xr.DataArray
    decimals: xr.DataArray | None


def screen(results: Results) -> Screened:
    screened = Screened({}, {}, {})
    for name, decisions in decide(results).items():
        cube = results.cubes[name]
        treatments = dict(_treatments(results, cube, decisions))
        screened.cubes[name], screened.tallies[name] = _public(cube, treatments)
        if "rows" in cube and not results.analysis.publish.exempts(cube.attrs["estimator"]):
            screened.cubes[name]["rows"] = cube["rows"].where(_has_figure(cube, decisions))
        for own_name, contrast in results.contrasts.get(name, {}).items():
            own = dict(_differences(treatments, contrast))
            if "part" in contrast.attrs and "value" in own:
                is_inner = _has_inner_counterfactual(results, name, contrast)
                reasons = own["value"].reasons
                reasons = reasons.where(is_inner | (reasons != Reason.NONE), Reason.TAIL)
                has_interval = own["value"].has_interval & is_inner
                own["value"] = replace(own["value"], reasons=reasons, has_interval=has_interval)
            public, screened.tallies[f"{name}.{own_name}"] = _public(contrast, own)
            screened.contrasts.setdefault(name, {})[own_name] = public
        _drop_lone_numbers(results, screened, name, _has_figure(cube, decisions))
    return screened


def _treatments(
    results: Results, cube: xr.Dataset, decisions: dict[str, Decision]
) -> Iterator[tuple[str, _Treatment]]:
    shows_rows = cube.attrs["kind"] == "domain" or cube.attrs["estimator"] != "model"
    for statistic in statistics_among(decisions):
        variable, decision = statistic.variable, decisions[statistic.variable]
        is_marked = variation(results, cube, statistic) > results.analysis.publish.flag_cv
        is_marked |= is_doubtful(cube, statistic)
        is_rounded = shows_rows and variable in _ORDER_STATISTICS and "code" not in cube
        decimals = _decimals(cube, variable, decision) if is_rounded else None
        yield variable, _Treatment(decision.reasons, decision.has_interval, is_marked, decimals)


def _decimals(cube: xr.Dataset, variable: str, decision: Decision) -> xr.DataArray:
    """Three digits of a typical figure, or more where its standard error is smaller than that."""

    def place(array: xr.DataArray) -> xr.DataArray:
        is_used = (decision.reasons == Reason.NONE) & np.isfinite(array) & (array != 0)
        sizes = (
            abs(array)
            .where(is_used)
            .expand_dims("_cell")
            .stack(_all=["_cell", *cube.attrs["axes"]])
        )
        return xr.apply_ufunc(_leading_place, sizes, input_core_dims=[["_all"]], vectorize=True)

    decimals = _DIGITS - 1 - place(cube[variable])
    if f"{variable}_se" in cube:
        decimals = np.fmax(decimals, -place(cube[f"{variable}_se"]))  # type: ignore[assignment]
    return decimals.fillna(_DIGITS - 1).astype(int)


def _leading_place(sizes: np.ndarray) -> float:
    """The power of ten of a typical size: 1 for 27.3."""
    known = sizes[~np.isnan(sizes)]
    return float(math.floor(math.log10(np.median(known)))) if known.size else math.nan


def _differences(
    treatments: dict[str, _Treatment], contrast: xr.Dataset
) -> Iterator[tuple[str, _Treatment]]:
    """A difference is published only if both of its sides are."""
    for statistic in statistics_among(contrast.data_vars):
        variable, treatment = statistic.variable, treatments[statistic.variable]
        first, second = _sides(treatment.reasons, contrast)
        # If both sides are withheld, the difference takes the reason that comes first in `Reason`.
        is_second = (first == Reason.NONE) | ((second != Reason.NONE) & (second < first))
        reasons = second.where(is_second, first)
        is_known = np.isfinite(contrast[variable])
        reasons = reasons.where(is_known | (reasons != Reason.NONE), Reason.NO_ESTIMATE)
        has_interval = and_(*_sides(treatment.has_interval, contrast))
        is_marked = or_(*_sides(treatment.is_marked, contrast)) | is_doubtful(contrast, statistic)
        yield variable, _Treatment(reasons, has_interval, is_marked, treatment.decimals)


def _sides(array: xr.DataArray, contrast: xr.Dataset) -> list[xr.DataArray]:
    about = contrast.attrs
    (axis,) = set(array.dims) - set(contrast.dims)
    return [array.sel({axis: about[end]}, drop=True) for end in ("level", "minus")]


def _has_inner_counterfactual(results: Results, name: str, part: xr.Dataset) -> xr.DataArray:
    """Whether the quantile that the parts of a gap lead to has enough rows beyond it.

    The second group's quantile plus the composition is another of that group's responses.
    """
    cube, support = results.cubes[name], results.groups[f"support/{name}"]
    direct = cube.get("value" + DIRECT, cube["value"])
    cells = direct.isel(quantile=0, drop=True)
    lowest, highest = (
        _sides(cells.copy(data=support[end].values.reshape(cells.shape)), part)[1]
        for end in ("lowest", "highest")
    )
    composition = results.contrasts[name][f"{part.attrs['part_of']}_composition"]["value"]
    counterfactual = _sides(direct, part)[1] + composition
    return (counterfactual >= lowest) & (counterfactual <= highest)


def _public(cube: xr.Dataset, treatments: dict[str, _Treatment]) -> tuple[xr.Dataset, Outcome]:
    about = {key: cube.attrs[key] for key in (*_ATTRIBUTES, *_OF_A_CONTRAST) if key in cube.attrs}
    about["at"] = {name: _coarse(at) for name, at in cube.attrs.get("at", {}).items()}
    public, reasons, marked, without_interval = xr.Dataset(attrs=about), Counter[Reason](), 0, 0
    for variable, treatment in treatments.items():
        is_shown = treatment.reasons == Reason.NONE
        public[variable] = _masked(cube[variable], is_shown, treatment.decimals)
        for ending in (each for each in _INTERVAL if variable + each in cube):
            decimals = (
                None if treatment.decimals is None else treatment.decimals + (ending == "_se")
            )
            shown = _masked(cube[variable + ending], treatment.has_interval, decimals)
            public[variable + ending] = shown
        if f"{variable}_differs" in cube:
            public[f"{variable}_differs"] = cube[f"{variable}_differs"] & is_shown

        lacks_interval = xr.zeros_like(is_shown)
        if f"{variable}_lower" in cube:
            has_one = numbers_of(cube, f"{variable}_lower").notnull()
            lacks_interval = is_shown & has_one & ~treatment.has_interval
        # Which cells are thin and which are complements is not told, since it helps to guess them.
        words = np.array(
            [_STATUSES.get(each, Status.CONFIDENTIAL).value for each in Reason], object
        )
        status = treatment.reasons.copy(data=np.asarray(words[treatment.reasons.values], object))
        public[variable + STATUS] = status.where(~(is_shown & treatment.is_marked), "caution")
        reasons.update(map(Reason, treatment.reasons.values.ravel()))
        marked += int((is_shown & treatment.is_marked).sum())
        without_interval += int(lacks_interval.sum())
    labels = {name: cube[name].variable for name in public.coords}
    return public.assign_coords(labels), Outcome(reasons, marked, without_interval)


def _masked(
    array: xr.DataArray, is_shown: xr.DataArray, decimals: xr.DataArray | None
) -> xr.DataArray:
    if decimals is not None:
        array = xr.apply_ufunc(np.round, array, decimals, vectorize=True) + 0.0  # No "−0".
    return array.where(is_shown, np.nan if array.dtype.kind == "f" else "")


def _has_figure(cube: xr.Dataset, decisions: dict[str, Decision]) -> xr.DataArray:
    """Whether any figure of each cell is published."""
    shown = [each.reasons == Reason.NONE for each in decisions.values()]
    return reduce(or_, (each.any(set(each.dims) - set(cube.attrs["axes"])) for each in shown))


def _drop_lone_numbers(
    results: Results, screened: Screened, name: str, has_figure: xr.DataArray
) -> None:
    """Drop the values of a numeric "levels" axis that have no figure: each is a respondent's."""
    cube, columns = results.cubes[name], DataSummary.model_validate(results.record.data).columns
    kept = {}
    for axis in cube.attrs["axes"]:
        column = cube[axis].attrs["column"]
        if cube.attrs["cube"]["over"][column] == "levels" and not columns[column].is_factor:
            kept[axis] = np.flatnonzero(has_figure.any(set(has_figure.dims) - {axis}))
    screened.cubes[name] = screened.cubes[name].isel(kept)
    for own, contrast in screened.contrasts.get(name, {}).items():
        screened.contrasts[name][own] = contrast.isel(kept, missing_dims="ignore")
    if not screened.cubes[name]["value"].size:
        del screened.cubes[name]
        screened.contrasts.pop(name, None)


def _coarse(value: object) -> object:
    """A covariate that the cube holds fixed is by default at one respondent's value, the median."""
    return float(f"{value:.4g}") if isinstance(value, float) else value
