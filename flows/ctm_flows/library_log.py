"""Keeps the libraries' logs off the terminal, and at hand for when something fails."""

import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2


class LibraryLog:
    """Collects standard error in a nameless file, which no crash can leave behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Moves the file descriptor, so that workers and servers started meanwhile follow."""
        sys.stderr.flush()
        terminal = os.dup(_STDERR)
        os.dup2(self._file.fileno(), _STDERR)
        try:
            yield
        finally:
            try:
                sys.stderr.flush()
            finally:
                os.dup2(terminal, _STDERR)
                os.close(terminal)

    def save(self, error: BaseException) -> str:
        """Write the log and the traceback to a file that only the user can read, and name it."""
        with tempfile.NamedTemporaryFile(prefix="ctm-", suffix=".log", delete=False) as saved:
            self._file.seek(0)
            shutil.copyfileobj(self._file, saved)
            saved.write("".join(traceback.format_exception(error)).encode(errors="replace"))
        return saved.name

    def close(self) -> None:
        self._file.close()
