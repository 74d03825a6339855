"""The `ctm` command. Nothing slow is imported until the arguments have been read."""

import importlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress

from ctm_flows.arguments import parser
from ctm_flows.library_log import LibraryLog

FAILURE = 1
BAD_INPUT = 2


def execute(argv: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    arguments = parser().parse_args(argv)
    with closing(LibraryLog()) as log:
        try:
            with nullcontext() if arguments.verbose else log.collecting():
                return _dispatch(arguments)
        except KeyboardInterrupt:
            resumes = arguments.command in ("run", "rerun")
            _complain("Interrupted." + " Run the same command again to resume." * resumes)
            return FAILURE
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would complain again when it flushes.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILURE
        except Exception as error:
            return _report(error, log)


def main() -> int:
    """The program, which has its process to itself."""
    # Job queues and containers stop a program with SIGTERM: clean up as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A name that the terminal's encoding lacks must not fail a finished run.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return execute(sys.argv[1:])


def _dispatch(arguments: Namespace) -> int:
    from ctm_flows.terminal import showing_notices

    module = importlib.import_module(f"ctm_flows.commands.{arguments.module}")
    with showing_notices():
        return getattr(module, arguments.command)(arguments) or 0


def _report(error: Exception, log: LibraryLog) -> int:
    from ctm_pipeline.base.errors import RunError, StorageError
    from ctmcore.base.errors import InputError

    if isinstance(error, InputError):
        _complain(f"Error: {error}")
        return BAD_INPUT
    is_foreseen = isinstance(error, RunError)
    _complain(f"Error: {error}" if is_foreseen else f"Error: {type(error).__name__}: {error}")
    if not is_foreseen or (error.__cause__ and not isinstance(error, StorageError)):
        with suppress(OSError):  # the disk may be full
            _complain(f"Details are in {log.save(error)}")
    return FAILURE


def _complain(text: str) -> None:
    from ctm_flows.terminal import say

    say(text, "red", stderr=True)
