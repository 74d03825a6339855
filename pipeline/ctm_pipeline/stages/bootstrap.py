"""Bootstrap replicates, one block each, and the bands that they give the cubes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ctm_pipeline.analysis.bootstrap import BootstrapSpec
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cluster.tasks import Tasks
from ctm_pipeline.cubes.bands import missing_bands, with_bands
from ctm_pipeline.cubes.cube import Cube, Figures
from ctm_pipeline.dataset.resampling import refit_design
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.store.stored_model import StoredModel
from ctmcore import inference
from ctmcore.distributions.family import Family
from ctmcore.inference import Design, Figure, Replicate
from ctmcore.inference.bands import band_figures
from ctmcore.inference.refits import DesignBootstrap, ParametricBootstrap, Part, Variance


def bootstrap(inputs: Inputs, tasks: Tasks) -> Outputs:
    spec = inputs.analysis.bootstrap
    assert spec is not None
    design = refit_design(inputs.analysis, inputs.dataset, inputs.estimator)
    cubes = [cube for cube in inputs.cubes.values() if cube.spec.is_modeled]
    blocks = _compute_replicates(inputs, tasks, cubes, spec, design)
    family = tasks.workers.call(_family, inputs.rows, inputs.model)
    figures = {
        key: figure
        for cube in cubes
        for key, figure in _figures(inputs, cube, family, design, spec.simultaneous)
    }
    bands = inference.make_bands(figures, partial(_read_replicates, blocks), spec.level, design)

    summary = next(iter(bands.values()))
    about = {
        "kind": spec.kind,
        "replicates": summary.replicates,
        "failed": summary.failed,
        "level": spec.level,
        "degrees_of_freedom": None if design is None else design.degrees_of_freedom,
        "simultaneous": spec.simultaneous,
    }
    groups, cautions = {}, list[str]()
    for path in dict.fromkeys(path for path, _ in bands):
        own = {name: band for (group, name), band in bands.items() if group == path}
        groups[path] = with_bands(inputs.earlier.groups[path], own).assign_attrs(bootstrap=about)
        cautions += missing_bands(path, groups[path])
    if summary.failed:
        cautions.append(summary.describe_failures())
    if design is None and inputs.analysis.data.psu:
        cautions.append(
            "The parametric bootstrap takes the rows to be independent, so its bands ignore the "
            'PSUs and may be too narrow. For population figures, use kind = "survey".'
        )
    return Outputs(groups=groups, warnings=cautions)


def _compute_replicates(
    inputs: Inputs, tasks: Tasks, cubes: list[Cube], spec: BootstrapSpec, design: Design | None
) -> list[Block]:
    """Replicate blocks are keyed without their count or the level, so both can change freely."""
    seed = inputs.seed if spec.random_state is None else spec.random_state
    settings = spec.model_dump(
        mode="json", include={"kind", "lonely_psu", "method", "fay", "scale"}
    )
    folder = tasks.folder("bootstrap", settings, seed, sorted(cube.key for cube in cubes))
    variance: Variance = ParametricBootstrap(spec.replicates or inference.DEFAULT_REPLICATES)
    if design is not None:
        variance = DesignBootstrap(design.count(spec.replicates), design)
    source = tasks.folder("source", settings).block("source")
    tasks.compute(_prepare, {source: (variance, inputs.rows, inputs.model)})

    arguments = (variance.part, inputs.rows, inputs.model, source, tasks.share(cubes), seed)
    blocks = {
        folder.block(f"replicate-{number:05}"): (*arguments, number)
        for number in range(variance.parts)
    }
    tasks.compute(_replicate, blocks)
    return list(blocks)


def _prepare(variance: Variance, data: StoredRows, model: StoredModel) -> Any:
    return variance.prepare(model.for_refits(), data.load())


def _family(data: StoredRows, model: StoredModel) -> Family:
    return inference.family_of(model.for_refits(), data.load())


def _replicate(
    part: Part,
    data: StoredRows,
    model: StoredModel,
    source: Block,
    cubes: list[Cube],
    seed: int,
    number: int,
) -> tuple | str:
    def evaluate(estimator: Any, weights: np.ndarray | None) -> Figures:
        return {k: v for cube in cubes for k, v in cube.evaluate(estimator, weights).items()}

    result = part(model.for_refits(), data.load(), load_once(source), evaluate, seed, number)
    if isinstance(result, str):
        return result
    return tuple(result.figures.items()), result.magnification


def _read_replicates(blocks: list[Block]) -> Iterator[Replicate | str]:
    for block in blocks:
        stored = block.load()
        yield stored if isinstance(stored, str) else Replicate(dict(stored[0]), stored[1])


def _figures(
    inputs: Inputs, cube: Cube, family: Family, design: Design | None, along: str | None
) -> Iterator[tuple[tuple[str, str], Figure]]:
    """The estimates of a cube and of its contrasts, with what their bands must respect."""
    groups, response = inputs.earlier.groups, inputs.dataset.response
    arrays = {str(name): array.values for name, array in groups[cube.path()].items()}
    values = cube.request.figures(arrays)
    figures = band_figures(cube.request, values, family, response, design, cube.members)
    dimension = next((axis.name for axis in cube.axes if axis.column == along), along)
    for (group, name), figure in figures.items():
        dims = groups[cube.path(group)][name].dims
        axis = dims.index(dimension) if dimension in dims else None
        yield (cube.path(group), name), replace(figure, axis=axis)
