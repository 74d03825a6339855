"""Simulated stratified cluster surveys whose true quantiles are known.

In the population, `bmi = 12 + exp(location(x) + scale(x) * Z)` with a standard normal `Z`, which is
the sum of a PSU's effect and a person's own. The sample is not the population: strata are sampled
at different rates, people of 60 and over at twice the rate, and people with a high effect of their
own more often. The weights undo all three, so an analysis without them is biased.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from ctmcore.base.errors import InputError
from ctmcore.base.randomness import Purpose, generator

MAX_ROWS = 100_000_000
MAX_COVARIATES = 100
MAX_PSUS = 1_000_000
BLOCK_ROWS = 250_000

_LOWEST_BMI = 12.0
_URBAN_SHARE = 0.7
_PEOPLE_PER_ROW = 1000
_AGES = np.arange(20, 80)
_INCOMES = np.arange(1, 51) / 10
# The covariates that matter are independent: each has its values and their relative frequencies.
_POPULATION: dict[str, tuple[ArrayLike, ArrayLike]] = {
    "sex": (["female", "male"], [0.51, 0.49]),
    "age": (_AGES, 120.0 - _AGES),
    "smoking": (["current", "former", "never"], [0.2, 0.25, 0.55]),
    "income": (_INCOMES, _INCOMES * np.exp(-_INCOMES / 1.5)),
    "urban": (["no", "yes"], [1 - _URBAN_SHARE, _URBAN_SHARE]),
}


@dataclass(frozen=True)
class SurveySimulator:
    """A health survey of any size, with the truth to compare an analysis against.

    Parameters
    ----------
    rows, strata, psus_per_stratum
        The size and design of the sample. PSU numbers start again in each stratum.
    covariates
        `sex`, `age`, `smoking`, `income` and `urban` affect `bmi`; any further ones are noise.
    cluster_correlation
        The share of the unexplained variance that the people of a PSU have in common.
    informativeness
        How far selection shifts a person's own effect, in standard deviations. With 0, the
        weights say nothing about `bmi` that the covariates do not.
    random_state
        Picks the sample. The population, and so the truth, is always the same.
    """

    rows: int = 10_000
    strata: int = 20
    psus_per_stratum: int = 2
    covariates: int = 10
    cluster_correlation: float = 0.02
    informativeness: float = 0.3
    random_state: int = 0

    def __post_init__(self) -> None:
        for name, low, high in [
            ("rows", 1, MAX_ROWS),
            ("strata", 1, MAX_PSUS),
            ("psus_per_stratum", 1, MAX_PSUS),
            ("covariates", len(_POPULATION), MAX_COVARIATES),
            ("random_state", 0, 2**63 - 1),
        ]:
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or not low <= value <= high:
                raise InputError(
                    f"{name} must be a whole number from {low} to {high:,}, not {value!r}"
                )
        for name, least in [("cluster_correlation", 0), ("informativeness", -1)]:
            if not least <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from {least} to 1, not {getattr(self, name)!r}")
        psus = self.strata * self.psus_per_stratum
        if psus > min(self.rows, MAX_PSUS):
            raise InputError(
                f"strata times psus_per_stratum is {psus:,}, "
                f"but there can be at most {min(self.rows, MAX_PSUS):,} PSUs"
            )

    @property
    def covariate_names(self) -> list[str]:
        noise = range(1, self.covariates - len(_POPULATION) + 1)
        return [*_POPULATION, *(f"noise_{number}" for number in noise)]

    def sample(self) -> pd.DataFrame:
        """The survey: `bmi`, the covariates, `weight`, `stratum` and `psu`."""
        return pd.concat(self.blocks())

    def blocks(self) -> Iterator[pd.DataFrame]:
        """The rows of `sample()`, a block at a time, for surveys too large to hold."""
        sizes = self._psu_sizes()
        ends = np.cumsum(sizes)
        people_per_stratum = _PEOPLE_PER_ROW * self.rows / self.strata
        stratum_weights = people_per_stratum / sizes.sum(axis=1)
        offsets = (np.arange(self.strata) + 0.5) / self.strata - 0.5
        urban_shares = _URBAN_SHARE + 0.5 * offsets
        psu_effects = generator(self.random_state, Purpose.SIMULATION, 0).normal(size=sizes.size)

        for number, start in enumerate(range(0, self.rows, BLOCK_ROWS), start=1):
            rng = generator(self.random_state, Purpose.SIMULATION, number)
            index = pd.RangeIndex(start, min(start + BLOCK_ROWS, self.rows))
            cluster = np.searchsorted(ends, index, side="right")
            stratum, psu = np.divmod(cluster, self.psus_per_stratum)
            block, age_weights = _draw_people(urban_shares[stratum], rng)
            bmi, selection_weights = self._draw_bmi(block, psu_effects[cluster], rng)
            block.insert(0, "bmi", bmi)
            for name in self.covariate_names[len(_POPULATION) :]:
                block[name] = rng.normal(size=len(block)).round(3)
            block["weight"] = stratum_weights[stratum] * age_weights * selection_weights
            block["stratum"] = stratum + 1
            block["psu"] = psu + 1
            yield block.set_axis(index)

    def true_quantiles(self, X: pd.DataFrame, quantiles: ArrayLike) -> NDArray[np.float64]:
        """The population's quantiles of `bmi` given each row of `X`: rows × quantiles."""
        location, scale = _parameters(X)
        return _LOWEST_BMI + np.exp(location + scale * ndtri(_probabilities(quantiles)))

    def true_exceedance(self, X: pd.DataFrame, thresholds: ArrayLike) -> NDArray[np.float64]:
        """P(bmi > threshold) given each row of `X`: rows × thresholds."""
        return _exceedance(*_parameters(X), np.atleast_1d(np.asarray(thresholds, dtype=float)))

    def domain_quantiles(
        self, by: Sequence[str], quantiles: ArrayLike, where: str | None = None
    ) -> pd.DataFrame:
        """The quantiles of `bmi` in each subpopulation: one row per combination of `by`.

        `where` narrows the population with a pandas query, such as `"age >= 60"`.
        """
        probabilities = _probabilities(quantiles)
        rows = {
            name: [_mixture_quantile(cells, p) for p in probabilities]
            for name, cells in _domains(by, where).items()
        }
        return _domain_table(rows, by, pd.Index(probabilities, name="quantile"))

    def domain_exceedance(
        self, by: Sequence[str], thresholds: ArrayLike, where: str | None = None
    ) -> pd.DataFrame:
        """P(bmi > threshold) in each subpopulation, laid out like `domain_quantiles`."""
        rows = {
            name: np.average(self.true_exceedance(cells, thresholds), 0, cells["share"])
            for name, cells in _domains(by, where).items()
        }
        return _domain_table(rows, by, pd.Index(np.atleast_1d(thresholds), name="threshold"))

    def _psu_sizes(self) -> NDArray[np.int64]:
        """Rows per stratum and PSU. The last stratum is sampled at twice the rate of the first."""
        rates = np.repeat(np.linspace(1, 2, self.strata), self.psus_per_stratum)
        spare = self.rows - len(rates)
        ends = np.rint(spare * np.cumsum(rates) / rates.sum()).astype(np.int64)
        return 1 + np.diff(ends, prepend=0).reshape(self.strata, self.psus_per_stratum)

    def _draw_bmi(
        self, people: pd.DataFrame, psu_effects: NDArray[np.float64], rng: np.random.Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        # Selecting in proportion to exp(tilt * effect) turns N(0, 1) into N(tilt, 1).
        tilt, shared = self.informativeness, self.cluster_correlation
        own_effects = rng.normal(tilt, size=len(people))
        z = np.sqrt(shared) * psu_effects + np.sqrt(1 - shared) * own_effects
        location, scale = _parameters(people)
        bmi = _LOWEST_BMI + np.exp(location[:, 0] + scale[:, 0] * z)
        return bmi.round(2), np.exp(tilt**2 / 2 - tilt * own_effects)


def _marginal(name: str) -> tuple[NDArray, NDArray[np.float64]]:
    values, frequencies = map(np.asarray, _POPULATION[name])
    return values, frequencies / frequencies.sum()


def _draw_people(
    urban_shares: NDArray[np.float64], rng: np.random.Generator
) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    """The sampled people's covariates, and the weights that undo the oversampling of the old."""
    rows = len(urban_shares)
    ages, age_shares = _marginal("age")
    sampled_age_shares = age_shares * np.where(ages >= 60, 2, 1)
    sampled_age_shares /= sampled_age_shares.sum()

    columns = {}
    for name in _POPULATION:
        values, shares = _marginal(name)
        if name == "urban":
            codes = (rng.random(rows) < urban_shares).astype(np.int64)
        else:
            codes = rng.choice(len(values), rows, p=sampled_age_shares if name == "age" else shares)
        is_factor = values.dtype.kind == "U"
        columns[name] = pd.Categorical.from_codes(codes, values) if is_factor else values[codes]
    return pd.DataFrame(columns), (age_shares / sampled_age_shares)[columns["age"] - ages[0]]


def _parameters(X: pd.DataFrame) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and standard deviation of log(bmi − 12), as columns."""
    if missing := [name for name in _POPULATION if name not in X]:
        raise InputError(f"the true distribution depends on {', '.join(missing)}, which X lacks")
    for name in ("sex", "smoking", "urban"):
        levels = _marginal(name)[0].tolist()
        if not X[name].isin(levels).all():
            raise InputError(f"the levels of {name} are {', '.join(levels)}; X has others")
    male = X["sex"] == "male"
    age = (X["age"] - 50) / 30
    location = (
        2.7
        + 0.08 * male
        + 0.1 * age
        - 0.15 * age**2
        - 0.1 * (X["smoking"] == "current")
        + 0.04 * (X["smoking"] == "former")
        - 0.04 * (X["income"] - 2) * ~male
        - 0.05 * (X["urban"] == "yes")
    )
    scale = 0.35 - 0.07 * male - 0.04 * age
    return location.to_numpy(float)[:, None], scale.to_numpy(float)[:, None]


def _probabilities(quantiles: ArrayLike) -> NDArray[np.float64]:
    probabilities = np.atleast_1d(np.asarray(quantiles, dtype=float))
    if not np.all((probabilities > 0) & (probabilities < 1)):
        raise InputError(f"quantiles must lie between 0 and 1, not {probabilities.tolist()}")
    return probabilities


def _exceedance(
    location: NDArray[np.float64], scale: NDArray[np.float64], thresholds: ArrayLike
) -> NDArray[np.float64]:
    with np.errstate(divide="ignore"):
        excess = np.log(np.maximum(np.asarray(thresholds) - _LOWEST_BMI, 0))
    return ndtr((location - excess) / scale)


@cache
def _population() -> pd.DataFrame:
    """Every combination of the covariates that matter, with its `share` of the population."""
    values, shares = zip(*map(_marginal, _POPULATION), strict=True)
    cells = pd.MultiIndex.from_product(values, names=list(_POPULATION)).to_frame(index=False)
    return cells.assign(share=np.prod(np.meshgrid(*shares, indexing="ij"), axis=0).ravel())


def _domains(by: Sequence[str], where: str | None) -> dict[tuple, pd.DataFrame]:
    if unknown := [name for name in by if name not in _POPULATION]:
        raise InputError(f"domains are made from {', '.join(_POPULATION)}, not {unknown[0]!r}")
    cells = _population() if where is None else _population().query(where)
    if cells.empty:
        raise InputError(f"nobody in the population meets {where!r}")
    return dict(iter(cells.groupby(list(by)))) if by else {("all",): cells}


def _mixture_quantile(cells: pd.DataFrame, probability: float) -> float:
    location, scale = _parameters(cells)
    shares = cells["share"].to_numpy() / cells["share"].sum()

    def shortfall(value: float) -> float:
        return 1 - probability - shares @ _exceedance(location, scale, value)[:, 0]

    return brentq(shortfall, _LOWEST_BMI, 10_000)


def _domain_table(rows: dict, by: Sequence[str], columns: pd.Index) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(rows, names=list(by) or ["domain"])
    return pd.DataFrame(
        list(rows.values()), index if index.nlevels > 1 else index.get_level_values(0), columns
    )
