"""Reading input at a URL: trying again after a passing failure, and telling it from bad input."""

import io
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import fsspec
from tenacity import RetryCallState

from ctm_pipeline.base.errors import StorageError
from ctm_pipeline.base.notices import notify
from ctm_pipeline.base.retries import retries
from ctm_pipeline.base.section import is_url
from ctmcore.base.errors import InputError

T = TypeVar("T")

RETRY_DELAYS = (0.5, 2.0, 5.0)
"""Seconds between the attempts, unless the server asks for more."""
SILENCE = 30
"""Seconds after which a web server that sends nothing has failed. No wait is longer."""

# "Request timeout", "too early" and "too many requests". Every other 4xx blames the request.
_PASSING_STATUSES = (408, 425, 429)
_BAD_INPUT = (PermissionError, IsADirectoryError, NotADirectoryError, ImportError, ValueError)


def read_url(url: str, action: Callable[[fsspec.AbstractFileSystem, str], T]) -> T:
    """Call `action` with the URL's file system and its path there.

    A failure that may pass is tried again, and ends in a StorageError. FileNotFoundError is an
    answer, which the caller puts into words.
    """

    def attempt() -> T:
        return action(*fsspec.url_to_fs(url, use_listings_cache=False, **_options(url)))

    policy = retries(RETRY_DELAYS, _may_pass)

    def wait(state: RetryCallState) -> float:
        return max(policy.wait(state), _asked_delay(_failure(state)))  # type: ignore[operator]

    def announce(state: RetryCallState) -> None:
        cause, delay = _cause(_failure(state)), state.upcoming_sleep
        notify(f"Could not read {url} ({cause}). Trying again in {delay:g} s.")

    try:
        return policy.copy(wait=wait, before_sleep=announce)(attempt)
    except FileNotFoundError:
        raise
    except Exception as error:  # Each storage library has exceptions of its own.
        if not _may_pass(error):
            raise InputError(f"Cannot read {url}: {_cause(error)}") from error
        raise StorageError(
            f"Could not read {url} in {len(RETRY_DELAYS) + 1} attempts: {_cause(error)}"
        ) from error


class Stamp(NamedTuple):
    """What tells a file from a later one in its place, without reading it."""

    size: int
    version: str

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        """From what an fsspec file system says about a file."""
        versions = (info[key] for key in ("ETag", "etag", "mtime") if key in info)
        return cls(info["size"], str(next(versions, "")))

    @classmethod
    def at(cls, location: str) -> Self:
        if is_url(location):
            return cls.of(read_url(location, lambda filesystem, path: filesystem.info(path)))
        status = os.stat(location)
        return cls(status.st_size, str(status.st_mtime_ns))


def open_bytes(location: str, size: int, at_once: int = 1 << 16) -> io.BufferedReader:
    """A file of this `size`. At a URL, it is fetched as it is read, at least so much `at_once`."""
    if is_url(location):
        return io.BufferedReader(_RemoteFile(location, size), at_once)
    return open(location, "rb")


class _RemoteFile(io.RawIOBase):
    """Unlike fsspec's own files, it tries each request again as a download is."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        try:
            content = read_url(self._url, lambda fs, at: fs.cat_file(at, start=start, end=end))
        except FileNotFoundError:
            raise InputError(f"There is no file at {self._url}.") from None
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def _failure(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _cause(error: BaseException | None) -> str:
    return str(error) or type(error).__name__


def _options(url: str) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        return {}
    from aiohttp import ClientTimeout

    # By default aiohttp ends any request after five minutes, even a download that is going well.
    return {"timeout": ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE)}


def _may_pass(error: Exception) -> bool:
    if isinstance(status := getattr(error, "status", None), int):
        return status in _PASSING_STATUSES or not 400 <= status < 500
    return not isinstance(error, _BAD_INPUT)


def _asked_delay(error: BaseException | None) -> int:
    seconds = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return min(int(seconds), SILENCE) if seconds.isdecimal() else 0
