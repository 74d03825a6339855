"""Where a table's bytes are: on this machine or at a URL, plain or compressed."""

import bz2
import gzip
import hashlib
import lzma
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import fsspec
import pyarrow as pa

from ctm_pipeline.base.downloads import read_url
from ctm_pipeline.base.section import is_url
from ctm_pipeline.tables.folders import LOGS, is_shown, members
from ctm_pipeline.tables.reading import Format
from ctmcore.base.errors import InputError

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
    **dict.fromkeys((".sav", ".zsav"), "spss"),
    ".dta": "stata",
    ".sas7bdat": "sas",
    ".xpt": "xpt",
}
_DECOMPRESSORS: dict[str, Callable[[str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}


@dataclass(frozen=True)
class File:
    """A table's bytes, made plain and local. Messages call it `name`."""

    name: str
    original: Path
    path: Path
    format: Format
    scratch: Path

    def checksum(self) -> str:
        return _digest(self.original)


def file_name(location: str) -> str:
    if not is_url(location):
        return Path(location).name
    link = location.split("::")[0]
    path = urlsplit(link).path if link.startswith("http") else link.split("://")[-1]
    return PurePosixPath(path).name or "data"


def checksum(location: str | os.PathLike[str]) -> str:
    """SHA-256 of a file's bytes, or of the names and contents of a directory's files."""
    with TemporaryDirectory(prefix="ctm-") as scratch:
        return _digest(local_copy(os.fspath(location), Path(scratch)))


@contextmanager
def fetch(location: str, format: Format | None) -> Iterator[File]:
    """Download and decompress as needed, into a folder that lasts as long as the context."""
    name = file_name(location)
    with TemporaryDirectory(prefix="ctm-") as folder:
        scratch = Path(folder)
        original = local_copy(location, scratch)
        before = _stamps(original)
        path = original if original.is_dir() else _decompress(original, scratch)
        yield File(name, original, path, format or _format_of(path, name), scratch)
        if _stamps(original) != before:
            raise InputError(f"{name} changed while it was being read. Try again once it is saved.")


def local_copy(location: str, scratch: Path) -> Path:
    if not is_url(location):
        if not Path(location).exists():
            raise InputError(f"There is no file at {location}.")
        if not os.access(location, os.R_OK):
            raise InputError(f"You have no permission to read {location}.")
        return Path(location)
    target = scratch / "download" / file_name(location)
    try:
        read_url(location, partial(_download, target, location.startswith("http")))
    except FileNotFoundError:
        raise InputError(f"There is no file at {location}.") from None
    return target


def _download(target: Path, is_web: bool, filesystem: fsspec.AbstractFileSystem, path: str) -> None:
    # To fsspec, any web page with links is a directory. Its isdir() says False to any failure.
    if is_web or filesystem.info(path)["type"] != "directory":
        copies = {path: target}
    else:
        table = re.sub(r"(/[^/]*=[^/]*)+/?$", "", path)
        if table != path and any(filesystem.exists(f"{table}/{log}") for log in LOGS):
            raise InputError(
                "it is one partition of a table whose log says which files count. Name the "
                "table's own folder, and choose the rows with `subpopulation`."
            )
        inside = (PurePosixPath(each).relative_to(path) for each in filesystem.find(path))
        needed = (each for each in inside if is_shown(each) or LOGS & set(each.parts))
        copies = {f"{path.rstrip('/')}/{each}": target / each for each in needed}
        target.mkdir(parents=True, exist_ok=True)
    for remote, local in copies.items():
        local.parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(remote, str(local))


def _stamps(path: Path) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, members(path))]


def _digest(path: Path) -> str:
    if path.is_dir():
        lines = (
            f"{_digest(each)}  {each.relative_to(path).as_posix()}\n" for each in members(path)
        )
        return hashlib.sha256("".join(lines).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _decompress(path: Path, scratch: Path) -> Path:
    suffix = path.suffix.lower()
    if suffix != ".zip" and suffix not in _DECOMPRESSORS:
        return path
    (scratch / "plain").mkdir()
    try:
        with _compressed_table(path, suffix) as (name, packed):
            plain = scratch / "plain" / name
            with plain.open("wb") as target:
                shutil.copyfileobj(packed, target, 1 << 20)
    except (
        OSError,
        EOFError,
        RuntimeError,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"Cannot decompress {path.name}: {error}") from None
    return plain


@contextmanager
def _compressed_table(path: Path, suffix: str) -> Iterator[tuple[str, Any]]:
    if suffix != ".zip":
        with _DECOMPRESSORS[suffix](str(path)) as packed:
            yield path.stem, packed
        return
    with zipfile.ZipFile(path) as archive:
        files = (name for name in archive.namelist() if not name.endswith("/"))
        names = [name for name in files if is_shown(PurePosixPath(name))]
        if len(names) != 1:
            raise InputError(f"{path.name} holds {len(names)} files. Unzip it, and name the table.")
        with archive.open(names[0]) as packed:
            yield PurePosixPath(names[0]).name, packed


def _format_of(path: Path, name: str) -> Format:
    suffix = path.suffix.lower()
    if path.is_dir():
        return "parquet"
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{name}: {suffix} workbooks cannot be read. Save it as .xlsx or .csv.")
    raise InputError(
        f"{name}: its name does not tell its format. Rename it, or set `format` in [data] to "
        f"one of {', '.join(map(repr, dict.fromkeys(_FORMATS.values())))}."
    )
