"""Opening a table that may be too large to copy, or for one process to read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike, fspath
from pathlib import PurePosixPath

import fsspec

from ctm_pipeline.base.downloads import Stamp, read_url
from ctm_pipeline.base.section import is_url
from ctm_pipeline.partitions.text_pieces import PiecedText
from ctm_pipeline.tables import InputTable, open_table
from ctm_pipeline.tables.files import FORMATS, is_packed
from ctm_pipeline.tables.folders import is_data
from ctm_pipeline.tables.reading import Format, Reading
from ctm_pipeline.tables.table import SOURCES
from ctmcore.base.errors import InputError

# Copying so few bytes is quicker than asking for them bit by bit.
_MOST_COPIED = 16 << 20


@contextmanager
def open_large(
    location: str | PathLike[str], reading: Reading | None = None, wanted: Sequence[str] = ()
) -> Iterator[InputTable]:
    """As `open_table`, but a large remote table stays where it is, if it can be read in parts."""
    location, format = fspath(location), reading.format if reading else None
    left = _left_in_place(location, format)
    with open_table(location, reading, wanted, SOURCES | {"csv": PiecedText}, left) as table:
        yield table
    if left and _left_in_place(location, format) != left:
        raise InputError(
            f"{table.file.name} changed while it was being read. Try again once it is saved."
        )


def _left_in_place(location: str, format: Format | None) -> dict[str, Stamp]:
    """The files that need no copy, by their names within the folder. A lone file's is empty."""

    def listed(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, Stamp]:
        info, ending = filesystem.info(path), PurePosixPath(path).suffix.lower()
        if info["type"] != "directory":
            is_plain = (format or FORMATS.get(ending)) in ("csv", "parquet")
            return {"": Stamp.of(info)} if is_plain and not is_packed(path) else {}
        found = filesystem.find(path, detail=True)
        inside = {at.removeprefix(path).lstrip("/"): Stamp.of(found[at]) for at in found}
        return {name: stamp for name, stamp in inside.items() if is_data(PurePosixPath(name))}

    # A web server may not serve parts.
    if not is_url(location) or re.match(r"http|file:|local:|.*::", location):
        return {}
    with suppress(FileNotFoundError):
        files = read_url(location, listed)
        if sum(each.size for each in files.values()) > _MOST_COPIED:
            return {} if any(map(is_packed, files)) else files
    return {}
