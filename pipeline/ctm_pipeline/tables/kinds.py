"""Telling numbers, dates and categories apart, and doubting a column that looks mixed."""

import numpy as np
import pyarrow as pa

from ctm_pipeline.tables.numbers import ISO_DATE, LIKE_NUMBER, OTHER_DATE, matches
from ctm_pipeline.tables.reading import Kind

_CURRENCY = r"(\p{Sc}|(CHF|EUR|USD|GBP|kr\.?|R\$) ?)"
_DIGITS = r"\d[\d.,'’ \x{a0}\x{202f}]*"
_AMOUNT = rf"^[-+−(]?({_CURRENCY}\s?-?{_DIGITS}|{_DIGITS}({_CURRENCY}|%))\)?$"
_MEASURE = rf"^[-+−(<>≤≥~=]* ?{_DIGITS}[\pL°/²³*)-]{{0,12}}$|^\d+:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?$"

# Doses such as "5 mg" make good levels; many distinct ones are measurements.
_MOST_MEASURES_AS_LEVELS = 20


def kind_of_text(values: pa.Array, counts: np.ndarray) -> Kind:
    """The kind that the distinct `values` of a text column suggest.

    A column is categorical only if words outnumber numbers, both in rows and in distinct values.
    Any other mixture is numeric, so that reading it stops at the first stray word.
    """

    def prevails(found: np.ndarray) -> bool:
        return bool(2 * found.sum() >= len(found) or 2 * counts[found].sum() >= counts.sum())

    if prevails(matches(values, ISO_DATE) | matches(values, OTHER_DATE)):
        return "date"
    like_number = matches(values, LIKE_NUMBER) | matches(values, _AMOUNT)
    measures = matches(values, _MEASURE)
    if measures.sum() > _MOST_MEASURES_AS_LEVELS:
        like_number |= measures
    return "numeric" if prevails(like_number) else "categorical"


def likely_code(values: np.ndarray) -> float | None:
    """A value such as 9999 or −99 that lies far from all others, as codes for "missing" do."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    nines = [10**digits - 1 for digits in range(2, 10)]
    families = [(n, n - 1, n - 2, n // 9 * 8, n // 9 * 7, n + 0.9) for n in nines]
    if any(high in family for family in families):
        rest = values[values < high * 0.77]
        if rest.size and rest.max() < high / 2 and high - rest.max() > np.ptp(rest):
            return float(high)
    if -low in (9, 8, 7, *(code for family in families for code in family)):
        rest = values[values > low * 0.7]
        if rest.size and (rest.min() >= 0 or rest.min() - low > np.ptp(rest)):
            return float(low)
    return None
