"""Check the shards' bytes, without keeping the first step waiting."""

import threading
from collections.abc import Iterable, Sequence

from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.shards.folder import Shard, ShardFolder
from tfrecord_prep.shards.integrity import check_shard

CHECKED_BYTES = 256 << 20  # Read before the first step. The rest is checked beside training.


class ShardChecker:
    """Reads the first shards at once, and the other local ones beside training.

    Cloud Storage lists checksums, so our shards there need no reading. The stream itself checks
    each record and each count as it goes.
    """

    def __init__(self, folders: Sequence[ShardFolder], host: int = 0, hosts: int = 1) -> None:
        """Several hosts share out the shards. They have not met yet, so none may fail at once."""
        self._error: UserError | None = None
        self._closed = False
        later, budget = [], CHECKED_BYTES
        for folder in folders:
            for shard in folder.shards:
                if shard.crc32c is not None and shard.file.crc32c is not None:
                    continue
                budget -= shard.file.size
                if budget >= 0 and hosts == 1:
                    check_shard(folder, shard)
                elif shard.crc32c is not None and not storage.is_remote(shard.file.path):
                    later.append((folder, shard))
        later = later[host::hosts]
        self.thread = threading.Thread(target=self._check_all, args=(later,), daemon=True)
        self.thread.start()

    def _check_all(self, shards: list[tuple[ShardFolder, Shard]]) -> None:
        try:
            for folder, shard in shards:
                if self._closed:
                    return
                check_shard(folder, shard)
        except UserError as error:
            self._error = error

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        self._closed = True


def blame_a_shard(suspects: Iterable[tuple[ShardFolder, Shard]], vocab_size: int) -> None:
    """A reader that meets a bad row no longer knows its file. Raise the error that names it."""
    for folder, shard in suspects:
        check_shard(folder, shard, every_row=True, vocab_size=vocab_size)
