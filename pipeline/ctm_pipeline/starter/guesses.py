"""First guesses at the part that each column plays. The starter file shows each of them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ctm_pipeline.dataset import Dataset
from ctm_pipeline.tables import Values
from ctm_pipeline.tables.column import toml_text
from ctm_pipeline.tables.info import as_number
from ctm_pipeline.tables.kinds import codes_off_the_scale
from ctmcore.base.errors import InputError
from ctmcore.figures.populations import MARGIN

_MOST_PANELS = 6
_FEWEST_CONTINUOUS_VALUES = 10
_MOST_SCALE_POINTS = 11  # as in a rating from 0 to 10

# A column called "weight" may be a body weight, so these are offered and never assumed.
_DESIGN_NAMES = {
    "weights": r"(sampl\w*|survey|design|final|person|p)?[ _.]?(weights?|wgt|wt)|wt[a-z]+\d+yr",
    "strata": r"(sdmv)?stra(t|ta|tum)?",
    "psu": r"(sdmv)?psu|cluster",
}


def guess_design(key: str, names: list[str]) -> str | None:
    return next((name for name in names if re.fullmatch(_DESIGN_NAMES[key], name.lower())), None)


def guess_missing_codes(response: Values) -> list[float]:
    """Codes such as −9 in a response with few values, which would else become its lowest level."""
    if response.info.is_factor:
        labels = response.info.labels
        texts = [code for code, level in labels.items() if level in response.info.levels]
        numbers = (as_number(text) for text in (*texts, *response.info.levels))
        values = [number for number in numbers if number is not None]
    else:
        values = pd.unique(response.data[~np.isnan(response.data)]).tolist()
    if len(values) > 2 * _MOST_SCALE_POINTS:
        return []
    codes = codes_off_the_scale(values)
    return codes if len(values) - len(codes) <= _MOST_SCALE_POINTS else []


def reading_of_na(column: Values) -> dict[str, Any]:
    """The keys that fix what NA means in a column, so that a new level cannot change it."""
    if "NA" in column.blanked:
        return {"missing": ["NA"]}
    return {"labels": {"NA": "NA"}} if "NA" in column.info.levels else {}


def guess_response(
    name: str, event: str | None, event_values: Sequence[str], column: Values, missing: list[float]
) -> str | dict[str, Any]:
    if event:
        codes = {"event_values": list(event_values)} if event_values else {}
        return {"kind": "right_censored", "time": name, "event": event, **codes}
    if column.info.is_factor:
        levels = column.info.levels
        if column.info.kind == "ordered" or column.info.labels or levels == ("false", "true"):
            return {"kind": "ordinal", "value": name}
        if len(levels) == 2:
            return {"kind": "ordinal", "value": name, "levels": list(levels)}
        raise InputError(
            f"Column {name!r} holds categories ({', '.join(levels[:6])}) in no known order. Start "
            "from a numeric response, then write in the analysis file: response = "
            f'{{ kind = "ordinal", value = {toml_text(name)}, levels = [lowest, ..., highest] }}.'
        )
    values = pd.unique(column.data[~np.isnan(column.data) & ~np.isin(column.data, missing)])
    if len(values) < 2:
        raise InputError(f"Column {name!r} does not vary, so it cannot be the response.")
    if len(values) < _FEWEST_CONTINUOUS_VALUES:
        return {"kind": "ordinal", "value": name}
    if values.min() == 0 and (values % 1 == 0).all():
        return {"kind": "count", "value": name}
    return name


def guess_cubes(dataset: Dataset, *, is_survival: bool) -> dict[str, Any]:
    """Axes for first results: the number and the factor that go most with the response."""
    sample = np.linspace(0, len(dataset) - 1, min(len(dataset), 20_000)).astype(int)
    X, y = dataset.X.iloc[sample], dataset.response[sample]
    ranks = pd.Series(np.where(np.isfinite(y.upper), y.upper, y.lower), X.index).rank()

    def strength(name: str) -> tuple[bool, float]:
        groups = X[name] if dataset.columns[name].is_factor else X[name].rank(pct=True) // 0.2
        explained = ranks.groupby(groups, observed=True).transform("mean").var()
        return name.lower() in ("age", "sex", "gender"), np.nan_to_num(explained)

    counts = {name: dataset.X[name].nunique() for name in X}
    numbers = [n for n in X if not dataset.columns[n].is_factor and counts[n] > _MOST_PANELS]
    factors = [n for n in X if dataset.columns[n].is_factor]
    few = [n for n in X if 1 < counts[n] <= _MOST_PANELS]
    number = max(numbers, key=strength, default=None)
    factor = max(few or ([] if number else factors), key=strength, default=None)

    group: dict[str, Any] = {}
    if factor:
        is_factor = factor in factors
        group[factor] = (
            "levels" if is_factor else sorted(dataset.X[factor].dropna().unique().tolist())
        )
    curve = {number: _steps(dataset.X[number].dropna().to_numpy())} if number else {}
    has_missing = bool(dataset.X.isna().any(axis=None))
    # High quantiles of a survival time lie beyond the follow-up; survival probabilities do not.
    times = MaxNLocator(10).tick_values(0, np.quantile(y.lower, 0.95))[1:-1] if is_survival else ()
    return {
        "axes": group | curve,
        "group": group,
        "table": (table := group | {name: _ranges(dataset.X[name].dropna()) for name in curve}),
        "has_margins": bool(table) and all(MARGIN not in dataset.columns[n].levels for n in table),
        "has_missing": has_missing,
        "quantiles": [0.1, 0.25, 0.5] if is_survival else [0.1, 0.25, 0.5, 0.75, 0.9],
        "times": [float(f"{time:.12g}") for time in times],
    }


def guess_bootstrap(
    dataset: Dataset, design: dict[str, Any], replicates: list[str]
) -> dict[str, Any]:
    """The kind of bootstrap that suits the design, given the columns that look like replicates."""
    stems = Counter(name.rstrip("0123456789") for name in replicates)
    if stems and design["weights"] and not design["psu"]:
        return {"kind": "replicate_weights", "pattern": f"{stems.most_common(1)[0][0]}*"}
    strata, clusters = dataset.design.strata, dataset.design.clusters()
    units = pd.Series(np.arange(len(dataset.design.analyzed)) if clusters is None else clusters)
    is_lonely = strata is not None and (units.groupby(strata.codes).nunique() == 1).any()
    return {"kind": "survey" if any(design.values()) else "parametric", "is_lonely": is_lonely}


def _ranges(values: pd.Series) -> dict[str, list[float]]:
    """A few ranges between round numbers. The outer ones are open, so that no row is left out."""
    low, high = values.quantile([0.02, 0.98])
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)
    inner = [float(f"{tick:.12g}") for tick in ticks if low < tick < high]
    return {"breaks": [-np.inf, *inner, np.inf]}


def _steps(values: np.ndarray) -> dict[str, float]:
    """Round numbers over the bulk of the data, and never beyond it."""
    low, high = np.quantile(values, [0.01, 0.99])
    if low == high:
        low, high = values.min(), values.max()
    is_whole = bool((values % 1 == 0).all())
    ticks = MaxNLocator(16, steps=[1, 2, 5, 10], integer=is_whole).tick_values(low, high)
    inside = ticks[(ticks >= values.min()) & (ticks <= values.max())]
    ends = {"start": inside[0], "stop": inside[-1], "step": ticks[1] - ticks[0]}
    digits = {"start": 12, "stop": 12, "step": 3}
    return {key: float(f"{value:.{digits[key]}g}") for key, value in ends.items()}
