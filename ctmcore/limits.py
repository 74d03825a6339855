"""Sizes past which input is refused, all far above real use."""

MAX_DEGREE = 50
MAX_LEVELS = 10_000
MAX_ORDINAL_LEVELS = 100
MAX_TREES = 100_000
# Hessians and designs are dense, so the cost grows with the square of this.
MAX_COEFFICIENTS = 2_000
MAX_DESIGN_CELLS = 500_000_000
