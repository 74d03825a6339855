"""Finding what the cells rest on, from the rows in memory or in one pass over the partitions."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
import xarray as xr

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cubes.shared_fragments import Overlap, own_fragments
from ctm_pipeline.cubes.support import cuts_of, dividing_axes, support, weakest
from ctm_pipeline.cubes.witnesses import Witnesses
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.resampling import domain_design, uses_replicates
from ctm_pipeline.partitions.inputs import each_imputation, stored_partitions
from ctm_pipeline.partitions.overlap import Fragmented, overlap_of
from ctm_pipeline.partitions.support import of_partitions
from ctmcore.survey.designs import Design
from ctmcore.tabulation.axes import Axis


def support_of(inputs: Inputs, executor: RunExecutor) -> Outputs:
    dataset, cubes, rules = inputs.dataset, inputs.cubes.values(), inputs.analysis.publish
    axes, design = _axes(inputs), _showing_psus(inputs)
    if dataset.summary.partitions:
        each = each_imputation(inputs, executor)
        found = [support(cubes, rules, own.dataset, _witnesses(own, inner)) for own, inner in each]
        return Outputs(groups=weakest(found))

    def of_rows(own: Dataset) -> dict[str, xr.Dataset]:
        frame, y = own.frame, own.response.known_ends
        units = _units(own, design and own.survey_design)
        rows = [axis.locate(frame) for axis in axes], y, own.row_weights, units
        return support(cubes, rules, own, Witnesses.among(*rows, rules, cuts_of(cubes, own)))

    return Outputs(groups=weakest([of_rows(each) for each in dataset.imputations]))


def overlap(responses: Sequence[tuple[Inputs, RunExecutor]]) -> Overlap:
    """Of responses that measure one column. They are all on partitions, or none is."""
    if not responses[0][0].dataset.summary.partitions:
        own = [inputs for inputs, _ in responses]
        fragments = [own_fragments(a.analysis, a.cubes.values(), a.dataset) for a in own]
        return Overlap.of([each.dataset.rows for each in own], fragments)

    def fragmented(inputs: Inputs, executor: RunExecutor) -> Fragmented:
        witnesses = _witnesses(inputs, executor)
        positions = [each[witnesses.fragments[0]] for each in witnesses.positions]
        return Fragmented(stored_partitions(inputs, executor)[0], _axes(inputs), positions)

    return overlap_of([fragmented(*each) for each in responses], responses[0][1])


def _witnesses(inputs: Inputs, executor: RunExecutor) -> Witnesses:
    design, keys = _showing_psus(inputs), [cube.key for cube in inputs.cubes.values()]
    inner = executor.within("support", keys, inputs.analysis.publish.model_dump(), design is None)
    given = inputs, executor, _axes(inputs), design
    return Witnesses(*inner.cached("witnesses", lambda: astuple(of_partitions(*given))))


def _axes(inputs: Inputs) -> list[Axis]:
    rules = inputs.analysis.publish
    return [axis for cube in inputs.cubes.values() for axis in dividing_axes(cube, rules)]


def _showing_psus(inputs: Inputs) -> Design | None:
    """Where the data name no PSUs, replicate weights may show them."""
    analysis = inputs.analysis
    design = domain_design(analysis, inputs.dataset)
    return design if uses_replicates(analysis) and not analysis.data.psu else None


def _units(dataset: Dataset, design: Design | None) -> np.ndarray:
    if (clusters := dataset.design.clusters()) is not None:
        return clusters[dataset.design.analyzed]
    own = -dataset.rows.astype(np.int64)
    return own if design is None else np.where(design.units < 0, own, design.units)
