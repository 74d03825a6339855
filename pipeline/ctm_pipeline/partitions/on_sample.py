"""The stages that need a model together with its single rows, on a table in partitions."""

from dataclasses import replace

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.models.kinds import model_of


def on_sample(stage: Stage, subject: str, inputs: Inputs, executor: RunExecutor) -> Outputs:
    """Run a stage as if the table's sample were all rows. `subject` begins the note on that."""
    # What a rerun knows of the tuning was chosen for the table, and not for its sample.
    inputs, executor = replace(inputs, chosen={}, earlier=Outputs()), executor.within("sample")
    for fit in model_of(inputs.analysis).stages().values():
        inputs = replace(inputs, earlier=inputs.earlier | fit(inputs, executor))
    note = (
        f"{subject} a model that was fitted to a sample of {len(inputs.dataset):,} of the "
        f"{inputs.dataset.summary.rows_used:,} rows. To use them all, raise `partition_rows` in "
        "[data] above their number."
    )
    return stage(inputs, executor) | Outputs(warnings=[note])
