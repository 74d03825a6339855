"""Maximum likelihood for one transformation model."""
