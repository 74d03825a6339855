"""Prefect flows and the `ctm` command."""
