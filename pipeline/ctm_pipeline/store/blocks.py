"""Blocks: the units of finished work. Each is a file and, written after it, its checksum."""

import hashlib
import io
import json
from dataclasses import dataclass
from typing import Any

from ctm_pipeline.base.errors import DamagedBlock
from ctm_pipeline.store.path import StorePath
from ctmcore.base import persistence

MARKER = ".sha256"


def content_key(*determinants: Any) -> str:
    """A digest of JSON-able values. The order of a dictionary's keys does not count."""
    return hashlib.sha256(json.dumps(determinants, sort_keys=True).encode()).hexdigest()


def encoded(value: Any) -> bytes:
    """A value in the format of saved models."""
    buffer = io.BytesIO()
    persistence.write(value, buffer)
    return buffer.getvalue()


def decoded(content: bytes) -> Any:
    from ctmcore import loading  # It imports the models, which `ctm status` can do without.

    return loading.read(io.BytesIO(content))


def write_value(path: StorePath, value: Any) -> str:
    """Write a value to a file, and return the file's checksum."""
    content = encoded(value)
    path.write(content)
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Block:
    """Where one value is stored. Small enough to be an argument of any task.

    A file of the finished results has no marker: its checksum is `listed` in checksums.txt.
    """

    path: StorePath
    listed: str | None = None

    @property
    def marker(self) -> StorePath:
        return StorePath(self.path.url + MARKER)

    def save(self, value: Any) -> None:
        self.write(encoded(value))

    def write(self, content: bytes) -> None:
        self.path.write(content)
        self.marker.write(hashlib.sha256(content).hexdigest().encode())

    def load(self) -> Any:
        return decoded(self.read())

    def read(self) -> bytes:
        try:
            content = self.path.read()
        except FileNotFoundError:
            content = None
        if content is None or hashlib.sha256(content).hexdigest() != self.checksum():
            raise DamagedBlock.at(self.path)
        return content

    def checksum(self) -> str | None:
        """The checksum that the block was written with; None if it was never finished."""
        try:
            return self.listed or self.marker.read().decode("latin-1")
        except FileNotFoundError:
            return None

    def is_sound(self) -> bool:
        expected = self.checksum()
        return expected is not None and self.path.checksum() == expected


@dataclass(frozen=True)
class Folder:
    """The blocks of one stage, under a name that holds the key of what determines them."""

    path: StorePath

    def block(self, name: str) -> Block:
        return Block(self.path / name)

    def folder(self, name: str, *determinants: Any) -> "Folder":
        suffix = f"-{content_key(*determinants)[:16]}" if determinants else ""
        return Folder(self.path / f"{name}{suffix}")
