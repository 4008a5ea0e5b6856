"""Under default settings, no copy of a validation document is trained on."""

import json
import random
import re

import pytest
from support import corpus
from support.corpus import files_of, prepare, write_jsonl
from support.documents import essays, near_copy, page
from support.reading import write

from tfrecord_prep.cleaning import families
from tfrecord_prep.cleaning.holdout import is_held_out, rank
from tfrecord_prep.cleaning.sketches import Sketches
from tfrecord_prep.job import planning
from tfrecord_prep.tokenizer import load_tokenizer


def held_out(texts, fraction, part=50):
    keys, sides = list(map(rank, texts)), [is_held_out(text, fraction) for text in texts]
    cuts = [slice(start, start + part) for start in range(0, len(texts), part)]
    parts = [Sketches.of(texts[cut], keys[cut], sides[cut]) for cut in cuts]
    moved = families.keys_that_change_sides(lambda: parts)
    return [side != (key in moved) for key, side in zip(keys, sides, strict=True)]


def edited(text, lots, times):
    parts = text.split() if " " in text else list(text)
    for place in lots.sample(range(len(parts)), times):
        parts[place] = lots.choice(parts)
    return (" " if " " in text else "").join(parts)


def revisions(text, lots):
    """The last has little in common with the first."""
    return [text := edited(text, lots, 4) for _ in range(10)]


COPIES = {
    "exact": lambda text, lots: [text] * 2,
    "retyped": lambda text, lots: [text.upper(), text.replace(" ", " \n") + " "],
    "edited": lambda text, lots: [edited(text, lots, 4) for _ in range(3)],
    "framed": lambda text, lots: [f"From site {n}. {text} Share this page." for n in range(3)],
    "revised": revisions,
}


@pytest.mark.parametrize("script", [None, range(0x4E00, 0x5600)])
@pytest.mark.parametrize("kind", COPIES)
def test_copies_go_together_and_the_share_stays(kind, script):
    lots = random.Random(0)
    groups = [[text, *COPIES[kind](text, lots)] for text in essays(200, script=script)]
    numbered = [(number, text) for number, group in enumerate(groups) for text in group]
    lots.shuffle(numbered)
    numbers, texts = zip(*numbered, strict=True)
    held = held_out(texts, 0.15)
    assert len(set(zip(numbers, held, strict=True))) == len(groups)
    assert 0.07 < sum(held) / len(held) < 0.25 and held == held_out(texts, 0.15, part=333)


def test_distinct_documents_with_one_notice_stay_where_their_hash_puts_them():
    notice = essays(1, 60, seed=1)[0]
    texts = [f"{notice} {text}" for text in essays(600)]
    assert held_out(texts, 0.1) == [is_held_out(text, 0.1) for text in texts]


def test_no_excerpt_or_shifted_block_of_a_training_document_is_held_out():
    books = [text.split() for text in essays(60, 4800)]
    for size, share in ((1600, 0.3), (200, 0.3)):
        texts = [" ".join(b[at:end]) for b in books for at, end in ((0, 2400), (2400, 4800))]
        texts += [" ".join(b[2400 - size // 2 * (size > 200) :][:size]) for b in books]
        held = held_out(texts, share)
        excerpts = [number for number in range(60) if held[120 + number]]
        assert excerpts and all(held[2 * n + 1] and (held[2 * n] or size == 200) for n in excerpts)


def test_a_much_copied_text_is_trained_on_in_every_version():
    lots, (text,) = random.Random(0), essays(1, seed=1)
    texts = [text] * 300 + [edited(text, lots, 2) for _ in range(700)] + essays(3000, 20)
    held = held_out(texts, 0.5)
    assert not any(held[:1000]) and 1300 < sum(held) < 1700


def numbers_in(folder, tokenizer):
    tokenizer = load_tokenizer(tokenizer)
    text = tokenizer.backend.decode(corpus.content_ids(folder, tokenizer))
    return re.findall(r"<(\d+)>", text)


@pytest.fixture(scope="module")
def versions():
    lots, texts = random.Random(0), essays(40, 80)
    copies = [[text, near_copy(text, 0.8, lots), near_copy(text, 0.8, lots)] for text in texts]
    return [f"<{number}> {own[n]}" for n in range(3) for number, own in enumerate(copies)]


def test_a_default_job_keeps_every_copy_and_none_straddles(tmp_path, bpe, versions, capsys):
    write_jsonl(tmp_path / "a.jsonl", versions[:80])
    for number, text in enumerate(versions[80:]):
        write(tmp_path / f"pages/{number}.html", page([text]))
    text, out = [tmp_path / "a.jsonl", tmp_path / "pages"], tmp_path / "out"
    prepare(text, bpe, out, validation_fraction=None, unit_bytes=40_000)
    train, held = (numbers_in(out / split, bpe) for split in ("train", "validation"))
    assert held and not set(held) & set(train) and len(train + held) == 120
    assert "leaks" not in capsys.readouterr().err and not list(out.glob(".work/*sketches*"))
    before = files_of(out)
    next(out.glob("validation/*.tfrecord")).unlink()
    (out / ".work/moved").unlink()
    prepare(text, bpe, out, validation_fraction=None, unit_bytes=40_000)
    assert files_of(out) == before


def test_fixed_sides_lose_the_validation_documents_that_training_repeats(tmp_path, bpe, versions):
    held = write_jsonl(tmp_path / "held.jsonl", versions[40:80])
    result = prepare(versions[:30], bpe, tmp_path / "files", validation_input=held)
    assert numbers_in(tmp_path / "files/validation", bpe) == list(map(str, range(30, 40)))
    assert result["train"]["corpus"]["dropped"]["repeated_in_training"] == 30
    records = [{"text": text, "author": number // 2} for number, text in enumerate(versions)]
    prepare(records, bpe, tmp_path, split_by="author", validation_fraction=0.6)
    train, held = (numbers_in(tmp_path / split, bpe) for split in ("train", "validation"))
    assert held and not set(held) & set(train) and len({*train, *held}) == 40


def test_a_job_that_an_earlier_release_began_keeps_its_split(
    tmp_path, bpe, versions, monkeypatch, capsys
):
    text, out = write_jsonl(tmp_path / "text.jsonl", versions), tmp_path / "out"
    settings = {"validation_fraction": 0.2, "unit_bytes": 20_000, "max_length": 128}
    with monkeypatch.context() as earlier:
        earlier.setattr(planning, "_settings_of_begun_job", lambda _: {planning.TOGETHER: False})
        prepare(text, bpe, out, **settings)
    by_hash = [own[1 : own.index(">")] for own in versions if is_held_out(own, 0.2)]
    assert numbers_in(out / "validation", bpe) == by_hash
    before = files_of(out)
    for path in out.glob("*/plan.json"):
        plan = json.loads(path.read_text())
        del plan["settings"][planning.TOGETHER]
        path.write_text(json.dumps(plan))
    for pattern in ("*/manifest.json", "*/part-00001-*", ".work/00001.done"):
        for path in out.glob(pattern):
            path.unlink()
    capsys.readouterr()
    prepare(text, bpe, out, **settings)
    assert files_of(out) == before and "Validation leaks" in capsys.readouterr().err
    prepare(text, bpe, out, overwrite=True, **settings)
    assert not set(numbers_in(out / "validation", bpe)) & set(numbers_in(out / "train", bpe))
