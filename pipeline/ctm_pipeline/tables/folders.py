"""Which of the files in a folder make up its table.

Delta Lake, Hudi and Iceberg leave replaced files on disk, and list the current ones in a log.
Reading every file would count old rows again.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from ctmcore.base.errors import InputError

DELTA_LOG = "_delta_log"
HUDI_LOG = ".hoodie"
LOGS = {DELTA_LOG, HUDI_LOG}

# The features of Delta Lake that leave the meaning of a data file as it is. Deletion vectors and
# column mapping do so until a table makes use of them, which is checked apart.
_READABLE_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}
_ACTIONS = ("add", "metaData", "protocol")
_CHECKPOINT = r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet"
_ADVICE = "Export the table to plain Parquet files with the program that manages it."


def members(path: Path) -> list[Path]:
    """The files of a folder's table in a fixed order, or the one file."""
    if not path.is_dir():
        return [path]
    folder = path.resolve()
    _refuse_other_logs(folder)
    root = next((each for each in (folder, *folder.parents) if (each / DELTA_LOG).is_dir()), None)
    if root is None:
        inside = (each for each in path.rglob("*") if is_shown(each.relative_to(path)))
        return sorted(each for each in inside if each.is_file())
    current = (root / name for name in _delta_files(root))
    files = sorted(path / f.relative_to(folder) for f in current if f.is_relative_to(folder))
    for file in files:
        if not file.is_file():
            raise InputError(f"The log of the Delta table {root.name} lists {file}, which is gone.")
    return files


def is_shown(relative: os.PathLike[str]) -> bool:
    """Spark, Dask and macOS leave markers such as _SUCCESS and .DS_Store beside the data."""
    parts = PurePosixPath(relative).parts
    return not any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in parts)


def _refuse_other_logs(folder: Path) -> None:
    # A partition's folder, such as year=2020, belongs to the table above it.
    table = next(each for each in (folder, *folder.parents) if "=" not in each.name)
    if (table / HUDI_LOG).is_dir() or any(folder.rglob(HUDI_LOG)):
        raise InputError(f"{folder.name} holds a Hudi table, which cannot be read. {_ADVICE}")
    if any((table.parent if table.name == "data" else table).glob("metadata/*.metadata.json")):
        raise InputError(f"{folder.name} holds an Iceberg table, which cannot be read. {_ADVICE}")
    for log in folder.glob(f"*/**/{DELTA_LOG}"):
        raise InputError(f"{folder.name} has a Delta table inside it. Name {log.parent} itself.")


def _delta_files(root: Path) -> list[PurePosixPath]:
    """The files that the log has added and not removed."""
    files: dict[PurePosixPath, Any] = {}
    latest: dict[str, Any] = {}
    try:
        for actions in _log(root / DELTA_LOG):
            # One commit may remove a file and add it again, with a deletion vector.
            for removed in filter(None, (action.get("remove") for action in actions)):
                files.pop(PurePosixPath(unquote(removed["path"])), None)
            for action in actions:
                latest |= {kind: content for kind, content in action.items() if content}
                if added := action.get("add"):
                    files[PurePosixPath(unquote(added["path"]))] = added
        obstacle = _obstacle(files, latest)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        obstacle = f"its log is damaged or of an unknown kind ({error})"
    if obstacle:
        raise InputError(f"The Delta table {root.name} cannot be read: {obstacle}. {_ADVICE}")
    return list(files)


def _obstacle(files: dict[PurePosixPath, Any], latest: dict[str, Any]) -> str | None:
    features = set(latest["protocol"].get("readerFeatures") or ()) - _READABLE_FEATURES
    settings = dict(latest["metaData"].get("configuration") or {})
    if features:
        return f"it needs the feature {min(features)}"
    if settings.get("delta.columnMapping.mode", "none") != "none":
        return "it uses column mapping"
    if any((added.get("deletionVector") or {}).get("cardinality") for added in files.values()):
        return "it marks rows as deleted with deletion vectors"
    if any(n.is_absolute() or ".." in n.parts or n.parts[0].endswith(":") for n in files):
        return "some of its files lie outside its folder"
    return None


def _log(folder: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last checkpoint, which sums up all before it, and of each later commit."""
    commits: dict[int, Path] = {}
    checkpoints: dict[tuple[int, int], list[Path]] = {}  # by version and number of parts
    for path in folder.iterdir():
        if re.fullmatch(r"\d{20}\.json", path.name):
            commits[int(path.stem)] = path
        elif part := re.fullmatch(_CHECKPOINT, path.name):
            checkpoints.setdefault((int(part[1]), int(part[2] or 1)), []).append(path)
    whole = (key for key, parts in checkpoints.items() if len(parts) == key[1])
    last = max(whole, default=(-1, 0))
    for path in checkpoints.get(last, ()):
        yield pyarrow.parquet.ParquetFile(path).read(_ACTIONS, use_threads=False).to_pylist()
    for version in range(last[0] + 1, max(commits, default=-1) + 1):
        if version not in commits:
            raise ValueError(f"version {version} is missing")
        yield [json.loads(line) for line in commits[version].read_bytes().splitlines() if line]
