"""From an analysis file to Zarr cubes, on a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctm_pipeline.analysis import load_analysis as load_analysis
    from ctm_pipeline.analysis import parse_analysis as parse_analysis
    from ctm_pipeline.base.errors import RunError as RunError
    from ctm_pipeline.jobs.job import prepare as prepare
    from ctm_pipeline.jobs.job import run as run
    from ctm_pipeline.jobs.prediction import predict as predict
    from ctm_pipeline.jobs.repeat import rerun as rerun
    from ctm_pipeline.publication import publish as publish
    from ctm_pipeline.results.inspection import status as status
    from ctm_pipeline.results.results import Results as Results
    from ctm_pipeline.results.results import open_results as open_results

# Imported on first use, so that `ctm --help` need not wait for Dask and numba.
_MODULES = {
    "Results": "results.results",
    "RunError": "base.errors",
    "load_analysis": "analysis",
    "open_results": "results.results",
    "parse_analysis": "analysis",
    "predict": "jobs.prediction",
    "prepare": "jobs.job",
    "publish": "publication",
    "rerun": "jobs.repeat",
    "run": "jobs.job",
    "status": "results.inspection",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
