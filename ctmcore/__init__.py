"""Conditional distributions by transformation models, trees, forests and boosting."""

__version__ = "0.1.0"
