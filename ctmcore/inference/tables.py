"""Tables of a population's figures, with design-based standard errors."""

import warnings
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from ctmcore.base.errors import FitWarning, InputError, check_level, suggestion
from ctmcore.base.limits import MAX_CELLS
from ctmcore.base.randomness import RandomState, resolve_seed
from ctmcore.data.designs import Design
from ctmcore.data.sample import paired_rows
from ctmcore.data.strata import SurveyDesign
from ctmcore.figures.populations import MARGIN, cross
from ctmcore.figures.request import Contrast, Request
from ctmcore.figures.statistics import Options, Statistic, choose_statistics
from ctmcore.inference.bands import Bands
from ctmcore.inference.cell_estimators import CellEstimator, Survey
from ctmcore.inference.cell_sizes import cell_sizes

_COLUMNS = ("figure", "at", "value", "se", "lower", "upper", "degrees_of_freedom", "rows")
_DETAILS = ("psus", "effective_rows", "design_effect")
_DIFFERENCE = "difference"


def estimate(
    model: Any,
    X: Any,
    y: Any,
    design: Design | None = None,
    *,
    by: Any = None,
    estimator: str = "direct",
    quantiles: Any = (),
    thresholds: Any = (),
    figures: Sequence[str] | str = (),
    poverty_line: float | Mapping[str, float] | None = None,
    horizon: float | None = None,
    level: float = 0.95,
    random_state: RandomState = None,
    margins: bool = False,
    contrast: Mapping[Any, Sequence[Any]] | None = None,
    details: bool = False,
) -> pd.DataFrame:
    """Figures of the population that a sample was drawn from, by the cells of a table.

    Parameters
    ----------
    model
        An estimator fitted to `X` and `y`, or None for the direct estimator.
    X, y, design
        The sample. `design` is a `SurveyDesign` or `ReplicateWeights`. None stands for a simple
        random sample in which each row has the weight 1.
    by
        A column of `X`, or a list of them. Each combination of their values is a cell.
    quantiles, thresholds, figures
        Probabilities, values for P(Y > threshold), and the names of other figures, such as
        "total", "gini" or "poverty_rate". If none is given, the table holds the mean.
    poverty_line
        A number, or by default `{"share": 0.6, "quantile": 0.5}`: a share of a quantile of the
        whole population.
    horizon
        Where the "restricted_mean" cuts the response off.
    margins
        Add the level "all" to each column of `by`. It holds every row, whatever its value there.
    contrast
        Such as `{"sex": ["male", "female"]}`: give the first level's figures minus the second's.
    details
        Add each cell's `psus`, `effective_rows` and `design_effect`.

    Returns
    -------
    A row for each cell and figure: the columns of `by`, then `figure`, `at` (the probability or
    threshold), `value`, `se`, `lower`, `upper`, `degrees_of_freedom` and `rows`.
    """
    check_level(level)
    method, (frame, response) = CellEstimator.named(estimator), paired_rows(X, y)
    if method.needs_model and model is None:
        raise InputError(f"The {estimator} estimator needs a fitted model")
    design = SurveyDesign.of(np.ones(len(frame))) if design is None else design
    if len(design.weights) != len(frame):
        raise InputError(
            f"The design has {len(design.weights):,} rows, but y has {len(frame):,}. "
            "For a subpopulation, use design.subset(rows)."
        )
    if not design.weights.any():
        raise InputError("No row has a positive sampling weight")
    method.check(response)
    options = Options.of(poverty_line, horizon)
    statistics = choose_statistics(
        response, _listed(quantiles), _listed(thresholds), _listed(figures), options
    )
    statistics = statistics or choose_statistics(response, figures=["mean"])

    levels, positions = _axes(frame, _listed(by), design.weights > 0, margins)
    shape = tuple(map(len, levels.values()))
    members = cross(positions, shape, design.weights > 0, margins)
    contrasts = () if contrast is None else (_contrast(contrast, levels),)
    request = Request(statistics, shape, contrasts, bool(response.levels))
    survey = Survey(frame, response, design, members, model, resolve_seed(random_state))
    found = method.estimate(survey, request, level)

    sizes = cell_sizes(survey) if details else {"rows": np.diff(members.indptr).astype(np.int64)}
    about = {name: sizes[name] for name in ("rows", *_DETAILS) if name in sizes}
    has_rows, group = about["rows"] > 0, ""
    for each in contrasts:
        sides = each.sides(about["rows"].reshape(shape))
        about, has_rows, group = (
            {"rows": sides.sum(axis=0).ravel()},
            sides.all(axis=0).ravel(),
            each.name,
        )
        del levels[list(levels)[each.axis]]
    parts = [
        _rows(each, found[group, each.variable], survey)
        for each in statistics
        if (group, each.variable) in found
    ]
    if not parts:
        raise InputError("Quantiles of an ordinal response have no differences; give thresholds")
    return _tidy(pd.concat(parts), levels, about, has_rows)


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if np.ndim(given) == 0 else list(given)


def _axes(
    frame: pd.DataFrame, by: list[Any], is_used: np.ndarray, margins: bool
) -> tuple[dict[Any, pd.Index], list[np.ndarray]]:
    """The levels of each column, and each row's position among them, or -1."""
    levels: dict[Any, pd.Index] = {}
    positions = []
    for name in by:
        if name not in frame:
            raise InputError(
                f"by must name columns of X, which has no {name!r}.{suggestion(name, frame)}"
            )
        if name in levels or name in (*_COLUMNS, *_DETAILS):
            raise InputError(f"The result would have two columns called {name!r}; rename one")
        codes, found = pd.factorize(frame[name], sort=True)
        if margins and MARGIN in found:
            raise InputError(f"{name!r} has a level {MARGIN!r}, which is the name of the margin")
        if missing := np.count_nonzero(is_used & (codes < 0)):
            message = f"{name!r} is missing in {missing:,} rows, which lie in none of its levels."
            warnings.warn(message, FitWarning, stacklevel=3)
        levels[name] = pd.Index([*found, MARGIN], dtype=object) if margins else found
        positions.append(codes)
    if not 0 < (count := prod(map(len, levels.values()))) <= MAX_CELLS:
        raise InputError(f"by gives {count:,} cells, but a table has from 1 to {MAX_CELLS:,}")
    return levels, positions


def _contrast(given: Mapping[Any, Sequence[Any]], levels: dict[Any, pd.Index]) -> Contrast:
    if isinstance(given, Mapping) and len(given) == 1:
        ((name, pair),) = given.items()
        found = levels[name].get_indexer(_listed(pair)) if name in levels else []
        if len(found) == len(set(found) - {-1}) == 2:
            return Contrast(_DIFFERENCE, list(levels).index(name), *found)
    raise InputError(
        "contrast must name one column of by and two of its levels, as in "
        f'{{"sex": ["male", "female"]}}, not {given!r}'
    )


def _rows(statistic: Statistic, bands: Bands, survey: Survey) -> pd.DataFrame:
    """One figure, with the number of its cell as the index."""
    points = statistic.points or (np.nan,)
    columns = {name: np.ravel(getattr(bands, name)) for name in _COLUMNS[2:-1]}
    if statistic.dim == "quantile":
        columns |= {end: survey.family.labeled(columns[end]) for end in ("value", "lower", "upper")}
    cell, point = np.divmod(np.arange(bands.value.size), len(points))
    at = np.array(points, dtype=object if isinstance(points[0], str) else float)[point]
    return pd.DataFrame({"figure": statistic.name, "at": at, **columns}, index=cell)


def _tidy(
    table: pd.DataFrame, levels: dict[Any, pd.Index], about: dict[str, Any], has_rows: np.ndarray
) -> pd.DataFrame:
    """Sorted by cell and labeled. A cell with neither rows nor an estimate is left out."""
    table = table.sort_index(kind="stable")
    is_estimated = (table["value"].notna() & (table["value"] != 0)).groupby(level=0).any()
    table = table[(has_rows | is_estimated.to_numpy())[table.index]]
    cells = table.index.to_numpy()
    positions = np.unravel_index(cells, tuple(map(len, levels.values()))) if levels else ()
    labels = {
        name: each.take(at) for (name, each), at in zip(levels.items(), positions, strict=True)
    }
    table = table.assign(**{name: each[cells] for name, each in about.items()})
    return pd.concat([pd.DataFrame(labels), table.reset_index(drop=True)], axis=1)
