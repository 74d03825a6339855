"""Honest uncertainty: bootstraps, bands, survey designs, tests and diagnostics."""

from ctmcore.inference.bands import Bands, BandStatus, Figure, Replicate, Scale, make_bands
from ctmcore.inference.designs import Design, ReplicateWeights, SurveyDesign
from ctmcore.inference.diagnostics import Diagnostics, diagnose, effective_rows, row_scores
from ctmcore.inference.limits import MAX_REPLICATES, check_replicates

__all__ = [
    "MAX_REPLICATES",
    "BandStatus",
    "Bands",
    "Design",
    "Diagnostics",
    "Figure",
    "Replicate",
    "ReplicateWeights",
    "Scale",
    "SurveyDesign",
    "check_replicates",
    "diagnose",
    "effective_rows",
    "make_bands",
    "row_scores",
]
