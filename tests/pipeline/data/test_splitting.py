"""Copies and mirrored pairs stay on one side, and those in a validation file are found."""

import itertools
import random
import unicodedata

import pytest
from support import labelled

FORMS = {
    "text-classification": lambda a, b, n: {"sentence1": a, "sentence2": b, "label": n % 2},
    "sentence-similarity": lambda a, b, n: {"anchor": a, "positive": b},
    "summarization": lambda a, b, n: {"source": a, "target": b},
    "multiple-choice": lambda a, b, n: {"question": f"Is it {n}?", "a": a, "b": b, "answer": "A"},
}
SPELLINGS = (str, str.upper, lambda t: unicodedata.normalize("NFD", t), lambda t: f" {t}\u200b")


@pytest.mark.parametrize("task", FORMS)
def test_a_pair_and_its_mirror_image_stay_together_however_they_are_spelled(tmp_path, task):
    lots = random.Random(0)
    rows = [
        FORMS[task](*(lots.choice(SPELLINGS)(text) for text in pair), n) | {"id": n}
        for n in range(200)
        for pair in itertools.permutations((f"Café {n} opens.", f"Crème {n} is sold."))
    ]
    lots.shuffle(rows)
    settings = {"source_prefix": "say: "} if task == "summarization" else {}
    data = labelled.load(task, labelled.write(tmp_path / "a.jsonl", rows), (), **settings)
    train, held = (
        {rows[int(example.place.rpartition(" ")[2]) - 1]["id"] for example in part}
        for part in (data.train, data.validation)
    )
    assert train.isdisjoint(held) and (len(data.train), len(data.validation)) == (360, 40)
    assert not data.leaked and data.other_split.leaked > 20


def test_mirrored_pairs_that_chain_every_anchor_together_are_still_split(tmp_path):
    pairs = [(f"Text {n}.", f"Text {n + 1}.") for n in range(100)]
    rows = [{"anchor": a, "positive": b} for pair in pairs for a, b in (pair, pair[::-1])]
    data = labelled.load("sentence-similarity", labelled.write(tmp_path / "a.jsonl", rows), ())
    assert len(data.validation) == 20
    assert {e.texts for e in data.train}.isdisjoint(e.texts[::-1] for e in data.validation)


def test_a_set_with_no_mirrored_pairs_keeps_its_split(tmp_path):
    rows = [{"text": f"Text {n}.", "label": n % 2} for n in range(30)]
    data = labelled.load("text-classification", labelled.write(tmp_path / "a.jsonl", rows), ())
    assert [example.texts[0] for example in data.validation] == ["Text 7.", "Text 8.", "Text 11."]
    assert data.other_split is None


def test_a_validation_files_copies_are_found(tmp_path):
    train = [{"anchor": "A b.", "positive": "C d.", "negative": "E f."}]
    held = [
        {"anchor": "c  D.", "positive": "A b.", "negative": "G h."},
        {"anchor": "A b.", "positive": "E f.", "negative": "G h."},
    ]
    files = (
        labelled.write(tmp_path / n, rows) for n, rows in (("a.jsonl", train), ("b.jsonl", held))
    )
    data = labelled.load("sentence-similarity", *files)
    assert data.in_training == [True, False] and data.scored("ab") == ["b"]
