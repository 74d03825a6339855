"""The analysis file: what to read, fit and tabulate."""
