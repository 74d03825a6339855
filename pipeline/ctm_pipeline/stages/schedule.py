"""Which stages an analysis has, and in what order."""

from collections.abc import Callable

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.stages import cubes, fit
from ctm_pipeline.stages.bootstrap import bootstrap
from ctm_pipeline.stages.context import Run
from ctm_pipeline.stages.diagnostics import diagnostics
from ctm_pipeline.stages.importance import importance
from ctm_pipeline.stages.likelihood_ratio import likelihood_ratio
from ctm_pipeline.stages.publish import publish

StageFunction = Callable[[Run], None]

_FITTING: dict[str, dict[str, StageFunction]] = {
    "forest": {"plan": fit.plan, "trees": fit.trees},
    "boosting": {"plan": fit.plan, "folds": fit.folds, "fit": fit.boost},
    "tree": {"fit": fit.fit},
    "linear": {"fit": fit.fit},
}


def stages_of(analysis: Analysis) -> dict[str, StageFunction]:
    stages = dict(_FITTING[analysis.model.kind])
    if analysis.cubes:
        stages["cubes"] = cubes.cubes
    if any(cube.store_weights for cube in analysis.cubes.values()):
        stages["weights"] = cubes.weights
    if analysis.model.kind == "forest" and analysis.importance.enabled:
        stages["importance"] = importance
    stages["diagnostics"] = diagnostics
    if analysis.bootstrap:
        stages["bootstrap"] = bootstrap
    if analysis.likelihood_ratio:
        stages["likelihood ratio"] = likelihood_ratio
    return stages | {"results": publish, "report": _report}


def _report(run: Run) -> None:
    # Only now, so that workers, which import the stages, do not load matplotlib.
    from ctm_pipeline.report import write_report

    write_report(str(run.directory))
