"""A Dask preload script that gives tests a sure moment to kill: it hangs a worker, once per stage.

The moment is the worst one, between a block's data and the marker that says it is finished.
"""

import os
import threading
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from ctm_pipeline.store.place import Place

THIRD_BLOCK = {
    "trees": "*/trees/shard-00002.sha256",
    "cubes": "*/cube-*/block-00002.sha256",
    "bootstrap": "*/bootstrap-*/replicate-00002.sha256",
}


def environment(folder):
    """A worker that hangs makes a link in `folder`, from the stage's name to its process number."""
    return {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([__file__]), "HANG_FOLDER": str(folder)}


def dask_setup(worker):
    write = Place.write

    def hang_or_write(place, content):
        for stage, pattern in THIRD_BLOCK.items():
            if fnmatch(place.url, pattern):
                with suppress(FileExistsError):
                    Path(os.environ["HANG_FOLDER"], stage).symlink_to(str(os.getpid()))
                    threading.Event().wait()
        write(place, content)

    Place.write = hang_or_write
