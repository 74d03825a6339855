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
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec
import pyarrow as pa

from ctm_pipeline.base.downloads import Stamp, open_bytes, read_url
from ctm_pipeline.base.section import is_url
from ctm_pipeline.tables.folders import Folder, is_data, is_delta_table, list_folder
from ctm_pipeline.tables.reading import Format
from ctmcore.base.errors import InputError

FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "excel"),
    **dict.fromkeys((".sav", ".zsav"), "spss"),
    ".dta": "stata",
    ".sas7bdat": "sas",
    ".xpt": "xpt",
}
_UNSUPPORTED = (".xlsb", ".ods", ".numbers", ".orc", ".avro", ".feather", ".arrow", ".json", ".rds")
_DECOMPRESSORS: dict[str, Callable[[str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
_COMMITS = "_delta_log/|_started_|_committed_"
_DAMAGE = (OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


@dataclass(frozen=True)
class File:
    """A table's bytes, made plain. Messages call it `name`.

    They are local, unless they were left at a `url`. The paths then lead only to stand-ins.
    `stamps` are those of the files as they were stored, by their locations.
    """

    name: str
    original: Path
    path: Path
    format: Format
    scratch: Path
    folder: Folder
    stamps: Mapping[str, Stamp]
    url: str | None = None

    @property
    def stamp(self) -> Stamp:
        return self.stamps[self.url or str(self.original)]

    def open(self, at_once: int = 1 << 16) -> IO[bytes]:
        return open_bytes(self.url or str(self.path), self.stamp.size, at_once)

    def is_unchanged(self) -> bool:
        with suppress(OSError):
            return Stamp.at(self.url or str(self.original)) == self.stamp
        return False

    def checksum(self, digests: Iterable[str] | None = None) -> str:
        """`digests` are those of the files in `stamps`, if another process has found them."""
        return _digest(self.original, self.folder, digests or map(sha256, self.stamps.items()))

    def part(self, path: Path) -> "File":
        """One of a folder's files."""
        inside = path.relative_to(self.path).as_posix()
        scratch, url = Path(mkdtemp(dir=self.scratch)), self.url and f"{self.url}/{inside}"
        plain = path if self.format == "parquet" else _decompress(path, scratch)
        stamps = {url or str(path): self.stamps[url or str(path)]}
        return File(f"{self.name}/{inside}", path, plain, self.format, scratch, {}, stamps, url)


def file_name(location: str) -> str:
    if not is_url(location):
        return Path(location).name
    link = location.split("::")[0]
    path = urlsplit(link).path if link.startswith("http") else link.split("://")[-1]
    return PurePosixPath(path).name or "data"


def checksum(location: str | os.PathLike[str]) -> str:
    """SHA-256 of a file's bytes, or of the names and contents of a directory's files."""
    with TemporaryDirectory(prefix="ctm-") as scratch:
        path = local_copy(os.fspath(location), Path(scratch))
        folder = list_folder(path)
        return _digest(path, folder, map(sha256, _stamps(path, folder).items()))


@contextmanager
def fetch(location: str, format: Format | None, left: Mapping[str, Stamp]) -> Iterator[File]:
    """Download and decompress as needed, into a folder that lasts as long as the context.

    The remote files that are `left` stay where they are. They go by their names in the folder.
    """
    name = file_name(location)
    with TemporaryDirectory(prefix="ctm-") as temporary:
        scratch, url = Path(temporary), location.rstrip("/") if left else None
        original = local_copy(location, scratch, left)
        folder = list_folder(original)
        stamps = before = _stamps(original, folder)
        if url:
            inside = [each.relative_to(original).as_posix() for each in folder] or [""]
            stamps = {f"{url}/{each}".rstrip("/"): left[each] for each in inside}
        if original.is_dir() and not folder:
            raise InputError(f"The folder {name} holds no Parquet or CSV file.")
        path = original if folder else _decompress(original, scratch)
        format = _folder_format(folder, format, name) if folder else format
        format = format or _format_of(path, name)
        yield File(name, original, path, format, scratch, folder, stamps, url)
        if _stamps(original, list_folder(original)) != before:
            raise InputError(f"{name} changed while it was being read. Try again once it is saved.")


def is_packed(name: str) -> bool:
    return name.lower().endswith((".zip", *_DECOMPRESSORS))


def local_copy(location: str, scratch: Path, left: Mapping[str, Stamp] | None = None) -> Path:
    """The files that are `left` get stand-ins, from which a folder can be listed all the same."""
    if location.startswith(("file://", "local://")):  # fsspec's listings do not follow links.
        location = fsspec.url_to_fs(location)[1]
    if not is_url(location):
        if not Path(location).exists():
            raise InputError(f"There is no file at {location}.")
        if not os.access(location, os.R_OK):
            raise InputError(f"You have no permission to read {location}.")
        return Path(location)
    target = scratch / "download" / file_name(location)
    try:
        read_url(location, partial(_download, target, location.startswith("http"), left or {}))
    except FileNotFoundError:
        raise InputError(f"There is no file at {location}.") from None
    return target


def _download(
    target: Path,
    is_web: bool,
    left: Mapping[str, Stamp],
    filesystem: fsspec.AbstractFileSystem,
    path: str,
) -> None:
    # To fsspec, any web page with links is a directory. Its isdir() says False to any failure.
    if is_web or filesystem.info(path)["type"] != "directory":
        copies = {path: target}
    else:
        inside = [each.removeprefix(path).lstrip("/") for each in filesystem.find(path)]
        is_delta_table(filesystem, path, inside)  # It refuses what the copy would no longer show.
        # A bucket may hold an empty object for each folder, with or without a slash at its end.
        files = {PurePosixPath(each) for each in inside if not re.search(r"(^|/)(\.\./|$)", each)}
        files -= {parent for each in files for parent in each.parents}
        needed = [each for each in files if is_data(each) or re.search(_COMMITS, str(each))]
        copies = {f"{path.rstrip('/')}/{each}": target / each for each in needed}
        target.mkdir(parents=True, exist_ok=True)
    for remote, local in copies.items():
        local.parent.mkdir(parents=True, exist_ok=True)
        if stamp := left.get(remote.removeprefix(path).lstrip("/")):
            local.write_bytes(bytes(min(stamp.size, 1)))
        elif left and is_data(local.relative_to(target)):
            raise InputError("it changed while it was being read. Try again once it is saved.")
        else:
            filesystem.get_file(remote, str(local))


def _stamps(path: Path, folder: Folder) -> dict[str, Stamp]:
    return {str(each): Stamp.at(str(each)) for each in (folder if path.is_dir() else [path])}


def sha256(file: tuple[str, Stamp]) -> str:
    with open_bytes(file[0], file[1].size, 16 << 20) as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _digest(path: Path, folder: Folder, digests: Iterable[str]) -> str:
    if not path.is_dir():
        return next(iter(digests))
    names = (each.relative_to(path).as_posix() for each in folder)
    lines = (f"{digest}  {name}\n" for digest, name in zip(digests, names, strict=True))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _decompress(path: Path, scratch: Path) -> Path:
    if not is_packed(path.name):
        return path
    try:
        opener = _DECOMPRESSORS.get(path.suffix.lower())
        name, packed = (path.stem, opener(str(path))) if opener else _unzipped(path)
        plain = Path(mkdtemp(dir=scratch), name)
        with packed, plain.open("wb") as target:
            shutil.copyfileobj(packed, target, 1 << 20)
    except _DAMAGE as error:
        raise InputError(f"Cannot decompress {path.name}: {error}") from None
    return plain


def _unzipped(path: Path) -> tuple[str, IO[bytes]]:
    with zipfile.ZipFile(path) as archive:  # The file stays open until its member is closed.
        names = [n for n in archive.namelist() if not n.endswith("/") and is_data(Path(n))]
        if len(names) != 1:
            raise InputError(f"{path.name} holds {len(names)} files. Unzip it, and name the table.")
        return Path(names[0]).name, archive.open(names[0])


def _folder_format(folder: Folder, given: Format | None, name: str) -> Format:
    """Hive gives its Parquet files no ending."""
    plain = (each.with_suffix("") if each.suffix in _DECOMPRESSORS else each for each in folder)
    named = (each for each in plain if each.suffix.lower() in (*FORMATS, *_UNSUPPORTED))
    found = {_format_of(each, f"{name}/{each.name}"): each.name for each in named}
    format = given or next(iter(found), "parquet")
    if len(found) > 1 or format not in ("parquet", "csv"):
        held = " and ".join(found.values()) or format
        raise InputError(f"The folder {name} holds {held}. It must be all Parquet or all CSV.")
    return format


def _format_of(path: Path, name: str) -> Format:
    suffix = path.suffix.lower()
    if suffix in FORMATS:
        return FORMATS[suffix]
    if suffix in _UNSUPPORTED:
        raise InputError(f"{name}: {suffix} files cannot be read. Save it as .csv or .parquet.")
    raise InputError(
        f"{name}: its name does not tell its format. Rename it, or set `format` in [data] to "
        f"one of {', '.join(map(repr, dict.fromkeys(FORMATS.values())))}."
    )
