"""What was analyzed, how, and what is needed to repeat it."""

from collections.abc import Callable, Iterator, Sequence

from ctm_pipeline.analysis.data import Range
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.report.parts import (
    Part,
    ReportSection,
    Table,
    Text,
    formatter,
    listing,
    percent,
)
from ctm_pipeline.report.studies import said_once
from ctm_pipeline.report.study import Study
from ctm_pipeline.results.results import Results
from ctm_pipeline.store.record import of_response
from ctm_pipeline.tables.files import file_name
from ctm_pipeline.tables.reading import spell
from ctmcore.base.formatting import agreeing, counted, level_name
from ctmcore.tabulation.small_area.effects import DRAWS

_MOST_LEVELS_NAMED = 20
_OBSERVED = {
    "exact": "",
    "right_censored": "The response is a time to an event, right-censored where none was seen.",
    "left_censored": "Values at or below the limit count as known only to be that low.",
    "interval": "Each response is known to lie between two limits.",
    "rounded": "Each response counts as rounded to the nearest {step}.",
    "count": "The response is a count.",
    "ordinal": "The response is an ordered category.",
    "binary": "The response is a yes or a no.",
}
_BOOTSTRAPS = {
    "parametric": "a parametric bootstrap, which draws new responses from a flexible fit",
    "survey": "a Rao–Wu bootstrap, which draws sampling units again within their strata",
    "partitions": "fits to parts of the table, which is too large to be fitted again",
    "replicate_weights": "the replicate weights supplied with the data",
}


def key_facts(studies: Sequence[Study]) -> list[str]:
    study = max(studies, key=lambda each: each.summary.rows_used)
    weighted = "weighted" if study.analysis.data.weights else "unweighted"
    return [
        study.summary.name,
        f"{counted(study.summary.rows_used, 'row')}, {weighted}",
        *dict.fromkeys(model_of(each.analysis).name for each in studies),
        (study.record.finished or study.record.started)[:10],
    ]


def data(study: Study) -> list[ReportSection]:
    spec, summary = study.analysis.data, study.summary
    parts: list[Part] = [
        Text(
            f"Of the {counted(summary.rows_read, 'row')} in {summary.name}, "
            f"{f'{summary.rows_used:,}' if summary.left_out else 'all'} were analyzed. "
            + " ".join(design(study))
        )
    ]
    if summary.left_out:
        rows = [[reason, f"{count:,}"] for reason, count in summary.left_out.items()]
        parts.append(Table(["Left out, by the first reason that applies", "Rows"], rows))
    parts_played = dict.fromkeys(spec.response.columns, "response")
    parts_played |= dict.fromkeys(spec.covariates, "covariate")
    rows = [
        [
            name if column.label == name else f"{name}: {column.label}",
            parts_played.get(name, "defines domains"),
            _describe(study, name),
            f"{column.missing:,}",
        ]
        for name, column in summary.columns.items()
    ]
    caption = "The rows analyzed, unweighted."
    parts.append(Table(["Column", "Part", "Values", "Missing"], rows, caption, keys=3))
    return [ReportSection("", parts)]


def design(study: Study, coarsen: Callable[[float], int] | None = None) -> Iterator[str]:
    """A publication has to `coarsen` the sizes that could equal its exact number of rows."""
    spec, summary = study.analysis.data, study.summary
    about, whole = ("about ", coarsen) if coarsen else ("", round)
    if spec.subpopulation:
        conditions = (_condition(name, each) for name, each in spec.subpopulation.items())
        yield f"The subpopulation is: {'; '.join(conditions)}."
    if spec.weights:
        yield (
            f"The sampling weights in the column “{spec.weights}” leave an effective sample "
            f"size of {about}{whole(summary.effective_rows):,} (Kish's, before clustering)."
        )
    units = [counted(summary.strata, "stratum", "strata")] if summary.strata else []
    units += [counted(summary.psus, "primary sampling unit")] if summary.psus else []
    if units:
        yield f"The design has {listing(units)}."
    if summary.plausible_values:
        yield f"The plausible values are {listing(summary.plausible_values)}."
    elif summary.imputations:
        yield f"Rows are counted in the first of the {summary.imputations} imputations."
    if study.is_survival:
        events = whole(summary.rows_used - summary.censored)
        yield f"{about.title()}{counted(events, 'event')} {agreeing(events, 'was|were')} observed."


def _condition(name: str, condition: Range | tuple) -> str:
    if not isinstance(condition, Range):
        return f"{name} is {' or '.join(map(level_name, condition))}"
    ends = {"at least": condition.min, "at most": condition.max}
    return f"{name} is " + " and ".join(
        f"{k} {level_name(v)}" for k, v in ends.items() if v is not None
    )


def _describe(study: Study, name: str) -> str:
    summary = study.summary
    if name in summary.ranges:
        low, middle, high = map(formatter(summary.ranges[name]), summary.ranges[name])
        return f"{low} to {high}, median {middle}"
    counts = summary.level_counts.get(name, [])
    if len(counts) > _MOST_LEVELS_NAMED:
        return f"{len(counts):,} levels, with {min(counts):,} to {max(counts):,} rows each"
    shares = zip(summary.columns[name].levels, counts, strict=True)
    total = max(sum(counts), 1)
    return listing(f"{level} ({percent(count / total, 0)})" for level, count in shares)


def model_paragraphs(study: Study) -> list[str]:
    analysis, settings = study.analysis, study.record.model.settings
    if not analysis.has_model:
        return []
    model, response = model_of(analysis), analysis.data.response
    sentences = [model.method.format(response=study.response, **settings)]
    sentences.append(_OBSERVED[response.kind].format(step=level_name(response.step)))
    if response.entry or response.is_truncated:
        sentences.append("The likelihood allows for truncation, such as delayed entry.")
    if settings.get("center") is True:
        sentences.append("The response was first centered on a cross-fitted estimate of its mean.")
    if any(cube.kind != "profile" and cube.is_modeled for cube in analysis.cubes.values()):
        sentences.append("Figures for groups average distribution functions, and then invert them.")
    return [" ".join(filter(None, sentences)), f"The method is described by {model.citation}."]


def interval_paragraphs(study: Study) -> list[str]:
    return [*_bands(study), *_intervals(study), *_imputations(study)]


def _imputations(study: Study) -> Iterator[str]:
    if not (count := study.summary.imputations):
        return
    what = "imputations" if study.analysis.data.imputation else "plausible values"
    text = (
        f"The {count} {what} were combined by Rubin's rules: a figure is the mean of its {count} "
        "estimates, and its standard error also counts the variance between them. The degrees of "
        "freedom are Barnard and Rubin's."
    )
    of_model = " One model was fitted to them all, and was checked against the first."
    yield text + (of_model if study.analysis.has_model else "")


def method(studies: Sequence[Study]) -> list[ReportSection]:
    texts = said_once(studies, lambda study: model_paragraphs(study) + interval_paragraphs(study))
    parts: list[Part] = [Text(text) for text in texts]
    for study in (each for each in studies if each.analysis.has_model):
        given = study.analysis.model.arguments
        rows = [
            [name, _setting(value), "" if name in given else "default or automatic"]
            for name, value in sorted(study.record.model.settings.items())
            if value is not None and name != "n_jobs"
        ]
        line = of_response(study.results.name and study.response, "The model's settings")
        parts.append(Table(["Setting", "Value", ""], rows, keys=3, folded=line))
    return [ReportSection("", parts)]


def _setting(value: object) -> str:
    if isinstance(value, list):
        return listing(map(_setting, value))
    return f"{value:.4g}" if isinstance(value, float) else spell(value)


def _bands(study: Study) -> Iterator[str]:
    done = next((cube.bootstrap for cube in study.results.estimates.values() if cube.bootstrap), {})
    if not done:
        return
    text = (
        f"The {study.band} intervals come from {_BOOTSTRAPS[done['kind']]}. A model was "
        f"fitted anew for each of {done['replicates']:,} replicates"
    )
    text += f", of which {done['failed']:,} failed." if done.get("failed") else "."
    if isinstance(df := done.get("degrees_of_freedom"), int | float):
        text += f" They use the t distribution with at most {df:g} degrees of freedom."
    if done.get("simultaneous"):
        axis = study.label(done["simultaneous"])
        text += f" Those shown are pointwise; the results also hold simultaneous ones along {axis}."
    yield text


def _intervals(study: Study) -> Iterator[str]:
    """How the cubes that need no refit got their intervals."""
    cubes, data = study.results.estimates, study.analysis.data
    kinds = {name: cube.intervals.get("kind") for name, cube in cubes.items()}
    if drawn := [name for name, kind in kinds.items() if kind == "posterior"]:
        yield (
            f"In {listing(drawn)}, each area shifts the model's normal scores by an effect of its "
            f"own. The intervals come from {DRAWS} draws of the areas' distributions, which count "
            "the uncertainty of those effects, of each area's own shape, of its unsampled units "
            "and of the model. They hold on average over the areas, and not for each one alone."
        )
    names = [name for name, kind in kinds.items() if kind not in (None, "posterior")]
    if not names:
        return
    source = _BOOTSTRAPS["replicate_weights"]
    if kinds[names[0]] != "replicate_weights":
        known = {"strata": data.strata, "primary sampling units": data.psu}
        known |= {f"{len(data.stages)} stages of sampling": data.stages[1:]}
        known |= {"the finite population correction": data.fpc}
        used = [name for name, column in known.items() if column]
        used += [f"calibration on {listing(data.calibrated_on)}"] * bool(data.calibrated_on)
        source = f"linearization, with {listing(used) or 'the rows taken as independent'}"
    yield (
        f"In {listing(names)}, standard errors come from {source}. Intervals use the t "
        "distribution with each cell's own degrees of freedom. Those of quantiles are Woodruff's, "
        "and those of shares are binomial intervals for the effective number of rows. Those of "
        "other figures reach farther on the side of a long tail."
    )


def provenance(results: Results) -> list[ReportSection]:
    record = results.record
    versions = ", ".join(f"{name} {version}" for name, version in record.versions.items())
    files = results.sources
    rows = [
        *([file_name(location), f"SHA-256 {digest}"] for location, digest in files.items()),
        ["Seed", f"{record.seed}{' (drawn at random)' * record.seed_drawn}"],
        ["Finished", (record.finished or "").replace("T", " ").replace("+00:00", " UTC")],
        ["Software", versions],
        ["Platform", record.platform],
    ]
    caption = "With the run's directory and the same data, “ctm rerun” repeats the analysis."
    return [ReportSection("", [Table([], rows, caption, keys=2)])]
