"""Forest weights as labelled sparse arrays, which share their memory with SciPy's CSR."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import xarray as xr
from scipy.sparse import csr_array
from sparse import GCXS


def labelled(weights: csr_array, columns: str) -> xr.DataArray:
    """The weights with the dimensions `query` and `columns`."""
    arrays = (weights.data, weights.indices, weights.indptr)
    wrapped = GCXS(arrays, shape=weights.shape, compressed_axes=(0,))
    return xr.DataArray(wrapped, dims=("query", columns), name="weight")


def total(parts: Sequence[xr.DataArray]) -> csr_array:
    """The sum in the order given, which fixes its rounding. SciPy adds far faster than xarray."""
    aligned = xr.align(*parts, join="exact", copy=False)
    return reduce(add, (_csr(part.data) for part in aligned))


def _csr(weights: GCXS) -> csr_array:
    return csr_array((weights.data, weights.indices, weights.indptr), shape=weights.shape)
