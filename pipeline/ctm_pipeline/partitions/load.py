"""Reading an analysis's table: whole if it is small or has to be, and otherwise as samples."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.analysis.file import of_one_column
from ctm_pipeline.analysis.responses import naming_response
from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.imputations import refuse_stacked
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.dataset.load import read_whole
from ctm_pipeline.partitions.imputations import scan_each
from ctm_pipeline.partitions.stacking import by_level
from ctm_pipeline.partitions.waves import open_shared
from ctm_pipeline.tables.table import TooLarge


def load_rows(
    analysis: Analysis, readers: Callable[[], Workers] | None = None
) -> dict[str, Dataset]:
    """The rows of each response, or a `Sampled` table if there are more than `partition_rows`.

    `readers` is called only if the table is large and other processes could share its reading.
    """
    data, analyses = analysis.data, analysis.each_response()
    reasons = {name: _why_whole(each) for name, each in analyses.items()}
    for names in of_one_column(analyses):
        # They are protected against each other, so they are all dealt or none is.
        reasons |= dict.fromkeys(names, max(reasons[name] for name in names))
    wanted = dict.fromkeys(name for each in analyses.values() for name in each.data.named_columns)
    datasets: dict[str, Dataset] = {}
    with open_shared(data, list(wanted), readers) as shared:
        table, first = shared.table, next(iter(analyses.values()))
        if most := None if all(reasons.values()) else data.partition_rows:
            shared.count_rows()
        # The scans start outside this block, so that the rows read so far are freed.
        with suppress(TooLarge):
            refuse_stacked(table, first, lambda requests: table.read(requests, most_rows=most)[0])
            datasets = read_whole(analyses, table, most)
            return {name: _noted(each, data, reasons[name]) for name, each in datasets.items()}
        refuse_stacked(table, first, partial(by_level, shared))
        for name, each in analyses.items():
            if not reasons[name]:
                with naming_response(name):
                    datasets[name] = scan_each(each, Layout.of(table, each), shared)
        if whole := {name: each for name, each in analyses.items() if name not in datasets}:
            datasets |= {
                n: _noted(d, data, reasons[n]) for n, d in read_whole(whole, table).items()
            }
    return {name: datasets[name] for name in analyses}


def _noted(dataset: Dataset, data: DataSpec, reason: str) -> Dataset:
    copies = dataset.summary.imputations if data.imputation else 1
    if copies * dataset.summary.rows_read <= data.partition_rows:
        return dataset
    note = f"Each process holds the whole table, in spite of `partition_rows`, because {reason}."
    notes = [*dataset.summary.notes, note]
    return replace(dataset, summary=dataset.summary.model_copy(update={"notes": notes}))


def _why_whole(analysis: Analysis) -> str:
    """What the analysis asks for that partitions cannot give, or nothing."""
    if analysis.has_model and analysis.data.is_imputed:
        return "a model is fitted to imputations or plausible values"
    return ""
