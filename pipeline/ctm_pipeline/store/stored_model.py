"""A handle to the fitted model in the store. Tasks take the handle, never the arrays."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once, once
from ctm_pipeline.store.directory import RunDirectory, model_place
from ctmcore.base.persistence import OnDemand

if TYPE_CHECKING:  # The models are slow to import, and `ctm status` can do without them.
    from ctmcore.estimators.base import DistributionEstimator


@dataclass(frozen=True)
class StoredModel:
    """A fitted estimator in one block or, with `shards`, its plan and the parts grown from that.

    If it combines fits `of_imputations`, the run that made it keeps those too.
    """

    block: Block
    shards: tuple[Block, ...] = ()
    of_imputations: tuple[Block, ...] = ()

    @classmethod
    def of_run(cls, directory: RunDirectory, response: str = "") -> "StoredModel":
        files = directory.files_of(place := model_place(response))
        block = files.pop(place, None) or files.pop(f"{place}/plan")
        return cls(block, tuple(files[name] for name in sorted(files)))

    def files(self, place: str) -> dict[str, Block]:
        """The blocks, by the paths that their copies get if the model is put at `place`."""
        if not self.shards:
            return {place: self.block}
        return {f"{place}/{block.path.name}": block for block in (self.block, *self.shards)}

    def size_of_shards(self) -> int:
        folders = {shard.path.parent for shard in self.shards}
        return sum(sum(folder.sizes().values()) for folder in folders)

    def load(self) -> "DistributionEstimator":
        """The whole estimator, read once by each process."""
        return once(self, self.read)

    def read(self) -> "DistributionEstimator":
        if not self.shards:
            return self.block.load()
        estimator, plan = self.block.load()
        return estimator.assemble(plan, OnDemand(Block.load, self.shards))

    def for_refits(self) -> "DistributionEstimator":
        """The estimator without its shards, which a refit does not need."""
        if not self.shards:
            return self.load()
        estimator, plan = load_once(self.block)
        return estimator.assemble(plan, ())


def plan_in(block: Block) -> Any:
    """A model's plan, which is stored together with its unfitted estimator."""
    return load_once(block)[1]
