"""Putting the results together beside the earlier ones, and then in their place."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.labels import with_levels
from ctm_pipeline.models.stored_model import StoredModel
from ctm_pipeline.stages.context import Run
from ctm_pipeline.stages.cubes import weight_blocks
from ctm_pipeline.store.blocks import Block, write_value
from ctm_pipeline.store.directory import MODEL, RESULTS
from ctm_pipeline.store.groups import ZarrWriter
from ctm_pipeline.store.place import Place
from ctm_pipeline.store.record import FORMAT_VERSION, now

LARGEST_MODEL_FILE = 128 * 2**20
"""A larger forest is published as its shards, so that no process has to hold it."""


def publish(run: Run) -> None:
    run.release_predictor()
    run.workers.forget()
    directory = run.directory
    run.lock.confirm()
    directory.staging.remove()
    checksums = _stage_model(run) | _stage_results(run)
    for block in run.blocks:
        checksums[block.place.url.removeprefix(f"{directory}/")] = str(block.checksum())

    run.advance(total=1, done=1)
    record = run.record.model_copy(deep=True, update={"finished": now()})
    for stage in record.stages:
        stage.state = "done"
    run.lock.confirm()
    directory.publish(record, checksums)
    run.record.complete = True
    directory.tidy(record.model.key)


def _stage_model(run: Run) -> dict[str, str]:
    directory, model = run.directory, run.model
    standing = directory.record()
    is_same = standing and standing.complete and standing.model.key == run.record.model.key
    if is_same and not directory.problems(MODEL):
        return {name: str(file.listed) for name, file in directory.published(MODEL).items()}

    if not model.shards:
        files = {MODEL: model.block}
    elif sum(run.folder("trees").place.sizes().values()) <= LARGEST_MODEL_FILE:
        return {MODEL: run.workers.call(_write_whole, model, directory.staging / MODEL)}
    else:
        files = {f"{MODEL}/{block.place.name}": block for block in (model.block, *model.shards)}
    for name, block in files.items():
        block.place.copy_to(directory.staging / name)
    return {name: str(block.checksum()) for name, block in files.items()}


def _write_whole(model: StoredModel, place: Place) -> str:
    return write_value(place, model.read())


def _stage_results(run: Run) -> dict[str, str]:
    provenance = _provenance(run)
    groups = {}
    for path, group in run.groups.items():
        if path.startswith("cubes/") and run.dataset.response.levels:
            group = with_levels(group, run.dataset.response.levels)
        if path.startswith(("cubes/", "contrasts/")):
            spec = run.analysis.cubes[path.split("/")[1]].model_dump(mode="json")
            group = group.assign_attrs(provenance, cube=spec)
        groups[path] = group
    # Zarr lists a group's members in no fixed order.
    contents = {path: list(group.data_vars) for path, group in groups.items()}
    root = {"format": "ctmflow-results", "version": FORMAT_VERSION, "groups": contents}
    writer = ZarrWriter(run.directory.staging / RESULTS, root | provenance)
    for path, group in groups.items():
        writer.write(path, group)
    for cube in run.cubes.values():
        if cube.spec.store_weights:
            _write_weights(writer, cube, list(weight_blocks(run, cube)), run.dataset.rows)
    return {f"{RESULTS}/{name}": checksum for name, checksum in writer.checksums.items()}


def _provenance(run: Run) -> dict[str, Any]:
    """No time and nothing of the cluster, so that the same analysis gives the same bytes."""
    record, response = run.record, run.analysis.data.response
    attributes: dict[str, Any] = {
        "response": response.name,
        "response_label": run.dataset.columns[response.name].label,
        "response_kind": response.kind,
        "data": run.analysis.data.path,
        "data_checksum": run.dataset.checksum,
        "weights": run.analysis.data.weights,
        "model": {"kind": record.model.kind, **record.model.settings},
        "seed": record.seed,
        "ctmflow_version": record.versions["ctmflow"],
        "code": record.code,
    }
    if levels := run.dataset.response.levels:
        attributes["levels"] = list(levels)
    return attributes


def _write_weights(writer: ZarrWriter, cube: Cube, blocks: list[Block], rows: np.ndarray) -> None:
    counts = [np.zeros(1, dtype=np.int64)]

    def pieces() -> Iterator[dict[str, np.ndarray]]:
        for block in blocks:
            data, indices, count = block.load()
            counts.append(count)
            yield {"data": data, "indices": indices}

    writer.extend(f"weights/{cube.name}", "entry", pieces())
    shares = cube.shares(range(cube.size))
    totals = np.repeat(shares.sum(axis=1), np.diff(shares.indptr))
    labels = {
        f"axis_{number}": ("query", axis.values[positions], {"column": axis.column})
        for number, (axis, positions) in enumerate(cube.positions(np.arange(cube.queries)))
    }
    group = xr.Dataset(
        {"indptr": ("boundary", np.concatenate(counts).cumsum())},
        coords={**labels, "share": ("query", shares.data / totals), "file_row": ("row", rows)},
        attrs={"shape": [cube.queries, len(rows)], "axes": [axis.name for axis in cube.axes]},
    )
    writer.write(f"weights/{cube.name}", group)
