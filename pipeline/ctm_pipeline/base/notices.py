"""Notices: what the user should hear at once, such as what a run is waiting for.

They are warnings of one logger. Python prints them on standard error unless a program has set up
logging, and `ctm` prints them among its other output.
"""

import logging

LOGGER = logging.getLogger("ctm_pipeline.notices")


def notify(text: str) -> None:
    LOGGER.warning("%s", text)


def duration(seconds: float) -> str:
    """A time span in the largest unit of which it holds at least two."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{round(seconds, 1):g} second{'s' * (round(seconds, 1) != 1)}"
