"""The range of a figure, which its confidence limits must respect."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # Reading an analysis file needs the names of figures, but no numerical code.
    from ctmcore.data.response import Response
    from ctmcore.distributions.family import Family

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Scale:
    """Where a figure can lie, and the scale on which its band is symmetric.

    `span` is the range of the responses. A replicate that is farther than this from the estimate
    is called a stray. It has run off along a flat tail, so only its direction is informative.
    """

    kind: Literal["linear", "log", "probability", "whole"] = "linear"
    low: float = -math.inf
    high: float = math.inf
    span: float = math.inf

    @classmethod
    def of_probabilities(cls) -> Self:
        return cls("probability", 0, 1)

    @classmethod
    def of_means(cls, family: "Family", response: "Response") -> Self:
        if family.levels:
            return cls("linear", family.level_scores.min(), family.level_scores.max())
        least, most = response.range
        low, high = family.bounds
        if family.discrete:
            return cls("linear", max(low, 0), high, span=most + 1)
        is_duration = least >= 0 and np.isinf(response.upper).any()
        low = max(low, 0) if is_duration else low
        return cls("log" if family.log else "linear", low, high, span=most - least)

    @classmethod
    def of_quantiles(cls, family: "Family", response: "Response") -> Self:
        if family.levels:
            return cls("whole", 0, len(family.levels) - 1)
        scale = cls.of_means(family, response)
        return replace(scale, kind="whole") if family.discrete else scale

    def of_differences(self) -> "Scale":
        """The scale of the difference between two such figures."""
        width = self.high - self.low
        return Scale("whole" if self.kind == "whole" else "linear", -width, width, self.span)

    def forward(self, values: Floats) -> Floats:
        if self.kind == "probability":
            # Unlike the logit, the angle stays finite at 0 and 1.
            return np.arcsin(np.sqrt(np.clip(values, 0, 1)))
        if self.kind == "log":
            return np.log(np.maximum(values, np.finfo(float).tiny))
        return values

    def limits(self, value: Floats, margins: Floats) -> tuple[Floats, Floats]:
        """`margins` holds those below the values, then those above."""
        if self.kind == "whole":
            # Replicates that all agree on a whole number do not rule out its neighbors.
            margins = np.maximum(np.rint(margins), 1)
        ends = np.stack([self.forward(value) - margins[0], self.forward(value) + margins[1]])
        if self.kind == "probability":
            ends = np.sin(np.clip(ends, 0, np.pi / 2)) ** 2
        elif self.kind == "log":
            with np.errstate(over="ignore"):
                ends = np.exp(ends)
        lower, upper = np.clip(ends, self.low, self.high)
        return np.minimum(lower, value), np.maximum(upper, value)
