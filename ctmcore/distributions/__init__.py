"""Distributions of the response: what models predict, and what figures are read from."""
