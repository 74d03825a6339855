"""Starting a Dask cluster, and giving it work."""
