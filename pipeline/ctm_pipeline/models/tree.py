"""A single transformation tree in a run."""

from typing import Any

import pandas as pd

from ctm_pipeline.models.model import Model


class Tree(Model):
    name = "Transformation tree"
    method = (
        "The rows were divided by a transformation tree, which splits where a test finds that the "
        "distribution of {response} changes, and fits a transformation model in each leaf."
    )
    citation = "Hothorn and Zeileis (2021), doi:10.1080/10618600.2021.1872581"

    def tables(self, fitted: Any) -> dict[str, pd.DataFrame]:
        return {"tables/leaves": fitted.leaves(), "tables/nodes": fitted.nodes()}
