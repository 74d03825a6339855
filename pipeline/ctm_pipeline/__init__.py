"""From an analysis file to Zarr cubes, on a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctm_pipeline.analysis import load_analysis, parse_analysis
    from ctm_pipeline.errors import RunError
    from ctm_pipeline.inspection import status
    from ctm_pipeline.job import prepare, run
    from ctm_pipeline.prediction import predict
    from ctm_pipeline.repeat import rerun
    from ctm_pipeline.results import Results, open_results

__all__ = [
    "Results",
    "RunError",
    "load_analysis",
    "open_results",
    "parse_analysis",
    "predict",
    "prepare",
    "rerun",
    "run",
    "status",
]

# Imported on first use, so that `ctm --help` need not wait for Dask and numba.
_MODULES = {
    "Results": "results",
    "RunError": "errors",
    "load_analysis": "analysis",
    "open_results": "results",
    "parse_analysis": "analysis",
    "predict": "prediction",
    "prepare": "job",
    "rerun": "repeat",
    "run": "job",
    "status": "inspection",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
