"""Putting the results together beside the earlier ones, and then in their place."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ctm_pipeline.analysis.file import of_one_column
from ctm_pipeline.base.environment import environment_files
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.shared_fragments import (
    SHARED_FRAGMENTS,
)
from ctm_pipeline.stages.support import overlap
from ctm_pipeline.store.blocks import Block, write_value
from ctm_pipeline.store.directory import (
    COPIES,
    ENVIRONMENT,
    RESULTS,
    RunDirectory,
    groups_prefix,
    model_place,
)
from ctm_pipeline.store.groups import ZarrWriter
from ctm_pipeline.store.lock import Lock
from ctm_pipeline.store.path import StorePath
from ctm_pipeline.store.record import FORMAT_VERSION, ModelRecord, Record, now
from ctm_pipeline.store.stored_model import StoredModel
from ctm_pipeline.store.swap import settle, swap_in
from ctmcore.tabulation.labeling import with_levels

LARGEST_MODEL_FILE = 128 * 2**20
"""A larger model is stored as its shards, so that no process has to hold it."""


def write_results(
    inputs: Mapping[str, Inputs],
    executor: RunExecutor,
    directory: RunDirectory,
    lock: Lock,
    record: Record,
) -> None:
    """Write the results of each response, and mark the attempt's `record` as complete."""
    executor.release()
    executor.workers.forget()
    lock.confirm()
    settle(directory)
    checksums: dict[str, str] = {}
    for name, each in inputs.items():
        if each.earlier.model is not None:
            key = record.responses[name].model.key
            checksums |= _keep_model(name, key, directory) or _stage_model(
                each.model, model_place(name), executor, directory
            )
    checksums |= _stage_results(inputs, executor, directory, record)
    checksums |= _stage_means_to_repeat(directory, record)
    for block in executor.stored:
        checksums[block.path.url.removeprefix(f"{directory}/")] = str(block.checksum())

    executor.advance(total=1, done=1)
    finished = record.model_copy(deep=True, update={"finished": now()})
    for stage in finished.stages:
        stage.state = "done"
    lock.confirm()
    swap_in(directory, finished, checksums)
    record.complete = True
    directory.tidy(record.fit_keys)


def _keep_model(response: str, key: str, directory: RunDirectory) -> dict[str, str]:
    """Stage the standing model of a response, if it is this very one and intact."""
    standing, place = directory.record(), model_place(response)
    own = standing.responses.get(response) if standing and standing.complete else None
    files = (
        directory.files_of(place) if own and own.model.key == key and directory.checksums() else {}
    )
    if not files or not all(file.is_sound() for file in files.values()):
        return {}
    (directory.root / place).duplicate(directory.staging / place)
    return {name: str(file.listed) for name, file in files.items()}


def _stage_model(
    model: StoredModel, place: str, executor: RunExecutor, directory: RunDirectory
) -> dict[str, str]:
    files = model.files(place)
    if len(files) > 1 and model.size_of_shards() <= LARGEST_MODEL_FILE:
        return {place: executor.workers.call(_write_whole, model, directory.staging / place)}
    for name, block in files.items():
        # A large model shares its bytes with the blocks that it came from, where a disk allows.
        (block.path.duplicate if model.shards else block.path.copy_to)(directory.staging / name)
    return {name: str(block.checksum()) for name, block in files.items()}


def _stage_means_to_repeat(directory: RunDirectory, record: Record) -> dict[str, str]:
    """The environment, and the copies that were made of the input when the attempt began."""
    checksums = {}
    for name, content in environment_files().items():
        (directory.staging / ENVIRONMENT / name).write(content)
        checksums[f"{ENVIRONMENT}/{name}"] = hashlib.sha256(content).hexdigest()
    if record.copies:
        (directory.work / COPIES).duplicate(copies := directory.staging / COPIES)
        checksums |= {
            f"{COPIES}/{name}": str((copies / name).checksum()) for name in copies.sizes()
        }
    return checksums


def _write_whole(model: StoredModel, place: StorePath) -> str:
    return write_value(place, model.read())


def _stage_results(
    inputs: Mapping[str, Inputs], executor: RunExecutor, directory: RunDirectory, record: Record
) -> dict[str, str]:
    provenance = {
        n: _provenance(each, record.responses[n].model, record) for n, each in inputs.items()
    }
    groups = {
        groups_prefix(name) + path: group
        for name, each in inputs.items()
        for path, group in _groups(each, provenance[name]).items()
    }
    for names in of_one_column({name: each.analysis for name, each in inputs.items()}):
        work = {name: directory.fit_folder(record.responses[name].model.key) for name in names}
        found = overlap([(inputs[name], executor.at(work[name])) for name in names]).groups()
        groups |= zip((groups_prefix(n) + SHARED_FRAGMENTS for n in names), found, strict=False)
    # Zarr lists a group's members in no fixed order.
    contents = {path: list(group.data_vars) for path, group in groups.items()}
    root = {"format": "ctmflow-results", "version": FORMAT_VERSION, "groups": contents}
    writer = ZarrWriter(directory.staging / RESULTS, root | provenance.pop("", {}))
    for name, attributes in provenance.items():
        writer.write(groups_prefix(name).rstrip("/"), xr.Dataset(attrs=attributes))
    for path, group in groups.items():
        writer.write(path, group)
    for response, each in inputs.items():
        for name, blocks in each.earlier.weights.items():
            path = f"{groups_prefix(response)}weights/{name}"
            _write_weights(writer, path, each.cubes[name], blocks, each.dataset.rows)
    return {f"{RESULTS}/{name}": checksum for name, checksum in writer.checksums.items()}


def _groups(inputs: Inputs, provenance: dict[str, Any]) -> dict[str, xr.Dataset]:
    groups = {}
    for path, group in inputs.earlier.groups.items():
        if path.startswith("cubes/") and inputs.dataset.response.levels:
            group = with_levels(group, inputs.dataset.response.levels)
        if path.startswith(("cubes/", "contrasts/")):
            spec = inputs.analysis.cubes[path.split("/")[1]].model_dump(mode="json")
            group = group.assign_attrs(provenance, cube=spec)
        groups[path] = group
    return groups


def _provenance(inputs: Inputs, model: ModelRecord, record: Record) -> dict[str, Any]:
    """No time and nothing of the cluster, so that the same analysis gives the same bytes."""
    response = inputs.analysis.data.response
    attributes: dict[str, Any] = {
        "response": response.name,
        "response_label": inputs.dataset.columns[response.name].label,
        "response_kind": response.kind,
        "data": inputs.analysis.data.path,
        "data_checksum": inputs.dataset.checksum,
        "weights": inputs.analysis.data.weights,
        "model": {"kind": model.kind, **model.settings},
        "seed": inputs.seed,
        "ctmflow_version": record.versions["ctmflow"],
        "code": record.code,
    }
    if levels := inputs.dataset.response.levels:
        attributes["levels"] = list(levels)
    return attributes


def _write_weights(
    writer: ZarrWriter, path: str, cube: Cube, blocks: Sequence[Block], rows: np.ndarray
) -> None:
    counts = [np.zeros(1, dtype=np.int64)]

    def pieces() -> Iterator[dict[str, np.ndarray]]:
        for block in blocks:
            data, indices, count = block.load()
            counts.append(count)
            yield {"data": data, "indices": indices}

    writer.extend(path, "entry", pieces())
    shell, queries = cube.shell, cube.shell.queries
    assert queries is not None
    shares = queries.block(range(shell.size), queries.base_weights)[1]
    cells = queries.cells_of(np.arange(cube.queries))
    places = np.unravel_index(cells, shell.request.shape) if shell.axes else ()
    totals = np.repeat(shares.sum(axis=1), np.diff(shares.indptr))
    labels = {
        f"axis_{number}": ("query", axis.values[positions], {"column": axis.column})
        for number, (axis, positions) in enumerate(zip(shell.axes, places, strict=True))
    }
    group = xr.Dataset(
        {"indptr": ("boundary", np.concatenate(counts).cumsum())},
        coords={**labels, "share": ("query", shares.data / totals), "file_row": ("row", rows)},
        attrs={"shape": [cube.queries, len(rows)], "axes": [axis.name for axis in shell.axes]},
    )
    writer.write(path, group)
