"""The cubes, block by block, and the row-level weights of those that store them."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.figures import Request
from ctm_pipeline.cubes.labels import cautions, labelled
from ctm_pipeline.stages.context import Arguments, Run
from ctm_pipeline.store.blocks import Block
from ctmcore.distributions.distribution import Distribution

# A row of weights may have an entry for every training row.
_WEIGHT_BLOCK_QUERIES = 500


def cubes(run: Run) -> None:
    def arguments(cube: Cube, cells: range) -> tuple:
        distribution = run.predictor.distribution(cube.rows(cube.queries_of(cells)))
        return cube.request, distribution, cube.shares(cells)

    blocks = {cube: _figure_blocks(run, cube) for cube in run.cubes.values()}
    tasks: dict[Block, Arguments] = {
        block: partial(arguments, cube, cells)
        for cube in blocks
        for block, cells in blocks[cube].items()
    }
    run.compute(_cube_block, tasks)
    for cube in blocks:
        stored = [block.load() for block in blocks[cube]]
        arrays = cube.combine([figures for figures, _ in stored])
        run.groups |= labelled(cube, arrays, stored[0][1], run.dataset)
        for text in cautions(cube.name, run.groups[cube.path]):
            run.warn(text)


def weights(run: Run) -> None:
    def arguments(cube: Cube, queries: np.ndarray) -> tuple:
        return (run.forest.row_weights(cube.rows(queries)),)

    tasks: dict[Block, Arguments] = {
        block: partial(arguments, cube, queries)
        for cube in run.cubes.values()
        if cube.spec.store_weights
        for block, queries in weight_blocks(run, cube).items()
    }
    run.compute(_weight_block, tasks)


def weight_blocks(run: Run, cube: Cube) -> dict[Block, np.ndarray]:
    """Each holds the data and the indices of some queries' weights, and how many each has."""
    folder, size = run.folder("weights", cube.key), _WEIGHT_BLOCK_QUERIES
    parts = np.split(np.arange(cube.queries), np.arange(size, cube.queries, size))
    return {folder.block(f"block-{n:05}"): queries for n, queries in enumerate(parts)}


def _figure_blocks(run: Run, cube: Cube) -> dict[Block, range]:
    folder = run.folder("cube", cube.key)
    return {folder.block(f"block-{n:05}"): cells for n, cells in enumerate(cube.blocks)}


def _cube_block(request: Request, distribution: Distribution, shares: csr_array) -> Any:
    return request.figures(distribution, shares), distribution.effect_names


def _weight_block(weights: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    weights = weights.sorted_indices()
    return weights.data, weights.indices.astype(np.int64), np.diff(weights.indptr)
