"""What is known of each response: a value or an interval, and how it came to be seen."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d

from ctmcore.base.errors import FitWarning, InputError, RowError, describe_rows, refuse_rows
from ctmcore.base.formatting import first_few
from ctmcore.base.limits import MAX_ORDINAL_LEVELS
from ctmcore.base.persistence import stored
from ctmcore.data.columns import Level, as_numbers, as_pandas, as_series, level_codes, plain_level
from ctmcore.data.ties import tied

Kind = Literal["continuous", "count", "ordinal"]


@stored("Response")
@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """Responses with `lower < Y <= upper`. Equal ends are exact, and infinite ends open.

    Build one with the class methods, which check their input. The k-th ordinal level is held like
    the count k. `floor` is a left limit that carries a point mass, and `step` the rounding step.
    `timed` says that the values were given as times to an event, and `is_binary` that the second
    of two levels is an event.
    """

    lower: np.ndarray
    upper: np.ndarray
    truncation_lower: np.ndarray | None = None
    truncation_upper: np.ndarray | None = None
    kind: Kind = "continuous"
    levels: tuple[Level, ...] = ()
    floor: float = -np.inf
    step: float = 0.0
    timed: bool = False
    is_binary: bool = False

    @classmethod
    def exact(cls, value: Any) -> "Response":
        """Values that were observed as they are."""
        value = _finite(value, "The response")
        return cls(value, value)

    @classmethod
    def right_censored(cls, time: Any, event: Any, entry: Any = None) -> "Response":
        """Where `event` is false, only `Y > time` is known.

        `entry` is the left truncation; 0 means that the row was followed from the start. Times
        that differ only by rounding error are tied.
        """
        time = _finite(time, "time")
        event = as_numbers(event, "event", len(time))
        refuse_rows(np.isnan(event), "event is missing")
        other = (event != 0) & (event != 1)
        if other.any():
            codes = ", ".join(f"{code:g}" for code in np.unique(event)[:6])
            raise RowError(f"event must be 0 (censored) or 1, but has the codes {codes}", other)
        if len(negative := np.flatnonzero(time < 0)):
            warnings.warn(
                f"time is negative ({describe_rows(negative)}, counting from 0). Correct it or, if "
                "these are no survival times, use Response.interval with an infinite upper end.",
                FitWarning,
                stacklevel=2,
            )
        time, entry = tied(time, as_numbers(np.nan if entry is None else entry, "entry", len(time)))
        response = cls(time, np.where(event == 1, time, np.inf), timed=True)
        if np.isnan(entry).all():
            return response
        entry = np.where((entry == 0) & (time >= 0), np.nan, entry)
        refuse_rows(entry >= time, "entry must come before the time of the event or censoring")
        limits = _open_where_missing(entry, -np.inf)
        return replace(response, truncation_lower=limits if np.isfinite(limits).any() else None)

    @classmethod
    def left_censored(cls, value: Any, limit: Any) -> "Response":
        """Where `value <= limit`, only `Y <= limit` is known. The lowest limit is a point mass."""
        value = _finite(value, "value")
        limit = as_numbers(limit, "limit", len(value))
        refuse_rows(np.isnan(limit) | (limit == np.inf), "limit is missing or infinite")
        lower = np.where(value <= limit, -np.inf, value)
        return cls(lower, np.maximum(value, limit), floor=float(limit.min(initial=np.inf)))

    @classmethod
    def interval(cls, lower: Any, upper: Any) -> "Response":
        """`lower < Y <= upper`. Equal ends are exact; a missing or infinite end is open."""
        lower = _open_where_missing(as_numbers(lower, "lower"), -np.inf)
        upper = _open_where_missing(as_numbers(upper, "upper", len(lower)), np.inf)
        lower, upper = tied(lower, upper)
        refuse_rows(lower > upper, "The interval has lower > upper")
        refuse_rows(np.isinf(lower) & np.isinf(upper), "The interval has no finite end")
        return cls(lower, upper)

    @classmethod
    def rounded(cls, value: Any, step: Any) -> "Response":
        """The response lies within half a step of `value`."""
        value = _finite(value, "value")
        step = as_numbers(step, "step", len(value))
        refuse_rows(~(np.isfinite(step) & (step > 0)), "step must be a positive number")
        return cls(value - step / 2, value + step / 2, step=float(step.max(initial=0)))

    @classmethod
    def count(cls, value: Any) -> "Response":
        """The count k is the interval (k − 1, k], and 0 is (−∞, 0]."""
        value = _finite(value, "The count")
        refuse_rows((value < 0) | (value % 1 != 0), "Counts must be whole numbers from 0")
        return cls(np.where(value > 0, value - 1, -np.inf), value, kind="count")

    @classmethod
    def ordinal(cls, value: Any, levels: Sequence[Any]) -> "Response":
        """Ordered categories; `levels` lists them from the lowest to the highest."""
        plain = tuple(plain_level(level) for level in levels)
        if not 2 <= len(plain) <= MAX_ORDINAL_LEVELS or len(set(plain)) < len(plain):
            raise InputError(
                f"An ordinal response needs 2 to {MAX_ORDINAL_LEVELS} levels, each listed once; "
                f"{len(plain):,} were given, {len(set(plain)):,} of them distinct"
            )
        codes = ordinal_codes(value, plain)
        refuse_rows(np.isnan(codes), "The response is missing")
        lower = np.where(codes > 0, codes - 1, -np.inf)
        upper = np.where(codes < len(plain) - 1, codes, np.inf)
        return cls(lower, upper, kind="ordinal", levels=plain)

    @classmethod
    def binary(cls, value: Any, event: Any = True) -> "Response":
        """Yes or no. `event` is the value that means yes, and there is one other value."""
        found = [plain_level(each) for each in as_series(value).dropna().unique()]
        event = next((each for each in found if each == event), plain_level(event))
        others = [each for each in found if each != event] or [f"not {event}"]
        if len(others) > 1:
            raise InputError(
                f"A binary response has the event {event!r} and one other value, but there are "
                f"{first_few(others, 6, repr)}"
            )
        return replace(cls.ordinal(value, [*others, event]), is_binary=True)

    @staticmethod
    def joined(parts: Sequence["Response"]) -> "Response":
        """Responses of one kind, one after the other."""
        ends = ((each.lower, each.upper, *each.window) for each in parts)
        lower, upper, low, high = map(np.concatenate, zip(*ends, strict=True))
        return replace(
            parts[0],
            lower=lower,
            upper=upper,
            truncation_lower=low if np.isfinite(low).any() else None,
            truncation_upper=high if np.isfinite(high).any() else None,
            floor=min(each.floor for each in parts),
        )

    def truncated(self, lower: Any = None, upper: Any = None) -> "Response":
        """The rows were seen only because `lower < Y <= upper`."""
        low, high = self.window
        if lower is not None:
            low = np.fmax(low, self._truncation_limit(lower, "lower"))
        if upper is not None:
            high = np.fmin(high, self._truncation_limit(upper, "upper"))
        first, last = self.lower, self.upper
        if self.timed:
            first, last, low, high = tied(first, last, low, high)
        above = np.where(first == last, first > high, first >= high)
        refuse_rows(
            (last <= low) | above | (low >= high),
            "The response lies outside its truncation limits (lower < Y <= upper)",
        )
        return replace(
            self,
            lower=first,
            upper=last,
            truncation_lower=low if np.isfinite(low).any() else None,
            truncation_upper=high if np.isfinite(high).any() else None,
        )

    def _truncation_limit(self, limit: Any, name: str) -> np.ndarray:
        if self.kind == "ordinal":
            limit = ordinal_codes([limit] * len(self) if np.isscalar(limit) else limit, self.levels)
        limit = as_numbers(limit, f"The {name} truncation limit", len(self))
        if self.kind == "continuous":
            return limit
        top = len(self.levels) - 1 if self.levels else np.inf
        return np.where(limit < 0, -np.inf, np.where(limit >= top, np.inf, np.floor(limit)))

    @property
    def is_exact(self) -> np.ndarray:
        return self.lower == self.upper

    @property
    def is_truncated(self) -> bool:
        return self.truncation_lower is not None or self.truncation_upper is not None

    @property
    def is_duration(self) -> bool:
        """Whether these are survival times: open to right censoring, and never below zero."""
        if self.kind != "continuous" or self.floor > -np.inf:
            return False
        return bool(self.timed or np.isinf(self.upper).any()) and self.range[0] >= 0

    @property
    def follow_up(self) -> float:
        """The last time at which anyone was seen. It is infinite if no row is right-censored."""
        is_censored = self.kind == "continuous" and np.isinf(self.upper).any()
        return self.range[1] if is_censored else np.inf

    @property
    def is_complete(self) -> bool:
        """Whether `values` is a plain sample: nothing is censored or truncated."""
        return not (self.is_truncated or np.isnan(self.values).any())

    @property
    def window(self) -> tuple[np.ndarray, np.ndarray]:
        """The truncation limits, infinite where there are none."""
        low, high = self.truncation_lower, self.truncation_upper
        return (
            np.full(len(self), -np.inf) if low is None else low,
            np.full(len(self), np.inf) if high is None else high,
        )

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`lower` and `upper`, narrowed by what the truncation says as well."""
        if not self.is_truncated:
            return self.lower, self.upper
        low, high = self.window
        return np.maximum(self.lower, low), np.minimum(self.upper, high)

    @property
    def values(self) -> np.ndarray:
        """Each row's number: value, count, level code or floor. NaN where it is censored."""
        if self.kind != "continuous":
            return np.maximum(self.lower + 1, 0)
        if self.step:
            return (self.lower + self.upper) / 2
        return np.where(self.is_exact | (self.upper <= self.floor), self.upper, np.nan)

    @property
    def known_ends(self) -> np.ndarray:
        """The `values`, with a finite end of its interval for each row that is censored."""
        ends = np.where(np.isfinite(self.upper), self.upper, self.lower)
        return np.where(np.isnan(self.values), ends, self.values)

    @property
    def range(self) -> tuple[float, float]:
        """The least and the greatest finite end."""
        ends = np.concatenate([self.lower, self.upper])
        ends = ends[np.isfinite(ends)]
        return float(ends.min()), float(ends.max())

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, rows: Any) -> "Response":
        if isinstance(rows, int | np.integer):
            rows = [rows]
        low, high = self.truncation_lower, self.truncation_upper
        return replace(
            self,
            lower=self.lower[rows],
            upper=self.upper[rows],
            truncation_lower=None if low is None else low[rows],
            truncation_upper=None if high is None else high[rows],
        )

    def __repr__(self) -> str:
        censored = int(np.isnan(self.values).sum())
        notes = [f"{len(self):,} rows", self.kind, f"{censored:,} censored"]
        return f"Response({', '.join(notes + ['truncated'] * self.is_truncated)})"


def as_response(y: Any) -> Response:
    """Numbers, an ordered Categorical or a scikit-survival array as a `Response`."""
    if isinstance(y, Response):
        return y
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None")
    y = as_pandas(y)
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        if not dtype.ordered:
            raise InputError("A categorical response must be ordered; see Response.ordinal")
        return Response.ordinal(y, list(dtype.categories))
    if fields := getattr(dtype, "names", None):
        if len(fields) != 2 or y.dtype[0].kind != "b":
            raise InputError("A structured y needs two fields: a boolean event, then the time")
        return Response.right_censored(y[fields[1]], y[fields[0]])
    return Response.exact(y if isinstance(y, pd.Series) else column_or_1d(y, warn=True))


def ordinal_codes(value: Any, levels: tuple[Level, ...]) -> np.ndarray:
    """The position of each value among the levels; NaN where it is missing."""
    codes, unknown = level_codes(value, levels)
    if unknown.any():
        stranger = plain_level(as_series(value)[unknown].iloc[0])
        raise RowError(f"{stranger!r} is not among the response's levels {list(levels)}", unknown)
    return codes


def _finite(data: Any, name: str) -> np.ndarray:
    numbers = as_numbers(data, name)
    refuse_rows(~np.isfinite(numbers), f"{name} is missing (NaN) or infinite")
    return numbers.copy()


def _open_where_missing(end: np.ndarray, infinity: float) -> np.ndarray:
    return np.where(np.isnan(end), infinity, end)
