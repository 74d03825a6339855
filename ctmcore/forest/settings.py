"""What a forest is grown with."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from ctmcore.base.persistence import stored
from ctmcore.data.sample import Sample
from ctmcore.distributions.scale import ResponseScale
from ctmcore.distributions.scaling import Bounds, learn_scale
from ctmcore.trees.binned import BinnedSample


@stored("ForestSettings")
@dataclass(frozen=True)
class ForestSettings:
    """The forest's arguments, with nothing left to choose.

    `screen` names the covariates that screening kept, and is False if the forest uses them all.
    `shrinkage` is, for each shift term, the share of its local variation that is dropped as noise.
    """

    n_estimators: int
    min_samples_leaf: int
    max_features: int
    max_depth: int | None
    subsample: float
    replace: bool
    split_test: str
    split_on: tuple[str, ...]
    weighting: str
    link: str
    degree: int
    support: tuple[float, float] | None
    log: bool
    center: bool
    pull: float
    shift: tuple[str, ...]
    seed: int
    marginal: bool = False
    bounds: Bounds = None
    screen: tuple[str, ...] | Literal[False] = False
    adjust: bool = False
    shrinkage: tuple[float, ...] | None = None
    split_degree: int | None = None


class Scales:
    """The response's scale under any settings. Each is learned only once."""

    def __init__(self, sample: Sample | BinnedSample) -> None:
        self._learn = cache(partial(learn_scale, sample.response, sample.weights))

    def __call__(self, settings: ForestSettings) -> ResponseScale | None:
        return self._learn(settings.log, settings.marginal, settings.bounds)
