"""The figures that a table can hold. Each is one class, and `STATISTICS` lists them all."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from ctmcore.base.formatting import level_name
from ctmcore.figures.scales import Scale

if TYPE_CHECKING:  # Reading an analysis file needs the names of figures, but no numerical code.
    from ctmcore.data.response import Response
    from ctmcore.distributions.family import Family
    from ctmcore.figures.cells import Cells

STATISTICS: dict[str, type["Statistic"]] = {}


@dataclass(frozen=True)
class Statistic:
    """A function of a cell's distribution. Defining a subclass adds it to `STATISTICS`.

    Users ask for it by `name`. A cube stores it as `variable`, and exports it as `table`; both
    default to the name. A statistic with a `dim` has one value for each of its `points`.
    """

    name: ClassVar[str]
    variable: ClassVar[str]
    table: ClassVar[str]
    meaning: ClassVar[str]
    dim: ClassVar[str | None] = None
    unit: ClassVar[Literal["response", "share", "other"]] = "other"

    points: tuple = ()

    def __init_subclass__(cls) -> None:
        cls.variable, cls.table = (vars(cls).get(key, cls.name) for key in ("variable", "table"))
        STATISTICS[cls.name] = cls

    def compute(self, cells: "Cells") -> Any:
        """An array with a row for each cell, or None if the cells have no such figure."""
        raise NotImplementedError

    def scale(self, family: "Family", response: "Response") -> Scale:
        if self.unit == "response":
            return Scale.of_means(family, response)
        return Scale.of_probabilities() if self.unit == "share" else Scale()

    @classmethod
    def heading(cls, point: Any = None) -> str:
        """The name of a column that holds this figure."""
        return cls.name.replace("_", " ").capitalize()


def statistics_among(variables: Container[Any]) -> list[type[Statistic]]:
    """The statistics whose estimates are among a cube's variables."""
    return [each for each in STATISTICS.values() if each.variable in variables]


class Quantile(Statistic):
    name, variable, table = "quantile", "value", "quantiles"
    meaning, dim, unit = "Quantile of the response", "quantile", "response"

    def compute(self, cells: "Cells") -> Any:
        return cells.quantile(self.points)

    def scale(self, family: "Family", response: "Response") -> Scale:
        return Scale.of_quantiles(family, response)

    @classmethod
    def heading(cls, point: Any = None) -> str:
        return "Median" if point == 0.5 else f"{100 * point:g}%"


class Exceedance(Statistic):
    name, dim, unit = "exceedance", "threshold", "share"
    meaning = "Probability that the response is above the threshold"

    def compute(self, cells: "Cells") -> Any:
        return cells.sf(self.points)

    @classmethod
    def heading(cls, point: Any = None) -> str:
        return f"Above {level_name(point)}"


class Mean(Statistic):
    name, table, meaning, unit = "mean", "means", "Mean of the response", "response"

    def compute(self, cells: "Cells") -> Any:
        return cells.mean()


class Effect(Statistic):
    name, table, dim = "effect", "effects", "term"
    meaning = "Shift coefficient, averaged over the cell"

    def compute(self, cells: "Cells") -> Any:
        return cells.effects

    @classmethod
    def heading(cls, point: Any = None) -> str:
        return f"Shift: {point}"
