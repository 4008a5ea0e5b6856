"""What a launch keeps in its run's folder: its attempts, their time, and their logs."""

import dataclasses
import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self, cast

from pipeline.cloud.agent import Heartbeat
from pipeline.cloud.tpu import Tpu
from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import UserError, not_ours

FORMAT_VERSION = 2
FOLDER, LEDGER_FILE, STOPPED_FILE = "launch", "launch.json", "stopped"
# If the hosts of a pod report different endings, the earliest in this list counts.
ENDINGS = ("failed", "stalled", "stopped", "paused", "capped", "exited")


class Cap(NamedTuple):
    hours: float | None
    usd: float | None
    usd_an_hour: float | None


@dataclass
class Attempt:
    """One request for a TPU."""

    name: str
    seconds: int  # The longest that this TPU may be held.
    cap: Cap
    is_requested: bool = False  # Set before the request, since its answer may be lost.
    ending: str | None = None
    reason: str = ""
    used_seconds: float = 0.0
    queued_at: float | None = None  # The latest time at which it is known not to have begun.
    deadline: float | None = None  # When the Cloud Scheduler job deletes it, if it has one.
    scheduler_region: str | None = None
    scheduler_account: str | None = None
    outlived_its_job: bool = False  # It was still running when the attempt ended.
    is_released: bool = False  # Google has confirmed that it and all its parts are gone.


@dataclass
class Ledger:
    output_dir: str
    tpu: Tpu
    digest: str  # Of the TPU and the job. It tells whether a second command asks for the same.
    cap: Cap
    prefix: str = field(default_factory=lambda: f"tpu-mlm-{secrets.token_hex(5)}-")
    attempts: list[Attempt] = field(default_factory=list)

    @classmethod
    def read(cls, output_dir: str) -> Self | None:
        path = storage.join(output_dir, FOLDER, LEDGER_FILE)
        if not (stored := storage.read_own_json(path, ("format_version", "attempts"))):
            if others := storage.list_files(storage.join(output_dir, FOLDER), recursive=True):
                for file in others:
                    if storage.basename(file.path) != ".lease":
                        raise not_ours(file.path)
            return None
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer tpu-mlm. Upgrade to use it.")
        attempts = [Attempt(**each | {"cap": Cap(*each["cap"])}) for each in stored["attempts"]]
        if stored["format_version"] == 1:  # It deleted an attempt's parts as the attempt ended.
            for attempt in attempts[:-1]:
                attempt.is_released = True
        tpu, cap = Tpu(**stored["tpu"]), Cap(*stored["cap"])
        return cls(output_dir, tpu, stored["job"], cap, stored["prefix"], attempts)

    def save(self) -> None:
        storage.write_bytes(self.path(LEDGER_FILE), self.as_bytes())

    def as_bytes(self) -> bytes:
        values = dataclasses.asdict(self)
        del values["output_dir"]
        values["job"] = values.pop("digest")
        return storage.json_bytes({"format_version": FORMAT_VERSION, **values})

    def path(self, *names: str) -> str:
        return storage.join(self.output_dir, FOLDER, *names)

    @property
    def stop_file(self) -> str:
        return self.path("stop")

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].ending else None

    def next_attempt(self) -> Attempt:
        seconds = int(min(self.seconds_left, self.tpu.longest_attempt_seconds))
        return Attempt(f"{self.prefix}{len(self.attempts) + 1}", seconds, self.cap)

    def seconds_at_stop(self, attempt: Attempt) -> float | None:
        """The billed time of an attempt whose TPU `--stop` has deleted, or else None."""
        stored = storage.read_own_json(self.path(attempt.name, STOPPED_FILE), ["seconds"])
        return stored["seconds"] if stored else None

    def note_stop(self, attempt: Attempt, seconds: float) -> None:
        """It goes in a file of its own, because a running launcher may be writing the ledger."""
        storage.write_json(self.path(attempt.name, STOPPED_FILE), {"seconds": seconds})

    @property
    def used_seconds(self) -> float:
        return sum(attempt.used_seconds for attempt in self.attempts)

    @property
    def used_usd(self) -> float:
        """An attempt whose price was not known counts at the price that is known now."""
        total = 0.0
        for attempt in self.attempts:
            price = attempt.cap.usd_an_hour
            price = self.cap.usd_an_hour if price is None else price
            total += attempt.used_seconds / 3600 * (price or 0)
        return total

    @property
    def seconds_left(self) -> float:
        """What the cap leaves after the attempts that have ended."""
        hours, usd, price = self.cap
        by_time = 3600 * hours - self.used_seconds if hours else math.inf
        by_money = 3600 * (usd - self.used_usd) / price if usd and price else math.inf
        return max(min(by_time, by_money), 0)

    def beats(self, attempt: Attempt) -> dict[str, Heartbeat]:
        """Return the latest heartbeat of each host, by the host's name."""
        paths = [file.path for file in storage.list_files(self.path(attempt.name))]
        found = {p: storage.read_own_json(p, ["ending"]) for p in paths if p.endswith(".json")}
        return {
            storage.basename(path).removesuffix(".json"): cast(Heartbeat, beat)
            for path, beat in found.items()
            if beat
        }

    def log(self, attempt: Attempt, host: str) -> str:
        try:
            return storage.read_bytes(self.path(attempt.name, f"{host}.log")).decode(
                errors="replace"
            )
        except FileNotFoundError:
            return ""


def ending_of(beats: Mapping[str, Heartbeat], is_there: bool = False) -> str | None:
    """Return how the job ended. While the TPU `is_there`, that waits for every host to end."""
    said = {beat["ending"] for beat in beats.values()}
    if None in said:  # The other hosts of a pod exit while the first still writes the model.
        said.discard("exited")
    return None if is_there and None in said else next((e for e in ENDINGS if e in said), None)


def reporting_host(beats: Mapping[str, Heartbeat]) -> str:
    """Only one host of a pod logs the run's progress, so it has the longest log."""
    return max(sorted(beats), key=lambda host: beats[host]["log_lines"])
