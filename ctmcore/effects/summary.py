"""What a report says of a forest's effects: their averages, and whether they vary."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ctmcore.base.errors import InputError, check_level
from ctmcore.effects.average import average_effects
from ctmcore.effects.heterogeneity import heterogeneity_tests
from ctmcore.effects.plan import AdjustedPlan
from ctmcore.forest.plan import ForestPlan
from ctmcore.survey.designs import Design
from ctmcore.survey.strata import SurveyDesign

# Beyond this share of rows without a comparison, an average rests noticeably on extrapolation.
_POOR_OVERLAP = 0.1


@dataclass(frozen=True, eq=False)
class EffectSummary:
    """A plan with the design of its rows. No method needs the forest's own trees."""

    plan: AdjustedPlan
    design: Design

    @classmethod
    def of(cls, plan: ForestPlan, design: Design | None) -> Self:
        """`design` covers the rows given to the fit. By default, each group or row is a PSU."""
        if not plan.settings.shift:
            raise InputError("The model has no shift terms, so there are no effects")
        plan = plan if isinstance(plan, AdjustedPlan) else AdjustedPlan.of(plan)
        sample = plan.sample
        if design is None:
            return cls(plan, SurveyDesign.of(sample.weights, psu=sample.groups))
        if len(design.weights) != len(sample.kept):
            raise InputError(
                f"The design has {len(design.weights):,} rows, but the forest was fitted to "
                f"{len(sample.kept):,}. For a subpopulation, use design.subset(rows)."
            )
        weights = design.weights[sample.kept]
        if not np.allclose(weights, sample.weights * design.weights.sum() / len(sample), 1e-6, 0):
            raise InputError("The design's weights are not those that the forest was fitted with")
        return cls(plan, design.subset(sample.kept))

    def tests(self) -> pd.DataFrame:
        return heterogeneity_tests(self.plan, self.design)

    def averages(self, level: float, tests: pd.DataFrame, n_jobs: int | None) -> pd.DataFrame:
        """Each term's average effect, with the p-value of its `tests` as a whole."""
        check_level(level)
        return with_heterogeneity(average_effects(self.plan, self.design, level, n_jobs), tests)


def with_heterogeneity(averages: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    return averages.assign(heterogeneity_p_value=tests["p_value"].groupby("term").min())


def effect_cautions(averages: pd.DataFrame) -> list[str]:
    unbounded = [
        f"The data do not bound the effect of {term}, so it has no average. One treatment may have "
        "had a single row or no events, or the other covariates may determine it."
        for term in averages.index[averages["coef"].isna()]
    ]
    return unbounded + [
        f"{share:.0%} of the rows hardly could have had one of the treatments that {term} "
        "compares. Its average effect takes their effects from the other rows."
        for term, share in averages["poor_overlap"].items()
        if share > _POOR_OVERLAP
    ]
