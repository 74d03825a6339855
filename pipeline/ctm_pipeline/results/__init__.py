"""Reading a run directory: its results, its state and its export."""
