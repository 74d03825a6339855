"""Finding what the cells rest on, from the rows in memory or in one pass over the partitions."""

from dataclasses import astuple

import numpy as np
import xarray as xr

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cubes.support import cuts_of, dividing_axes, support, weakest
from ctm_pipeline.cubes.witnesses import Witnesses
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.resampling import uses_replicates
from ctm_pipeline.partitions.support import of_partitions
from ctmcore.survey.designs import Design


def support_of(inputs: Inputs, executor: RunExecutor, design: Design | None) -> Outputs:
    """Where the data name no PSUs, the replicate weights of the `design` may show them."""
    dataset, cubes, rules = inputs.dataset, inputs.cubes.values(), inputs.analysis.publish
    axes = [axis for cube in cubes for axis in dividing_axes(cube, rules)]
    design = design if uses_replicates(inputs.analysis) and not inputs.analysis.data.psu else None
    if dataset.summary.partitions:
        determinants = [cube.key for cube in cubes], rules.model_dump(), design is None
        stored = executor.within("support", *determinants).cached(
            "witnesses", lambda: astuple(of_partitions(inputs, executor, axes, design))
        )
        return Outputs(groups=support(cubes, rules, dataset, Witnesses(*stored)))

    def of_rows(own: Dataset) -> dict[str, xr.Dataset]:
        frame, y = own.frame, own.response.known_ends
        units = _units(own, design and own.survey_design)
        rows = [axis.locate(frame) for axis in axes], y, own.row_weights, units
        return support(cubes, rules, own, Witnesses.among(*rows, rules, cuts_of(cubes, own)))

    return Outputs(groups=weakest([of_rows(each) for each in dataset.imputations]))


def _units(dataset: Dataset, design: Design | None) -> np.ndarray:
    if (clusters := dataset.design.clusters()) is not None:
        return clusters[dataset.design.analyzed]
    own = -dataset.rows.astype(np.int64)
    return own if design is None else np.where(design.units < 0, own, design.units)
