import json

import pytest
from support import corpus, documents
from support.languages import PROSE
from support.reading import write

import tpu_mlm
from tfrecord_prep.tokenizer import load_tokenizer

SECRET = (
    "<script>alert('Secret')</script> is what the notice on the <b>harbour</b> wall said \x1b[2J"
)


@pytest.fixture
def folder(tmp_path):
    texts = documents.essays(40)
    texts += [texts[0], texts[1] + " Again.", PROSE["th"], SECRET, "1 2 3 4 5"]
    write(tmp_path / "text/a.jsonl", corpus.jsonl(texts, "body"))
    write(tmp_path / "text/b.pdf", documents.pdf())
    write(tmp_path / "text/c.pdf", documents.scanned_pdf())
    return tmp_path / "text"


def test_a_survey_foretells_what_prepare_does(folder, bpe, tmp_path):
    found = tpu_mlm.survey(
        tpu_mlm.SurveyConfig(input=folder, tokenizer=bpe, output_dir=folder / "s")
    )
    formats = [
        (own["format"], own["files"], own["documents"], own["fields"]) for own in found["formats"]
    ]
    assert formats == [("json", 1, 45, ["body"]), ("pdf", 2, 1, [])] and found["is_whole"]
    assert found["unread"] == {"scanned_pdf": 1} and found["lengths"]["0"] == len("1 2 3 4 5")
    assert found["markup"][0]["name"] == "HTML tags" and found["languages"][0]["name"] == "en"
    effects = {effect["name"]: effect for effect in found["cleaning"]}
    for number, (flag, value) in enumerate(
        {"near_dedup": True, "clean": True, "language": "en"}.items()
    ):
        settings = {flag: value, "on_error": "skip"}
        account = corpus.prepare(folder, bpe, tmp_path / str(number), **settings)["train"]["corpus"]
        effect = effects[f"--{flag} {value}".removesuffix(" True")]
        assert 0 < effect["documents"] == pytest.approx(1 - account["kept"] / 46)
    (thai,) = [fit for fit in found["tokenizers"] if fit["language"] == "th"]
    ids = load_tokenizer(bpe).backend.encode(PROSE["th"], add_special_tokens=False).ids
    assert thai["bytes_per_token"] == pytest.approx(len(PROSE["th"].encode()) / len(ids))


def test_text_is_quoted_only_on_request_and_stays_text(cli, folder, tmp_path):
    write(folder / "d.jsonl", '{"question": "Secret words", "answer": "More words"}')
    flags = ["survey", "--input", folder, "--output_dir", tmp_path / "out"]
    code, output, errors = cli(*flags)
    written = b"".join(corpus.files_of(tmp_path / "out").values()).decode()
    assert code == 0 and "Secret" not in output + errors + written
    assert "would stop at" in output and "d.jsonl: the text field is not clear" in output
    output, page = cli(*flags, "--show", 100)[1], (tmp_path / "out/survey.html").read_text()
    assert "<script>alert('Secret')" in output and "\x1b" not in output
    assert "&lt;script&gt;alert" in page and "<script" not in page


def test_a_large_corpus_is_judged_by_a_sample(tmp_path):
    texts = corpus.documents(9000)
    write(tmp_path / "text/a.jsonl", corpus.jsonl(texts[:6000]))
    pages = {f"{n}.txt": "\n".join(texts[6000 + n :: 300]) for n in range(300)}
    write(tmp_path / "text/b.zip", documents.zipped(pages))
    config = tpu_mlm.SurveyConfig(
        input=tmp_path / "text", sample_bytes=200_000, output_dir=tmp_path / "out"
    )
    found = tpu_mlm.survey(config)
    assert not found["is_whole"] and found["sampled_bytes"] < 400_000
    assert [own["documents"] for own in found["formats"]] == pytest.approx([6000, 300], rel=0.15)
    assert found["text_bytes"] == pytest.approx(sum(map(len, texts)), rel=0.1)
    assert json.loads((tmp_path / "out/survey.json").read_text()) == found
