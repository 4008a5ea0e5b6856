"""Hold out a validation set that has no copy in training."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.config import labels as tasks
from pipeline.data.labelled.copies import copy_keys, linked, plain
from pipeline.data.labelled.examples import Example
from tfrecord_prep.base.errors import UserError

HELD_OUT_SHARE, USUAL_HELD_OUT = 0.1, 5000


def hold_out(
    examples: Sequence[Example], task: str, share: float | None, prefix: str = ""
) -> list[bool]:
    """Whether each is for validation. Copies stay together, as do a context and an anchor."""
    texts = _deciding_texts(examples, task)
    copies = [copy_keys(e.texts, e.labels, task, prefix) for e in examples]
    # A context or an anchor is a key of one text, and a pair's key has two.
    is_shared = task in (tasks.ANSWERING, tasks.SIMILARITY)
    pairs = zip(copies, texts, strict=True)
    groups = linked([[*own, (plain(text),)] for own, text in pairs] if is_shared else copies)
    if task == tasks.SIMILARITY and _largest(groups) > max(
        _wanted(len(examples), share), _largest(map(plain, texts))
    ):  # Mirrored pairs chain anchors together, perhaps all of them.
        groups, texts = linked(copies), ["\n".join(own[0]) for own in copies]
    names: dict[int, str] = {}
    for group, text in zip(groups, texts, strict=True):
        names[group] = min(names.get(group, text), text)
    return _draw([names[group] for group in groups], share)


def hold_out_by_text(examples: Sequence[Example], task: str, share: float | None) -> list[bool]:
    """The split that a stored run may have, in which a pair and its mirror image can be apart."""
    return _draw(_deciding_texts(examples, task), share)


def _deciding_texts(examples: Sequence[Example], task: str) -> list[str]:
    part = {tasks.ANSWERING: slice(1, 2), tasks.SIMILARITY: slice(1)}.get(task, slice(None))
    return ["\n".join(" ".join(t.casefold().split()) for t in e.texts[part]) for e in examples]


def _largest(groups: Iterable[object]) -> int:
    return max(Counter(groups).values())


def _wanted(count: int, share: float | None) -> float:
    return share * count if share else min(HELD_OUT_SHARE * count, USUAL_HELD_OUT)


def _draw(groups: Sequence[str], share: float | None) -> list[bool]:
    """By a hash of each group's name, so neither the seed nor the examples' order matters."""
    keys = [hashlib.sha256(group.encode()).digest() for group in groups]
    sizes, wanted, held = Counter(keys), _wanted(len(keys), share), set()
    if len(sizes) < 2:
        raise UserError("The examples are too few to hold any out. Pass --validation_file.")
    for key in sorted(sizes)[:-1]:
        held.add(key)
        if (wanted := wanted - sizes[key]) < 0.5:
            break
    return [key in held for key in keys]
