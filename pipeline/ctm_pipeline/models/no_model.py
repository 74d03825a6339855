"""A run whose figures all come from the rows themselves, so that nothing is fitted."""

from typing import Any

from ctm_pipeline.models.cost import Cost
from ctm_pipeline.models.model import Model


class NoModel(Model):
    name = "No model"

    def cost(self, rows: int, columns: int, settings: dict[str, Any]) -> Cost:
        return Cost({}, refit=0, query=0, size=0)
