"""What every model predicts: one conditional distribution for each row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, special

from ctmcore.base.errors import InputError, check_level, refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import RandomState, resolve_seed
from ctmcore.data.response import Response
from ctmcore.distributions.family import Family
from ctmcore.distributions.mixture import Mixture
from ctmcore.distributions.protocol import probabilities
from ctmcore.distributions.transformed import Transformed

_BLOCK_ROWS = 4_096


class Status(IntFlag):
    """Why a row's distribution needs care. Several can hold; `flags()` names them in lower case."""

    OK = 0
    NOT_CONVERGED = 1
    """The solver did not reach a maximum."""
    TOO_LITTLE_DATA = 2
    """The fit rests on nearly one value or level, or on censored rows alone."""
    EXTRAPOLATED = 4
    """A covariate is outside its training range, or the median is beyond all responses."""
    NO_ESTIMATE = 8
    """The results are NaN: for instance, the row was never out of bag."""
    EFFECT_UNIDENTIFIED = 16
    """A shift term hardly varies here, or the data do not bound its effect."""
    FLAT_TAIL = 32
    """The transformation ends flat, so outer quantiles and the mean are absurdly far out."""


FLAGS = tuple(str(flag.name).lower() for flag in Status)


@stored("Distribution")
@dataclass(frozen=True, eq=False, repr=False)
class Distribution(Transformed):
    """P(Y ≤ y) = F(h(t − location)) for each row, where t is y on the family's working scale.

    `theta` (rows × coefficients) increases along each row and includes any shift. `status` holds
    each row's `Status` flags, and `effects` (rows × `effect_names`) its shift coefficients.
    """

    family: Family
    theta: np.ndarray
    status: np.ndarray
    location: np.ndarray | None = None
    effects: np.ndarray | None = None
    effect_names: tuple[str, ...] = ()

    def hazard(self, v: Any) -> np.ndarray:
        """`pdf(v)` over P(Y ≥ v): rows × len(v)."""
        log_pdf, log_at_risk = self._log_pdf_and_at_risk(v)
        return np.exp(log_pdf - np.where(log_pdf == -np.inf, 0, log_at_risk))

    def quantile(self, p: ArrayLike, codes: bool = False) -> np.ndarray:
        """Rows × len(p). Ordinal quantiles are levels or, with `codes`, their positions."""
        numbers = self._quantiles(probabilities(p)[None, :])
        return numbers if codes else self.family.labeled(numbers)

    def invert(self, u: ArrayLike) -> np.ndarray:
        """The quantile at one probability for each row; ordinal levels as their positions."""
        return self._quantiles(probabilities(u)[:, None])[:, 0]

    def interval(self, level: float = 0.9) -> np.ndarray:
        """The central interval, rows × 2. A model's `predict_interval` is also calibrated."""
        check_level(level)
        return self.quantile([(1 - level) / 2, (1 + level) / 2])

    def sample(self, n: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Random responses: rows × n."""
        if not (isinstance(n, int | np.integer) and n >= 0):
            raise InputError(f"n must be an integer that is not negative, not {n!r}")
        rng = np.random.default_rng(resolve_seed(random_state))
        return self.family.labeled(self._quantiles(rng.random((len(self), n))))

    def mean(self) -> np.ndarray:
        """Infinite where the tail is too heavy. Levels that are not numbers count from 0."""
        family = self.family
        if family.levels:
            return (self.pdf(family.levels) * family.level_scores).sum(axis=1)
        return self._in_blocks(lambda rows: self[rows]._mean()) + self._far_tail(1)

    def std(self) -> np.ndarray:
        """The standard deviation. It is infinite where the tail is too heavy."""
        means = np.nan_to_num(self.mean(), posinf=0)[:, None]
        with np.errstate(over="ignore"):
            squares = self._in_blocks(lambda at: self[at]._expect(lambda y: (y - means[at]) ** 2))
        return np.sqrt(squares + self._far_tail(2))

    def restricted_mean(self, horizon: Any) -> np.ndarray:
        """The mean of min(Y, `horizon`), such as the time survived within the first five years."""
        family = self.family
        number = family.numbers(horizon)
        if number.shape != (1,) or not number[0] > -np.inf:
            raise InputError(f"horizon must be one value of the response, not {horizon!r}")
        if number[0] == np.inf:
            return self.mean()
        cap = family.level_scores[int(number[0])] if family.levels else number[0]
        return self._in_blocks(lambda rows: self[rows]._expect(partial(np.minimum, cap), cap))

    def crps(self, y: Any) -> np.ndarray:
        """The continuous ranked probability score of each row; lower is better."""
        values = self.responses(y).values
        refuse_rows(np.isnan(values), "CRPS needs uncensored responses; use log_likelihood")
        return self._in_blocks(lambda rows: self[rows]._crps(values[rows, None]))

    def log_likelihood(self, y: Any) -> np.ndarray:
        """Each row's log density, given that it was seen. An interval or spike has a mass."""
        response = self.responses(y)
        ends, link = self.family.working_ends(*response.bounds), self.family.link
        h, slope = self._transform(np.column_stack(ends))
        log_density = self._log_density(response.upper, h[:, 1], slope[:, 1])
        has_density = response.is_exact & np.equal(*ends)
        value = np.where(has_density, log_density, link.log_probability(*h.T))
        if response.is_truncated:
            value -= link.log_probability(*self._ends(*response.window)[0].T)
        return value

    def pit(self, y: Any, random_state: RandomState = 0) -> np.ndarray:
        """P(Y ≤ y), given that the row was seen. In an interval or spike it is drawn at random."""
        below, upto = self.pit_range(y)
        draws = np.random.default_rng(resolve_seed(random_state)).random(len(self))
        return below + draws * (upto - below)

    def pit_range(self, y: Any) -> np.ndarray:
        """The least and the greatest PIT that each response allows: 2 × rows."""
        response = self.responses(y)
        link = self.family.link
        h = self._ends(*response.bounds)[0]
        low, high = self._ends(*response.window)[0].T
        seen = link.log_probability(low, high)
        return np.exp(link.log_probability(low, h.T) - seen)

    def z_score(self, y: Any) -> np.ndarray:
        """The standard normal quantile of P(Y ≤ y); for an interval, of its middle probability."""
        h = self._ends(*self.responses(y).bounds)[0]
        with np.errstate(invalid="ignore"):
            below = np.logaddexp(*self.family.link.log_cdf(h.T)) - np.log(2)
            above = np.logaddexp(*self.family.link.log_sf(h.T)) - np.log(2)
        return np.where(below < above, special.ndtri_exp(below), -special.ndtri_exp(above))

    def effect(self) -> pd.DataFrame:
        """Each row's β in F(h(y) − x'β), a column for each shift term."""
        if self.effects is None:
            raise InputError("The model has no shift terms, so there are no effects")
        return pd.DataFrame(self.effects, columns=list(self.effect_names))

    def flags(self) -> pd.DataFrame:
        """`status` as a table of true and false, a column for each reason."""
        return pd.DataFrame({str(flag.name).lower(): self.status & flag > 0 for flag in Status})

    def flagged(self, rows: np.ndarray, flag: Status) -> Distribution:
        """A copy with one more flag on the rows of a mask."""
        return replace(self, status=self.status | np.where(rows, flag, 0).astype(np.uint8))

    def flagged_beyond(
        self, seen: ArrayLike, truncated: tuple[bool, bool] = (False, False)
    ) -> Distribution:
        """A copy in which rows extrapolate if their median is outside the range `seen` of h.

        On a truncated side a decile counts: nothing in the data says how much lies out there.
        """
        family = self.family
        if family.levels:
            return self
        low, high = ((self.theta * basis).sum(axis=1) for basis in family.basis(seen))
        below = low > family.link.quantile(0.1 if truncated[0] else 0.5)
        above = high < family.link.quantile(0.9 if truncated[1] else 0.5)
        beyond = above & (family.is_open_above or truncated[1])
        beyond |= below & (family.is_open_below or truncated[0])
        return self.flagged(beyond, Status.EXTRAPOLATED)

    def average(self, weights: Any) -> Mixture:
        """Average the CDFs with each row of `weights` (cells × rows, dense or sparse)."""
        return Mixture.of(self, sparse.csr_array(weights))

    @classmethod
    def concatenate(cls, parts: Sequence[Distribution]) -> Distribution:
        """The rows of several distributions of one family."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._row_arrays()
        }
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Any) -> Distribution:
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(self, **{name: array[rows] for name, array in self._row_arrays().items()})

    def __repr__(self) -> str:
        flagged = np.count_nonzero(self.status)
        return f"Distribution({len(self):,} rows, {self.family.kind}, {flagged:,} flagged)"

    def _row_arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def responses(self, y: Any) -> Response:
        """`y` as one response of this family for each row."""
        response = self.family.response([y] * len(self) if np.isscalar(y) else y)
        if len(response) != len(self):
            raise InputError(f"y has {len(response):,} rows, but there are {len(self):,} here")
        return response

    def _in_blocks(self, function: Callable[[slice], np.ndarray]) -> np.ndarray:
        starts = range(0, max(len(self), 1), _BLOCK_ROWS)
        return np.concatenate([function(slice(start, start + _BLOCK_ROWS)) for start in starts])
