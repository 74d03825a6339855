"""What the fork server imports on behalf of all local workers. See head_start.py."""

import gc
from importlib import import_module

gc.disable()  # Importing makes many objects and little garbage.
for module in ("jobs.job", "jobs.prediction", "report"):
    import_module(f"ctm_pipeline.{module}")
import_module("ctmcore.compilation")
# The collector writes to each object that it visits, which would copy shared memory to each worker.
gc.freeze()
gc.enable()
