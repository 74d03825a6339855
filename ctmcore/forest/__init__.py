"""Transformation forests: their plan, centering, tuning and importance."""
