"""Handles to the data and the model in the store. Tasks take these, never the arrays."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ctm_pipeline.cubes.axes import is_factor
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once, once
from ctm_pipeline.store.directory import MODEL, RunDirectory
from ctmcore.inference import Training


@dataclass(frozen=True)
class StoredData:
    """The analyzed rows. Workers read them from the run, and need no access to the source."""

    block: Block

    @staticmethod
    def encode(dataset: Dataset) -> tuple:
        columns = {
            name: (data.cat.codes.to_numpy(), list(data.cat.categories), data.cat.ordered)
            if is_factor(data)
            else data.to_numpy()
            for name, data in dataset.X.items()
        }
        return columns, dataset.response, dataset.weights, dataset.groups

    def load(self) -> Training:
        """The rows, read once by each process."""
        return once(self, self.read)

    def read(self) -> Training:
        columns, response, weights, groups = self.block.load()
        decoded = {
            name: pd.Categorical.from_codes(*column) if isinstance(column, tuple) else column
            for name, column in columns.items()
        }
        X = pd.DataFrame(decoded, index=pd.RangeIndex(len(response)), copy=False)
        return Training(X, response, weights, groups)


@dataclass(frozen=True)
class StoredModel:
    """A fitted estimator in one block or, with `shards`, a forest's plan and its trees."""

    block: Block
    shards: tuple[Block, ...] = ()

    @classmethod
    def published(cls, directory: RunDirectory) -> "StoredModel":
        files = directory.published(MODEL)
        block = files.pop(MODEL, None) or files.pop(f"{MODEL}/plan")
        return cls(block, tuple(files[name] for name in sorted(files)))

    def load(self) -> Any:
        """The whole estimator, read once by each process."""
        return once(self, self.read)

    def read(self) -> Any:
        if not self.shards:
            return self.block.load()
        estimator, plan = self.block.load()
        return estimator.assemble(plan, [shard.load() for shard in self.shards])


def plan_in(block: Block) -> Any:
    """The plan of a forest or a boosted model, which is stored with its unfitted estimator."""
    return load_once(block)[1]
