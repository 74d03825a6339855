"""What every way to estimate the cells of a table provides, and how one is found by its name.

Reading an analysis file needs this module, so it imports no numerical code.
"""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from ctmcore.base.errors import InputError, nearest_or_choices
from ctmcore.tabulation.tabulation import Tabulation

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from ctmcore.base.executor import Executor
    from ctmcore.data.response import Response
    from ctmcore.estimators.shared_fit import SharedFit
    from ctmcore.figures.request import Key
    from ctmcore.resampling.bands import Bands
    from ctmcore.tabulation.shell import Shell
    from ctmcore.tabulation.survey import Domains, Survey

_ESTIMATORS: dict[str, type["CellEstimator"]] = {}


@dataclass(frozen=True, eq=False)
class Findings:
    """An estimator's `figures`, arrays that say more `about` each cell, and what to tell the user.

    A figure that is a bare array has no interval. `attributes` describe the whole table, and
    `labels` name the positions along any dimension that the shell does not know.
    """

    figures: "Mapping[Key, Bands | np.ndarray]" = field(default_factory=dict)
    about: "Mapping[str, np.ndarray]" = field(default_factory=dict)
    cautions: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            {**self.figures, **other.figures},
            {**self.about, **other.about},
            self.cautions + other.cautions,
            {**self.attributes, **other.attributes},
            {**self.labels, **other.labels},
        )


class CellEstimator:
    """Defining a subclass with a `name` makes it available, in Python and in cubes."""

    name: ClassVar[str]
    meaning: ClassVar[str]
    """Completes "The distribution is estimated …" in the report."""
    options: ClassVar[tuple[str, ...]] = ()
    """What it can take: "population", "standard", "standardize", "benchmark", "rows", "moves"."""
    needs_model: ClassVar[bool] = True
    needs_refits: ClassVar[bool] = False
    """Whether its figures are the model's alone, so that their bands come from refits."""
    trusts_model: ClassVar[bool] = False
    """Whether a wrong model biases its figures."""
    variance: ClassVar[str | None] = None
    """The name of its own way to find intervals, if they do not follow from the design alone."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _ESTIMATORS[cls.name] = cls

    @staticmethod
    def named(name: str) -> "CellEstimator":
        if name not in estimators():
            hint = nearest_or_choices(str(name), ["auto", *sorted(estimators())])
            raise InputError(f"There is no estimator {name!r}. {hint}")
        return estimators()[name]()

    def check(self, response: "Response") -> None:
        """Raise an `InputError` if this kind of response cannot be used."""

    def check_options(self, tabulation: Tabulation) -> None:
        if not tabulation.has_domains and "moves" not in self.options:
            raise InputError(f'estimator = {self.name!r} needs kind = "domain"')
        given = {
            "population": tabulation.has_population,
            "standard": bool(tabulation.standard),
            "standardize": tabulation.standardize is not None,
            "benchmark": tabulation.benchmark,
            "rows": tabulation.rows is not None,
        }
        for option in given:
            if given[option] and option not in self.options:
                able = [repr(name) for name, each in estimators().items() if option in each.options]
                raise InputError(f"{option} needs the estimator {' or '.join(sorted(able))}")

    def standardized(self, kind: str, columns: list[Any]) -> Any:
        """The one column that it moves everyone along in a partial table, unless it moves all."""
        is_standardized = kind == "partial" and "standardize" in self.options
        return columns[0] if is_standardized and columns else None

    def held(self, keys: "pd.DataFrame") -> tuple[str, ...]:
        """The columns that a model is not to use, given each sampled row's value on each axis."""
        return ()

    def prepare(self, survey: "Survey", shell: "Shell", covariates: "pd.DataFrame") -> "Shell":
        """The shell with what this estimator settles before a model is fitted."""
        return shell

    def tabulate(
        self, survey: "Domains", shell: "Shell", fit: "SharedFit", executor: "Executor"
    ) -> Findings:
        """Each figure of the cells and of their contrasts, in the shape of the table."""
        raise NotImplementedError


def automatic(needs_model: bool, has_population: bool, is_standardized: bool = False) -> str:
    """The name of the estimator that leans least on a model, and can still give the table."""
    if needs_model:
        return "model"
    return "assisted" if has_population or is_standardized else "direct"


@cache
def estimators() -> Mapping[str, type[CellEstimator]]:
    """All estimators by name. Any module of this folder may define one."""
    for module in pkgutil.walk_packages(sys.modules[__package__].__path__, f"{__package__}."):
        import_module(module.name)
    return _ESTIMATORS
