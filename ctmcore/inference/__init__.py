"""Honest uncertainty: bootstraps, bands, survey designs, tests and diagnostics."""

from ctmcore.base.limits import DEFAULT_REPLICATES, MAX_REPLICATES, check_replicates
from ctmcore.data.designs import Design, psus_by_domain
from ctmcore.data.replicates import ReplicateWeights
from ctmcore.data.rows import Training
from ctmcore.data.sample import effective_rows
from ctmcore.data.strata import SurveyDesign
from ctmcore.distributions.direct import DirectEstimates
from ctmcore.figures.scales import Scale
from ctmcore.inference.assisted import Assisted
from ctmcore.inference.bands import Bands, BandStatus, Figure, Replicate, make_bands
from ctmcore.inference.bootstrap import parametric_bootstrap, survey_bootstrap
from ctmcore.inference.diagnostics import Diagnostics, diagnose, row_scores
from ctmcore.inference.likelihood_ratio import (
    Comparison,
    LikelihoodRatioTest,
    likelihood_ratio_test,
    null_statistic,
)
from ctmcore.inference.refits import (
    design_for,
    design_replicate,
    family_of,
    parametric_replicate,
    parametric_source,
)
from ctmcore.inference.small_area import SmallArea
from ctmcore.inference.tables import estimate
from ctmcore.inference.worms import worms_by_range

__all__ = [
    "DEFAULT_REPLICATES",
    "MAX_REPLICATES",
    "Assisted",
    "BandStatus",
    "Bands",
    "Comparison",
    "Design",
    "Diagnostics",
    "DirectEstimates",
    "Figure",
    "LikelihoodRatioTest",
    "Replicate",
    "ReplicateWeights",
    "Scale",
    "SmallArea",
    "SurveyDesign",
    "Training",
    "check_replicates",
    "design_for",
    "design_replicate",
    "diagnose",
    "effective_rows",
    "estimate",
    "family_of",
    "likelihood_ratio_test",
    "make_bands",
    "null_statistic",
    "parametric_bootstrap",
    "parametric_replicate",
    "parametric_source",
    "psus_by_domain",
    "row_scores",
    "survey_bootstrap",
    "worms_by_range",
]
