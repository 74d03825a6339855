"""The kinds of model that can be fitted on partitions, by their names in `[model] kind`."""

from functools import partial
from typing import Any

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.stage import Stage
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.models.cost import Cost
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.models.model import Model
from ctm_pipeline.partitions.boosting import BoostingOnPartitions
from ctm_pipeline.partitions.forest import ForestOnPartitions
from ctm_pipeline.partitions.linear import LinearOnPartitions
from ctm_pipeline.partitions.packing import exact_columns
from ctm_pipeline.partitions.shuffle import shuffle
from ctm_pipeline.partitions.tree import TreeOnPartitions
from ctm_pipeline.partitions.whole import Sampled, WholeTable

_OnPartitions = BoostingOnPartitions | ForestOnPartitions | LinearOnPartitions | TreeOnPartitions
_MODELS: dict[str, _OnPartitions] = {
    "boosting": BoostingOnPartitions(),
    "tree": TreeOnPartitions(),
    "forest": ForestOnPartitions(),
    "linear": LinearOnPartitions(),
}


def model_for(analysis: Analysis, dataset: Dataset) -> Model:
    """The analysis's kind of model, as it works on this table."""
    is_in_parts = isinstance(dataset, Sampled) and analysis.has_model
    return _MODELS[analysis.model.kind] if is_in_parts else model_of(analysis)


def first_stages(analysis: Analysis) -> dict[str, Stage]:
    """Those that make the partitions and fit to them. Their `dataset` is the table's sample."""
    if not analysis.has_model:
        return {"partitions": partial(shuffle, ())}
    model = _MODELS[analysis.model.kind]
    return {"partitions": partial(shuffle, model.unbinned(analysis)), **model.stages()}


def cost_of(analysis: Analysis, dataset: Dataset, settings: dict[str, Any]) -> Cost:
    if isinstance(dataset, Sampled) and analysis.has_model:
        return _MODELS[analysis.model.kind].cost_of_table(dataset, settings)
    return model_of(analysis).cost(len(dataset), dataset.X.shape[1], settings)


def bytes_of_a_row(analysis: Analysis, whole: WholeTable) -> int:
    """In the partitions, if no number has a narrower type. Its own number takes two."""
    unbinned = _MODELS[analysis.model.kind].unbinned(analysis) if analysis.has_model else ()
    binned = set(analysis.data.covariates) - {*unbinned, *exact_columns(analysis)}
    known = whole.columns.known
    return 2 + sum(1 if known[name].is_factor or name in binned else 8 for name in known)
