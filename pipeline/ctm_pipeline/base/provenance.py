"""What, besides data and settings, determines a result: the code and the platform."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

import ctmcore

_NUMERIC = ("numpy", "scipy", "numba", "pandas", "scikit-learn")
_PLUMBING = ("dask", "distributed", "xarray", "zarr", "sparse", "fsspec")
# These folders show results or propose analyses. No stored block depends on them.
_NOT_COMPUTING = ("plots", "publication", "report", "results", "starter")


@cache
def code_fingerprint() -> str:
    """A digest of both packages' sources, and of the versions of the libraries that compute."""
    return _digest(without=())


@cache
def computing_fingerprint() -> str:
    """The same for the code that computes, so that a fit outlives a change to the report."""
    return _digest(without=_NOT_COMPUTING)


def _digest(without: tuple[str, ...]) -> str:
    digest = hashlib.sha256(repr([version(name) for name in _NUMERIC]).encode())
    for package in (Path(ctmcore.__file__).parent, Path(__file__).parents[1]):
        for source in sorted(package.rglob("*.py")):
            name = source.relative_to(package)
            if name.parts[0] not in without:
                digest.update(name.as_posix().encode() + source.read_bytes())
    return digest.hexdigest()


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _NUMERIC + _PLUMBING}
    return {"ctmflow": ctmcore.__version__, "python": platform.python_version(), **libraries}


def platform_name() -> str:
    """The system and the kind of processor, since compiled code may round differently on each."""
    from llvmlite.binding import get_host_cpu_name

    return f"{platform.system()} {platform.machine()} ({get_host_cpu_name()})"
