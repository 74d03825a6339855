"""The stages that all kinds of model share. Each may be called again after a failure."""
