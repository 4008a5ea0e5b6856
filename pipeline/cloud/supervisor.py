"""The launcher's loop: ask for a TPU, follow its job, count the time, and ask again.

It may be killed at any point. All that it knows is in the ledger, on the hosts or in the listing.
"""

import tempfile
import time

from pipeline.cloud import scheduler
from pipeline.cloud.agent import Heartbeat
from pipeline.cloud.billing import billed_seconds
from pipeline.cloud.gcloud import NO_CAPACITY, REFUSED, GcloudError, GcloudTimeout, gcloud
from pipeline.cloud.ledger import Attempt, Ledger, ending_of, reporting_host
from pipeline.cloud.pace import Pace
from pipeline.cloud.remote_job import RemoteJob
from pipeline.cloud.rentals import delete_if_there, prepare_request, release, rental_for
from pipeline.cloud.tpu import ListedTpu, Phase
from pipeline.models.hf.names import RESULTS
from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import StorageError, UserError
from tfrecord_prep.base.logs import log

MOST_LOST_IN_A_ROW = 3
RETRIED_ENDINGS = ("preempted", "no capacity", "lost", "paused")
NEVER_REPORTED = "no host reported; check that its service account may write to the bucket"


def is_finished(output_dir: str) -> bool:
    return bool(storage.read_own_json(storage.join(output_dir, RESULTS), ["steps"]))


class Supervisor:
    """Rents TPUs until the job ends. With no job, it only follows the open attempt to its end."""

    def __init__(self, ledger: Ledger, job: RemoteJob | None, pace: Pace) -> None:
        self._ledger, self._job, self._pace = ledger, job, pace
        self._rental, self._is_held = rental_for(ledger.tpu), bool(ledger.tpu.existing)
        self._outcome: str | None = None
        self._seen: object = None
        self._seen_at, self._retry_at = time.monotonic(), 0.0
        self._listed_at = 0.0  # When the latest listing was asked for.
        self._in_queue_at: float | None = None  # When the open attempt was last seen waiting.
        self._has_run = False  # Whether the open attempt's TPU has been seen running.
        self._lost = self._shown_lines = 0
        self._said, self._trouble = "", ""

    def run(self, detach: bool = False) -> str:
        """Return finished, capped, stopped, failed, stalled, preempted, refused or detached."""
        worked_at = time.monotonic()
        while True:
            try:
                if outcome := self._look(detach):
                    return outcome
                worked_at = time.monotonic()
            except (GcloudError, StorageError) as error:
                if time.monotonic() - worked_at > self._pace.offline:
                    raise UserError(
                        f"{error} A TPU that is there keeps to its cap. Run the same command to "
                        "follow it again."
                    ) from error
                self._say(f"{error} Trying again.")
            time.sleep(self._pace.look)

    def _look(self, detach: bool) -> str | None:
        ledger, self._listed_at = self._ledger, time.time()
        # The listing comes before the heartbeats, because a host reports its end before it goes.
        found = self._rental.find(ledger.prefix)
        is_stopping = storage.exists(ledger.stop_file)
        if attempt := ledger.open_attempt:
            own = found.get(ledger.tpu.existing or attempt.name)
            self._follow(attempt, own, ledger.beats(attempt), is_stopping)
            return "detached" if detach and attempt.is_requested and not attempt.ending else None
        if not self._release_all(found):
            return None
        if outcome := self._outcome or self._reason_to_end(is_stopping):
            return outcome
        if time.monotonic() >= self._retry_at:
            ledger.attempts.append(attempt := ledger.next_attempt())
            self._shown_lines, self._trouble = 0, ""
            self._in_queue_at, self._has_run = None, False
            self._request(attempt)
        return None

    def _release_all(self, found: dict[str, ListedTpu]) -> bool:
        """Return whether nothing is left of earlier attempts. Until then, nothing is rented."""
        ledger, is_clear = self._ledger, True
        for attempt in ledger.attempts:
            own = None if self._is_held else found.get(attempt.name)
            if not attempt.is_released:
                is_running = bool(own and own.phase is Phase.RUNNING)
                attempt.outlived_its_job = attempt.outlived_its_job or is_running
                if attempt.outlived_its_job:  # It is billed until its deletion succeeds.
                    beats = ledger.beats(attempt)
                    used = billed_seconds(ledger, attempt, beats, is_running, self._pace)
                    attempt.used_seconds = max(attempt.used_seconds, used)
                attempt.is_released = release(ledger.tpu, attempt)
                ledger.save()
                is_clear = is_clear and attempt.is_released
            elif own and delete_if_there(self._rental.delete_commands(attempt.name)[0]):
                is_clear = False
        return is_clear

    def _reason_to_end(self, is_stopping: bool) -> str | None:
        if is_stopping or not self._job:
            return "stopped"
        if is_finished(self._ledger.output_dir):
            return "finished"
        return "capped" if self._ledger.seconds_left < self._pace.shortest else None

    def _follow(
        self, attempt: Attempt, own: ListedTpu | None, beats: dict[str, Heartbeat], stopping: bool
    ) -> None:
        ledger, pace, phase = self._ledger, self._pace, own and own.phase
        news = {host: beat["ending"] or beat["at"] for host, beat in beats.items()}
        if (seen := (attempt.name, phase, news)) != self._seen:
            self._seen, self._seen_at = seen, time.monotonic()
        quiet = time.monotonic() - self._seen_at
        self._show(attempt, phase, beats)
        self._has_run = self._has_run or bool(beats) or phase is Phase.RUNNING
        is_unasked = not attempt.is_requested and not beats
        is_waiting = is_unasked or (phase is Phase.QUEUED and not self._has_run)
        may_be_there = phase is not Phase.ENDED and quiet <= (pace.silent if own else pace.absent)

        def close(ending: str, reason: str = "") -> None:
            attempt.outlived_its_job = phase is Phase.RUNNING and not self._is_held
            used = billed_seconds(ledger, attempt, beats, phase is Phase.RUNNING, pace)
            self._close(attempt, ending, used, reason)

        if ending := ending_of(beats, may_be_there):
            close(ending)
        elif stopping and not own and ledger.seconds_at_stop(attempt) is not None:
            close("stopped")
        elif is_waiting and (stopping or not self._job):
            self._close(attempt, "stopped", 0)
        elif own and own.phase is Phase.ENDED:
            if NO_CAPACITY.search(own.reason) and not self._has_run:
                self._close(attempt, "no capacity", 0)
            elif own.reason and not self._has_run:  # The request failed, and no TPU ever ran.
                self._close(attempt, "lost", pace.overhead, own.reason)
            else:
                close("lost" if own.reason else "preempted", own.reason)
        elif is_unasked:
            if time.monotonic() >= self._retry_at:
                self._request(attempt)
        elif is_waiting:
            self._keep_waiting(attempt)
        elif not own and quiet > pace.absent:
            if beats:
                close("preempted")
            elif self._has_just_left_the_queue():
                self._close(attempt, "no capacity", 0)
            else:
                close("lost", self._trouble or NEVER_REPORTED)
        elif own and quiet > pace.silent:
            close("lost", "it stopped reporting" if beats else NEVER_REPORTED)

    def _keep_waiting(self, attempt: Attempt) -> None:
        """Time in the queue is not billed, so the attempt's clock and its deadline move along."""
        ledger, pace, now = self._ledger, self._pace, self._listed_at
        self._in_queue_at = now
        if now - (attempt.queued_at or now) < pace.postpone:
            return
        if attempt.deadline:
            # Google hears of it first: the hosts must never expect more time than they have.
            deadline = scheduler.deadline_after(now, attempt.seconds, pace)
            gcloud(scheduler.job_command("update", ledger.tpu, attempt, deadline, pace))
            attempt.deadline = deadline
        attempt.queued_at = now
        ledger.save()

    def _has_just_left_the_queue(self) -> bool:
        """Compute Engine deletes a request that has waited its time, and leaves no trace of it."""
        if self._has_run or self._in_queue_at is None:
            return False
        return time.time() - self._in_queue_at < self._pace.silent

    def _request(self, attempt: Attempt) -> None:
        assert self._job
        ledger, pace = self._ledger, self._pace
        ledger.save()
        with tempfile.TemporaryDirectory() as scratch:
            commands, files = prepare_request(self._job, ledger, attempt, pace, scratch)
            self._job.upload(ledger, attempt, files)
            attempt.is_requested = True
            ledger.save()
            try:
                for command in commands[:-1]:
                    gcloud(command)
                if attempt.deadline and time.time() > attempt.deadline:  # The laptop has slept.
                    self._close(attempt, "lost", 0, "its deadline passed before it was requested")
                elif ledger.tpu.flex_start:
                    gcloud(commands[-1], pace.creating)  # It would wait out the whole queue.
                else:
                    gcloud(commands[-1])
            except GcloudError as error:
                self._after_failed_request(attempt, error)

    def _after_failed_request(self, attempt: Attempt, error: GcloudError) -> None:
        """Unless the cloud has said no, the request may have arrived. The listing will tell."""
        self._trouble = str(error)
        if self._is_held:
            self._lost += 1
            if self._lost >= MOST_LOST_IN_A_ROW:
                raise UserError(f"{error} Check that you can reach the TPU by ssh, and run again.")
            attempt.is_requested = False
            self._ledger.save()
        elif NO_CAPACITY.search(error.said):
            self._close(attempt, "no capacity", 0)
        elif REFUSED.search(error.said):
            self._close(attempt, "refused", 0, str(error))
        elif not isinstance(error, GcloudTimeout):
            log.warning("%s", error)

    def _close(self, attempt: Attempt, ending: str, used: float, reason: str = "") -> None:
        ledger = self._ledger
        if ending in ("exited", "preempted", "lost") and is_finished(ledger.output_dir):
            ending = "finished"
        elif ending == "exited":
            ending = "capped"
        attempt.ending, attempt.used_seconds, attempt.reason = ending, used, reason
        self._lost = self._lost + 1 if ending == "lost" else 0
        is_raised = ending == "capped" and attempt.cap != ledger.cap
        if ending == "lost" and (self._is_held or self._lost >= MOST_LOST_IN_A_ROW):
            self._outcome = "failed"
        elif not is_raised and (ending not in RETRIED_ENDINGS or self._is_held):
            self._outcome = ending
        elif ending == "no capacity":
            self._retry_at = time.monotonic() + self._pace.retry
            self._say(f"{ledger.tpu.zone} has no capacity now. Asking again until it has.")
        else:
            self._say(
                f"{attempt.name} has ended: {reason or ending}. It may have been billed for "
                f"{used / 3600:.2f} hours, which count against the cap."
            )
        ledger.save()

    def _show(self, attempt: Attempt, phase: Phase | None, beats: dict[str, Heartbeat]) -> None:
        if not beats:
            if phase and attempt.is_requested:
                self._say(f"{self._ledger.tpu.existing or attempt.name} is {phase.value}.")
        elif (new := beats[host := reporting_host(beats)]["log_lines"] - self._shown_lines) > 0:
            self._shown_lines += new
            for line in self._ledger.log(attempt, host).splitlines()[-min(new, 200) :]:
                log.info("%s", line)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            log.info("%s", text)
