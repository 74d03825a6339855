"""Wall-clock time to compile the kernels, and then for a new process to fit and predict."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

_COMPILE = "import ctmcore; ctmcore.warm_up()"
_FIT = """
import numpy as np, ctmcore
rng = np.random.default_rng(0)
X = rng.random((1_000, 10))
y = rng.normal(3 * X[:, 0], 1 + X[:, 1])
ctmcore.TransformationForest().fit(X, y).predict_distribution(X).quantile([0.1, 0.5, 0.9])
"""


def start_up() -> None:
    print("\nStart-up")
    with TemporaryDirectory() as cache:
        for label, code in [("Compiling, once", _COMPILE), ("1,000 rows with defaults", _FIT)]:
            start = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)
            print(f"{label}: {time.perf_counter() - start:.1f} s", flush=True)
