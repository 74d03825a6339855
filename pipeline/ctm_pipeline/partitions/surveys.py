"""The survey behind a domain cube's direct figures.

For a table that is held whole, the survey is its rows. For one in partitions, rows with nearly
equal responses are pooled into groups, which make a short survey with the same figures.
"""

from dataclasses import astuple, replace

import numpy as np

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.resolve import survey_in
from ctm_pipeline.partitions.designs import WholeDesign, design_of
from ctm_pipeline.partitions.inputs import stored_partitions
from ctm_pipeline.partitions.pooling import Division, Pooling
from ctmcore.partitions.narrowing import Cuts, looks_of
from ctmcore.partitions.pooled_rows import PooledRows
from ctmcore.tabulation.model_check import level_of_tests
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Survey


def survey_of(inputs: Inputs, executor: RunExecutor, cube: Cube) -> Survey:
    dataset, analysis = inputs.dataset, inputs.analysis
    if not (dataset.summary.partitions and cube.spec.has_domains):
        return survey_in(dataset, analysis)
    design = design_of(inputs, executor)
    division = Division(cube.shell.axes, dataset.response[:1], analysis.data.has_design)
    stored = executor.within("pooled", cube.key, analysis.level).cached(
        "groups", lambda: astuple(_narrowed(inputs, executor, cube, division, design))
    )
    groups = PooledRows(*stored)
    return division.survey(groups, design.pooled(groups, groups.keys[:, -1]))


def _narrowed(
    inputs: Inputs, executor: RunExecutor, cube: Cube, division: Division, design: WholeDesign
) -> PooledRows:
    """Pool the partitions and split groups, until no quantile or limit lies inside one."""
    sample, partitions = inputs.dataset.for_cube(cube.name), stored_partitions(inputs, executor)
    shell, levels = replace(cube.shell, target=None, queries=None), [inputs.analysis.level]
    if cube.spec.method.needs_model:
        levels.append(level_of_tests(shell.request, shell.size))
    cuts = Cuts.first(sample.response.known_ends, min(shell.size * design.unit_count, len(sample)))
    scratch = executor.within("narrowing", cube.key)
    pooling = Pooling.first(scratch, partitions, division, design, cuts)
    while True:
        given = pooling.cuts, pooling.groups, division, design, shell, levels
        cuts, ranges = executor.workers.call(_more_cuts, *given)
        if not len(ranges):
            scratch.discard()
            return pooling.groups
        pooling = pooling.split(cuts, ranges)


def _more_cuts(
    cuts: Cuts,
    groups: PooledRows,
    division: Division,
    design: WholeDesign,
    shell: Shell,
    levels: list[float],
) -> tuple[Cuts, np.ndarray]:
    survey = division.survey(groups, design.pooled(groups, groups.keys[:, -1]))
    return cuts.narrowed(groups, looks_of(shell.domains(survey), shell.request, levels))
