"""Predicting on the cluster. A forest's shards stay where they are, and queries go to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Future
from scipy.sparse import csr_array, vstack

from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.models import sparse_weights
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.stored_model import StoredModel, plan_in
from ctmcore.base.executor import blocks
from ctmcore.distributions.conformal import HeldOutPits
from ctmcore.distributions.distribution import Distribution
from ctmcore.forest.fitted_forest import pits_of, rows_for_pits
from ctmcore.forest.importance import permuted_queries
from ctmcore.forest.plan import Queries
from ctmcore.trees.flat_trees import Forest

_BYTES_TOGETHER = 2**27


class Predictor:
    """For a model that each worker holds whole."""

    def __init__(self, workers: Workers, model: StoredModel) -> None:
        self._workers = workers
        self._model = model

    def distribution(self, rows: pd.DataFrame) -> Future:
        """The distribution of each row."""
        return self._workers.submit(_predict, self._model, rows)

    def held_out_pits(self) -> HeldOutPits | None:
        """What calibrates the model's intervals."""
        return self._workers.call(_held_out_pits, self._model)


class ForestPredictor(Predictor):
    """For a forest in shards: weights for each block of queries and shard, then local fits."""

    def __init__(self, workers: Workers, model: StoredModel) -> None:
        super().__init__(workers, model)
        self._plan = model.block
        self._block_rows: int = workers.call(_block_rows, self._plan)
        # Shards that follow each other share a worker, so that few sums have to travel.
        groups = max(workers.threads(), math.ceil(model.size_of_shards() / _BYTES_TOGETHER))
        parts = blocks(len(model.shards), math.ceil(len(model.shards) / groups))
        self._groups = [workers.submit(_load_shards, model.shards[part]) for part in parts]

    def distribution(self, rows: pd.DataFrame) -> Future:
        return _joined(self._workers, self._finished(_local_fits, self._queries(rows)))

    def out_of_bag(self, rows: np.ndarray, permute: Sequence[str | None] = (None,)) -> Future:
        """The distributions of training rows from the trees that did not see them.

        Each block of the rows comes once for each covariate to `permute`.
        """
        ask = partial(self._workers.submit, _out_of_bag_queries, self._plan)
        blocks = [ask(rows[part], permute) for part in self._parts(rows)]
        return _joined(self._workers, self._finished(_local_fits, blocks))

    def held_out_pits(self) -> HeldOutPits | None:
        rows = self._workers.call(_rows_for_pits, self._plan)
        return self._workers.call(_pits_of, self._plan, self.out_of_bag(rows))

    def row_weights(self, rows: pd.DataFrame) -> Future:
        """The weight of each training row for each of these, as a CSR array."""
        parts = self._finished(_row_weights, self._queries(rows), by_row=True)
        return self._workers.submit(_stack, *parts)

    def _parts(self, rows: Any) -> list[slice]:
        size = self._block_rows
        return [slice(start, start + size) for start in range(0, len(rows), size)]

    def _queries(self, rows: pd.DataFrame) -> list[Future]:
        ask = partial(self._workers.submit, _queries, self._plan)
        return [ask(rows.iloc[part], part.start) for part in self._parts(rows)]

    def _finished(self, finish: Any, blocks: list[Future], by_row: bool = False) -> list[Future]:
        submit = self._workers.submit
        return [submit(finish, self._plan, asked, self._total(asked, by_row)) for asked in blocks]

    def _total(self, asked: Future, by_row: bool) -> Future:
        """The shards' weights, added in a chain, so that no task holds more than two of them.

        A tree of sums would be shorter, but would round differently from the forest in Python.
        """
        total = None
        for group in self._groups:
            total = self._workers.submit(_with_weights, total, self._plan, group, asked, by_row)
        assert total is not None
        return total


class _Asked(NamedTuple):
    """A block of queries. Each distinct query is labeled with the first row that asks for it."""

    queries: Queries
    labels: np.ndarray


@dataclass(frozen=True)
class _Shards:
    """Tells Dask how large the trees are, so that it moves queries to them and not the reverse."""

    forests: list[Forest]
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _predict(model: StoredModel, rows: pd.DataFrame) -> Distribution:
    return model.load().predict_distribution(rows)


def _held_out_pits(model: StoredModel) -> HeldOutPits | None:
    return model.load().held_out_pits()


def _rows_for_pits(plan: Block) -> np.ndarray:
    return rows_for_pits(plan_in(plan))


def _pits_of(plan: Block, out_of_bag: Distribution) -> HeldOutPits | None:
    return pits_of(plan_in(plan), out_of_bag)


def _block_rows(plan: Block) -> int:
    return plan_in(plan).block_rows


def _load_shards(stored: Sequence[Block]) -> _Shards:
    forests = [block.load() for block in stored]
    fields = (field for forest in forests for field in vars(forest).values())
    return _Shards(forests, sum(getattr(field, "nbytes", 0) for field in fields))


def _queries(plan: Block, rows: pd.DataFrame, start: int) -> _Asked:
    queries = plan_in(plan).queries(rows)
    return _Asked(queries, start + np.unique(queries.inverse, return_index=True)[1])


def _out_of_bag_queries(plan: Block, rows: np.ndarray, permute: Sequence[str | None]) -> _Asked:
    queries = permuted_queries(plan_in(plan), rows, permute)
    return _Asked(queries, np.tile(rows, len(permute)))


def _with_weights(
    total: xr.DataArray | None, stored: Block, shards: _Shards, asked: _Asked, by_row: bool
) -> xr.DataArray:
    plan = plan_in(stored)
    # An atom is a group of rows with one term in the likelihood. Its label is its response.
    columns = (
        {"row": pd.RangeIndex(len(plan))} if by_row else {"atom": plan.likelihood.pool.atoms[0]}
    )
    for forest in shards.forests:
        weights = plan.shard_weights(forest, asked.queries, by_row=by_row)
        own = sparse_weights.labeled(weights, query=asked.labels, **columns)
        total = own if total is None else sparse_weights.add(total, own)
    assert total is not None
    return total


def _local_fits(plan: Block, asked: _Asked, total: xr.DataArray) -> Distribution:
    return plan_in(plan).local_fits(asked.queries, sparse_weights.as_csr(total))


def _row_weights(plan: Block, asked: _Asked, total: xr.DataArray) -> csr_array:
    return plan_in(plan).row_weights(asked.queries, sparse_weights.as_csr(total))


def _joined(workers: Workers, parts: list[Future]) -> Future:
    return parts[0] if len(parts) == 1 else workers.submit(_concatenate, *parts)


def _concatenate(*parts: Distribution) -> Distribution:
    return Distribution.concatenate(parts)


def _stack(*parts: csr_array) -> csr_array:
    return vstack(parts, format="csr")
