"""The cubes, block by block."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cluster.tasks import Arguments, Tasks
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.labels import cautions, labelled
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.store.blocks import Block
from ctmcore.distributions.distribution import Distribution
from ctmcore.figures.request import Request, cells_of


def cubes(inputs: Inputs, tasks: Tasks) -> Outputs:
    def arguments(cube: Cube, cells: range) -> tuple:
        predictor = model_of(inputs.analysis).shared_predictor(inputs, tasks)
        rows, shares = cube.population.block(cells, cube.population.base_weights)
        return cube.request, predictor.distribution(rows), shares

    blocks = {cube: _figure_blocks(tasks, cube) for cube in inputs.cubes.values()}
    wanted: dict[Block, Arguments] = {
        block: partial(arguments, cube, cells)
        for cube in blocks
        for block, cells in blocks[cube].items()
    }
    tasks.compute(_cube_block, wanted)
    made = Outputs()
    for cube in blocks:
        stored = [block.load() for block in blocks[cube]]
        arrays = cube.request.combine([figures for figures, _ in stored])
        groups = labelled(cube, arrays, stored[0][1], inputs.dataset)
        made |= Outputs(groups=groups, warnings=list(cautions(cube.name, groups[cube.path()])))
    return made


def _figure_blocks(tasks: Tasks, cube: Cube) -> dict[Block, range]:
    folder = tasks.folder("cube", cube.key)
    return {folder.block(f"block-{n:05}"): cells for n, cells in enumerate(cube.population.runs)}


def _cube_block(request: Request, distribution: Distribution, shares: csr_array) -> Any:
    arrays, behind = request.read(cells_of(distribution, shares)), (shares > 0).astype(np.int64)
    arrays["fits"] = behind.sum(axis=1)
    arrays["flagged"] = behind @ distribution.flags().to_numpy(np.int64)
    return arrays, distribution.effect_names
