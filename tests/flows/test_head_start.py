"""What the fork server does before it is copied for the workers."""

import os
import subprocess
import sys

import pytest

import ctmcore

pytestmark = pytest.mark.processes

PROBE = """
import threading
import ctm_flows._worker_imports
from ctmcore._kernels.search import _search
print(threading.active_count(), len(_search.signatures) > 0)
"""


def threads_and_kernels(**environment):
    command = [sys.executable, "-c", PROBE]
    return subprocess.check_output(command, env=os.environ | environment, text=True).split()


def test_it_loads_cached_kernels_and_starts_no_thread_that_a_copy_would_lack():
    ctmcore.warm_up()
    assert threads_and_kernels() == ["1", "True"]


def test_it_leaves_compiling_to_a_worker(tmp_path):
    assert threads_and_kernels(NUMBA_CACHE_DIR=str(tmp_path)) == ["1", "False"]
