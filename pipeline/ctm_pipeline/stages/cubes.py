"""The cubes. A model's cubes are predicted block by block, and the others come from the survey."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cluster.tasks import Arguments, Tasks
from ctm_pipeline.cubes.bands import missing_bands, with_bands
from ctm_pipeline.cubes.comparison import disagreement, with_direct, with_flags
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.labels import cautions, domain_sizes, labelled
from ctm_pipeline.cubes.maps import map_cautions
from ctm_pipeline.cubes.support import support
from ctm_pipeline.dataset.resampling import design_cautions, domain_design
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.stages.surveys import survey_of
from ctm_pipeline.store.blocks import Block
from ctmcore.base.errors import InputError
from ctmcore.distributions.distribution import Distribution
from ctmcore.figures.populations import Averages
from ctmcore.figures.request import Arrays, Key, Request, cells_of
from ctmcore.inference import Bands, BandStatus
from ctmcore.inference.cell_estimators import CellEstimator, Direct, Survey
from ctmcore.inference.model_check import disagreements

_NO_REFITS = (
    "The model's own cubes have no bands, because a jackknife is not valid for refits of this kind "
    "of model. The other cubes have their intervals."
)


def cubes(inputs: Inputs, tasks: Tasks) -> Outputs:
    analysis, dataset = inputs.analysis, inputs.dataset
    design, predicted = domain_design(analysis, dataset), _predict(inputs, tasks)
    made = Outputs()
    # A sample would miss the thin slivers between cells that a publication has to protect.
    if not dataset.summary.partitions:
        made = Outputs(groups=support(inputs.cubes.values(), analysis, dataset, design))
    for cube in inputs.cubes.values():
        survey = survey_of(inputs, tasks, cube, design)
        sizes = domain_sizes(cube, survey, analysis, dataset)
        if cube in predicted:
            arrays, terms = predicted[cube]
            made |= Outputs(groups=labelled(cube, arrays | sizes, terms, dataset))
        else:
            assert survey is not None
            made |= Outputs(warnings=list(design_cautions(analysis, survey.design)))
            made |= _estimated(inputs, cube, survey, sizes)
        made |= Outputs(warnings=list(cautions(cube.name, made.groups[cube.path()])))
        if survey is not None and cube.spec.estimator != Direct.name:
            made |= _checked(made, cube, survey, analysis.level)
        if cube.map is not None:
            groups = {f"maps/{cube.name}": cube.map}
            made |= Outputs(groups=groups, warnings=map_cautions(cube.name, cube.map))
    if predicted and analysis.bootstrap and not analysis.has_refits:
        made |= Outputs(warnings=[_NO_REFITS])
    return made


def _predict(inputs: Inputs, tasks: Tasks) -> dict[Cube, tuple[Arrays, tuple[str, ...]]]:
    """The arrays of each modeled cube, and the names of its shift terms."""

    def arguments(request: Request, population: Averages, cells: range, *whole: Block) -> tuple:
        predictor = model_of(inputs.analysis).shared_predictor(inputs, tasks)
        rows, shares = population.block(cells, population.base_weights)
        return request, predictor.distribution(rows), shares, *whole

    wholes: dict[Block, Arguments] = {}
    blocks: dict[Cube, dict[Block, Arguments]] = {}
    for cube in (cube for cube in inputs.cubes.values() if cube.spec.is_modeled):
        folder, population, whole = tasks.folder("cube", cube.key), cube.population, []
        if population.everyone is not None:
            whole = [folder.block("whole")]
            wholes[whole[0]] = partial(arguments, cube.request, population.everyone, range(1))
        blocks[cube] = {
            folder.block(f"block-{n:05}"): partial(arguments, cube.request, population, run, *whole)
            for n, run in enumerate(population.runs)
        }
    tasks.compute(_references, wholes)
    tasks.compute(_cube_block, {k: v for own in blocks.values() for k, v in own.items()})
    predicted = {}
    for cube, own in blocks.items():
        stored = [block.load() for block in own]
        predicted[cube] = cube.request.combine([arrays for arrays, _ in stored]), stored[0][1]
    return predicted


def _references(request: Request, distribution: Distribution, shares: csr_array) -> list[Any]:
    return request.references(cells_of(distribution, shares))


def _cube_block(
    request: Request, distribution: Distribution, shares: csr_array, whole: Block | None = None
) -> Any:
    request = request if whole is None else request.referring_to(whole.load())
    arrays, behind = request.read(cells_of(distribution, shares)), (shares > 0).astype(np.int64)
    arrays["fits"] = behind.sum(axis=1)
    arrays["flagged"] = behind @ distribution.flags().to_numpy(np.int64)
    return arrays, distribution.effect_names


def _estimated(inputs: Inputs, cube: Cube, survey: Survey, sizes: Arrays) -> Outputs:
    """A cube whose estimator gives its own intervals, with no refit."""
    spec, estimator = inputs.analysis.bootstrap, CellEstimator.named(cube.spec.estimator)
    if estimator.needs_model:
        survey = replace(survey, model=inputs.model.load())
    along, columns = spec.simultaneous if spec else None, list(cube.spec.over)
    axis = columns.index(along) if along in columns else along
    found = estimator.estimate(survey, cube.request, inputs.analysis.level, axis)
    by_path = _by_path(cube, found)
    values = {name: bands.value for name, bands in by_path[cube.path()].items()}
    groups = labelled(cube, values | sizes, (), inputs.dataset)
    kind = "replicate_weights" if spec and spec.kind == "replicate_weights" else "linearization"
    about = {"kind": kind, "level": inputs.analysis.level, "simultaneous": along}
    for path, bands in by_path.items():
        groups[path] = with_bands(groups[path], bands).assign_attrs(intervals=about)
    warnings = [text for path in by_path for text in missing_bands(path, groups[path])]
    if count := np.count_nonzero(
        (groups[cube.path()]["band_status"] == BandStatus.NO_ESTIMATE) & (sizes["rows"] > 0)
    ):
        warnings.append(
            f"Cube {cube.name}: in {count:,} cells the rows do not give every figure. It may lie "
            "beyond the follow-up, or be a ratio to an amount that is not positive."
        )
    return Outputs(groups=groups, warnings=warnings)


def _checked(made: Outputs, cube: Cube, survey: Survey, level: float) -> Outputs:
    """A cube that rests on a model, with the direct figures beside its own."""
    try:
        Direct().check(survey.response)
    except InputError:
        return Outputs()  # Only a model can use such responses, so there is nothing to compare.
    by_path = _by_path(cube, Direct().estimate(survey, cube.request, level))
    groups = {path: with_direct(made.groups[path], bands) for path, bands in by_path.items()}
    own = groups[cube.path()]
    values = {name: own[name].values for name in by_path[cube.path()]}
    flags = disagreements(values, survey, cube.request, ~own["thin"].values)
    groups[cube.path()] = with_flags(own, flags)
    return Outputs(groups=groups, warnings=list(disagreement(cube.name, groups[cube.path()])))


def _by_path(cube: Cube, found: dict[Key, Bands]) -> dict[str, dict[str, Bands]]:
    by_path: dict[str, dict[str, Bands]] = {}
    for (contrast, name), bands in found.items():
        by_path.setdefault(cube.path(contrast), {})[name] = bands
    return by_path
