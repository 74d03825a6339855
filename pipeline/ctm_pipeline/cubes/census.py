"""A cube's `population`: its table, tallied by the cube's axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.cubes import BreaksSpec, CubeSpec
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.population import open_population
from ctm_pipeline.store.blocks import content_key
from ctmcore.base.errors import InputError
from ctmcore.base.executor import blocks
from ctmcore.data.columns import members_of
from ctmcore.data.features import Features
from ctmcore.figures.census import Census, places_among
from ctmcore.figures.covariates import Covariates
from ctmcore.tabulation.axes import keys_of

_ROWS_IN_BLOCK = 100_000


@dataclass(frozen=True, eq=False)
class CensusSource:
    """The `attributes` that record where a census came from, and the `notes` on reading it."""

    attributes: dict[str, Any]
    notes: tuple[str, ...]


class Censuses:
    """Reads each population once for all the cubes that need the same of it."""

    def __init__(self, analysis: Analysis) -> None:
        self._data = analysis.data
        self._tallies: dict[str, Census] = {}
        self.sources: dict[Census, CensusSource] = {}

    def tally(
        self,
        spec: CubeSpec,
        dataset: Dataset,
        held: Sequence[str],
        keys: Callable[[pd.DataFrame], pd.DataFrame],
    ) -> Census:
        X, population = dataset.X, spec.population
        assert population is not None
        axes = [(c, a.breaks if isinstance(a, BreaksSpec) else ()) for c, a in spec.over.items()]
        if (key := content_key(population.model_dump(mode="json"), axes, held)) in self._tallies:
            return self._tallies[key]
        covariates = Covariates.of(Features.learn(X).columns, X, dataset.row_weights, held)
        names = list(dict.fromkeys([*X, *spec.over]))
        if not (names or population.count):
            raise InputError("with no covariate and no axis, a population needs a `count`")
        with open_population(population, self._data, dataset.columns, names) as table:
            census = Census.tally(lambda: table.blocks(list(X), keys), covariates)
            attributes = {
                "path": population.path,
                "checksum": table.table.file.checksum(),
                "rows_read": table.rows_read,
                "units": float(census.groups.sizes.sum()),
                "distinct_rows": len(census.values),
                "rows_sampled": census.is_sampled,
                "gaps": [vars(gap) | {"share": float(gap.share)} for gap in census.gaps],
            }
            self.sources[census] = CensusSource({"population": attributes}, tuple(table.notes()))
        return self._tallies.setdefault(key, census)


def census_blocks(
    analysis: Analysis, dataset: Dataset, cube: Cube
) -> Iterator[tuple[pd.DataFrame, sparse.csr_array]]:
    """Every unit of a cube's census: blocks of covariates, with each group's units in each row.

    If the tally kept only a sample of the rows, the table is read again.
    """
    spec, target = cube.spec, cube.shell.projection
    assert spec.population is not None
    assert target is not None
    census, groups, own = target.census, target.groups, dataset.for_cube(cube.name)
    if not census.is_sampled:
        yield from map(census.block, blocks(len(census.values), _ROWS_IN_BLOCK))
        return
    keys = partial(keys_of, columns=list(spec.over), axes=cube.shell.axes)
    names, sizes = list(dict.fromkeys([*own.X, *spec.over])), np.zeros(len(groups.sizes))
    with open_population(spec.population, analysis.data, own.columns, names) as table:
        for block in table.blocks(list(own.X), keys):
            members = members_of(places_among(groups.keys, block.keys), len(sizes))
            sizes += members @ block.counts
            yield block.X, sparse.csr_array(members * block.counts)
        if not np.allclose(sizes, groups.sizes, rtol=1e-9):
            raise InputError(
                f"{table.table.file.name} changed after it was checked. Run the analysis again."
            )
