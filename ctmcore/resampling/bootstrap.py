"""Bands for a model's figures, which count its variance and its bias.

A replicate varies the data, refits the model and reads the figures off it. It depends only on the
seed and its number. The bias shows in replicates whose responses are drawn from a `World`. The
variance shows in the same ones or, under a survey's design, in replicates that vary the weights.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ctmcore.base.executor import Executor
from ctmcore.base.limits import DEFAULT_REPLICATES, check_replicates
from ctmcore.data.rows import Training
from ctmcore.distributions.distribution import Status
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.estimators.held_out import FIT_FAILURES
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.populations import Averages, Population
from ctmcore.figures.request import Key, Request
from ctmcore.figures.scales import Floats
from ctmcore.resampling.bands import Bands
from ctmcore.resampling.refit_weights import half_sample
from ctmcore.resampling.spread import Figure, Maxima, Spread, bias_against_direct, make_bands
from ctmcore.resampling.thinning import is_large, thinned
from ctmcore.resampling.world import World
from ctmcore.survey.designs import Design
from ctmcore.survey.replicates import ReplicateWeights

DRAWS_FOR_BIAS = 4
"""A mean needs fewer replicates than a variance. With 4, its own variance is a quarter of that."""
_ROWS_PROBED = 8

_Place = tuple[int, str, str]
"""The number of a table, and a `Key` within it."""
Replicate = tuple[tuple[tuple[_Place, Floats], ...], float] | str
"""The figures and the factor on their squared deviations, or why the refit failed."""


@dataclass(frozen=True, eq=False)
class ModeledTable:
    """What is read off each refit. `design` is that of the rows that the cells average over."""

    request: Request
    population: Population
    design: Design


def _variance(spread: Spread) -> tuple[Floats, Floats]:
    return spread.variance, spread.count - 1


@dataclass(frozen=True, eq=False)
class Replicates:
    """`error` turns the `varied` ones' spread into a squared error and its degrees of freedom.

    The bias shows in those that were `drawn` from a world whose figures are the `truth`, and in the
    same `of_rival`.
    """

    varied: Sequence[Replicate]
    truth: Mapping[_Place, Floats] = field(default_factory=dict)
    drawn: Sequence[Replicate] = ()
    of_rival: Sequence[Replicate] = ()
    error: Callable[[Spread], tuple[Floats, Floats]] = _variance


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """How a fit is varied. Unless it `is_parametric`, the design's weights give the variance."""

    design: Design
    is_parametric: bool
    replicates: int
    seed: int
    takes_weights_as_given: bool = False

    @classmethod
    def of(
        cls,
        model: DistributionEstimator,
        design: Design,
        is_parametric: bool,
        replicates: int | None,
        seed: int,
    ) -> Self:
        """Without a number of `replicates`, it takes 200, or one for each replicate weight."""
        replicates = None if replicates is None else check_replicates(replicates)
        if not isinstance(design, ReplicateWeights):
            return cls(design, is_parametric, replicates or DEFAULT_REPLICATES, seed)
        supplied = design.columns.shape[1]
        replicates = replicates or supplied
        # Only a model that does not smooth follows small changes of the weights faithfully.
        as_given = replicates >= supplied and not (is_parametric or model.traits.smooths)
        return cls(design, is_parametric, min(replicates, supplied), seed, as_given)

    @property
    def kind(self) -> str:
        if self.is_parametric:
            return "parametric"
        return "replicate_weights" if isinstance(self.design, ReplicateWeights) else "survey"

    def weights(self, design: Design, number: int) -> tuple[Floats, float]:
        if self.takes_weights_as_given:
            return design.replicate(number, self.seed), design.variance_factor(number)
        return half_sample(design, number, self.seed)

    def bands(
        self,
        fit: SharedFit,
        tables: Sequence[ModeledTable],
        figures: Sequence[Mapping[Key, Figure]],
        level: float,
        executor: Executor,
        determinants: Sequence[str] = (),
    ) -> list[dict[Key, Bands]]:
        """Bands for the `figures` of each table. A run stores replicates by the `determinants`."""
        wanted = {(n, *key): each for n, own in enumerate(figures) for key, each in own.items()}
        made = self.replicated(fit, tables, executor, determinants)
        truth, drawn, varied = made.truth, made.drawn, made.varied

        spreads = {at: Spread(each.value, each.scale) for at, each in wanted.items()}
        # A world has no shift coefficients like a linear model's, so those show no bias.
        known = {at: (truth[at], each.scale) for at, each in wanted.items() if at in truth}
        errors = {at: Spread(*each) for at, each in known.items()}
        rivals = {at: Spread(*each) for at, each in known.items()}
        failures = _add(varied, spreads)
        succeeded = len(varied) - failures.total()
        failed_draws = _add(drawn, errors)
        failures += _add(made.of_rival, rivals) + (Counter() if drawn is varied else failed_draws)

        maxima = {
            at: Maxima(spreads[at], each.axis, level)
            for at, each in wanted.items()
            if each.axis is not None
        }
        # A jackknife's deviations are not draws of the error, so it gets Bonferroni's bands.
        is_jackknife = (
            isinstance(self.design, ReplicateWeights) and self.design.method == "jackknife"
        )
        if maxima and not (is_jackknife and self.takes_weights_as_given):
            _add(varied, maxima)

        def bands(at: _Place) -> Bands:
            figure, (variance, df) = wanted[at], made.error(spreads[at])
            square = variance + bias_against_direct(figure, variance)
            if at in known:
                seen = variance + errors[at].squared_bias, rivals[at].mean_square
                square = np.max([square, *seen], axis=0)
            facts = level, failures, succeeded, maxima.get(at)
            return make_bands(figure, spreads[at], square, df, *facts)

        return [{key: bands((n, *key)) for key in own} for n, own in enumerate(figures)]

    def replicated(
        self,
        fit: SharedFit,
        tables: Sequence[ModeledTable],
        executor: Executor,
        determinants: Sequence[str],
    ) -> Replicates:
        model, rows = fit.to_refit(), fit.training()
        executor = executor.within("bootstrap", self.seed)
        clusters = executor.share(self.design.clusters)
        worlds = executor.cached_map("world", World.of, [self.seed], model, rows, clusters)
        (world,) = executor.share_each(worlds)

        large = [each.population for each in tables if is_large(each.population)]
        thin: dict[Population, Population] = dict(
            zip(large, executor.map(_thinned, large, world), strict=True)
        )
        tables = [replace(t, population=thin.get(t.population, t.population)) for t in tables]
        kind = self.is_parametric, self.takes_weights_as_given
        executor = executor.within("figures", *kind, *determinants)
        shared = executor.share(tables), executor.share(self)
        ((truth, has_rival),) = executor.cached_map("world", _truth, [world], shared[0])
        draws = range(self.replicates if self.is_parametric else DRAWS_FOR_BIAS)
        drawn = executor.cached_map("draw", _drawn, draws, model, rows, world, *shared)
        few = range(DRAWS_FOR_BIAS if has_rival else 0)
        of_rival = executor.cached_map("rival", _drawn, few, None, rows, world, *shared)
        varied = drawn
        if not self.is_parametric:
            numbers = range(self.replicates)
            varied = executor.cached_map("weights", _reweighted, numbers, model, rows, *shared)
        return Replicates(varied, dict(truth), drawn, of_rival)


def _add(replicates: Iterable[Replicate], sums: Mapping[_Place, Spread | Maxima]) -> Counter[str]:
    """Add each replicate's figures to the `sums`, and count the reasons for failures."""
    failures = Counter[str]()
    for replicate in replicates:
        if isinstance(replicate, str):
            failures[replicate] += 1
            continue
        for at, values in replicate[0]:
            if at in sums:
                sums[at].add(values, replicate[1])
    return failures


def _thinned(population: Averages, world: World) -> Population:
    return thinned(population, world.model)


def _truth(world: World, tables: Sequence[ModeledTable]) -> tuple[tuple, bool]:
    return figures_of(world.model, tables, [None] * len(tables)), world.rival is not None


def _drawn(
    number: int,
    model: DistributionEstimator | None,
    training: Training,
    world: World,
    tables: Sequence[ModeledTable],
    bootstrap: Bootstrap,
) -> Replicate:
    """A refit to the world's responses; without a `model`, that of the world's rival."""
    rows = training.present()
    rows = replace(rows, response=world.draw(rows.response, bootstrap.seed, number))
    if model is None:
        assert world.rival is not None
        model, rows = world.rival, world.as_seen(rows)
    # Which rows were sampled matters too, for a figure that averages over them.
    weights = [
        bootstrap.weights(table.design, number)[0] if bootstrap.is_parametric else None
        for table in tables
    ]
    return refitted_figures(model, rows, number, tables, weights, 1.0)


def _reweighted(
    number: int,
    model: DistributionEstimator,
    training: Training,
    tables: Sequence[ModeledTable],
    bootstrap: Bootstrap,
) -> Replicate:
    own, factor = bootstrap.weights(bootstrap.design, number)
    rows = replace(training, weights=(bootstrap.design.weights > 0) * own)
    weights = [bootstrap.weights(table.design, number)[0] for table in tables]
    return refitted_figures(model, rows, number, tables, weights, factor)


def refitted_figures(
    model: DistributionEstimator,
    rows: Training,
    number: int,
    tables: Sequence[ModeledTable],
    weights: Sequence[Floats | None],
    factor: float,
) -> Replicate:
    try:
        given = rows.X, rows.response, rows.weights, number, rows.groups
        refitted = model.for_replicates().refit(*given)
    except FIT_FAILURES as error:
        return str(error)
    probe = rows.X.take(np.flatnonzero(rows.is_present)[:_ROWS_PROBED])
    if np.all(refitted.predict_distribution(probe).status & Status.NOT_CONVERGED):
        return "The fit did not converge"
    return figures_of(refitted, tables, weights), factor


def figures_of(
    model: DistributionEstimator, tables: Sequence[ModeledTable], weights: Sequence[Floats | None]
) -> tuple[tuple[_Place, Floats], ...]:
    return tuple(
        ((n, *key), values)
        for n, (table, own) in enumerate(zip(tables, weights, strict=True))
        for key, values in table.request.evaluate(model, table.population, own).items()
    )
