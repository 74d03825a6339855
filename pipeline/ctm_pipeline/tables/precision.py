"""Numbers that a file stores in fewer than eight bytes, read as the decimals that were typed.

In single precision, 0.1 is stored as 0.10000000149. Read like that, it would lie above a limit of
0.1 and would equal no value that a user writes.
"""

from math import floor, log10
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

# Powers of ten up to this one are exact as floats, so dividing by them rounds correctly.
_POWERS = 10.0 ** np.arange(23)
# So few numbers stay in the processor's cache from one step to the next.
_AT_ONCE = 2**13


class Storage(BaseModel):
    """How a column's numbers are shortened to `size` bytes.

    "float" rounds to IEEE's single or half precision. "sas" cuts the last bytes off a double, and
    "ibm" cuts them off the base-16 numbers of a SAS transport file.
    """

    model_config = ConfigDict(frozen=True)

    kind: Literal["float", "sas", "ibm"]
    size: int

    @property
    def _fraction_bits(self) -> int:
        """The bits that are sure to follow a number's leading one."""
        return np.finfo(f"f{self.size}").nmant if self.kind == "float" else 8 * self.size - 12

    def shortened(self, values: np.ndarray) -> np.ndarray:
        """The numbers that the file would hold for these."""
        if self.kind == "float":
            with np.errstate(over="ignore"):
                return values.astype(f"f{self.size}").astype(np.float64)
        fraction, exponent = np.frexp(values)
        # In base 16, the first digit has up to three leading zero bits.
        bits = self._fraction_bits + (1 if self.kind == "sas" else 4 - -exponent % 4)
        return np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)

    def as_typed(self, stored: np.ndarray) -> np.ndarray:
        """For each stored number, the short decimal that is stored like it, if there is one."""
        values = np.array(stored, dtype=np.float64)
        # Every decimal of this many digits survives storage, and most with one digit more do.
        sure_digits = floor((self._fraction_bits - 1) * log10(2))
        with np.errstate(all="ignore"):
            for part in np.split(values, range(_AT_ONCE, len(values), _AT_ONCE)):
                if (part == np.floor(part)).all():
                    continue
                # Zero, infinity and NaN get any exponent, and stay as they are at every scale.
                exponent = np.floor(np.log10(np.abs(part))).astype(np.intp)
                given = part.copy()
                for digits in (sure_digits + 1, sure_digits):
                    scale = _POWERS.take(digits - 1 - exponent, mode="clip")
                    decimals = np.rint(given * scale) / scale
                    fits = np.flatnonzero(self.shortened(decimals) == given)
                    part[fits] = decimals[fits]
        return values
