"""The commands of `ctm`. Each takes the parsed arguments, and may return an exit status."""
