"""What a cube's estimator can ask of a table in partitions, beyond its pooled rows."""

from dataclasses import dataclass, replace
from functools import cached_property

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.resolve import survey_in
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.stored_fit import StoredFit
from ctm_pipeline.partitions.classes import ClassifiedTable
from ctm_pipeline.partitions.inputs import each_imputation
from ctm_pipeline.partitions.surveys import survey_of
from ctmcore.survey.strata import SurveyDesign
from ctmcore.tabulation.estimates import Estimates
from ctmcore.tabulation.survey import Survey
from ctmcore.tabulation.tabulate import tabulate


@dataclass(eq=False)
class PartitionedTable:
    inputs: Inputs
    executor: RunExecutor
    cube: Cube

    @cached_property
    def sample(self) -> Survey:
        own = replace(self.inputs.dataset.for_cube(self.cube.name), others=())
        survey = survey_in(own, self.inputs.analysis)
        if not isinstance(design := survey.design, SurveyDesign):
            return survey
        # The table may be a census, or calibrated. Its sample is neither, and is no more precise
        # than if its PSUs had been drawn with replacement.
        drawn = replace(design, fractions=0.0, calibration=None, later=(), lonely_psu="adjust")
        return replace(survey, design=drawn)

    def classified(self, held: tuple[str, ...], most: int | None = None) -> ClassifiedTable:
        return ClassifiedTable.of(self.inputs, self.executor, self.cube, self.sample, held, most)


def tabulated(inputs: Inputs, executor: RunExecutor, cube: Cube) -> Estimates:
    """Of a table in partitions, any refit is to the cube's own sample."""
    shell, survey = replace(cube.shell, seed=inputs.seed), survey_of(inputs, executor, cube)
    if inputs.dataset.summary.partitions and cube.spec.has_domains:
        each = zip(survey.imputations, each_imputation(inputs, executor), strict=True)
        first, *others = (
            replace(own, table=PartitionedTable(given, inner, given.cubes[cube.name]))
            for own, (given, inner) in each
        )
        survey = replace(first, others=tuple(others))
        sample = inputs.dataset.for_cube(cube.name)
        executor = executor.within("cube-sample", sample.fingerprint)
        inputs = replace(inputs, dataset=sample, rows=StoredRows(executor.block("rows")))
    return tabulate(survey, shell, StoredFit(inputs, executor), executor)
