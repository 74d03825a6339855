"""Is the fit good? Scores and calibration, on rows that the fit has not seen where it can."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Future

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.models.scores import Scores, score_rows
from ctm_pipeline.partitions.kinds import model_for
from ctm_pipeline.stages.worms import worm_groups
from ctmcore.base.errors import InputError
from ctmcore.base.formatting import agreeing
from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.diagnostics.scores import Diagnostics, diagnose
from ctmcore.distributions.distribution import Status
from ctmcore.tabulation.variables import array_names

_GROUPED_BY_DEFAULT = 10


def grouping_columns(analysis: Analysis, dataset: Dataset) -> list[str]:
    """The covariates within whose groups coverage is reported; those of the cubes come first."""
    if analysis.diagnostics.by is None:
        axes = [column for cube in analysis.cubes.values() for column in cube.over]
        axes = [column for column in axes if column in dataset.X]
        return list(dict.fromkeys([*axes, *dataset.X]))[:_GROUPED_BY_DEFAULT]
    try:
        return [dataset.covariate(name).name for name in dict.fromkeys(analysis.diagnostics.by)]
    except InputError as error:
        raise InputError(f"[diagnostics] by: {error}") from None


def diagnostics(inputs: Inputs, executor: RunExecutor) -> Outputs:
    spec, dataset = inputs.analysis.diagnostics, inputs.dataset
    rng = generator(inputs.seed, Purpose.DIAGNOSTICS)
    model, cautions = model_for(inputs.analysis, dataset), []
    rows = model.rows_to_check(inputs, executor)
    rows = rows[bounded_rows(len(rows), spec.rows, rng)]
    weights = dataset.row_weights[rows]

    def predict(part: np.ndarray) -> Future:
        return model.shared_predictor(inputs, executor).distribution(dataset.X.take(part))

    in_sample = score_rows(inputs, executor, "in-sample", rows, predict)
    method, held_out = model.held_out(inputs, executor, rows)
    fitted = _table(in_sample)
    scores = _table(held_out) if held_out else fitted
    scored = scores["log_score"].notna().to_numpy()
    if not scored.any():
        cautions.append(
            "No row was ever out of bag, so the fit is checked in sample. Lower `subsample`."
        )
        method, held_out, scores, scored = "in sample", [], fitted, ~scored

    by = dataset.X[grouping_columns(inputs.analysis, dataset)].take(rows)
    found = diagnose(scores, weights, by, spec.levels)
    group = _labelled(found)
    group["log_likelihood_in_sample"] = -np.average(fitted["log_score"], weights=weights)
    if method == "out of bag":
        group["log_likelihood_out_of_bag"] = -found.log_score
    # Within the interval that a censored or discrete response leaves, the PIT is uniform.
    pit = scores["pit_lower"] + rng.random(len(rows)) * (scores["pit_upper"] - scores["pit_lower"])
    group["pit"] = ("row", pit.to_numpy()[scored])
    group["weight"] = ("row", weights[scored] / weights[scored].mean())
    unit = "rows" if dataset.groups is None else "clusters"
    group = group.assign_attrs(
        method=method, held_out=unit if held_out else "nothing", rows_limit=spec.rows
    )

    if unscored := found.rows_without_estimate:
        words = agreeing(unscored, "was|were never out of bag, and is|are left out of the scores")
        cautions.append(f"{unscored:,} of {len(rows):,} rows {words}. Grow more trees.")
    if failed := np.count_nonzero(fitted["status"].to_numpy() & Status.NOT_CONVERGED):
        cautions.append(f"The fits for {failed:,} of {len(rows):,} rows checked did not converge.")
    groups = {"diagnostics": group, **_by_group(found.coverage_by_group)}
    groups |= worm_groups(scores, weights, by)
    return Outputs(groups=groups, warnings=cautions)


def _table(blocks: Sequence[Scores]) -> pd.DataFrame:
    return pd.concat(map(pd.DataFrame, blocks)).set_index("row").sort_index()


def _labelled(found: Diagnostics) -> xr.Dataset:
    group = xr.Dataset(
        {
            "rows": found.rows,
            "rows_without_estimate": found.rows_without_estimate,
            "log_score": found.log_score,
            "censored_share": found.censored_share,
            "coverage": found.coverage["coverage"],
            "pit_density": ("bin", found.pit["density"].to_numpy()),
        },
        coords={"bin": (found.pit["lower"] + found.pit["upper"]).to_numpy() / 2},
    )
    return group if np.isnan(found.crps) else group.assign(crps=found.crps)


def _by_group(table: pd.DataFrame) -> dict[str, xr.Dataset]:
    columns, levels = table["covariate"].unique(), table["level"].unique()
    groups = {}
    for name, column in zip(array_names(columns, ["zarr.json"]), columns, strict=True):
        rows = table[table["covariate"] == column]
        sizes = rows[:: len(levels)]
        groups[f"diagnostics_by/{name}"] = xr.Dataset(
            {
                "coverage": (("group", "level"), rows["coverage"].values.reshape(len(sizes), -1)),
                "rows": ("group", sizes["rows"].to_numpy()),
                "effective_rows": ("group", sizes["effective_rows"].to_numpy()),
            },
            coords={"group": sizes["group"].to_numpy(dtype=object), "level": levels},
            attrs={"column": column},
        )
    return groups
