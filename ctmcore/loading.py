"""Opening saved models, with every class that a file may name."""

import os
from pathlib import Path
from typing import Any

from ctmcore.base.errors import InputError
from ctmcore.base.persistence import OnDemand
from ctmcore.base.persistence import read as read
from ctmcore.estimators import boosted, forest, linear, tree
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.partitions import effects as forest_in_parts
from ctmcore.partitions import tree as tree_in_parts
from ctmcore.partitions import variation
from ctmcore.resampling import likelihood_ratio, world
from ctmcore.survey import replicates

# These define or import all classes that are marked `@stored`, which a test checks.
MODULES_OF_STORED_CLASSES = (
    *(boosted, forest, linear, tree),
    *(forest_in_parts, tree_in_parts, variation),
    *(likelihood_ratio, replicates, world),
)


def load(path: str | os.PathLike[str]) -> DistributionEstimator:
    """Open a saved model: a file from `save`, or a large forest's directory of shards."""
    path = Path(path).absolute()
    if not path.is_dir():
        return _read_path(path)
    if not (path / "plan").exists():
        raise InputError(f"{path} is a directory, but not a saved forest: it has no file 'plan'")
    estimator, plan = _read_path(path / "plan")
    files = [path / f"shard-{number:05d}" for number in range(len(plan.shards))]
    if missing := [file.name for file in files if not file.exists()]:
        raise InputError(f"The forest in {path} is incomplete: {', '.join(missing[:5])} is missing")
    return estimator.assemble(plan, OnDemand(_read_path, files))


def _read_path(path: Path) -> Any:
    with path.open("rb") as file:
        return read(file)
