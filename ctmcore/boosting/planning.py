"""From an estimator's arguments to a plan: the scale, the centering, the loss and the grid."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctmcore.base.errors import InputError
from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.boosting.bases import TermBasis
from ctmcore.boosting.grid import MAX_PIECES, ResponseGrid, prefers_log
from ctmcore.boosting.layout import term_bases
from ctmcore.boosting.likelihood_risk import standardized
from ctmcore.boosting.losses import LIKELIHOOD, natural_rate
from ctmcore.boosting.model import Settings
from ctmcore.boosting.placement import ADVICE, deciding_points, is_decidable, spanning_points
from ctmcore.boosting.plan import BoostingPlan
from ctmcore.boosting.residuals import Centered, residuals, why_no_residuals
from ctmcore.boosting.terms import Term
from ctmcore.data.response import Response
from ctmcore.data.sample import Sample, effective_rows
from ctmcore.distributions.family import Family
from ctmcore.distributions.scaling import learn_scale
from ctmcore.distributions.spikes import find_spikes, needs_marginal

# "auto" centers if the rows' means vary more than the responses do around them.
_WORTH_CENTERING = 0.5
# Heaps below this share, such as those of rounding, move no probability by more than half of it.
_SLIGHT_HEAP = 0.03
# What the marginal scale must gain in the mean log score, where the response has no spike.
_CLEAR_GAIN = 0.01
# No row counts for more than this in that gain, so that a few wild values cannot decide.
_MOST_GAIN = 3.0
_TRIAL_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Form:
    """The arguments that say what h may look like. `grid` holds the points or their number."""

    terms: Sequence[Term]
    response_basis: str
    df: float
    grid: int | np.ndarray

    @property
    def response_bases(self) -> set[str]:
        return {term.response_basis or self.response_basis for term in self.terms}

    @property
    def curved(self) -> bool:
        """Whether h may be other than a straight line."""
        return self.response_bases != {"linear"}

    def bases(self, sample: Sample, size: int) -> tuple[TermBasis, ...]:
        return term_bases(self.terms, sample, self.response_basis, self.df, size)


def make_plan(
    form: Form, settings: Settings, sample: Sample, free: Collection[str]
) -> BoostingPlan:
    """The plan for these rows. The settings named in `free` are chosen, and the others stand.

    A learning rate of zero stands for the one that suits the loss.
    """
    response = sample.response
    if "log" in free:
        settings = replace(settings, log=_takes_logs(form, response))
    # A straight h, or a given grid, asks for a family of that very form.
    is_open = "marginal" in free and form.curved and isinstance(form.grid, int)
    if "marginal" in free:
        settings = replace(settings, marginal=is_open and _has_large_spike(sample))
    family = _family(settings, sample)
    centered = _centered(form, settings, sample, family, free)
    # Centering comes before slight heaps, and modes that the mean explains are no modes of h.
    if is_open and not (settings.marginal or centered):
        marginal = needs_marginal(response, sample.weights)
        if marginal or _has_narrow_modes(form, settings, sample, free):
            settings = replace(settings, marginal=True)
            family = _family(settings, sample)
    return _plan(form, settings, sample, family, centered, free)


def _takes_logs(form: Form, response: Response) -> bool:
    """Survival times do, unless one is zero. Other responses do if that removes their skew."""
    if response.is_duration and not is_decidable(response):
        return bool(response.upper.min() > 0)
    return form.curved and prefers_log(response)


def _has_large_spike(sample: Sample) -> bool:
    spikes = find_spikes(sample.response, sample.weights)
    return any(spikes.piles) or bool(spikes.shares.max(initial=0) >= _SLIGHT_HEAP)


def _family(settings: Settings, sample: Sample) -> Family:
    """The family with its working scale. The grid gives it its basis."""
    response, log = sample.response, settings.log
    scale = learn_scale(response, sample.weights, log, settings.marginal, settings.bounds)
    return Family.for_response(response, settings.link, degree=1, log=log, scale=scale)


def _centered(
    form: Form, settings: Settings, sample: Sample, family: Family, free: Collection[str]
) -> Centered | None:
    """The mean, if the settings ask for one, or if the choice is free and it explains enough."""
    if not settings.center:
        return None
    reason = why_no_residuals(sample.response, family)
    if not isinstance(form.grid, int):
        reason = "the values in grid are on its own scale"
    elif settings.loss != LIKELIHOOD and "loss" not in free:
        is_exact = sample.response.is_exact & ~family.on_spike(sample.response)
        reason = reason or ("" if is_exact.all() else f"its intervals would overlap. {ADVICE}")
    if reason and "center" not in free:
        raise InputError(f"The response cannot be centered, because {reason}")
    # A constant term asks for a shift of h, and no steps for the unconditional distribution. A
    # spike stays in one place, where residuals would move it from row to row.
    is_unwanted = "constant" in form.response_bases or settings.n_iter == 0 or settings.marginal
    if "center" in free and (reason or is_unwanted):
        return None
    terms = form.bases(sample, size=1)
    centered = Centered.fit(terms, sample, family, settings)
    return centered if "center" not in free or centered.explained >= _WORTH_CENTERING else None


def _has_narrow_modes(
    form: Form, settings: Settings, sample: Sample, free: Collection[str]
) -> bool:
    """Whether the marginal scale has a clearly better log score, in a fit without covariates."""
    if sample.response.levels:
        return False
    rows = bounded_rows(len(sample), _TRIAL_ROWS, generator(0, Purpose.PILOT))
    sample, bare, scores = sample.take(rows), replace(form, terms=()), []
    for marginal in (False, True):
        trial = replace(settings, marginal=marginal, n_iter=0)
        family = _family(trial, sample)
        model = _plan(bare, trial, sample, family, None, free).fit()
        scores.append(model.predict(sample.values).log_likelihood(sample.response))
    gain = np.average((scores[1] - scores[0]).clip(-_MOST_GAIN, _MOST_GAIN), weights=sample.weights)
    # Each knot of the scale has a place and a height that were fitted to these rows.
    knots = len(family.scale.values) if family.scale else 0
    return bool(gain - 2 * knots / effective_rows(sample.weights) > _CLEAR_GAIN)


def _plan(
    form: Form,
    settings: Settings,
    sample: Sample,
    family: Family,
    centered: Centered | None,
    free: Collection[str],
) -> BoostingPlan:
    outer = family if centered or family.scale else None
    response = residuals(sample.response, outer, centered.location if centered else 0.0)
    loss = settings.loss
    if "loss" in free:
        loss = "binomial" if is_decidable(response) else LIKELIHOOD
    settings = replace(
        settings,
        loss=loss,
        log=family.log,
        learning_rate=settings.learning_rate or natural_rate(loss, family.link),
        center=bool(centered),
        mean_iter=centered.mean.n_iter if centered else None,
    )
    wanted = form.grid
    if outer:
        family = Family(family.link, 1, family.knots)
        wanted = wanted if isinstance(wanted, int) else _scores(outer, wanted)
    grid = _grid(wanted, form.curved, loss, family, response, sample.weights)
    terms = form.bases(sample, len(grid.roughness) if form.curved else min(2, len(grid.roughness)))
    return BoostingPlan.build(settings, grid, terms, sample, outer, centered)


def _scores(outer: Family, values: np.ndarray) -> np.ndarray:
    """Given grid points on the working scale. Beyond a bound, Y <= v is known without a model."""
    t = outer.cdf_points(values)
    return np.unique(t[np.isfinite(t)])


def _grid(
    wanted: int | np.ndarray,
    curved: bool,
    loss: str,
    family: Family,
    response: Response,
    weights: np.ndarray,
) -> ResponseGrid:
    by_likelihood = loss == LIKELIHOOD
    if family.levels:
        points = np.arange(family.size, dtype=float)
    elif isinstance(wanted, int):
        place = spanning_points if by_likelihood else deciding_points
        points = place(response, family.log, wanted)
    else:
        points = wanted
    pieces = _pieces(response, weights) if by_likelihood else None
    grid = ResponseGrid.learn(family, points, curved, pieces)
    if not by_likelihood:
        grid.refuse_undecided(response)
    if np.ptp(grid.first_at_or_above(response)) == 0:
        raise InputError("No grid point lies among the responses")
    return standardized(grid, response, weights) if by_likelihood else grid


def _pieces(response: Response, weights: np.ndarray) -> int:
    """The likelihood estimates a density, for which knots should grow like the rows' fifth root."""
    informative = np.isfinite(response.upper) & np.isfinite(response.lower)
    return int(np.clip(round(effective_rows(weights[informative]) ** 0.2), 1, MAX_PIECES))
