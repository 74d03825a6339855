"""`python -m tests.hub_driver FOLDER`: run FOLDER/analysis.toml from S3, on the hosts' scheduler.

It prints each stage as it advances, and at the end copies the run to FOLDER/run.
"""

import sys

import s3fs
from distributed import Client

import ctm_pipeline
from tests.hosts import SCHEDULER

if __name__ == "__main__":
    folder, store = sys.argv[1], s3fs.S3FileSystem(use_listings_cache=False)
    store.mkdir("survey")
    store.put(f"{folder}/", "survey/", recursive=True)
    with Client(SCHEDULER) as client:
        places = "s3://survey/analysis.toml", "s3://survey/run"
        ctm_pipeline.run(*places, client, lambda *progress: print(*progress, flush=True))
    store.get("survey/run", f"{folder}/run", recursive=True)
