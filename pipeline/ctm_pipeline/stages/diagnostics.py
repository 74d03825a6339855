"""Is the fit good? Scores and calibration, on rows that the fit has not seen where it can."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.base.variables import array_names
from ctm_pipeline.cubes.axes import covariate
from ctm_pipeline.cubes.cube import BLOCK_QUERIES
from ctm_pipeline.cubes.figures import Arrays
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.models.stored_model import plan_in
from ctm_pipeline.stages.context import Arguments, Run
from ctm_pipeline.store.blocks import Block
from ctmcore.base.errors import InputError
from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import Distribution, Status
from ctmcore.inference import Diagnostics, diagnose, row_scores

_GROUPED_BY_DEFAULT = 10


def grouping_columns(analysis: Analysis, dataset: Dataset) -> list[str]:
    """The covariates within whose groups coverage is reported; those of the cubes come first."""
    if analysis.diagnostics.by is None:
        axes = [column for cube in analysis.cubes.values() for column in cube.over]
        return list(dict.fromkeys([*axes, *dataset.X]))[:_GROUPED_BY_DEFAULT]
    try:
        return [covariate(name, dataset).name for name in dict.fromkeys(analysis.diagnostics.by)]
    except InputError as error:
        raise InputError(f"[diagnostics] by: {error}") from None


def diagnostics(run: Run) -> None:
    spec, dataset = run.analysis.diagnostics, run.dataset
    rng = generator(run.seed, Purpose.DIAGNOSTICS)
    rows = bounded_rows(len(dataset), spec.rows, rng)
    weights = dataset.row_weights[rows]

    in_sample = _predicted(run, rows, out_of_bag=False)
    method, held_out = _held_out(run, rows)
    fitted = _table(in_sample)
    scores = _table(held_out) if held_out else fitted
    scored = scores["log_score"].notna().to_numpy()
    if not scored.any():
        run.warn("No row was ever out of bag, so the fit is checked in sample. Lower `subsample`.")
        method, held_out, scores, scored = "in sample", [], fitted, ~scored

    by = dataset.X[grouping_columns(run.analysis, dataset)].take(rows)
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
    run.groups["diagnostics"] = group.assign_attrs(
        method=method, held_out=unit if held_out else "nothing", rows_limit=spec.rows
    )
    run.groups |= _by_group(found.coverage_by_group)

    if found.rows_without_estimate:
        run.warn(
            f"{found.rows_without_estimate:,} of {len(rows):,} rows were never out of bag, and "
            "are left out of the scores. Grow more trees."
        )
    if failed := np.count_nonzero(fitted["status"].to_numpy() & Status.NOT_CONVERGED):
        run.warn(f"The fits for {failed:,} of {len(rows):,} rows checked did not converge.")


def _held_out(run: Run, rows: np.ndarray) -> tuple[str, list[Block]]:
    if run.analysis.model.kind == "forest":
        return "out of bag", _predicted(run, rows, out_of_bag=True)
    if run.analysis.model.kind == "boosting":
        planned, folder = run.block("plan"), run.folder("cross-validation", len(rows))
        if (count := run.workers.call(_fold_count, planned)) > 1:
            n_iter = run.record.model.settings["n_iter"]
            tasks = {folder.block(f"fold-{n:05}"): (planned, n, n_iter, rows) for n in range(count)}
            run.compute(_fold_scores, tasks)
            return "cross-validation", list(tasks)
    return "in sample", []


def _predicted(run: Run, rows: np.ndarray, *, out_of_bag: bool) -> list[Block]:
    def arguments(part: np.ndarray) -> tuple:
        if out_of_bag:
            return part, run.forest.out_of_bag(part), run.dataset.response[part]
        distribution = run.predictor.distribution(run.dataset.X.take(part))
        return part, distribution, run.dataset.response[part]

    folder = run.folder("out-of-bag" if out_of_bag else "in-sample", len(rows))
    tasks: dict[Block, Arguments] = {
        folder.block(f"block-{n:05}"): partial(arguments, rows[start : start + BLOCK_QUERIES])
        for n, start in enumerate(range(0, len(rows), BLOCK_QUERIES))
    }
    run.compute(_scores, tasks)
    return list(tasks)


def _scores(rows: np.ndarray, distribution: Distribution, response: Response) -> Arrays:
    columns = {name: data.to_numpy() for name, data in row_scores(distribution, response).items()}
    return {"row": rows, "status": distribution.status, **columns}


def _fold_count(planned: Block) -> int:
    return plan_in(planned).n_folds


def _fold_scores(planned: Block, fold: int, n_iter: int, wanted: np.ndarray) -> Arrays:
    plan = plan_in(planned)
    rows, distribution = plan.held_out(fold, n_iter)
    kept = np.isin(rows, wanted)
    return _scores(rows[kept], distribution[kept], plan.sample.response[rows[kept]])


def _table(blocks: list[Block]) -> pd.DataFrame:
    return pd.concat(pd.DataFrame(block.load()) for block in blocks).set_index("row").sort_index()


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
