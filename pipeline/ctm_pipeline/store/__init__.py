"""The run directory: files at any fsspec location, checksummed blocks, and the lock."""
