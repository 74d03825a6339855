"""The estimator "direct": each cell's figures come from its own rows, with no model."""

import numpy as np
from scipy import sparse

from ctmcore.base.errors import refuse_rows
from ctmcore.base.executor import Executor
from ctmcore.data.columns import rows_of
from ctmcore.data.response import Response
from ctmcore.distributions.direct import DirectEstimates
from ctmcore.distributions.kaplan_meier import KaplanMeier
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.cells import Cells
from ctmcore.figures.request import Key, Request
from ctmcore.figures.sampled_cells import SampledCells
from ctmcore.figures.standardized_cells import StandardizedCells
from ctmcore.resampling.bands import Bands
from ctmcore.tabulation.cell_estimators import CellEstimator, Findings
from ctmcore.tabulation.design_bands import design_bands
from ctmcore.tabulation.imputed import combined_figures
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Domains


class Direct(CellEstimator):
    """Each cell's own weighted responses or, if some are censored, their Kaplan–Meier estimate."""

    name, needs_model = "direct", False
    options = ("standard",)
    meaning = "from the weighted responses in each cell alone, with no model"

    def check(self, response: Response) -> None:
        refuse_rows(
            is_beyond_direct(response),
            "A direct estimate needs responses that are known or right-censored, and not truncated "
            "above. Use a model for those known only to lie in an interval or below a limit",
        )

    def takes(self, response: Response) -> bool:
        return not is_beyond_direct(response).any()

    def tabulate(
        self, survey: Domains, shell: Shell, fit: SharedFit, executor: Executor
    ) -> Findings:
        return Findings(self.bands(survey, shell.request, shell.tabulation.level, shell.along))

    def bands(
        self, survey: Domains, request: Request, level: float, along: int | str | None = None
    ) -> dict[Key, Bands]:
        if survey.others:
            found = [self.bands(each, request, level, along) for each in survey.imputations]
            return combined_figures(found, request, survey)
        if request.needs_whole:
            request = request.relative_to(self.cells(survey.whole()))
        return design_bands(survey, request, self.cells(survey), level, along)

    def cells(self, survey: Domains) -> SampledCells:
        if (standard := survey.standard) is None:
            return survey.watched(self._cells(survey, survey.members))
        parts = self._cells(survey, survey.parts)
        return survey.watched(StandardizedCells.of(parts, standard.counted_shares))

    def _cells(self, survey: Domains, members: sparse.csr_array) -> SampledCells:
        response, design = survey.response, survey.design
        sizes = members @ design.weights
        if steps := DirectEstimates.within(survey.family, response, design.weights, members):
            return SampledCells(Cells(steps, sizes), design, members, lambda at_steps: at_steps)
        curves = [KaplanMeier.of(response[each], design.weights[each]) for each in rows_of(members)]
        values, masses = [each.values for each in curves], [each.masses for each in curves]
        until = np.array([each.followed_until for each in curves])

        def contributions(at_steps: np.ndarray) -> np.ndarray:
            parts = np.split(at_steps, np.cumsum([len(each) for each in values[:-1]], dtype=int))
            return np.concatenate(list(map(KaplanMeier.contributions, curves, parts)))

        steps = DirectEstimates(survey.family, values, masses, until)
        return SampledCells(Cells(steps, sizes), design, members, contributions)


def is_beyond_direct(response: Response) -> np.ndarray:
    """Marks the rows that a direct estimate cannot use."""
    is_bounded = np.isnan(response.values) & np.isfinite(response.upper)
    return is_bounded | np.isfinite(response.window[1])
