"""A single transformation tree in a run."""

from dataclasses import replace

import pandas as pd

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.models.model import Model
from ctmcore.estimators.tree import TransformationTree


class TreeKind(Model[TransformationTree]):
    name = "Transformation tree"
    method = (
        "The rows were divided by a transformation tree, which splits where a test finds that the "
        "distribution of {response} changes, and fits a transformation model in each leaf."
    )
    citation = "Hothorn and Zeileis (2021), doi:10.1080/10618600.2021.1872581"

    def tables(self, fitted: TransformationTree) -> dict[str, pd.DataFrame]:
        return {"tables/leaves": fitted.leaves(), "tables/nodes": fitted.nodes()}

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        return super()._fit(knowing_psus(inputs), executor)


def knowing_psus(inputs: Inputs) -> Inputs:
    """The tests hold their level only if they know the PSUs, whatever `hold_out` says."""
    design = inputs.dataset.design
    if (clusters := design.clusters()) is None:
        return inputs
    return replace(inputs, dataset=replace(inputs.dataset, groups=clusters[design.analyzed]))
