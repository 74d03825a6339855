"""The checks and conversions of arguments that several estimators take."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ctmcore.base.errors import InputError
from ctmcore.base.limits import MAX_DEGREE
from ctmcore.data.features import Features
from ctmcore.data.sample import Sample
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link
from ctmcore.distributions.scaling import is_pair_of_bounds, learn_scale


@dataclass(frozen=True)
class Allowed:
    """The values that an argument may take, with the words for them. `a | b` allows either."""

    words: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Allowed") -> "Allowed":
        words = f"{self.words.replace(' or ', ', ')} or {other.words}"
        return Allowed(words, lambda value: self.accepts(value) or other.accepts(value))


def one_of(*names: str) -> Allowed:
    words = " or ".join(", ".join(map(repr, names)).rsplit(", ", 1))
    return Allowed(words, lambda value: isinstance(value, str) and value in names)


def whole(least: float, most: float = math.inf) -> Allowed:
    words = f"a whole number from {least:,}" + (f" to {most:,}" if most < math.inf else " up")
    return Allowed(words, lambda n: isinstance(n, Integral) and least <= int(n) <= most)


def number(words: str, is_in_range: Callable[[Any], bool]) -> Allowed:
    return Allowed(f"a number {words}", lambda v: isinstance(v, Real) and is_in_range(v))


def instance(words: str, *types: type) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, types))


AUTO = one_of("auto")
NONE = instance("None", type(None))
BOOLEAN = instance("True or False", bool, np.bool_)
LIST = Allowed("a list", lambda value: hasattr(value, "__len__") and not np.isscalar(value))
NAMES = instance("a name", str) | LIST
SHARE = number("above 0 and at most 1", lambda value: 0 < value <= 1)
LINK = one_of(*(link.label for link in Link))
DEGREE = whole(1, MAX_DEGREE)
SEED = whole(0) | instance("a random generator", np.random.RandomState, np.random.Generator) | NONE
THREADS = NONE | Allowed("a whole number other than 0", lambda n: isinstance(n, Integral) and n)
BOUNDS = Allowed("(low, high) with low < high", is_pair_of_bounds) | AUTO | NONE

FAMILY = {"link": LINK, "degree": DEGREE, "support": LIST | NONE, "log": BOOLEAN}
SCALE = {"marginal": BOOLEAN, "bounds": BOUNDS}
WITHOUT_SCALE = {"marginal": False, "bounds": None}
SPLITTING = {
    "min_samples_leaf": whole(1),
    "max_depth": whole(0) | NONE,
    "split_test": one_of("linear", "max"),
    "shift": NAMES | NONE,
    "split_on": NAMES,
}


def check(owner: str, given: Mapping[str, Any], allowed: Mapping[str, Allowed]) -> None:
    """Raise an `InputError` that names the first argument whose value is not allowed."""
    for name, value in given.items():
        if not allowed[name].accepts(value):
            raise InputError(
                f"The {name!r} parameter of {owner} must be {allowed[name].words}, not {value!r}."
            )


def given_family(given: Any, sample: Sample) -> Family:
    """The family that an estimator's `FAMILY` and `SCALE` arguments ask for, if none is "auto"."""
    response, log = sample.response, given.log
    scale = learn_scale(response, sample.weights, log, given.marginal, given.bounds)
    return Family.for_response(response, given.link, given.degree, given.support, log, scale=scale)


def as_tuple(names: Any) -> tuple[Any, ...]:
    """Nothing, one name or several."""
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)


def column_names(features: Features, names: Any) -> tuple[str, ...]:
    """The covariates that an argument names, each once."""
    return tuple(dict.fromkeys(features.names[features.position(n)] for n in as_tuple(names)))
