"""Opening saved models."""

import os
from pathlib import Path
from typing import Any

from ctmcore.base import persistence
from ctmcore.base.errors import InputError


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved model: a file from `save`, or a large forest's directory of shards."""
    path = Path(path)
    if not path.is_dir():
        return persistence.read_path(path)
    if not (path / "plan").exists():
        raise InputError(f"{path} is a directory, but not a saved forest: it has no file 'plan'")
    estimator, plan = persistence.read_path(path / "plan")
    files = [path / f"shard-{number:05d}" for number in range(len(plan.shards))]
    if missing := [file.name for file in files if not file.exists()]:
        raise InputError(f"The forest in {path} is incomplete: {', '.join(missing[:5])} is missing")
    return estimator.assemble(plan, [persistence.read_path(file) for file in files])
