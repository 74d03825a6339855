"""Checked input: covariates, responses, weights and survey designs."""
