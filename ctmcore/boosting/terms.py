"""The terms of a boosted model, as users write them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ctmcore.base.errors import InputError, describe_rows
from ctmcore.base.persistence import stored
from ctmcore.data.columns import as_pandas

RESPONSE_BASES = ("spline", "linear", "constant")
TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
}
MAX_KNOTS = 200


@dataclass(frozen=True, kw_only=True, repr=False)
class Term:
    """One partial transformation h_j(v | x). Every kind of term takes these keywords.

    Parameters
    ----------
    response_basis : {"spline", "linear", "constant"}, optional
        How the term varies along the response: freely, in mean and variance only, or as a
        shift. The default is the estimator's.
    df : float, optional
        Degrees of freedom of one boosting step. The default is the estimator's, which is the
        same for all terms, so that selection is fair.
    name : str, optional
        The default is the column's name; for a product, "age:sex".
    """

    response_basis: str | None = None
    df: float | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.response_basis is not None:
            check_choice("response_basis", self.response_basis, RESPONSE_BASES)
        if self.df is not None:
            check_positive("df", self.df)
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise InputError(f"A term's name must be text, not {self.name!r}.")

    @property
    def margins(self) -> tuple["ColumnTerm", ...]:
        """The terms of one column each whose product this is."""
        raise NotImplementedError

    def __repr__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None}
        shown = [repr(given.pop(name)) for name in ("column",) if name in given]
        shown += [repr(term) for term in given.pop("terms", ())]
        shown += [f"<{len(given.pop(name))} edges>" for name in ("edges",) if name in given]
        shown += [f"{name}={value!r}" for name, value in given.items()]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class ColumnTerm(Term):
    """A term of one column, given by name or, for an array, by position."""

    column: str | int

    @property
    def margins(self) -> tuple["ColumnTerm", ...]:
        return (self,)


@dataclass(frozen=True, repr=False)
class NumericTerm(ColumnTerm):
    transform: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transform is not None:
            check_choice("transform", self.transform, tuple(TRANSFORMS))


@stored("boosting.Linear")
@dataclass(frozen=True, repr=False)
class Linear(NumericTerm):
    """A straight line in a numeric column, or in its `transform` (log, log1p, sqrt, cbrt)."""


@stored("boosting.Spline")
@dataclass(frozen=True, repr=False)
class Spline(NumericTerm):
    """A cubic P-spline in a numeric column, or in its `transform` (log, log1p, sqrt, cbrt).

    It has at most `knots` inner knots, and stays level beyond the range of the training data.
    """

    knots: int = field(default=20, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("knots", self.knots, 0, MAX_KNOTS)


@stored("boosting.Factor")
@dataclass(frozen=True, repr=False)
class Factor(ColumnTerm):
    """One transformation per level, shrunk toward the rest, or toward adjacent ordered levels.

    The values of a numeric column are taken as unordered levels.
    """


@stored("boosting.Graph")
@dataclass(frozen=True, repr=False)
class Graph(ColumnTerm):
    """One transformation per level, shrunk toward those of its neighbors.

    `edges` is a table with two columns, or a sequence of pairs; their direction and repeats do
    not matter. A level that has neighbors but no training rows borrows from them.
    """

    edges: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        table = pd.DataFrame(as_pandas(self.edges) if is_list_like(self.edges) else None)
        if table.shape[1] != 2 or table.empty:
            raise InputError(
                f"The edges of {self.column!r} must be a table of neighbors with two columns, "
                f"not one of shape {table.shape}."
            )
        incomplete = table.isna().any(axis=1).to_numpy()
        if incomplete.any():
            raise InputError(
                f"The edges of {self.column!r} lack a level in {describe_rows(incomplete)}."
            )
        pairs = zip(table.iloc[:, 0].tolist(), table.iloc[:, 1].tolist(), strict=True)
        object.__setattr__(self, "edges", tuple(pairs))


@stored("boosting.Product")
@dataclass(frozen=True, repr=False, init=False)
class Product(Term):
    """The interaction of terms: `Product(Spline("age"), Factor("sex"))` has a curve per sex."""

    terms: tuple[ColumnTerm, ...]

    def __init__(self, *terms: Term, **options: Any) -> None:
        # `dataclasses.replace` and loading pass the field by name.
        terms = terms or options.pop("terms", ())
        if len(terms) < 2 or not all(isinstance(term, Term) for term in terms):
            raise InputError(f"A product takes two or more terms, not {terms!r}.")
        if any((term.response_basis, term.df, term.name) != (None,) * 3 for term in terms):
            raise InputError("Give response_basis, df and name to the product, not to its parts.")
        object.__setattr__(self, "terms", tuple(part for term in terms for part in term.margins))
        super().__init__(**options)

    @property
    def margins(self) -> tuple[ColumnTerm, ...]:
        return self.terms


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def check_integer(name: str, value: Any, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
