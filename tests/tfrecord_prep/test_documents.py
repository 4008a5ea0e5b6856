import gzip
import io
import json
import random
import sys
import tarfile
import zlib

import pytest
from support import corpus, documents
from support.documents import (
    PARAGRAPHS,
    TEXT,
    docx,
    page,
    pdf,
    run,
    tarred,
    tgz,
    warc,
    workbook,
    zipped,
)
from support.reading import read, write

from tfrecord_prep.base.errors import UserError
from tfrecord_prep.job.plan import EARLIER_SETTINGS
from tfrecord_prep.sources import isolation
from tfrecord_prep.sources.ranges import ReadStats

URL = "https://www.example.org/ferry"
ROWS = [["id", "text"], *enumerate(PARAGRAPHS)]
WIKI = "".join(
    f'<doc id="{n}" url="{URL}" title="Ferry">\n{text.replace("&", "&amp;")}\n</doc>\n'
    for n, text in enumerate(PARAGRAPHS)
)
ONE_DOCUMENT = {
    "a.html": page,
    "no-landmark.HTM": lambda: page(wrapper="div"),
    "page.php": page,
    "a.html.gz": lambda: gzip.compress(page().encode()),
    "wide.html": lambda: page().encode("utf-16"),
    "western.html": lambda: page(head='<meta charset="ISO-8859-1">').encode("cp1252"),
    "saved-again.html": lambda: page(head='<meta charset="ISO-8859-1">'),
    "a.pdf": pdf,
    "no-ending": pdf,
    "owner-only.pdf": lambda: pdf(encrypt=lock("")),
    "a.docx": docx,
    "word.zip": docx,
    "a.warc": lambda: warc([(URL, "text/html", page())]),
    "a.warc.gz": lambda: warc([(URL, "text/html; charset=latin1", page().encode("cp1252"))], True),
    "a.warc.wet.gz": lambda: warc([(URL, "wet", TEXT)], True),
    "served-pdf.warc": lambda: warc([(URL, "application/pdf", pdf())]),
    "served-packed.warc": lambda: warc(
        [(URL, "text/html", gzip.compress(page().encode()), "200 OK", ("Content-Encoding", "gzip"))]
    ),
    "a.zip": lambda: zipped({"x/a.pdf": pdf(), "__MACOSX/x/._a.pdf": "junk", "b.png": b"\0"}),
    "three-deep.tgz": lambda: tgz({"a.zip": zipped({"b.tar": tarred({"c.docx": docx()})})}),
    "a.zip.gz": lambda: gzip.compress(zipped({"a.txt.gz": gzip.compress(TEXT.encode())})),
}
THREE_DOCUMENTS = {
    "a.xlsx": lambda: workbook({"one": ROWS}),
    "titled.xlsx": lambda: workbook({"one": [["Ferries"], [], *ROWS], "hidden": ROWS, "new": []}),
    "two-sheets.xlsx": lambda: workbook({"one": ROWS[:2], "two": [ROWS[0], *ROWS[2:]]}),
    "wiki_00": lambda: WIKI,
    "wiki.txt": lambda: b"\xef\xbb\xbf" + WIKI.replace("\n", "\r\n").encode(),
    "sentences.txt": lambda: "".join(f"{n}\t{text}\n" for n, text in enumerate(PARAGRAPHS, 1)),
    "leipzig.tar.gz": lambda: tgz(
        {
            "eng_news_10K/eng_news_10K-sentences.txt": THREE_DOCUMENTS["sentences.txt"](),
            "eng_news_10K/eng_news_10K-words.txt": "1\tthe\t50\n",
        }
    ),
    "table.zip": lambda: zipped({"README.md": "About.", "a.jsonl": corpus.jsonl(PARAGRAPHS)}),
    "unsorted.zip": lambda: zipped({f"{n}.html": page([PARAGRAPHS[n]]) for n in (2, 0, 1)}),
}


def lock(password):
    from reportlab.lib.pdfencrypt import StandardEncryption

    return StandardEncryption(password, ownerPassword="owner", strength=128)


@pytest.mark.parametrize("name", ONE_DOCUMENT | THREE_DOCUMENTS)
def test_each_format_gives_its_text_once_however_it_is_divided(tmp_path, name):
    path = write(tmp_path / name, (ONE_DOCUMENT | THREE_DOCUMENTS)[name]())
    assert read(path) == read(path, 150) == ([TEXT] if name in ONE_DOCUMENT else PARAGRAPHS)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("style", [{"spaceAfter": 6}, {"firstLineIndent": 18, "alignment": 4}])
def test_a_long_pdf_gives_its_paragraphs_in_order_without_heads_or_numbers(
    tmp_path, columns, style
):
    lots = random.Random(0)
    paragraphs = [
        documents.essays(1, lots.randint(30, 200), seed)[0].capitalize() for seed in range(40)
    ]
    (text,) = read(write(tmp_path / "a.pdf", pdf(paragraphs, columns, style)))
    assert text.split("\n\n") == paragraphs


def test_word_gives_what_is_shown_in_order_and_then_its_notes(tmp_path):
    body = (
        f"<w:p>{run('Kept ')}<w:del><w:r><w:delText>struck</w:delText></w:r></w:del>"
        f"<w:ins>{run('added ')}</w:ins><w:hyperlink>{run('linked')}</w:hyperlink></w:p>"
        f"<w:tbl><w:tr><w:tc><w:p>{run('A cell')}</w:p></w:tc></w:tr></w:tbl>"
        f"<w:sdt><w:sdtContent><w:p>{run('In a')}<w:r><w:br/></w:r>{run('control')}</w:p>"
        "</w:sdtContent></w:sdt>"
    )
    path = write(
        tmp_path / "a.docx", docx(body, f"<w:footnote><w:p>{run('Note')}</w:p></w:footnote>")
    )
    assert read(path) == ["Kept added linked\n\nA cell\n\nIn a\ncontrol\n\nNote"]


def test_markup_is_kept_or_stripped_on_request(tmp_path):
    for name, content in {
        "a.html": page(),
        "wiki_00": WIKI,
        "a.txt": "1\tOne two\n2\tThree four",
    }.items():
        assert read(write(tmp_path / name, content), markup="keep") == [content.strip()]
    path = write(tmp_path / "a.jsonl", corpus.jsonl([page(), "If a < b & c"]))
    assert read(path) == [page(), "If a < b & c"]
    assert read(path, markup="strip") == [TEXT, "If a < b & c"]


@pytest.mark.parametrize(
    "text",
    ["1\tA fine film\n0\tA dull film", "1. Boil the water\n2. Add the tea", "1\ta b\tx\n2\tc d\ty"],
)
def test_labels_short_lists_and_tables_are_no_numbered_sentences(tmp_path, text):
    assert read(write(tmp_path / "a.txt", text)) == [text]


def test_an_odd_line_does_not_hide_a_numbered_list(tmp_path):
    texts = [*corpus.documents(20), "A stray\ttab"]
    lines = "".join(f"{n}\t{text}\n" for n, text in enumerate(texts, 1))
    assert read(write(tmp_path / "a.txt", f"Our sentences\n \n{lines}")) == [
        "Our sentences",
        *texts,
    ]


def test_a_sheet_that_is_no_table_names_the_flag_that_leaves_it_out(tmp_path):
    path = write(
        tmp_path / "a.xlsx", workbook({"About": [["Made in a hurry, by us."]], "Data": ROWS})
    )
    with pytest.raises(UserError, match="a.xlsx, sheet About: .*--sheet .*About, Data"):
        read(path)
    assert read(path, sheet="Data") == PARAGRAPHS


def test_records_with_no_text_are_counted_by_reason_with_a_warning(cli, tmp_path, bpe):
    crawl = [(URL, "image/png", b"\0"), (URL, "text/html", page(), "404 Not Found")]
    files = {"a.pdf": pdf(), "scan.pdf": documents.scanned_pdf(), "b.warc": warc(crawl)}
    files |= {"locked.pdf": pdf(encrypt=lock("secret")), "c.zip": zipped({"cut.pdf": pdf()[:900]})}
    for name, content in files.items():
        write(tmp_path / "text" / name, content)
    flags = ["--input", tmp_path / "text", "--tokenizer", bpe, "--output_dir", tmp_path / "out"]
    code, output, errors = cli("prepare", *flags, "--on_error", "skip", "--json")
    account = json.loads(output)["train"]["corpus"]
    reasons = ("bad_record", "scanned_pdf", "locked_pdf", "not_text", "http_status")
    assert {k: n for k, n in account["dropped"].items() if n} == dict.fromkeys(reasons, 1)
    assert (code, account["read"], account["kept"]) == (0, 6, 1)
    assert account["bad_records"][0].startswith(f"{tmp_path}/text/c.zip/cut.pdf: ")
    for name in ("scan", "locked"):
        assert f"warning: {tmp_path}/text/{name}.pdf: left out: the PDF" in errors


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 0xFF]) + content[place + 1 :]


@pytest.mark.parametrize(
    "name",
    [
        "a.pdf",
        "a.docx",
        "a.xlsx",
        "a.warc",
        "a.warc.gz",
        "table.zip",
        "leipzig.tar.gz",
        "a.tar",
    ],
)
def test_a_cut_file_is_never_taken_for_a_whole_one(tmp_path, name):
    makers = (
        ONE_DOCUMENT | THREE_DOCUMENTS | {"a.tar": lambda: tarred({"a.txt": TEXT, "b.txt": TEXT})}
    )
    content = documents.as_bytes(makers[name]())
    whole = read(write(tmp_path / name, content))
    for end in random.Random(0).sample(range(20, min(len(content) - 8, 2048)), 25):
        try:
            assert read(write(tmp_path / name, content[:end])) == whole, end
        except UserError as error:
            assert name in str(error) and "ferry" not in str(error)


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.warc.gz", "table.zip", "leipzig.tar.gz"])
def test_a_flipped_byte_under_a_checksum_gives_a_named_error_or_the_same_text(tmp_path, name):
    content = (ONE_DOCUMENT | THREE_DOCUMENTS)[name]()
    whole = read(write(tmp_path / name, content))
    for place in random.Random(0).sample(range(len(content)), 25):
        try:
            found = read(
                write(tmp_path / name, flipped(content, place)), stats=(stats := ReadStats())
            )
            # A zip's list of names has no checksum, and a name that is changed is skipped aloud.
            assert found == whole or (name == "table.zip" and "skipped" in min(stats.notes)), place
        except UserError as error:
            assert name in str(error)


def with_stated_size(size):
    entry = tarfile.TarInfo("a.txt")
    entry.size = size
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT))


def pdf_bomb():
    packer = zlib.compressobj()
    stream = zlib.compress(
        b"".join(packer.compress(b"0 0 m 1 1 l S " * 100_000) for _ in range(50)) + packer.flush()
    )
    return (
        (
            b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
            b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
            b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]/Contents 4 0 R>>endobj\n"
            b"4 0 obj<</Filter[/FlateDecode/FlateDecode]/Length " + b"%d>>stream\n" % len(stream)
        )
        + stream
        + b"\nendstream endobj\ntrailer<</Root 1 0 R>>\n%%EOF"
    )


HUGE = b"a" * (65 << 20)
REFUSED = {
    "bomb.zip": (lambda: zipped({"a.txt": HUGE}), "unpacks to over 200 times"),
    "twice.zip": (
        lambda: zipped({"a.txt.gz": gzip.compress(HUGE, 1)}),
        "unpacks to over 200 times",
    ),
    "bomb.tgz": (lambda: with_stated_size(1 << 40), "unpacks to over 200 times"),
    "deep.zip": (lambda: zipped({"a.tgz": ONE_DOCUMENT["three-deep.tgz"]()}), "over 3 deep"),
    "bomb.docx": (lambda: zipped({"word/document.xml": HUGE}), "unpacks to over 64 MiB"),
    "far.xlsx": (lambda: workbook({"one": ROWS}, ["XFD1048576"]), "which is the limit"),
    "bomb.pdf": (pdf_bomb, "which is the limit"),
    "nested.html": (lambda: '<div class="menu">Deep' * 22_000, "takes over 2 s"),
    "huge.html.gz": (lambda: gzip.compress(HUGE, 1), "over 64 MiB"),
    "huge.warc.gz": (lambda: warc([(URL, "wet", HUGE)], True), "record 2: the record is over 64"),
    "western.html": (lambda: page().encode("cp1252"), "not UTF-8.*--encoding"),
    "wiki_00": (lambda: WIKI[:-20], "line 7: the <doc> is never closed"),
    "error-page.pdf": (page, "not a PDF"),
    "slides.pptx": (lambda: zipped({"[Content_Types].xml": ""}), "Save it as DOCX or PDF"),
    "old.doc": (
        lambda: b"\xd0\xcf\x11\xe0\xa1\xb1" + "WordDocument".encode("utf-16-le"),
        "as .docx",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_past_a_limit_is_refused_by_name_and_the_next_is_read(tmp_path, name, monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS", 2)
    monkeypatch.setattr(isolation, "MEMORY", 300 << 20)
    make, message = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(write(tmp_path / name, make()))
    assert read(write(tmp_path / "next.html", page())) == [TEXT]


def test_an_archives_names_and_links_lead_nowhere(tmp_path, monkeypatch):
    (inside := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(inside))
    monkeypatch.setattr("tfrecord_prep.sources.readers.members.IN_MEMORY_BYTES", 1)
    files = {"../../up.txt": "One.", f"{tmp_path}/root.txt": "Two."}
    with tarfile.open(fileobj=(linked := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path / "private.txt", "Secret"))
        archive.addfile(link)
    made = {"a.zip": zipped(files), "b.tar": tarred(files), "c.tar": linked.getvalue()}
    paths = [write(inside / name, content) for name, content in made.items()]
    before = corpus.files_of(tmp_path)
    assert [sorted(read(path)) for path in paths] == [["One.", "Two."]] * 2 + [[]]
    assert corpus.files_of(tmp_path) == before


def test_a_folder_is_read_without_what_repeats_or_describes_it(tmp_path, capsys):
    files = {"data/a.jsonl": corpus.jsonl(["In a table."]), "site/index.html": page(["On a page."])}
    files |= {"site/_sources/index.rst.txt": "On a page.", "~$draft.docx": "lock"}
    files |= {"download.zip": zipped({"data/a.jsonl": files["data/a.jsonl"]})}
    for name, content in (files | {"other.zip": zipped({"b.txt": "Packed."})}).items():
        write(tmp_path / name, content)
    (tmp_path / "site/jquery.js").symlink_to("/nowhere")
    assert read(tmp_path) == ["In a table.", "Packed.", "On a page."]
    assert "download.zip is skipped" in capsys.readouterr().err
    assert read(tmp_path / "site/_sources") == read(tmp_path / "site/**/*.txt") == ["On a page."]


def test_without_the_extra_a_document_is_refused_unless_it_may_be_skipped(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    monkeypatch.setitem(sys.modules, "resiliparse", None)
    monkeypatch.delitem(sys.modules, "tfrecord_prep.sources.readers.pdf", raising=False)
    write(tmp_path / "a.txt", "Plain.")
    with pytest.raises(UserError, match=r"a.pdf needs pypdfium2.*\[documents\]"):
        read(write(tmp_path / "a.pdf", pdf()))
    with pytest.raises(UserError, match=r"a.pdf.*\[documents\].*--on_error skip"):
        read(tmp_path)
    assert read(tmp_path, on_error="skip") == ["Plain."]
    assert "[documents]" in capsys.readouterr().err


def test_a_job_from_before_documents_were_read_goes_on_as_it_began(tmp_path, bpe):
    write(tmp_path / "text/wiki.txt", WIKI)
    corpus.prepare(tmp_path / "text", bpe, tmp_path / "out", markup="keep")
    plan = json.loads((path := tmp_path / "out/train/plan.json").read_text())
    plan["settings"] = {k: v for k, v in plan["settings"].items() if k not in EARLIER_SETTINGS}
    path.write_text(json.dumps(plan))
    write(tmp_path / "text/a.pdf", pdf())
    for _ in range(2):
        (shard,) = tmp_path.glob("out/train/*.tfrecord")
        before = shard.read_bytes()
        shard.unlink()
        corpus.prepare(tmp_path / "text", bpe, tmp_path / "out")
        assert shard.read_bytes() == before
    assert (
        corpus.prepare(tmp_path / "text", bpe, tmp_path / "out", overwrite=True)["train"][
            "documents"
        ]
        == 4
    )
