"""Measurements beside peers. `python -m benchmarks` runs those of the forest."""
