"""From a table to the rows that an analysis fits."""

from ctm_pipeline.dataset.load import load_dataset
from ctm_pipeline.dataset.rows import Dataset, DataSummary
from ctm_pipeline.dataset.survey import SurveyColumns

__all__ = ["DataSummary", "Dataset", "SurveyColumns", "load_dataset"]
