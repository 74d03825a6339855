"""The rows of each imputation or plausible value, as one `Dataset` with its `others`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.dataset.outcome import build_response, missing_parts, naming_rows
from ctm_pipeline.dataset.rows import Dataset
from ctm_pipeline.dataset.selection import empty_rows, in_subpopulation
from ctm_pipeline.tables import ColumnInfo, Values
from ctm_pipeline.tables.column import toml_key
from ctm_pipeline.tables.levels import extended
from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.base.formatting import level_name
from ctmcore.data.imputations import check_sizes, refuse_other_order

D = TypeVar("D", bound=Dataset)
Build = Callable[[dict[str, Values], np.ndarray], Dataset]
"""Makes the dataset of one sample from its columns, which it empties, and its rows' numbers."""


def with_imputations(
    analysis: Analysis,
    layout: Layout,
    columns: dict[str, Values],
    numbers: np.ndarray,
    build: Build,
) -> Dataset:
    if layout.plausible:
        first, *others = _plausible(analysis.data, layout, columns, numbers, build)
    elif analysis.data.imputation:
        first, *others = _stacked(analysis, layout.file, columns, numbers, build)
    else:
        return build(columns, numbers)
    return as_one([first, *others], layout)


def as_one(imputations: Sequence[D], layout: Layout) -> D:
    first, *others = imputations
    about = {"imputations": len(imputations), "plausible_values": layout.plausible}
    return replace(first, others=tuple(others), summary=first.summary.model_copy(update=about))


def check_plausible(file: str, given: Mapping[str, Values], numbers: np.ndarray) -> None:
    (first, like), *_ = given.items()
    for name, column in given.items():
        with naming_rows(file, numbers, (name,)):
            is_lacking = pd.isna(column.data) & ~empty_rows(given)
            refuse_rows(is_lacking, "this plausible value is missing, but the row has others")
        if column.info.levels != like.info.levels:
            raise InputError(
                f"{file}: the plausible values {first!r} and {name!r} have different levels. List "
                "them all as the response's `levels`."
            )


def _plausible(
    data: DataSpec, layout: Layout, columns: dict[str, Values], numbers: np.ndarray, build: Build
) -> list[Dataset]:
    """They share all but the response."""
    spec, given = data.response, {name: columns.pop(name) for name in layout.plausible}
    first = given[layout.plausible[0]]
    check_plausible(layout.file, given, numbers)
    shared = {name: columns[name] for name in spec.columns[1:]}
    columns[spec.name] = Values(first.data, first.info.model_copy(update={"label": spec.name}))
    datasets = [build(columns, numbers)]
    is_analyzed = np.isin(numbers, datasets[0].rows)
    for name in layout.plausible[1:]:
        with naming_rows(layout.file, datasets[0].rows, (name,)):
            response = build_response(spec, shared | {spec.name: given[name]}, is_analyzed)
        datasets.append(replace(datasets[0], response=response))
    return datasets


def _stacked(
    analysis: Analysis, file: str, columns: dict[str, Values], numbers: np.ndarray, build: Build
) -> list[Dataset]:
    """Each is a sample with its own design. A subpopulation may hold other people in each."""
    data = analysis.data
    check_counts(data, file, counts := count_rows(data, file, columns, numbers))
    labels = columns[str(data.imputation)].data
    places = [np.flatnonzero(labels == label) for label in counts.index]
    if analysis.has_model:
        refuse_other_order({n: each.data for n, each in columns.items()}, places)
    datasets = []
    for rows in places:
        own = build(
            {n: Values(each.data[rows], each.info) for n, each in columns.items()}, numbers[rows]
        )
        datasets.append(replace(own, persons=np.flatnonzero(np.isin(numbers[rows], own.rows))))
    return with_common_levels(datasets, {name: each.info for name, each in columns.items()})


def count_rows(
    data: DataSpec,
    file: str,
    columns: Mapping[str, Values],
    numbers: np.ndarray,
    more: Mapping[tuple[str, str], np.ndarray] | None = None,
) -> pd.DataFrame:
    """For each imputation, the counts that `check_counts` needs, and the sums of any `more`.

    They add up over blocks of rows. A condition on the imputation leaves whole imputations out.
    """
    name = str(data.imputation)
    labels = columns[name].data
    with naming_rows(file, numbers, (name,)):
        refuse_rows(pd.isna(labels) & ~empty_rows(columns), "The imputation is missing")
    is_missing = np.any(list(missing_parts(data.response, columns).values()), axis=0)
    marks = {("gaps", own): pd.isna(column.data) for own, column in columns.items()} | {
        ("rows", "all"): np.ones(len(numbers), bool),
        ("rows", "without response"): is_missing,
        ("rows", "left out"): is_missing & in_subpopulation(data, columns),
        **(more or {}),
    }
    chosen = in_subpopulation(data, {name: columns[name]})
    return pd.DataFrame(marks)[chosen].groupby(labels[chosen], observed=True).sum()


def check_counts(data: DataSpec, file: str, counts: pd.DataFrame) -> None:
    name, counts = str(data.imputation), counts.set_axis([*map(level_name, counts.index)])
    try:
        check_sizes(list(counts.index), counts["rows", "all"].to_numpy())
    except InputError as error:
        raise InputError(f"{file}, column {name!r}: {error}") from None
    # Stata and mice can put the incomplete data first, as imputation 0.
    for column, gaps in counts["gaps"].items() if "0" in counts.index else ():
        if gaps["0"] > (others := gaps.drop("0")).max():
            raise InputError(
                f"{file}: imputation 0 lacks values of {column!r} that the others have, so it "
                "seems to be the original data. Leave it out, with subpopulation = "
                f"{{ {toml_key(name)} = [{', '.join(others.index)}] }} in [data]."
            )
    gaps = counts["rows", "left out"]
    if gaps.nunique() > 1 and counts["rows", "without response"].nunique() > 1:
        most, fewest = gaps.idxmax(), gaps.idxmin()
        raise InputError(
            f"{file}: the imputations have unequal rows, since {data.response.name!r} is missing "
            f"in {gaps[most]:,} rows of imputation {most}, and in {gaps[fewest]:,} of imputation "
            f"{fewest}. If it applies only to some people, name them in `subpopulation`."
        )


def with_common_levels(datasets: Sequence[D], known: Mapping[str, ColumnInfo]) -> list[D]:
    """Each dataset knows only the levels of its own rows, and a rare one may have been imputed."""
    first, levels = datasets[0], {}
    for name in first.frame.select_dtypes("category"):
        used = {level for each in datasets for level in each.columns[name].levels}
        levels[name] = extended([n for n in known[name].levels if n in used], used)

    def alike(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(
            **{n: frame[n].cat.set_categories(levels[n]) for n in levels if n in frame}
        )

    first, *others = (replace(d, X=alike(d.X), domains=alike(d.domains)) for d in datasets)
    infos = {n: first.columns[n].model_copy(update={"levels": tuple(levels[n])}) for n in levels}
    own = {n: pd.Series(first.summary.level_counts[n], first.columns[n].levels) for n in levels}
    counts = {name: own[name].reindex(levels[name], fill_value=0).tolist() for name in levels}
    about = {"columns": first.columns | infos, "level_counts": first.summary.level_counts | counts}
    return [replace(first, summary=first.summary.model_copy(update=about)), *others]
