"""From the user's terms and table to the bases of a model."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.base.limits import MAX_LEVELS
from ctmcore.boosting.bases import Margin, TermBasis
from ctmcore.boosting.model import BASELINE
from ctmcore.boosting.terms import Factor, Graph, Linear, NumericTerm, Spline, Term
from ctmcore.data.columns import plain_level
from ctmcore.data.features import Column, Features, as_frame
from ctmcore.data.sample import Sample

MAX_TERM_SIZE = 50_000
MAX_PRODUCT_SPLINES = 2


def features_for(terms: Sequence[Term], X: Any) -> Features:
    """The covariates, with levels for each factor and graph, including the graph's other nodes."""
    features, frame = Features.learn(X), as_frame(X)[0]
    columns = list(features.columns)
    for margin in (margin for term in terms for margin in term.margins):
        position = features.position(margin.column)
        column = columns[position]
        if column.kind == "numeric" and not isinstance(margin, NumericTerm):
            column = Column.learn(column.name, frame[column.name].astype("category"))
        columns[position] = _with_nodes(column, margin) if isinstance(margin, Graph) else column
    return replace(features, columns=tuple(columns))


def default_terms(sample: Sample) -> list[Term]:
    """One term for each column."""
    terms: list[Term] = []
    for column, x in zip(sample.features.columns, sample.values.T, strict=True):
        if column.kind != "numeric":
            terms.append(Factor(column.name))
        else:
            has_middle = np.any((column.low < x) & (x < column.high))
            terms.append(Spline(column.name) if has_middle else Linear(column.name))
    return terms


def term_bases(
    terms: Sequence[Term], sample: Sample, response_basis: str, df: float, size: int
) -> tuple[TermBasis, ...]:
    """The baseline, then the terms. `size` is the number of functions along the response.

    The baseline lets h steepen as the covariates explain more. Otherwise some term would be
    chosen for that, whether or not its covariate matters.
    """
    ranks = {"constant": 1, "linear": min(2, size), "spline": size}
    bases = [TermBasis(BASELINE, (), size, df)]
    for term in terms:
        margins = tuple(Margin.learn(part, sample.features, sample.values) for part in term.margins)
        name = term.name or ":".join(margin.name for margin in margins)
        basis = TermBasis(
            name, margins, ranks[term.response_basis or response_basis], term.df or df
        )
        if sum(margin.knots is not None for margin in margins) > MAX_PRODUCT_SPLINES:
            raise InputError(f"The term {name!r} multiplies more than two splines")
        if basis.size > MAX_TERM_SIZE:
            raise InputError(
                f"The term {name!r} has {basis.size:,} functions of the covariates, and the limit "
                f"is {MAX_TERM_SIZE:,}. Use fewer knots or levels"
            )
        bases.append(basis)
    return _named_apart(bases)


def thin_levels(
    terms: Sequence[TermBasis], values: np.ndarray, first: np.ndarray
) -> dict[int, np.ndarray]:
    """For each factor or binary covariate, the values whose responses the grid cannot tell apart.

    `first` is each row's first grid point with Y <= v. A level that has neighbors in a graph is
    never listed, since it borrows its spread from them.
    """
    thin = {}
    for margin in (margin for term in terms for margin in term.margins):
        levels, level = np.unique(values[:, margin.position], return_inverse=True)
        if margin.edges is None and np.isfinite(levels).sum() > 2:
            continue
        lowest, highest = np.full(len(levels), np.inf), np.full(len(levels), -np.inf)
        np.minimum.at(lowest, level, first)
        np.maximum.at(highest, level, first)
        found = levels[lowest == highest]
        thin[margin.position] = found if margin.edges is None else np.setdiff1d(found, margin.edges)
    return {position: found for position, found in thin.items() if len(found)}


def _with_nodes(column: Column, graph: Graph) -> Column:
    nodes = {plain_level(node) for pair in graph.edges for node in pair}
    alone = [level for level in column.levels if level not in nodes]
    if len(alone) == len(column.levels):
        raise InputError(
            f"The edges name no level of column {column.name!r}: they have {graph.edges[0][0]!r}, "
            f"and it has {column.levels[:3]}"
        )
    if len(alone) > len(column.levels) / 4:
        warnings.warn(
            f"{len(alone):,} of the {len(column.levels):,} levels of column {column.name!r}, such "
            f"as {alone[0]!r}, have no neighbors. Are they spelled as in the edges?",
            FitWarning,
            stacklevel=2,
        )
    levels = (*column.levels, *sorted(nodes - set(column.levels), key=str))
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"The graph of {column.name!r} has {len(levels):,} nodes; the limit is {MAX_LEVELS:,}"
        )
    return replace(column, kind="unordered", levels=levels)


def _named_apart(bases: list[TermBasis]) -> tuple[TermBasis, ...]:
    seen: Counter[str] = Counter()
    named = []
    for basis in bases:
        seen[basis.name] += 1
        repeat = seen[basis.name]
        named.append(replace(basis, name=f"{basis.name} ({repeat})") if repeat > 1 else basis)
    return tuple(named)
