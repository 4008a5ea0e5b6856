"""A text, and its summary or its translation."""

import re
from collections.abc import Sequence

from pipeline.config.labels import SUMMARIZATION, LabelSettings
from pipeline.data.labelled import columns as find
from pipeline.data.labelled.examples import TEXTS, Columns, Example, Reading, Settled
from pipeline.data.labelled.table import Record, Table, is_blank, printed_object, text_of

SOURCES = ("source", "src", "input", "source_text", "input_text")
TARGETS = ("target", "tgt", "output", "target_text", "output_text")
DOCUMENTS = ("document", "article", "text", "dialogue", "body", "content", "report")
SUMMARIES = ("summary", "highlights", "abstract", "tldr")


def regroup(table: Table) -> Table:
    """A CSV file holds a nested `translation` as JSON or Python has printed it."""
    unpacked = table.without_records()
    for record in table.records:
        cell = record.fields.get("translation")
        found = printed_object(cell) if isinstance(cell, str) else None
        unpacked.add(record.place, record.fields | ({"translation": found} if found else {}))
    return unpacked


def find_columns(table: Table, settings: LabelSettings) -> Columns:
    """A title is never taken for the summary unasked, nor is a direction guessed."""
    summarizes = settings.task == SUMMARIZATION
    texts = find.asked_columns(table, settings.text_field, "--text_field")
    labels = find.asked_columns(table, settings.label_field, "--label_field")
    texts = texts or _language(table, settings.source_lang, "--source_lang")
    labels = labels or _language(table, settings.target_lang, "--target_lang")
    labels = labels or tuple(table.annotated)
    labels = labels or _usual(table, SUMMARIES * summarizes, TARGETS, texts)
    texts = texts or _usual(table, DOCUMENTS * (summarizes or table.is_export), SOURCES, labels)
    if len(texts) != 1 or len(labels) != 1 or texts == labels:
        flags = "one --text_field and one --label_field"
        raise find.unclear(
            table,
            f"which field is the text and which its {'summary' if summarizes else 'translation'}",
            flags if summarizes else f"--source_lang and --target_lang, or {flags}",
        )
    return Columns(texts, labels)


def _usual(
    table: Table, names: tuple[str, ...], lesser: tuple[str, ...], but: tuple[str, ...]
) -> tuple[str, ...]:
    groups = (
        [name for name in find.named(table, group) if name not in but] for group in (names, lesser)
    )
    return tuple(next(filter(None, groups), ()))


def _language(table: Table, code: str | None, flag: str) -> tuple[str, ...]:
    """As a field, or inside `translation`. Of a code such as en_XX, the first part will do."""
    if not code:
        return ()
    for name in (code, re.split("[_-]", code)[0]):
        if found := find.named(table, (f"translation.{name}", name)):
            return tuple(found[:1])
    raise find.unclear(table, f"which field {flag} {code} means", f"another {flag}")


class Reader:
    def __init__(self, table: Table, columns: Columns, settings: LabelSettings) -> None:
        self._fields, self._prefix = columns.texts + columns.labels, settings.source_prefix or ""

    def __call__(self, record: Record) -> Example | None:
        text, target = map(record.value, self._fields)
        if isinstance(target, list) and len(target) < 2:  # As labelling tools export it.
            target = next(iter(target), None)
        if is_blank(text) or is_blank(target):
            return None
        return Example(record.place, (self._prefix + text_of(text),), (text_of(target),))


def settle(
    examples: list[Example], readings: Sequence[Reading[Reader]], settings: LabelSettings
) -> Settled:
    return Settled(TEXTS, examples)
