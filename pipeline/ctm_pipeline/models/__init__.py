"""What each kind of model does in a run."""
