"""The stages of a run. Each is a function of a Run, and may be called again after a failure."""
