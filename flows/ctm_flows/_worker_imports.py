"""What the fork server imports on behalf of all local workers. See head_start.py."""

import gc
from importlib import import_module

gc.disable()  # Importing makes many objects and little garbage.
for module in ("ctm_pipeline.jobs.job", "ctm_pipeline.jobs.prediction", "ctmcore.compilation"):
    import_module(module)
# The collector writes to each object that it visits, which would copy shared memory to each worker.
gc.freeze()
gc.enable()
