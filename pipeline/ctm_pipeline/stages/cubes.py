"""The cubes, with all intervals that need no refit."""

from functools import partial

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.partitions.large_table import tabulated
from ctm_pipeline.stages.stored_outputs import stored_cube, stored_support
from ctm_pipeline.stages.support import support_of
from ctmcore.tabulation.doubts import doubts


def cubes(inputs: Inputs, executor: RunExecutor) -> Outputs:
    dataset, cubes = inputs.dataset, inputs.cubes.values()
    support = partial(support_of, inputs, executor)
    made = stored_support(inputs, executor, support)
    for cube in cubes:
        made |= stored_cube(inputs, executor, cube, partial(_tabulated, inputs, executor, cube))
    if not all(cube.spec.is_modeled for cube in cubes):
        made |= Outputs(warnings=list(dataset.design.cautions()))
    return made


def _tabulated(inputs: Inputs, executor: RunExecutor, cube: Cube) -> Outputs:
    estimates = tabulated(inputs, executor, cube)
    groups = cube.groups(estimates)
    cautions = [*cube.notes, *estimates.cautions, *doubts(estimates)]
    if cube.map is not None:
        groups[f"maps/{cube.name}"] = cube.map
        cautions += cube.map.attrs["mismatches"]
    warnings = [f"Cube {cube.name}: {caution}" for caution in cautions]
    return Outputs(groups=groups, warnings=[*warnings, *cube.missing_bands(estimates)])
