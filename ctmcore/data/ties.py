"""Times that differ only by rounding error, such as 40.3 − 40.1 and 70.3 − 70.1, are one time."""

import numpy as np
import pandas as pd

# Relative. It is above the error of one day as a difference of decimal years, and still tells
# apart whole seconds since 1970.
_ROUNDING_ERROR = 2.0**-32
_TYPED_DIGITS = 6
# Powers of ten up to the 22nd are exact as floats, so dividing by them rounds correctly.
_POWERS = 10.0 ** np.arange(23)


def tied(*times: np.ndarray) -> list[np.ndarray]:
    """The times, where each run of nearly equal ones, across all arrays, has one value.

    That value is a short decimal if one is as near, so that it equals a threshold that users type.
    """
    values = np.concatenate(times)
    distinct = np.sort(values[np.isfinite(values) & (values != 0)])
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > 0]
    is_first = np.diff(distinct, prepend=-np.inf) > _ROUNDING_ERROR * np.abs(distinct)
    kept = distinct[is_first]
    digits = np.clip(_TYPED_DIGITS - 1 - np.floor(np.log10(np.abs(kept))), 0, len(_POWERS) - 1)
    scale = _POWERS[digits.astype(np.intp)]
    decimals = np.rint(kept * scale) / scale
    kept = np.where(np.abs(decimals - kept) <= _ROUNDING_ERROR / 2 * np.abs(kept), decimals, kept)
    # Few times change, and to look those up is much faster than to rank them all.
    new = kept[np.cumsum(is_first) - 1]
    position = pd.Index(distinct[new != distinct]).get_indexer(values)
    values[position >= 0] = new[new != distinct][position[position >= 0]]
    return np.split(values, np.cumsum([len(each) for each in times[:-1]], dtype=int))
