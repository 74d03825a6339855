"""The checks and conversions of arguments that several estimators take."""

from numbers import Integral
from typing import Any

from sklearn.utils._param_validation import Interval, StrOptions

from ctmcore.base.limits import MAX_DEGREE
from ctmcore.data.features import Features
from ctmcore.distributions.links import Link

LINKS = {link.label for link in Link}
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
COLUMNS = [str, "array-like", None]

FAMILY: dict[str, list[Any]] = {
    "link": [StrOptions(LINKS)],
    "degree": [Interval(Integral, 1, MAX_DEGREE, closed="both")],
    "support": ["array-like", None],
    "log": ["boolean"],
}
SPLITTING: dict[str, list[Any]] = {
    "min_samples_leaf": [POSITIVE_INTEGER],
    "max_depth": [Interval(Integral, 0, None, closed="left"), None],
    "split_test": [StrOptions({"linear", "max"})],
    "shift": COLUMNS,
    "split_on": [str, "array-like"],
}


def as_tuple(names: Any) -> tuple[Any, ...]:
    """Nothing, one name or several."""
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def column_names(features: Features, names: Any) -> tuple[str, ...]:
    """The covariates that an argument names, each once."""
    return tuple(dict.fromkeys(features.names[features.position(n)] for n in as_tuple(names)))
