"""What the estimators that lean on a model share: its fits, and its sums over a census."""

from ctmcore.base.errors import InputError
from ctmcore.base.executor import Executor
from ctmcore.data.response import Response
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.covariates import Covariates
from ctmcore.figures.request import Request
from ctmcore.figures.response_bins import ResponseBins
from ctmcore.tabulation.cell_estimators import CellEstimator
from ctmcore.tabulation.direct import Direct
from ctmcore.tabulation.folds import Folds
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains, Survey
from ctmcore.tabulation.targets import Projection
from ctmcore.tabulation.working_model import CensusSums, WorkingModel


class ModelBased(CellEstimator):
    """An estimator that compares each sampled row with a fit that did not see it."""

    def check(self, response: Response) -> None:
        try:
            Direct().check(response)
        except InputError as error:
            raise InputError(
                f"The {self.name} estimator builds on the direct one. {error}"
            ) from None

    def working_model(
        self,
        survey: Domains,
        shell: Shell,
        fit: SharedFit,
        executor: Executor,
        moves_rows: bool = False,
    ) -> WorkingModel:
        """A forest holds out a row only as it is, so an estimator that `moves_rows` needs folds."""
        model, response, design = fit.model, survey.response, survey.design
        model.family_for(response)
        held = self.held(survey.keys)
        covariates = Covariates.of(model.features_.columns, survey.X, design.weights, held)
        is_self_sufficient = not moves_rows and model.holds_out(response, design.weights > 0)
        folds = Folds.deal(covariates, design, shell.seed, is_self_sufficient)
        bins = bins_of(survey, shell.request)
        return WorkingModel(folds, folds.fits(fit, executor), bins, executor, shell.seed)


def bins_of(survey: Survey, request: Request) -> ResponseBins:
    """They end at every threshold, class and fixed poverty line, which so need no interpolation."""
    cuts = survey.family.numbers([at for each in request.statistics for at in each.cuts])
    return ResponseBins.of(survey.family, survey.response, survey.design.weights, cuts)


def single_rows(survey: Domains, shell: Shell, subject: str) -> tuple[Domains, tuple[str, ...]]:
    """The survey or, of a large table, its sample with a caution about the `subject`.

    This serves figures that move rows. They are biased by the product of two models' errors, which
    more rows would not reduce, so intervals as narrow as the table's would not hold.
    """
    if survey.table is None:
        return survey, ()
    sample = survey.table.sample
    caution = f"{subject} rest on a sample of {len(sample.X):,} rows, and so do their intervals."
    return shell.domains(sample), (caution,)


def failed_fits(target: Projection, sums: CensusSums) -> tuple[str, ...]:
    """A caution, if the model has no fit for some of a census."""
    failed = sums.failed.sum() / target.groups.sizes.sum()
    return (f"The model's fit failed for {100 * failed:.3g}% of the population.",) if failed else ()
