"""Time and peak memory of one call, on one thread, in a process of its own."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call in a new process, so that no method inherits another's memory or warm caches."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.methods"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def measured(into: dict[str, Any]) -> Iterator[None]:
    """Record CPU `seconds` and, on Linux, the `megabytes` by which resident memory peaked."""
    linux = sys.platform == "linux"
    if linux:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _megabytes("VmRSS")
    start = time.process_time()
    yield
    into["seconds"] = time.process_time() - start
    into["megabytes"] = _megabytes("VmHWM") - before if linux else np.nan


def _megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
