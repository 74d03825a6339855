"""How kernels are compiled.

A `kernel` is called from Python and cached on disk. A `helper` is called from compiled code only.
Neither allocates: callers pass outputs and workspaces, which keeps compilation short.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ctmcore._kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# No full fastmath: it assumes that there are no infinities, and censoring bounds are infinite.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and keep the machine code."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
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


def as_just_called(compiled: Function) -> Function:
    """A kernel that was just called, for more calls with arguments of the very same types.

    Finding the types of many arrays takes as long as growing a small tree. If there is only one
    compiled version, that call has shown it to be the right one.
    """
    versions = list(getattr(compiled, "overloads", {}).values())
    return versions[0].entry_point if len(versions) == 1 else compiled


def as_input(array: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A contiguous read-only view. Any other dtype, layout or flag would compile again."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.setflags(write=False)
    return view
