"""The files of fastText, doccano, Label Studio and Prodigy are read as they come."""

import json
import random

import pandas
import pytest
from support import labelled

from tfrecord_prep.base.errors import UserError

CLASSES, TAGS = "text-classification", "token-classification"
TEXTS = ("Mira van Dijk left Oslo, at last.", "It rained, and hard.", "Nobody has read this.")
SPANS = ([(0, 13, "PER"), (19, 23, "LOC")], [])
TAGGED = [
    ("Mira van Dijk left Oslo , at last .", "B-PER I-PER I-PER O B-LOC O O O O"),
    ("It rained , and hard .", "O O O O O O"),
]


def task(text, *results, **annotation):
    """Of Label Studio. The imported label and the model's prediction are both wrong."""
    guess = {"from_name": "mood", "type": "choices", "value": {"choices": ["guessed"]}}
    return {
        "id": len(text),
        "data": {"text": text, "label": "imported"},
        "annotations": [{"result": own, "was_cancelled": False} | annotation for own in results],
        "predictions": [{"result": [guess]}],
    }


def choices(*labels):
    return [{"from_name": "mood", "type": "choices", "value": {"choices": labels}}]


def regions(text, spans):
    return [{"start": a, "end": b, "text": text[a:b], "labels": [kind]} for a, b, kind in spans]


def flat(rows):
    about = {"annotator": 1, "annotation_id": 4, "created_at": "2024-01-01", "lead_time": 2.5}
    return [about | {"id": n} | row for n, row in enumerate(rows)]


def saved(folder, name, rows):
    path = folder / name
    if isinstance(rows, str):
        path.write_text(rows)
    elif name.endswith(".csv"):
        cells = [
            {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in r.items()}
            for r in rows
        ]
        pandas.DataFrame(cells).to_csv(path, index=False)
    else:
        labelled.write(path, rows) if name.endswith("l") else path.write_text(json.dumps(rows))
    return path


@pytest.mark.parametrize("second", [("b",), ("a", "b")])
@pytest.mark.parametrize(
    "name", ["first.txt", "last.train", "doccano.jsonl", "studio.json", "min.json", "min.csv"]
)
def test_classes(tmp_path, name, second):
    pairs = [(TEXTS[0], ("a",)), (TEXTS[1], second)]
    marked = [(text, " ".join(f"__label__{x}" for x in own)) for text, own in pairs]
    brief = flat({"text": t, "mood": {"choices": own} if own[1:] else own[0]} for t, own in pairs)
    doccano = [*pairs, *[(TEXTS[2], ())] * (len(second) == 1)]
    rows = {
        "first": "".join(f"{own}\t{text}\r\n" for text, own in marked) + TEXTS[2],
        "last": "".join(f"{text} {own}\n" for text, own in marked) + TEXTS[2],
        "doccano": [{"id": 1, "text": t, "label": own, "Comments": []} for t, own in doccano],
        "studio": [
            *(task(text, choices(*own), choices(*own[::-1])) for text, own in pairs),
            task(TEXTS[2]),
            task(TEXTS[2], choices("c"), was_cancelled=True),
        ],
        "min": [*brief, {"id": 9, "text": TEXTS[2]}],
    }[name.partition(".")[0]]
    data = labelled.load(CLASSES, saved(tmp_path, name, rows))
    assert [(*e.texts, e.labels) for e in data.train] == pairs
    assert data.problem.startswith("multi" if second[1:] else "single")


@pytest.mark.parametrize(
    "name",
    ["doccano.jsonl", "doccano.csv", "relations.jsonl", "studio.json", "min.json", "min.csv"]
    + ["spacy.json", "prodigy.jsonl"],
)
def test_spans(tmp_path, name):
    pairs = list(zip(TEXTS, SPANS, strict=False))

    def objects(spans, start, end):
        return [{"id": 1, start: a, end: b, "label": kind} for a, b, kind in spans]

    rows = {
        "doccano": [{"id": 1, "text": text, "label": spans[::-1]} for text, spans in pairs],
        "relations": [
            {
                "text": text,
                "entities": objects(spans, "start_offset", "end_offset"),
                "relations": [],
            }
            for text, spans in pairs
        ],
        "studio": [
            task(text, [{"from_name": "ner", "value": own} for own in regions(text, spans)])
            for text, spans in pairs
        ]
        + [task(TEXTS[2])],
        "min": flat([{"text": TEXTS[0], "label": regions(*pairs[0])}, {"text": TEXTS[1]}]),
        "spacy": [[text, {"entities": spans}] for text, spans in pairs],
        "prodigy": [
            {"text": text, "spans": objects(spans, "start", "end"), "_input_hash": 1, "answer": a}
            for a in ("accept", "reject")
            for text, spans in pairs
        ],
    }[name.partition(".")[0]]
    data = labelled.load(TAGS, saved(tmp_path, name, rows))
    assert [(" ".join(e.texts), " ".join(e.labels)) for e in data.train] == TAGGED


def test_random_spans_come_back_whole_however_a_tool_counts(tmp_path):
    lots, rows, expected = random.Random(0), [], []
    words = ("Oslo", "née", "Москва", "北京", "नमस्ते", "😀", "U.S.", "x-ray", "กรุงเทพ")
    for _ in range(200):
        in_utf16, text, spans, own = lots.random() < 0.5, "", [], []
        for _ in range(lots.randint(1, 8)):
            part = " ".join(lots.choices(words, k=lots.randint(1, 3)))
            if lots.random() < 0.5:
                start, end = (
                    len(x.encode("utf-16-le")) // 2 if in_utf16 else len(x)
                    for x in (text, text + part)
                )
                spans.append({"start": start, "end": end, "label": "X", "text": part})
                own.append(part.replace(" ", ""))
            text += part + lots.choice((" ", ", ", "\r\n"))
        rows.append({"text": text, "spans": spans})
        expected.append(("".join(text.split()), own))
    found = []
    for example in labelled.load(TAGS, labelled.write(tmp_path / "a.jsonl", rows)).train:
        entities = []
        for word, tag in zip(example.texts, example.labels, strict=True):
            if tag != "O":
                entities.append((entities.pop() if tag == "I-X" else "") + word)
        found.append(("".join(example.texts), entities))
    assert found == expected


@pytest.mark.parametrize(
    ("kind", "rows", "said"),
    [
        (TAGS, [{"text": TEXTS[0], "label": [[0, 13, "A"], [5, 8, "B"]]}], "two spans overlap"),
        (TAGS, [{"text": TEXTS[0], "label": [[30, 90, "A"]]}], "do not fit the text"),
        (TAGS, [{"text": TEXTS[0], "label": [[0, 3, "A"], [19, 22, "B"]]}], "inside a word"),
        (CLASSES, [{"text": TEXTS[0], "label": SPANS[0]}], "--task token-classification"),
        (CLASSES, [task(TEXTS[0], choices("a"), choices("b"))], "annotations disagree"),
        (TAGS, "__label__a Some text.\n", "--task text-classification"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, kind, rows, said):
    with pytest.raises(UserError, match=said):
        labelled.load(kind, saved(tmp_path, "a.txt" if isinstance(rows, str) else "a.jsonl", rows))


def test_a_table_whose_labels_begin_as_fasttexts_do_is_a_table(tmp_path):
    for name, between in (("a.csv", ","), ("a.tsv", "\t")):
        content = "label,text\n__label__a,Some text.\n__label__b,More text.\n"
        data = labelled.load(CLASSES, saved(tmp_path, name, content.replace(",", between)))
        assert [example.texts for example in data.train] == [("Some text.",), ("More text.",)]


def test_written_answers_and_marked_answers(tmp_path):
    rows = [
        {"text": text, "label": own, "Comments": []}
        for text, own in zip(TEXTS, (["Gone."], []), strict=False)
    ]
    data = labelled.load("summarization", saved(tmp_path, "a.jsonl", rows))
    assert [example[1:3] for example in data.train] == [(TEXTS[:1], ("Gone.",))]
    asked = task(TEXTS[0], [{"from_name": "answer", "value": regions(TEXTS[0], SPANS[0])[1]}])
    asked["data"]["question"] = "Where?"
    data = labelled.load("question-answering", saved(tmp_path, "a.json", asked))
    assert data.train[0].answers == (("Oslo", 19),)


def test_doccanos_table_with_a_text_that_has_no_label_yet(tmp_path):
    content = "id,text,label,Comments\n1,One text.,a,\n2,Two texts.,,\n3,More text.,b,\n"
    data = labelled.load(CLASSES, saved(tmp_path, "a.csv", content))
    assert [example.labels for example in data.train] == [("a",), ("b",)]
