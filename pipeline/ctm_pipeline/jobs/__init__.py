"""Whole jobs: running, repeating, predicting and estimating their cost."""
