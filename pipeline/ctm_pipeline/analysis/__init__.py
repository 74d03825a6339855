"""The analysis file: what to read, fit and tabulate."""

from ctm_pipeline.analysis.file import Analysis, load_analysis, parse_analysis

__all__ = ["Analysis", "load_analysis", "parse_analysis"]
