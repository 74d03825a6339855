"""`response` in `[data]`: which columns hold the outcome, and how it was observed."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from ctm_pipeline.base.section import Section, known_kind
from ctm_pipeline.tables.reading import Values, check_distinct

ResponseKind = Literal[
    "exact", "right_censored", "left_censored", "interval", "rounded", "count", "ordinal"
]

# For each kind, the keys that it needs and the keys that it may have.
_KEYS = {
    "exact": (("value",), ()),
    "right_censored": (("time", "event"), ("event_values", "entry")),
    "left_censored": (("value", "limit"), ()),
    "interval": (("lower", "upper"), ()),
    "rounded": (("value", "step"), ()),
    "count": (("value",), ()),
    "ordinal": (("value",), ("levels",)),
}
_TRUNCATION = ("truncation_lower", "truncation_upper")


def _column_or_number(given: Any) -> Any:
    if isinstance(given, bool) or not isinstance(given, str | int | float):
        raise ValueError("should be a number, or the name of a column")
    if isinstance(given, float) and given - given != 0:
        raise ValueError("should be finite; leave the key out for no limit")
    return given


ColumnOrNumber = Annotated[str | int | float, PlainValidator(_column_or_number)]


class ResponseSpec(Section):
    """The keys are the arguments of the constructors of `ctmcore.Response`."""

    kind: ResponseKind = "exact"
    value: str | None = None
    time: str | None = None
    event: str | None = None
    event_values: Values = ()
    entry: str | None = None
    limit: ColumnOrNumber | None = None
    lower: str | None = None
    upper: str | None = None
    step: Annotated[float, Field(gt=0)] | None = None
    levels: Values = ()
    truncation_lower: ColumnOrNumber | None = None
    truncation_upper: ColumnOrNumber | None = None

    _distinct_levels = field_validator("levels")(check_distinct)

    @field_validator("kind", mode="before")
    @classmethod
    def _check_kind(cls, kind: Any) -> Any:
        return known_kind(kind, _KEYS, "response")

    @model_validator(mode="after")
    def _check_keys_suit_kind(self) -> Self:
        needed, optional = _KEYS[self.kind]
        given = {key for key, value in self if value not in (None, ())} - {"kind", *_TRUNCATION}
        if stray := sorted(given - {*needed, *optional}):
            raise ValueError(
                f"a response of kind {self.kind!r} has no `{stray[0]}`; its keys are "
                + ", ".join(f"`{key}`" for key in (*needed, *optional))
            )
        if absent := [key for key in needed if key not in given]:
            raise ValueError(f"a response of kind {self.kind!r} needs `{absent[0]}`")
        if self.entry and self.truncation_lower is not None:
            raise ValueError("`entry` and `truncation_lower` mean the same; give one of them")
        if self.time and self.time in (self.event, self.entry):
            raise ValueError("`time` must be another column than `event` and `entry`")
        return self

    @property
    def name(self) -> str:
        """The column that the response is named after."""
        return self.columns[0]

    @property
    def columns(self) -> tuple[str, ...]:
        keys = ("value", "time", "lower", "upper", "event", "entry", "limit", *_TRUNCATION)
        named = (getattr(self, key) for key in keys)
        return tuple(dict.fromkeys(name for name in named if isinstance(name, str)))

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The columns that reveal the outcome, and so cannot also be covariates."""
        named = (self.value, self.time, self.event, self.lower, self.upper)
        return tuple(name for name in named if name is not None)
