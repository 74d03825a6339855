"""The names and meanings of a cube's arrays, and names for users' columns beside them."""

import re
from collections.abc import Collection, Iterable

FIGURES = {"value": ("quantile",), "exceedance": ("threshold",), "mean": (), "effect": ("term",)}
"""The estimates, each with the dimensions that follow the cube's axes."""

MEANINGS = {
    "value": "Quantile of the response",
    "code": "Position of the quantile among the levels, from 0",
    "exceedance": "Probability that the response is above the threshold",
    "mean": "Mean of the response",
    "effect": "Shift coefficient, averaged over the cell",
    "fits": "Number of distributions averaged in the cell",
    "flagged": "Number of the cell's distributions with each flag",
    "extrapolated": "The quantile lies outside the range of the observed responses",
    "rows": "Rows of the data in the cell",
    "effective_rows": "Kish's effective sample size",
    "thin": "The effective sample size is below min_rows",
    "reason": "Why the cell has no estimate or needs care",
}

_DIMENSIONS = ("quantile", "threshold", "term", "flag")
_BAND = re.compile(rf"({'|'.join([*FIGURES, 'code'])})_(se|(simultaneous_)?(lower|upper))")
_RESERVED = frozenset([*MEANINGS, *_DIMENSIONS, "band_status", "zarr.json"])
# Each array is a folder, on any file system and in any object store.
_UNSAFE = re.compile(r'[/\\:*?"<>|#%\x00-\x1f]|^[._]+|[. ]+$')
_LONGEST = 60


def array_names(columns: Iterable[str], reserved: Collection[str] = ()) -> list[str]:
    """Distinct names that Zarr can store. Nearly every column keeps its own."""
    taken = {name.casefold() for name in reserved}
    names = []
    for column in columns:
        name = _UNSAFE.sub("_", column[:_LONGEST])
        while not name or name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names


def axis_names(columns: list[str]) -> list[str]:
    """`array_names` that also keep clear of a cube's own arrays."""
    bands = [column for column in columns if _BAND.fullmatch(column.casefold())]
    ends = [f"{name}_{end}" for name in array_names(columns, _RESERVED) for end in ("from", "to")]
    return array_names(columns, [*_RESERVED, *bands, *ends])
