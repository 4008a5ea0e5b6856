"""Files of a model or a tokenizer, named by a folder, a gs:// prefix or a Hub name."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import UserError

_kept_downloads = ContextVar[Callable[[str, str], str | None]]("kept_downloads")


def read_file(location: str, name: str) -> bytes | None:
    """Return a file's content, or None if the place exists without that file."""
    if is_folder(location):
        try:
            return storage.read_bytes(storage.join(storage.absolute(location), name))
        except FileNotFoundError:
            return None
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", location):
        raise UserError(f"{location}: no such folder. Check the path.")
    path = _kept_downloads.get(_download)(location, name)
    return None if path is None else storage.read_bytes(path)


@contextlib.contextmanager
def asking_once() -> Iterator[None]:
    """Ask the Hub only once for each file. Every request takes time, even for a cached one."""
    token = _kept_downloads.set(functools.cache(_download))
    try:
        yield
    finally:
        _kept_downloads.reset(token)


def _download(location: str, name: str) -> str | None:
    from huggingface_hub import errors, hf_hub_download

    from tfrecord_prep.base.storage import hub

    with hub.errors(f"{location} (not a folder here)"):
        try:
            return str(hf_hub_download(location, name))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 does not say what is absent. Offline, the cache may hold some files.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status != 404 and not _is_cached(location):
                raise
            return None


def is_folder(location: str) -> bool:
    return storage.is_remote(location) or os.path.isdir(os.path.expanduser(location))


def _is_cached(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    files = ("config.json", "tokenizer.json")
    return any(isinstance(try_to_load_from_cache(name, file), str) for file in files)
