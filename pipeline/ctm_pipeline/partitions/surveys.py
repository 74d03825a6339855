"""The survey behind a domain cube's direct figures.

For a table that is held whole, the survey is its rows. For one in partitions, rows with nearly
equal responses are pooled into groups, which make a short survey with the same figures.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.resolve import survey_in
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.partitions.designs import WholeDesign, WholeStages, design_of
from ctm_pipeline.partitions.inputs import each_imputation, stored_partitions
from ctm_pipeline.partitions.pooling import Division, Pooling
from ctm_pipeline.partitions.stored import StoredPartition
from ctmcore.base.errors import InputError, RowError
from ctmcore.figures.request import Request
from ctmcore.partitions.asking import AskingDesign
from ctmcore.partitions.narrowing import Cuts, Look, looks_of
from ctmcore.partitions.pooled_rows import PooledRows
from ctmcore.partitions.response_grid import PoolingGrid
from ctmcore.tabulation.axes import Axis, Coding
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.model_check import level_of_tests
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains, Survey

_PLAIN_KINDS = "exact", "count", "ordinal", "binary", "rounded"
# More groups are too large to be a task's argument, and are read in the driver.
_MOST_GROUPS_SENT = 80_000
Read = Callable[[Domains], Any]


def survey_of(inputs: Inputs, executor: RunExecutor, cube: Cube) -> Survey:
    if not (inputs.dataset.summary.partitions and cube.spec.has_domains):
        return survey_in(inputs.dataset, inputs.analysis)
    each = each_imputation(inputs, executor)
    first, *others = (_direct_survey(own, inner, own.cubes[cube.name]) for own, inner in each)
    return replace(first, others=tuple(others))


def _direct_survey(inputs: Inputs, executor: RunExecutor, cube: Cube) -> Survey:
    analysis, shell = inputs.analysis, cube.shell
    levels = [analysis.level]
    if cube.spec.method.needs_model:
        levels.append(level_of_tests(shell.request, shell.size))
    read = partial(_read_directly, shell.request, levels)
    design, partitions = design_of(inputs, executor), stored_partitions(inputs, executor)
    survey = pooled_survey(inputs, executor, cube, design, partitions, 1, read)
    if cube.spec.is_decomposed or not cube.spec.is_modeled:
        try:  # The plan saw only the sample, which may lack the few rows that need a model.
            Direct().check(survey.response)
        except RowError as error:
            raise InputError(f"[cubes.{cube.name}]: {error.problem}") from None
    return survey


def pooled_survey(
    inputs: Inputs,
    executor: RunExecutor,
    cube: Cube,
    design: WholeDesign,
    partitions: Sequence[StoredPartition],
    classes: int,
    read: Read,
) -> Survey:
    """Pool the partitions and split groups, until `read` finds no quantile or limit inside one."""
    data, sample = inputs.analysis.data, inputs.dataset.for_cube(cube.name)
    shell, standard = replace(cube.shell, target=None, queries=None), cube.shell.standard
    parts = shell.size * classes * design.unit_count * (len(standard.shares) if standard else 1)
    is_plain = data.response.kind in _PLAIN_KINDS and not data.response.is_truncated
    y = sample.response
    grid = PoolingGrid(y[:1]) if is_plain else PoolingGrid.of(y, parts)
    division = Division(_axes(cube.shell, sample), grid, data.has_design, classes)

    is_rough = classes > 1 or not is_plain
    first = Cuts.first(y.known_ends, min(parts * grid.used, len(sample)), is_rough)
    exact: AskingDesign | None = None

    def asked(groups: PooledRows) -> list[Look]:
        """The `exact` design keeps the answers, so the table need not ask for them again."""
        nonlocal exact
        assert isinstance(design, WholeStages)
        earlier = exact.answers if exact else None
        exact = design.asking(executor, partitions, groups, first, division.locate, earlier)
        survey = shell.domains(division.survey(groups, exact))
        return exact.answers.rehearsed(partial(looks_of, survey, read))

    def narrowed() -> tuple:
        scratch = executor.within("narrowing", cube.key)
        pooling = Pooling.first(scratch, partitions, division, design, first)
        while True:
            given = pooling.cuts, pooling.groups, division, design, shell, read
            is_small = len(pooling.groups.rows) <= _MOST_GROUPS_SENT
            more_cuts = partial(executor.workers.call, _more_cuts) if is_small else _more_cuts
            cuts, ranges = more_cuts(*given)
            if not len(ranges):
                break
            pooling = pooling.split(cuts, ranges)
        # A rough design has placed the quantiles, but only the true one places their limits.
        while isinstance(design, WholeStages):
            cuts, ranges = pooling.cuts.narrowed(pooling.groups, asked(pooling.groups))
            if not len(ranges):
                break
            pooling = pooling.split(cuts, ranges)
        scratch.discard()
        return astuple(pooling.groups)

    inner = executor.within("pooled", cube.key, inputs.analysis.level)
    groups = PooledRows(*inner.cached("groups", narrowed))
    if isinstance(design, WholeStages) and exact is None:
        asked(groups)
    return division.survey(groups, exact or design.pooled(groups, groups.keys[:, -1]))


def _axes(shell: Shell, sample: Dataset) -> tuple[Axis, ...]:
    """A census may lack a level that an axis leaves out, so with one, all levels are kept apart."""
    frame = sample.frame
    axes = (
        Axis.of(axis.name, "levels", Coding(frame[axis.column]))
        if shell.projection and sample.columns[axis.column].is_factor
        else axis
        for axis in shell.axes
    )
    return *axes, *(shell.standard.axes if shell.standard else ())


def _read_directly(request: Request, levels: list[float], survey: Domains) -> None:
    for level in levels if Direct().takes(survey.response) else ():
        Direct().bands(survey, request, level)


def _more_cuts(
    cuts: Cuts,
    groups: PooledRows,
    division: Division,
    design: WholeDesign,
    shell: Shell,
    read: Read,
) -> tuple[Cuts, np.ndarray]:
    survey = division.survey(groups, design.pooled(groups, groups.keys[:, -1]))
    return cuts.narrowed(groups, looks_of(shell.domains(survey), read))
