"""Failures that are not the input's fault. Each message says what to do next."""


class RunError(RuntimeError):
    """A run cannot go on. Finished blocks are kept, so running it again resumes."""


class StorageError(RunError):
    """The store refused a read or a write, also after retries."""


class DamagedBlock(RunError):
    """A stored block is missing or does not match its checksum."""

    @classmethod
    def at(cls, place: object) -> "DamagedBlock":
        return cls(f"{place} is missing or damaged. Run the analysis again to repair it.")


class RunLocked(RunError):
    """Another live run holds the directory."""


class ClusterError(RunError):
    """The cluster could not be started or reached, or is unfit for the run."""
