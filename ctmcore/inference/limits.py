"""How many replicates may be asked for."""

from numbers import Integral

from ctmcore.errors import InputError

DEFAULT_REPLICATES = 200
MAX_REPLICATES = 10_000


def check_replicates(replicates: int) -> int:
    if not isinstance(replicates, Integral) or not 2 <= replicates <= MAX_REPLICATES:
        raise InputError(
            f"replicates must be a whole number from 2 to {MAX_REPLICATES:,}, not {replicates!r}"
        )
    return int(replicates)
