"""Cubes: figures of the response's distribution over a grid of covariates."""
