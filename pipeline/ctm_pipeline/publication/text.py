"""What a publication says: its page, its account of what was withheld, and its method.

Of the run, it reads only settings and overall checks. The run's warnings and its description of
the data stay out, since they name rare levels, extremes and the cells that are thin.
"""

import math
from functools import partial

import pandas as pd

from ctm_pipeline.publication.rules import Reason
from ctm_pipeline.publication.screening import Outcome
from ctm_pipeline.report import about, cubes, trust
from ctm_pipeline.report.page import render_page
from ctm_pipeline.report.parts import Bullets, Part, Section, Table, Text, percent
from ctm_pipeline.report.study import Study
from ctm_pipeline.report.verdict import verdict
from ctm_pipeline.results.reliability import rests_on_model
from ctmcore.base.formatting import counted

_REASONS = {
    Reason.FEW_ROWS: "Too few rows",
    Reason.FEW_PSUS: "Too few sampling units",
    Reason.TAIL: "Too few rows beyond",
    Reason.IMPRECISE: "Too imprecise",
    Reason.COMPLEMENT: "To protect others",
    Reason.NO_ESTIMATE: "No estimate",
}


def render_publication(study: Study, tallies: dict[str, Outcome]) -> str:
    counts = withheld_table(tallies)
    counts = counts.loc[:, counts.astype(bool).any()]
    rows = [[name, *(f"{n:,}" for n in numbers)] for name, *numbers in counts.to_numpy().tolist()]
    table = Table(
        list(counts), rows, "The number of figures in each table, by what became of them."
    )
    withheld: list[Part] = [Text(summary(tallies), "lead"), table, Bullets(rules(study))]
    method: list[Part] = [Text(each) for each in methods(study)]
    return render_page(
        study.title,
        facts(study),
        [verdict(study, trust.calibration(study, names_groups=False))],
        {
            "findings": ("Findings", list(cubes.sections(study))),
            "withheld": ("What was withheld", [Section("", withheld)]),
            "method": ("Data and method", [Section("", method)]),
        },
    )


def facts(study: Study) -> list[str]:
    weighted = "weighted" if study.analysis.data.weights else "unweighted"
    date = (study.record.finished or study.record.started)[:10]
    return [f"About {_rounded(study, study.summary.rows_used):,} rows, {weighted}", date]


def withheld_table(tallies: dict[str, Outcome]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Table": name,
            "Figures": tally.reasons.total(),
            "Published": tally.reasons[Reason.NONE],
            **{words: tally.reasons[reason] for reason, words in _REASONS.items()},
            "Published, but marked": tally.marked,
            "Published without the interval": tally.without_interval,
        }
        for name, tally in tallies.items()
    )


def summary(tallies: dict[str, Outcome]) -> str:
    total = sum(
        each.reasons.total() - each.reasons[Reason.NO_ESTIMATE] for each in tallies.values()
    )
    withheld = total - sum(each.reasons[Reason.NONE] for each in tallies.values())
    count = f"{withheld:,}" if withheld else "None"
    return (
        f"{count} of the {counted(total, 'figure')} {'were' if withheld > 1 else 'was'} withheld."
    )


def rules(study: Study) -> list[str]:
    rules = study.analysis.publish
    exception = " Small-area estimates are exempt from this rule." * rules.thin_small_areas
    return [
        f"A cell is withheld if it has fewer than {counted(rules.min_rows, 'row')}, or if they "
        f"come from fewer than {counted(rules.min_psus, 'primary sampling unit')}.{exception}",
        f"A quantile is withheld if fewer than {counted(rules.rows_beyond_quantile, 'row')} of its "
        "cell lie beyond it, and so is a share or a restricted mean with that few rows on one "
        "side. An interval is withheld if it would give away such a figure. The quantiles of "
        "groups are rounded.",
        f"A figure is marked * if its standard error is over {percent(rules.flag_cv)} of its size, "
        "or if its basis is otherwise weak. It is withheld if the standard error is over "
        f"{percent(rules.max_cv)} of its size.",
        "Further figures are withheld where sums or differences would give away a withheld one. A "
        "difference is published only if both of its sides are.",
    ]


def methods(study: Study) -> list[str]:
    """Paragraphs. The model is described only if a figure depends on it."""
    estimators = {cube.attrs["estimator"] for cube in study.cubes.values()}
    rows = f"About {_rounded(study, study.summary.rows_used):,} rows were analyzed."
    paragraphs = [" ".join([rows, *about.design(study, partial(_rounded, study))])]
    paragraphs += about.model_paragraphs(study) if estimators != {"direct"} else []
    paragraphs += about.interval_paragraphs(study)
    if any(map(rests_on_model, estimators)):
        paragraphs.append(trust.calibration(study, names_groups=False).sentence)
    paragraphs += trust.limits(study)
    return [*paragraphs, f"Computed with ctmflow {study.record.versions['ctmflow']}."]


def _rounded(study: Study, rows: float) -> int:
    """The exact number, less the published cells' rows, would give those of a withheld cell."""
    step = 10 ** math.ceil(math.log10(2 * study.analysis.publish.min_rows))
    return max(round(rows / step), 1) * step
