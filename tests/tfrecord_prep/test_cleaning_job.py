import json
import os
import random
import signal

import pandas
import pytest
from support import corpus, documents, processes
from support.corpus import files_of, prepare, write_jsonl
from support.documents import essays, near_copy, page
from support.languages import PROSE
from support.reading import write

from tfrecord_prep.base.errors import UserError
from tfrecord_prep.shards.folder import open_folder
from tfrecord_prep.tokenizer import load_tokenizer

FOOTER = "Write to the editor, who reads every letter."


def text_of(folder, tokenizer):
    backend = load_tokenizer(tokenizer).backend
    return backend.decode(corpus.content_ids(folder, load_tokenizer(tokenizer)))


def dropped(folder):
    paths = sorted(folder.glob("dropped/*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Pages, an archive and a table, with something for every stage. Also the stages' settings."""
    folder, texts, lots = tmp_path_factory.mktemp("site"), essays(60), random.Random(0)
    for number, text in enumerate(texts[:40]):
        write(
            folder / f"text/pages/{number:02}.html",
            page([text, f"Ask a{number}@example.org", FOOTER]),
        )
    copies = {f"{n}.html": page([near_copy(texts[n], 0.9, lots), FOOTER]) for n in range(10)}
    write(
        folder / "text/versions.zip",
        documents.zipped(copies | {"scan.pdf": documents.scanned_pdf()}),
    )
    write_jsonl(folder / "text/rest.jsonl", [*texts[40:], texts[40], "", PROSE["ru"], "1 2 3 4 5"])
    test = write(folder / "test.csv", f"label,question\nyes,{' '.join(texts[50].split()[20:35])}\n")
    stages = dict.fromkeys(("clean", "dedup", "near_dedup", "redact", "save_dropped"), True)
    return folder / "text", stages | {
        "language": "en",
        "on_error": "skip",
        "decontaminate": test,
        "validation_fraction": 0.2,
    }


def test_every_stage_counts_and_saves_what_it_drops_whatever_the_units(tmp_path, site, bpe):
    text, stages = site
    account = prepare(text, bpe, tmp_path / "a", unit_bytes=20_000, **stages)["train"]["corpus"]
    once = ("empty", "duplicate", "few_letters", "language", "contaminated", "scanned_pdf")
    expected = dict.fromkeys(once, 1) | {"near_duplicate": 10}
    assert {reason: n for reason, n in account["dropped"].items() if n} == expected
    assert account["read"] == 75 == account["kept"] + sum(expected.values())
    assert account["edits"] == {"repeated_lines": 40, "email_addresses": 40}
    saved = [entry for entry in dropped(tmp_path / "a") if entry["reason"] != "removed_line"]
    assert pandas.Series([entry["reason"] for entry in saved]).value_counts().to_dict() == expected
    assert {"reason": "language", "file": f"{text}/rest.jsonl", "text": PROSE["ru"]} in saved
    assert {"reason": "scanned_pdf", "file": f"{text}/versions.zip/scan.pdf"} in saved
    assert not list(tmp_path.glob("a/.work/*extracted*"))

    prepare(text, bpe, tmp_path / "b", **stages | {"save_dropped": False})
    for split in ("train", "validation"):
        stored = text_of(tmp_path / "a" / split, bpe)
        assert stored == text_of(tmp_path / "b" / split, bpe)
        assert "[EMAIL]" in stored and "@" not in stored and FOOTER not in stored
    before = files_of(tmp_path / "b/train")
    prepare(text, bpe, tmp_path / "b", **stages)
    assert files_of(tmp_path / "b/train") == before and len(dropped(tmp_path / "b")) == 17
    with pytest.raises(UserError, match=r"near_dedup \(was True, now False\)"):
        prepare(text, bpe, tmp_path / "b", **stages | {"near_dedup": False})
    with pytest.raises(UserError, match="the text of --decontaminate"):
        prepare(text, bpe, tmp_path / "b", **stages | {"decontaminate": essays(2, seed=5)})


EACH_PASS = ["*.extracted", "repeated-lines", "*.verdicts", "*.sketches-*", "*.done"]


@pytest.mark.parametrize(
    "workers, signs",
    [
        pytest.param(1, EACH_PASS[1:2], marks=pytest.mark.slow),
        pytest.param(2, EACH_PASS, marks=pytest.mark.exhaustive),
    ],
)
def test_a_killed_job_with_every_stage_ends_as_an_unbroken_one(tmp_path, site, bpe, workers, signs):
    text, stages = site
    stages = stages | {"unit_bytes": 5000, "max_length": 32}
    flags = ["prepare", "--input", text, "--tokenizer", bpe, "--output_dir", tmp_path / "broken"]
    flags += ["--num_workers", workers, *(f"--{name}={value}" for name, value in stages.items())]
    for sign in signs:
        job = processes.start(*flags)
        processes.wait_for(lambda sign=sign: any(tmp_path.glob(f"broken/.work/{sign}")), job)
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    assert not (tmp_path / "broken/train/manifest.json").exists()
    prepare(text, bpe, tmp_path / "broken", num_workers=workers, **stages)
    prepare(text, bpe, tmp_path / "whole", **stages)
    assert files_of(tmp_path / "broken") == files_of(tmp_path / "whole")


def test_versions_of_a_text_leak_neither_with_near_dedup_nor_without(tmp_path, bpe, capsys):
    texts, lots = essays(100, 80), random.Random(0)
    texts += [near_copy(text, 0.85, lots) for text in texts for _ in range(2)]
    for near_dedup in (False, True):
        settings = {"max_length": 128, "validation_fraction": 0.1, "near_dedup": near_dedup}
        result = prepare(texts, bpe, tmp_path / str(near_dedup), **settings)
        assert result["validation"]["rows"] and "Validation leaks" not in capsys.readouterr().err
        assert result["train"]["corpus"]["kept"] == (100 if near_dedup else 300)


def test_a_small_corpus_has_validation_left_after_cleaning(tmp_path, bpe):
    lots, texts = random.Random(0), essays(12, seed=3)
    texts += [near_copy(text, 0.9, lots) for text in texts for _ in range(20)]
    result = prepare(texts, bpe, tmp_path, near_dedup=True, validation_fraction=None)
    assert (result["train"]["documents"], result["validation"]["documents"]) == (11, 1)


def test_a_group_stays_on_one_side_in_every_format(tmp_path, bpe):
    table = pandas.DataFrame({"text": [f"By <{n % 20}> no. {n}" for n in range(100)]})
    table["Author"], table["url"] = (
        table.index % 20,
        [f"http://s{n % 20}.org/{n}" for n in range(100)],
    )
    table[:25].to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table[25:50].to_csv(tmp_path / "b.csv", index=False)
    table[50:75].astype({"Author": float}).to_parquet(tmp_path / "c.parquet")
    table[75:].reset_index(drop=True).to_feather(tmp_path / "d.feather")
    files = sorted(tmp_path.iterdir())
    for field in ("author", "host"):
        prepare(files, bpe, tmp_path / field, split_by=field, validation_fraction=0.3)
        held = text_of(tmp_path / field / "validation", bpe)
        assert {held.count(f"<{n}>") for n in range(20)} == {0, 5}
    result = prepare(files, bpe, tmp_path / "file", split_by="file", validation_fraction=0.5)
    assert result["validation"]["documents"] in (25, 50, 75)
    with pytest.raises(UserError, match="a.jsonl has a document with no field 'writer'"):
        prepare(files, bpe, tmp_path / "none", split_by="writer")


TEST_SETS = {
    "a.json": lambda text: json.dumps(
        {"version": 2, "data": [{"paragraphs": [{"context": text, "qas": [{"start": 3}]}]}]},
        indent=1,
    ),
    "a.jsonl": lambda text: json.dumps({"tokens": text.split(), "tags": [0]}),
    "a.tsv": lambda text: f'1\t"{text}\n0\tAnother one\n',
    "a.conll": lambda text: "".join(f"{word} NN O\n" for word in text.split()),
    "a.parquet": lambda text: pandas.DataFrame(
        {"n": [1], "choices": [{"all": [text], "at": [2]}]}
    ).to_parquet(),
}


@pytest.mark.parametrize("name", TEST_SETS)
def test_a_test_set_of_any_shape_is_looked_for(tmp_path, bpe, name):
    texts = essays(3, 30)
    test = write(tmp_path / name, TEST_SETS[name](" ".join(texts[1].split()[4:20])))
    prepare(texts, bpe, tmp_path / "out", decontaminate=test)
    assert text_of(tmp_path / "out/train", bpe).replace(". ", ".").strip() == texts[0] + texts[2]


def test_dropping_everything_says_why(tmp_path, bpe):
    with pytest.raises(UserError, match=r"every document was dropped \(3 language\)"):
        prepare(essays(3), bpe, tmp_path, language="th")


def test_separate_inputs_are_cleaned_together_and_open_apart(tmp_path, bpe):
    texts = essays(9, 30)
    inputs = [
        write_jsonl(tmp_path / "z.jsonl", texts[:6]),
        write_jsonl(tmp_path / "a.jsonl", texts[4:]),
    ]
    whole = prepare(inputs, bpe, tmp_path, separate_inputs=True, dedup=True)["train"]
    parts = [open_folder(f"{tmp_path}/train#{number}") for number in (1, 2)]
    assert [part.manifest["documents"] for part in parts] == [6, 3]
    assert sum(part.rows for part in parts) == whole["rows"]
    assert text_of(parts[1].path, bpe).replace(". ", ".").strip() == "".join(texts[6:])
    with pytest.raises(UserError, match="has no #3"):
        open_folder(f"{tmp_path}/train#3")
