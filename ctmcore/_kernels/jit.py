"""How kernels are compiled and cached.

A `kernel` is called from Python and cached on disk. A `helper` is called from compiled code only.
Neither allocates: callers pass outputs and workspaces, which keeps compilation short.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from platformdirs import user_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

# No full fastmath: it assumes that there are no infinities, and censoring bounds are infinite.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _cache_folder() -> str:
    """Numba does not notice a changed callee in another file, so all sources name the folder."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or user_cache_dir("ctmflow")  # type: ignore[attr-defined]
    return str(Path(root, f"kernels-{digest.hexdigest()[:16]}"))


CACHE_FOLDER = _cache_folder()


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and keep the machine code."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    settings = vars(numba.config)
    users_folder, settings["CACHE_DIR"] = settings["CACHE_DIR"], CACHE_FOLDER
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # No folder is writable: each process compiles for itself.
    finally:
        settings["CACHE_DIR"] = users_folder
    return compiled


def helper(function: Function) -> Function:
    """Compile without reference counting, which would dominate small functions of arrays."""
    compiled: Any = numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
    return compiled


def inlined(function: Function) -> Function:
    """A helper for inner loops, where passing its arrays would cost more than its work."""
    options = {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True, **_OPTIONS}
    compiled: Any = numba.njit(**options)(function)
    return compiled


def as_input(array: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A contiguous read-only view. Any other dtype, layout or flag would compile again."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
