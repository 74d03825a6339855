"""A stage's way to the whole table, and to its partitions in the run's store."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.partitions.packing import exact_columns
from ctm_pipeline.partitions.stored import MixedPartition, StoredPartition
from ctm_pipeline.partitions.whole import Sampled, WholeTable
from ctm_pipeline.store.blocks import Block


def sample_of(inputs: Inputs) -> Sampled:
    assert isinstance(inputs.dataset, Sampled)
    return inputs.dataset


def whole_of(inputs: Inputs) -> WholeTable:
    return sample_of(inputs).whole


def each_imputation(inputs: Inputs, executor: RunExecutor) -> Iterator[tuple[Inputs, RunExecutor]]:
    """The inputs as if each imputation were the table, and the folder of its partitions."""
    yield inputs, executor
    for number, dataset in enumerate(inputs.dataset.others, 1):
        cubes = {n: replace(c, shell=c.shell.imputations[number]) for n, c in inputs.cubes.items()}
        yield replace(inputs, dataset=dataset, cubes=cubes), executor.within("imputation", number)


def index_of(inputs: Inputs, executor: RunExecutor) -> Block:
    """The block that holds the partitions' packing and lists their files."""
    known = whole_of(inputs).columns.known
    numbers = [n for n in exact_columns(inputs.analysis) if n in known and not known[n].is_factor]
    return executor.within("partitions", list(known), numbers).block("index")


def stored_partitions(inputs: Inputs, executor: RunExecutor) -> list[StoredPartition]:
    whole, index = whole_of(inputs).for_reading(), index_of(inputs, executor)
    return [StoredPartition(whole, index, position) for position in range(whole.count)]


def partitions_to_fit(inputs: Inputs, executor: RunExecutor) -> Sequence[StoredPartition]:
    """Those of the table or, if it has several imputations, of their mixture."""
    each = [stored_partitions(*own) for own in each_imputation(inputs, executor)]
    if len(each) == 1:
        return each[0]
    return [MixedPartition(**vars(own[0]), imputations=own) for own in zip(*each, strict=True)]
