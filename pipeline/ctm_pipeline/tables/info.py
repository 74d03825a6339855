"""How a column was understood. Kept with a run, so that new tables are read the same way."""

import math
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field

from ctm_pipeline.tables.precision import Storage
from ctm_pipeline.tables.reading import Kind, spell


def level_text(value: object) -> str:
    return unicodedata.normalize("NFC", spell(value)).replace("\u00a0", " ").strip("\u200b\ufeff")


def as_number(text: str) -> float | None:
    """The finite number that a level spells, if it does."""
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


class Spellings:
    """Finds "1" for "1.0" or "01", and "true" for "TRUE", unless there is an exact match."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = set(known)
        self._by_meaning: dict[object, str | None] = {}
        for text in self._known:
            meaning = _meaning(text)
            self._by_meaning[meaning] = None if meaning in self._by_meaning else text

    def find(self, text: str) -> str | None:
        return text if text in self._known else self._by_meaning.get(_meaning(text))


def _meaning(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower()
    number = as_number(text)
    # Beyond 2^53, different identifiers round to the same float.
    return text if number is None or abs(number) >= 2**53 else number


class ColumnInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    label: str
    levels: tuple[str, ...] = ()
    labels: dict[str, str] = Field(default_factory=dict)
    """The level that each labeled code stands for."""
    missing: int = 0
    storage: Storage | None = None
    """Set if the file holds the numbers in fewer than eight bytes."""

    @property
    def is_factor(self) -> bool:
        return self.kind in ("categorical", "ordered")

    def as_read(self, numbers: ArrayLike) -> np.ndarray:
        """What the column would give for these numbers, so that they can be compared with it.

        This changes only numbers with more digits than the file keeps, such as 0.123456789.
        """
        given = np.asarray(numbers, dtype=np.float64)
        if self.storage:
            stored = self.storage.shortened(given.ravel())
            given = self.storage.as_typed(stored).reshape(given.shape)
        return given[()]  # which makes one number of an array without dimensions

    def level(self, value: object) -> str | None:
        """The level that a user means by a value or by its code, or None."""
        found = Spellings((*self.levels, *self.labels)).find(level_text(value))
        level = found if found in self.levels else self.labels.get(found or "")
        return level if level in self.levels else None
