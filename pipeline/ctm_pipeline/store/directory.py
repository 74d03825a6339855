"""The layout of a run directory: whose it is, what it records, and whether it is intact."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ctm_pipeline.base.errors import DamagedBlock
from ctm_pipeline.store.blocks import Block, Folder
from ctm_pipeline.store.lock import Claim, Lock, holder
from ctm_pipeline.store.place import UNFINISHED, Place
from ctm_pipeline.store.record import Record, parse_record
from ctmcore.base.errors import InputError

RECORD = "run.json"
RESULTS = "results.zarr"
MODEL = "model.ctm"
REPORT = "report.html"
CHECKSUMS = "checksums.txt"
WORK = "work"

_SIGN = "ctmflow-work.txt"
_SIGN_TEXT = (
    b"ctmflow keeps finished blocks of work here, to resume a run and to reuse its model.\n"
    b"The results of a complete run do not need this folder.\n"
)
_FIT_FOLDER = re.compile(r"fit-[0-9a-f]{16}")
_CHECKSUM_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


@dataclass(frozen=True)
class RunDirectory:
    root: Place

    @classmethod
    def existing(cls, location: str | os.PathLike[str]) -> "RunDirectory":
        directory = cls(Place.at(location))
        if directory.root.is_file() or not directory.is_ours():
            raise InputError(f"{directory} is not a run directory: it has no {RECORD} of a run.")
        return directory

    def __str__(self) -> str:
        return self.root.url

    @property
    def work(self) -> Place:
        return self.root / WORK

    @property
    def staging(self) -> Place:
        """Where new results are put together while the earlier ones stand."""
        return self.work / "staging"

    @property
    def sign(self) -> Place:
        """The first file written, which marks the directory as ours."""
        return self.work / _SIGN

    @property
    def _pending(self) -> Place:
        return self.work / "pending.json"

    @property
    def _locks(self) -> Place:
        return self.work / "locks"

    @property
    def _seed(self) -> Block:
        return Block(self.work / "seed")

    def fit_folder(self, fit_key: str) -> Folder:
        """All the work that rests on one fitted model."""
        return Folder(self.work / f"fit-{fit_key[:16]}")

    def is_ours(self) -> bool:
        names = self.root.names()
        is_signed = WORK in names and not self.work.is_file() and self.sign.exists()
        return is_signed or (RECORD in names and self.record() is not None)

    def check_usable(self) -> None:
        """Refuse a place where a run would overwrite what it did not write, or cannot write."""
        if self.root.is_local:
            path = Path(self.root.url)
            nearest = next(folder for folder in (path, *path.parents) if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(
                    f"A run cannot be written to {self}: {nearest} is not a writable directory."
                )
        if not self.is_ours() and not self._is_empty():
            raise InputError(
                f"{self} holds files that are not a ctmflow run, and they will not be "
                "overwritten. Choose a new or an empty directory."
            )

    def _is_empty(self) -> bool:
        names = self.root.names()
        if names == [WORK] and not self.work.is_file():
            # All that a run leaves if it is killed during its very first write.
            return all(name.endswith(UNFINISHED) for name in self.work.names())
        return not names and not self.root.is_file()

    def lock(self) -> Lock:
        self.check_usable()
        if not self.sign.exists():
            self.sign.write(_SIGN_TEXT)
        return Lock(self._locks, str(self))

    def holder(self) -> Claim | None:
        return holder(self._locks)

    def record(self) -> Record | None:
        """The content of run.json; None if it is missing or unreadable."""
        return _read_record(self.root / RECORD)

    def complete_record(self) -> Record:
        """The record of the standing results, verified. Raises if there are none."""
        record = self.record()
        if record and not record.complete:
            raise InputError(f"The run in {self} is not complete. Run the analysis to finish it.")
        if record is None or not self.published(RECORD)[RECORD].is_sound():
            raise DamagedBlock(
                f"{self.root / RECORD} is missing or damaged. Run the analysis again to repair it."
            )
        return record

    def attempt(self) -> Record | None:
        """The record of the latest attempt, which may be newer than the standing results."""
        return _read_record(self._pending) or self.record()

    def attempt_place(self) -> Place:
        """Where an attempt keeps its record: run.json, unless that describes standing results."""
        record = self.record()
        return self._pending if record and record.complete else self.root / RECORD

    def drawn_seed(self) -> int | None:
        """The seed that an earlier attempt drew, which a run without its own must keep."""
        try:
            return self._seed.load()["seed"]
        except DamagedBlock:
            record = self.attempt()
            return record.seed if record and record.seed_drawn else None

    def keep_drawn_seed(self, seed: int) -> None:
        self._seed.save({"seed": seed})

    def checksums(self) -> dict[str, str] | None:
        """The SHA-256 of each file of the standing results; None if the list is unreadable."""
        try:
            lines = (self.root / CHECKSUMS).read().decode().splitlines()
        except (FileNotFoundError, UnicodeDecodeError):
            return None
        matches = [match for line in lines if (match := _CHECKSUM_LINE.fullmatch(line))]
        checksums = {match[2]: match[1] for match in matches}
        # The record is listed last, so a list that was cut short lacks it.
        return checksums if len(matches) == len(lines) and RECORD in checksums else None

    def published(self, part: str) -> dict[str, Block]:
        """The files of the standing model or results, by their paths in the directory."""
        checksums = self.checksums()
        if checksums is None:
            raise DamagedBlock(
                f"{self.root / CHECKSUMS} is missing or damaged. "
                "Run the analysis again to repair it."
            )
        return {
            name: Block(self.root / name, checksum)
            for name, checksum in checksums.items()
            if name.split("/")[0] == part
        }

    def problems(self, *parts: str) -> list[str]:
        """How the files of a complete run differ from those written; `parts` narrows the check."""
        checksums = self.checksums()
        if checksums is None:
            return [f"{CHECKSUMS} is missing or damaged"]
        present = set(self.work.names())
        problems = []
        for name, expected in checksums.items():
            part, *below = name.split("/")
            # Deleting all of the work folder is a way to save space, and no damage.
            if (parts and part not in parts) or (part == WORK and below[0] not in present):
                continue
            found = (self.root / name).checksum()
            if found != expected:
                problems.append(f"{name} is {'missing' if found is None else 'damaged'}")
            elif part == WORK and Block(self.root / name).checksum() != expected:
                problems.append(f"the checksum of {name} is missing or damaged")
        return problems

    def publish(self, record: Record, checksums: dict[str, str]) -> None:
        """Put the staged results in place of the earlier ones. The record is written last."""
        finished = record.model_copy(update={"complete": True}).to_bytes()
        checksums = {**checksums, RECORD: hashlib.sha256(finished).hexdigest()}
        listing = "".join(f"{digest}  {name}\n" for name, digest in checksums.items())
        # Whatever needs space is written first, so that a full disk costs no standing result.
        (self.staging / CHECKSUMS).write(listing.encode())
        (self.staging / RECORD).write(finished)
        (self.root / RECORD).write(record.to_bytes())
        self._pending.remove()
        (self.root / REPORT).remove()
        for name in (MODEL, RESULTS, CHECKSUMS, RECORD):
            if (self.staging / name).exists():
                self._swap_in(name)

    def _swap_in(self, name: str) -> None:
        staged, standing = self.staging / name, self.root / name
        if standing.exists() and not (standing.is_file() and staged.is_file()):
            if standing.is_local:
                standing.move_to(self.staging / f"earlier-{name}")
            else:
                standing.remove()
        staged.move_to(standing)

    def tidy(self, fit_key: str) -> None:
        """Drop the work on other models, and whatever killed writers left behind."""
        self.staging.remove()
        current = self.fit_folder(fit_key).place.name
        for name in self.work.names():
            if _FIT_FOLDER.fullmatch(name) and name != current:
                (self.work / name).remove()
        leftovers = [self.work / name for name in self.work.sizes()]
        for place in leftovers + [self.root / name for name in self.root.names()]:
            # A lock's file may be in the middle of being renewed.
            if place.name.endswith(UNFINISHED) and place.parent != self._locks:
                place.remove()

    def discard(self) -> None:
        """Remove all that a first attempt wrote."""
        (self.root / RECORD).remove()
        self.work.remove()


def _read_record(place: Place) -> Record | None:
    try:
        return parse_record(place.read(), place.url)
    except FileNotFoundError:
        return None
