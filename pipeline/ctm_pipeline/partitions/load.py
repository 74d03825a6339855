"""Reading an analysis's table: whole if it is small, and otherwise as samples."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ctm_pipeline.analysis import Analysis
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
    wanted = dict.fromkeys(name for each in analyses.values() for name in each.data.named_columns)
    with open_shared(data, list(wanted), readers) as shared:
        table, first, most = shared.table, next(iter(analyses.values())), data.partition_rows
        shared.count_rows()
        # The scans start outside this block, so that the rows read so far are freed.
        with suppress(TooLarge):
            refuse_stacked(table, first, lambda requests: table.read(requests, most_rows=most)[0])
            return read_whole(analyses, table, most)
        refuse_stacked(table, first, partial(by_level, shared))
        datasets: dict[str, Dataset] = {}
        for name, each in analyses.items():
            with naming_response(name):
                datasets[name] = scan_each(each, Layout.of(table, each), shared)
    return datasets
