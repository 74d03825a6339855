"""From an analysis file to Zarr cubes, on a Dask cluster."""
