"""A run's results, with the names that a reader knows its columns by."""

from ctm_pipeline.dataset import DataSummary
from ctm_pipeline.results.results import Results


class Study:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.analysis = results.analysis
        self.record = results.record
        self.summary = DataSummary.model_validate(results.record.data)
        self.labels = {name: column.label for name, column in self.summary.columns.items()}
        response = self.analysis.data.response
        self.response = self.labels[response.name]
        if response.upper and self.response == response.name:
            self.response = f"the response ({response.lower} to {response.upper})"
        self.is_survival = response.kind == "right_censored"
        self.is_ordinal = response.kind == "ordinal"

    def label(self, column: str) -> str:
        return self.labels.get(column, column)

    @property
    def band(self) -> str:
        """Such as "95% confidence"."""
        return f"{100 * self.analysis.level:g}% confidence"
