"""Which examples are copies of each other."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from pipeline.config import labels as tasks

INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
Key = tuple[str, ...]


def copy_keys(
    texts: Sequence[str], labels: Sequence[str], task: str, prefix: str = ""
) -> list[Key]:
    """Copies share a key. Case, spacing, and the order of a pair or of choices do not count."""
    first, *others = texts
    if task == tasks.TAGGING:
        return [(plain(" ".join(texts)),)]
    if task in tasks.WRITING:
        source = plain(first.removeprefix(prefix))
        return [(source,), tuple(sorted((source, plain(labels[0]))))]
    if task in (tasks.CHOICE, tasks.ANSWERING):
        return [(plain(first), *sorted(map(plain, others)))]
    return [tuple(sorted(map(plain, texts[:2])))]  # Negatives make no other example.


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", INVISIBLE.sub("", text)).casefold().split())


def linked(keys: Sequence[Iterable[Key]]) -> list[int]:
    """Number the groups that shared keys make, each by its first member."""
    parents = list(range(len(keys)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    owners: dict[Key, int] = {}
    for number, own in enumerate(keys):
        for key in own:
            low, high = sorted((root(owners.setdefault(key, number)), root(number)))
            parents[high] = low
    return [root(number) for number in range(len(keys))]
