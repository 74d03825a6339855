"""The bands of the model's own cubes."""

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cubes.cube import stored_estimates
from ctm_pipeline.models.model import settled
from ctm_pipeline.models.stored_fit import StoredFit
from ctm_pipeline.partitions.bootstrap import on_partitions
from ctm_pipeline.partitions.surveys import survey_of
from ctmcore.resampling.bootstrap import Bootstrap
from ctmcore.tabulation.refit_bands import Unbanded, with_refit_bands


def bootstrap(inputs: Inputs, executor: RunExecutor) -> Outputs:
    spec, dataset = inputs.analysis.bootstrap, inputs.dataset
    seed = inputs.seed if spec.random_state is None else spec.random_state
    is_parametric = spec.kind == "parametric"
    plan = Bootstrap.of(
        settled(inputs), dataset.survey_design, is_parametric, spec.replicates, seed
    )
    cubes = [
        inputs.cubes[name] for name in sorted(inputs.cubes) if inputs.cubes[name].spec.is_modeled
    ]
    tables = [
        Unbanded(
            stored_estimates(inputs.earlier.groups, cube.name),
            cube.shell,
            survey_of(inputs, executor, cube),
            dataset.for_cube(cube.name).survey_design,
        )
        for cube in cubes
    ]
    if dataset.summary.partitions:
        plan = on_partitions(inputs, executor, plan, cubes)

    made, fit = Outputs(), StoredFit(inputs, executor)
    for cube, estimates in zip(cubes, with_refit_bands(tables, plan, fit, executor), strict=True):
        cautions = [*cube.missing_bands(estimates), *estimates.cautions]
        made |= Outputs(groups=cube.groups(estimates), warnings=cautions)
    return made
