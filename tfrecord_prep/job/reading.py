"""A unit's documents, for each pass of a job. Text that is costly to extract is extracted once."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypedDict, cast

from tfrecord_prep.base import storage
from tfrecord_prep.cleaning.holdout import is_held_out
from tfrecord_prep.job.plan import EXTRACTED, Job
from tfrecord_prep.job.reports import ListedRecord, RangeReport
from tfrecord_prep.job.units import Unit
from tfrecord_prep.sources.compression import zstd
from tfrecord_prep.sources.documents import read_placed
from tfrecord_prep.sources.formats import is_plain
from tfrecord_prep.sources.ranges import Document, ReadStats

BATCH_CHARACTERS, PART_CHARACTERS = 1 << 20, 16 << 20


class Account(TypedDict):
    """Of reading a unit."""

    read: int
    dropped: dict[str, int]
    pieces: list[RangeReport]
    places: list[tuple[str, str]]  # A reason and a file, for each drop.
    parts: int  # Files of extracted text.


class UnitReader:
    def __init__(self, job: Job, unit: Unit) -> None:
        self._job, self._unit = job, unit
        is_costly = job.reading.markup == "strip" or not all(
            is_plain(r.file.path) for r in unit.ranges
        )
        self._is_stored = is_costly and (
            job.rules.clean or job.rules.finds_copies or job.compares_sides
        )
        self.account = Account(read=0, dropped={}, pieces=[], places=[], parts=0)

    def batches(self, is_last_pass: bool) -> Iterator[list[Document]]:
        """`account` is whole once this has ended."""
        return batched(self._documents(is_last_pass), BATCH_CHARACTERS)

    def is_held_out(self, document: Document, rank: int | None = None) -> bool:
        """Before its copies are considered. `rank` is that of its text, if it is known."""
        if self._unit.is_validation:
            return True
        if rank is None or document.group:
            return is_held_out(document.split_key, self._job.validation_fraction)
        return rank < self._job.validation_fraction * 2**64

    def forget(self) -> None:
        if self._is_stored:
            for path in [self._path(), *map(self._path, range(self.account["parts"]))]:
                storage.delete(path)

    def _path(self, part: int | None = None) -> str:
        return self._job.work_file(
            self._unit.index, EXTRACTED if part is None else f"{EXTRACTED}-{part}"
        )

    def _documents(self, is_last_pass: bool) -> Iterator[Document]:
        if self._is_stored and (account := storage.read_json(self._path())):
            self.account = account
            for part in range(account["parts"]):
                stored = json.loads(zstd.decompress(storage.read_bytes(self._path(part))))
                yield from map(Document._make, stored)
        elif self._is_stored and not is_last_pass:
            for part, documents in enumerate(batched(self._read(), PART_CHARACTERS)):
                stored = json.dumps(documents).encode()
                storage.write_bytes(self._path(part), zstd.compress(stored, 1))
                self.account["parts"] = part + 1
                yield from documents
            storage.write_json(self._path(), self.account)
        else:
            yield from self._read()

    def _read(self) -> Iterator[Document]:
        job, account = self._job, self.account
        dropped: Counter[str] = Counter()
        for file_range in self._unit.ranges:
            stats = ReadStats()
            if job.save_dropped or self._is_stored:
                stats.on_drop = lambda reason, place: account["places"].append((reason, place))
            yield from read_placed(file_range, job.reading, stats, job.split_by)
            account["read"] += stats.read
            dropped.update(stats.unread, empty=stats.empty, bad_record=stats.bad)
            listed = [{k: v for k, v in vars(bad).items() if v != ""} for bad in stats.listed]
            account["pieces"].append(
                {
                    "lines": stats.lines,
                    "bad": cast(list[ListedRecord], listed),
                    "notes": sorted(stats.notes),
                }
            )
        account["dropped"] = dict(dropped)


def batched(documents: Iterable[Document], characters: int) -> Iterator[list[Document]]:
    batch, size = [], 0
    for document in documents:
        batch.append(document)
        size += len(document.text) + 64
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
