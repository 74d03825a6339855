"""Predicting on the cluster. A forest's shards stay where they are, and queries go to them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Future
from scipy.sparse import csr_array, vstack

from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.models import sparse_weights
from ctm_pipeline.models.stored_model import StoredModel, plan_in
from ctm_pipeline.store.blocks import Block
from ctmcore.distributions.distribution import Distribution


class Predictor:
    """For a model that each worker holds whole."""

    def __init__(self, workers: Workers, model: StoredModel) -> None:
        self._workers = workers
        self._model = model

    @staticmethod
    def of(workers: Workers, model: StoredModel) -> "Predictor":
        return (ForestPredictor if model.shards else Predictor)(workers, model)

    def distribution(self, rows: pd.DataFrame) -> Future:
        """The distribution of each row."""
        return self._workers.submit(_predict, self._model, rows)


class ForestPredictor(Predictor):
    """For a forest in shards: weights for each block of queries and shard, then local fits."""

    def __init__(self, workers: Workers, model: StoredModel) -> None:
        super().__init__(workers, model)
        self._plan = model.block
        self._block_rows: int = workers.call(_block_rows, self._plan)
        self._shards = [workers.submit(_load_shard, shard) for shard in model.shards]

    def distribution(self, rows: pd.DataFrame) -> Future:
        return self._fitted(self._queries(rows))

    def out_of_bag(self, rows: np.ndarray, permute: str | None = None) -> Future:
        """The distributions of training rows from the trees that did not see them."""
        ask = partial(self._workers.submit, _out_of_bag_queries, self._plan)
        return self._fitted([ask(rows[part], permute) for part in self._parts(rows)])

    def row_weights(self, rows: pd.DataFrame) -> Future:
        """The weight of each training row for each of these, as a CSR array."""
        submit = self._workers.submit
        parts = [
            submit(_row_weights, self._plan, queries, *self._weights(queries, by_row=True))
            for queries in self._queries(rows)
        ]
        return submit(_stack, *parts)

    def _parts(self, rows: Any) -> list[slice]:
        size = self._block_rows
        return [slice(start, start + size) for start in range(0, len(rows), size)]

    def _queries(self, rows: pd.DataFrame) -> list[Future]:
        return [
            self._workers.submit(_queries, self._plan, rows.iloc[part])
            for part in self._parts(rows)
        ]

    def _weights(self, queries: Future, *, by_row: bool) -> list[Future]:
        return [
            self._workers.submit(_shard_weights, self._plan, shard, queries, by_row)
            for shard in self._shards
        ]

    def _fitted(self, blocks: list[Future]) -> Future:
        submit = self._workers.submit
        parts = [
            submit(_local_fits, self._plan, queries, *self._weights(queries, by_row=False))
            for queries in blocks
        ]
        return parts[0] if len(parts) == 1 else submit(_concatenate, *parts)


@dataclass(frozen=True)
class _Shard:
    """Tells Dask how large the trees are, so that it moves queries to them and not the reverse."""

    forest: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _predict(model: StoredModel, rows: pd.DataFrame) -> Distribution:
    return model.load().predict_distribution(rows)


def _block_rows(plan: Block) -> int:
    return plan_in(plan).block_rows


def _load_shard(block: Block) -> _Shard:
    forest = block.load()
    return _Shard(forest, sum(getattr(field, "nbytes", 0) for field in vars(forest).values()))


def _queries(plan: Block, rows: pd.DataFrame) -> Any:
    return plan_in(plan).queries(rows)


def _out_of_bag_queries(plan: Block, rows: np.ndarray, permute: str | None) -> Any:
    return plan_in(plan).out_of_bag_queries(rows, permute=permute)


def _shard_weights(plan: Block, shard: _Shard, queries: Any, by_row: bool) -> xr.DataArray:
    weights = plan_in(plan).shard_weights(shard.forest, queries, by_row=by_row)
    return sparse_weights.labelled(weights, "row" if by_row else "response")


def _local_fits(plan: Block, queries: Any, *weights: xr.DataArray) -> Distribution:
    return plan_in(plan).local_fits(queries, sparse_weights.total(weights))


def _row_weights(plan: Block, queries: Any, *weights: xr.DataArray) -> csr_array:
    return plan_in(plan).row_weights(queries, sparse_weights.total(weights))


def _concatenate(*parts: Distribution) -> Distribution:
    return Distribution.concatenate(parts)


def _stack(*parts: csr_array) -> csr_array:
    return vstack(parts, format="csr")
