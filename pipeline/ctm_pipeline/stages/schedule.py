"""Which stages compute an analysis, and in what order."""

from functools import partial

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.stage import Stage
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.partitions.kinds import first_stages, model_for
from ctm_pipeline.partitions.on_sample import on_sample
from ctm_pipeline.stages.bootstrap import bootstrap
from ctm_pipeline.stages.cubes import cubes
from ctm_pipeline.stages.diagnostics import diagnostics
from ctm_pipeline.stages.likelihood_ratio import likelihood_ratio

# A model of partitions keeps no single rows, and the test would refit it to all of them many times.
_ON_SAMPLE = {
    "weights": "The stored weights are those of",
    "likelihood ratio": "The likelihood-ratio test is that of",
}


def stages_of(analysis: Analysis, dataset: Dataset) -> dict[str, Stage]:
    model = model_for(analysis, dataset)
    stages = model.stages() if analysis.has_model else {}
    if dataset.summary.partitions:
        stages = first_stages(analysis)
    if analysis.cubes:
        stages["cubes"] = cubes
    stages |= model.later_stages(analysis)
    if analysis.has_model:
        stages["diagnostics"] = diagnostics
    if analysis.has_refits:
        stages["bootstrap"] = bootstrap
    if analysis.likelihood_ratio:
        stages["likelihood ratio"] = likelihood_ratio
    if dataset.summary.partitions:
        for name in stages.keys() & _ON_SAMPLE:
            stages[name] = partial(on_sample, stages[name], _ON_SAMPLE[name])
    return stages
