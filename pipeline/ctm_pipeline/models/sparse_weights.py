"""Forest weights as labeled sparse arrays, which share their memory with SciPy's CSR."""

import xarray as xr
from dask.sizeof import sizeof
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sparse import GCXS


def labeled(weights: csr_array, **labels: ArrayLike) -> xr.DataArray:
    """The weights with two named dimensions, rows first, each with its coordinate."""
    arrays = (weights.data, weights.indices, weights.indptr)
    wrapped = GCXS(arrays, shape=weights.shape, compressed_axes=(0,))
    return xr.DataArray(wrapped, coords=labels, dims=list(labels), name="weight")


def add(first: xr.DataArray, second: xr.DataArray) -> xr.DataArray:
    """The sum of two shards' weights. A ValueError says that their coordinates differ.

    xarray's own `+` would silently keep only the labels that both have, and is ten times slower.
    """
    if first.dims != second.dims:
        raise ValueError(f"Weights over {first.dims} cannot be added to those over {second.dims}")
    xr.align(first, second, join="exact", copy=False)
    labels = {str(dim): first.indexes[dim] for dim in first.dims}
    return labeled(as_csr(first) + as_csr(second), **labels)


def as_csr(weights: xr.DataArray) -> csr_array:
    wrapped = weights.data
    return csr_array((wrapped.data, wrapped.indices, wrapped.indptr), shape=wrapped.shape)


@sizeof.register(GCXS)
def _true_size(weights: GCXS) -> int:
    """Dask decides by this what to move and what to spill. By itself it sees only the wrapper."""
    return weights.nbytes
