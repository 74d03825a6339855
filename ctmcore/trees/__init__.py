"""Growing trees on binned covariates, and reading them."""
