"""The results of a complete run, as labelled xarray objects."""

import json
import os
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from ctm_pipeline.analysis import Analysis, parse_analysis
from ctm_pipeline.base.frames import as_table
from ctm_pipeline.base.notices import notify
from ctm_pipeline.base.section import nearest_or_choices
from ctm_pipeline.base.variables import ALIASES, array_names
from ctm_pipeline.store.directory import RESULTS, RunDirectory
from ctm_pipeline.store.groups import read_group
from ctm_pipeline.store.stored_model import StoredModel
from ctmcore.base.errors import InputError


class Results:
    """Every group of results.zarr, in memory and verified. The model and weights load on demand.

    `stale` is a warning if a later attempt in the same directory has not completed, and else None.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self.location = str(directory)
        self.stale = directory.staleness()
        standing = directory.standing()
        self.record = standing.complete_record()
        self._files = standing.files_of(RESULTS)
        self._model = StoredModel.of_run(standing)
        if self.stale:
            notify(self.stale)
        root = json.loads(self._files[f"{RESULTS}/zarr.json"].read())
        self.groups: dict[str, xr.Dataset] = {
            path: read_group(self._files, f"{RESULTS}/{path}")[variables]
            for path, variables in root["attributes"]["groups"].items()
        }

    def __repr__(self) -> str:
        return f"Results({self.location!r}, cubes: {', '.join(self.cubes) or 'none'})"

    @cached_property
    def analysis(self) -> Analysis:
        return parse_analysis(self.record.analysis)

    @property
    def warnings(self) -> list[str]:
        """Those of the run, and the notes on how its data were read, as the report lists them."""
        every = [self.stale, *self.record.warnings, *self.record.data["notes"]]
        return list(dict.fromkeys(filter(None, every)))

    @property
    def sources(self) -> dict[str, str]:
        """The SHA-256 of each file that the figures were computed from, by its location."""
        data = self.record.data
        censuses = (cube.attrs.get("population") for cube in self._below("cubes").values())
        populations = {each["path"]: each["checksum"] for each in censuses if each}
        return {data["location"]: data["checksum"], **data["model_files"], **populations}

    @property
    def cubes(self) -> dict[str, xr.Dataset]:
        return self._for_readers("cubes")

    @property
    def contrasts(self) -> dict[str, dict[str, xr.Dataset]]:
        """By the name of the cube, then of the contrast."""
        found = {name: self._for_readers(f"contrasts/{name}") for name in self._below("cubes")}
        return {name: own for name, own in found.items() if own}

    @property
    def maps(self) -> dict[str, xr.Dataset]:
        """The outlines of each cube that has a map."""
        return self._below("maps")

    @property
    def importance(self) -> xr.Dataset | None:
        return self.groups.get("importance")

    @property
    def diagnostics(self) -> xr.Dataset:
        return self.groups["diagnostics"]

    @property
    def diagnostics_by(self) -> dict[str, xr.Dataset]:
        """Coverage within the groups of each covariate."""
        return {group.attrs["column"]: group for group in self._below("diagnostics_by").values()}

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The model's own tables, such as `coefficients` or `leaves`, and `worms`."""
        return {name: as_table(group) for name, group in self._below("tables").items()}

    @cached_property
    def model(self) -> Any:
        """The fitted estimator."""
        return self._model.read()

    @property
    def has_large_model(self) -> bool:
        """Whether the model was too large for one file, and is stored as shards."""
        return bool(self._model.shards)

    def weights(self, cube: str) -> xr.DataArray:
        """A cube's weights of rows, sparse: the rows it predicted × the analyzed rows."""
        # Importing `sparse` takes a second that other readers need not spend.
        from ctm_pipeline.models.sparse_weights import labeled

        if cube not in self.cubes:
            raise InputError(
                f"The run has no cube {cube!r}. {nearest_or_choices(cube, self.cubes)}"
            )
        if f"{RESULTS}/weights/{cube}/zarr.json" not in self._files:
            raise InputError(
                f"The cube {cube!r} has no stored weights. Give it `store_weights = true` and "
                "run the analysis again, which reuses the model."
            )
        group = read_group(self._files, f"{RESULTS}/weights/{cube}")
        arrays = tuple(group[name].values for name in ("data", "indices", "indptr"))
        queries, rows = shape = tuple(group.attrs["shape"])
        weights = labeled(csr_array(arrays, shape), query=np.arange(queries), row=np.arange(rows))
        names = array_names(group.attrs["axes"], reserved=["query", "row", "share", "file_row"])
        labels = {name: group[f"axis_{number}"].variable for number, name in enumerate(names)}
        labels |= {name: group[name].variable for name in ("share", "file_row")}
        return weights.assign_coords(labels)

    def _for_readers(self, parent: str) -> dict[str, xr.Dataset]:
        """Cubes with their aliases. Those of release 0.1.0 do not name their estimator."""
        return {
            name: cube.assign(
                {b: cube[a] for a, b in ALIASES.items() if a in cube and b not in cube}
            ).assign_attrs(estimator=cube.attrs.get("estimator", "model"))
            for name, cube in self._below(parent).items()
        }

    def _below(self, parent: str) -> dict[str, xr.Dataset]:
        return {
            path.removeprefix(f"{parent}/"): group
            for path, group in self.groups.items()
            if path.startswith(f"{parent}/")
        }


def open_results(run: str | os.PathLike[str]) -> Results:
    """Open a complete run, at a path or an fsspec URL."""
    return Results(RunDirectory.existing(run))
