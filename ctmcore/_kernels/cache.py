"""The kernels' machine code on disk. The cache only saves time, so its faults never fail a fit.

Numba's own cache does not notice when a called function in another file changes, runs damaged
code unchecked, raises on a full disk, and ignores a folder that it can read but not write.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature
from platformdirs import user_cache_dir

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _folders() -> list[Path]:
    """Where code may be kept, best first. The sources of all kernels determine the name."""
    sources = Path(__file__).parent
    digest = hashlib.sha256()
    for source in sorted(sources.glob("*.py")):
        digest.update(source.read_bytes())
    chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    roots = [chosen] if chosen else [user_cache_dir("ctmflow"), sources / "__pycache__"]
    return [Path(root, f"kernels-{digest.hexdigest()[:16]}") for root in roots]


FOLDERS = _folders()


class KernelCache(NullCache):
    """One file for each signature of a kernel: a checksum, and then the code.

    No file refers to another, so any number of processes may write at the same time.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> CompileResult | None:
        """The compiled kernel, or None to have numba compile it."""
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder in FOLDERS:
            with suppress(OSError):
                content = (folder / name).read_bytes()
                checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(code).digest() == checksum:
                    return CompileResult._rebuild(target_context, *pickle.loads(code))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        """Keep the code in the first folder that takes it, if any does."""
        if cres.library.has_dynamic_globals:
            return  # The code holds addresses that are valid in this process only.
        code, name = dumps(cres._reduce()), self._file_name(sig, cres.codegen)
        for folder in FOLDERS:
            with suppress(OSError):
                _replace(folder / name, hashlib.sha256(code).digest() + code)
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        """A name from all that determines the code, including the kind of processor."""
        determinants = (
            self._function.__module__,
            self._function.__code__.co_firstlineno,
            [str(argument) for argument in normalize_signature(signature)[0]],
            codegen.magic_tuple(),
            numba.__version__,
            sys.implementation.cache_tag,
            getattr(sys, "abiflags", ""),
        )
        digest = hashlib.sha256(repr(determinants).encode()).hexdigest()
        return f"{self._function.__name__}-{digest[:32]}"


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
