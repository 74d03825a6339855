"""Prefect flows and the `ctm` command."""

import os

# Prefect reports usage unless this is set before it is imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
