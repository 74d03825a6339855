"""The kinds of model, by their names in `[model] kind`."""

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.models.boosting import Boosting
from ctm_pipeline.models.forest import Forest
from ctm_pipeline.models.linear import Linear
from ctm_pipeline.models.model import Model
from ctm_pipeline.models.tree import Tree

_MODELS = {"forest": Forest(), "tree": Tree(), "linear": Linear(), "boosting": Boosting()}


def model_of(analysis: Analysis) -> Model:
    return _MODELS[analysis.model.kind]
