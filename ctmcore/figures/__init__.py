"""Figures, such as quantiles and shares, of the cells of a table."""
