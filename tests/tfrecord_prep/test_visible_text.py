"""What a reader sees is in the text, in that order. What a reader does not see is not."""

import gzip
import html
import io
import json
import random
import re
import shutil
import subprocess

import pytest
from support import corpus, documents, random_documents
from support.documents import PARAGRAPHS, TEXT, docx, page, pdf, run, warc, zipped
from support.reading import read, write

from tfrecord_prep.base.errors import UserError
from tfrecord_prep.sources.ranges import ReadStats

URL, PROSE = "https://www.example.org/ferry", PARAGRAPHS[0]
MENU = "".join(f'<li><a href="/{name}">{name}</a></li>' for name in ("Home", "Shop", "Login"))


@pytest.mark.parametrize(
    "name, make, count",
    [("a.html", random_documents.page, 300), ("a.docx", random_documents.word_file, 25)],
)
def test_a_random_document_gives_every_visible_word_in_order(tmp_path, name, make, count):
    for seed in range(count):
        content, seen = make(seed)
        assert read(write(tmp_path / name, content))[0].split() == seen, seed


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("chromium"), reason="It needs Chromium.")
def test_a_browser_shows_the_same_words(tmp_path):
    pages = [random_documents.page(seed)[0] for seed in range(300)]
    script = (
        f"const pages = {json.dumps(pages)}.map(page => "
        "{ document.body.innerHTML = page; return document.body.innerText });"
        "document.body.textContent = JSON.stringify(pages)"
    )
    write(tmp_path / "all.js", script)
    viewer = write(tmp_path / "viewer.html", '<!DOCTYPE html><body><script src="all.js"></script>')
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}/user",
        *offline,
    ]
    shown = subprocess.run([*command, "--dump-dom", viewer], capture_output=True, text=True).stdout
    texts = json.loads(html.unescape(re.search(r"(?s)<body>(.*)</body>", shown)[1]))
    for content, text in zip(pages, texts, strict=True):
        assert read(write(tmp_path / "a.html", content))[0].split() == text.split()


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("soffice"), reason="It needs LibreOffice.")
def test_libreoffice_shows_the_same_words(tmp_path):
    paths = [write(tmp_path / f"{n}.docx", random_documents.word_file(n)[0]) for n in range(40)]
    command = ["soffice", f"-env:UserInstallation=file://{tmp_path}/user", "--headless"]
    command += ["--convert-to", "txt:Text (encoded):UTF8", "--outdir", tmp_path]
    subprocess.run([*command, *paths], check=True, capture_output=True)
    for path in paths:  # Its plain text has the bullets, and the hidden runs too.
        shown = path.with_suffix(".txt").read_text("utf-8-sig")
        assert (
            read(path)[0].split()
            == re.sub(f"{random_documents.SECRET}|[•·\uf0b7]", "", shown).split()
        )


PAGES = {
    "船上<b>不</b>可以吸烟<i>。</i>": "船上不可以吸烟。",
    "<ruby>港<rp>(</rp><rt>みなと</rt><rp>)</rp></ruby>を出て": "港を出て",
    "<p>Bring:<ul><li>A coat<li>Two apples</ul>": "Bring:\n\nA coat\nTwo apples",
    "10<sup>6</sup> cells, 10<sup>−3</sup>5, 2<sup>n</sup>": "10^6 cells, 10^−3 5, 2^n",
    "In 2019.<sup><a href=#n>3</a></sup> So<sup>[4]</sup>": "In 2019.^3 So[4]",
    "1<sup>st</sup> H<sub>2</sub>O 101<sub>2</sub>": "1st H2O 101_2",
    '10<span style="vertical-align:super">6</span>': "10^6",
    "<math><msup><mn>10</mn><mn>6</mn></msup></math>": "10^6",
    "3<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>": "3 1/2",
    "<table><tr><td>1</td><td></td><td>2</td><tr><th>3 </th><td>4</table>": "1\t\t2\n3\t4",
    "<pre>if a &lt; b:\n    go(<b>1</b>)</pre>&amp;lt;": "if a < b:\n    go(1)\n\n&lt;",
    '<div style="white-space:pre-wrap">a\n b</div>c\n d': "a\n b\nc d",
    "har&shy;bour<wbr>side <xmp><b></xmp>": "harbourside\n\n<b>",
    '<span style="display:block">1</span>2<div style="display:inline">3</div>4': "1\n234",
    '<div style="display:flex"><b>1</b><b>2</b></div>': "1 2",
    '<p style="visibility:hidden">a<b style="visibility:visible">b</b></p>': "b",
    "<style>.t.on{display:block}.t{display:none}@media print{p{display:none}}</style>"
    '<p class="t">a<p class="t on">b<p>c': "b\n\nc",
    "<select><option>a</select><dialog>b</dialog><noscript>c</noscript><svg><title>d</svg>e": "e",
    "<div id=app></div><noscript><p>No scripts.</noscript>": "No scripts.",
    '<script src="a.js"/><p>After it.': "After it.",
    # Content with the name or the place of a menu.
    '<div class="sidebar"><p>A boxed remark.</div><div id="search">How to search.</div>': (
        "A boxed remark.\n\nHow to search."
    ),
    "<header><h1>Title</h1></header><main><aside>Note</aside><footer>By me</footer></main>": (
        "Title\n\nNote\nBy me"
    ),
    f"<article><ul>{MENU}</ul></article>": "Home\nShop\nLogin",
    f"<p>{PROSE} See:<ul>{MENU}</ul>": f"{PROSE} See:\n\nHome\nShop\nLogin",
    f"<nav><a href=/>Home</a>{f'<p>{PROSE}' * 4}": "\n\n".join(["Home", *[PROSE] * 4]),
    # Menus.
    f"<ul>{MENU}</ul><p>{PROSE}<p><a href=a>A</a> | <a href=b>B</a> | <a href=c>C</a>": PROSE,
    f'<p>{PROSE}<div class="side-menu"><ul>{MENU}</ul></div><p>{PROSE}': f"{PROSE}\n\n{PROSE}",
    '<div class="navheader">Chapter 2 <a href=a>Prev</a></div>Text<div id="footer">©</div>': "Text",
    '<div class="header">Next: <a rel="next" href=a>A</a></div>Text': "Text",
    "<div>Our shop</div><main>Text</main><aside><p>Buy now</aside>": "Text",
}


@pytest.mark.parametrize("markup", PAGES, ids=range(len(PAGES)))
def test_a_page_reads_as_it_is_shown(tmp_path, markup):
    assert read(write(tmp_path / "a.html", markup)) == [PAGES[markup]]


def book(chapters, **more):
    items = "".join(f'<item id="{n}" href="{name}"/>' for n, name in enumerate(chapters))
    spine = "".join(f'<itemref idref="{n}"/>' for n in range(len(chapters)))
    start = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml">'
    files = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container><rootfile full-path="in/a.opf"/></container>',
        "in/a.opf": f"<package><manifest>{items}</manifest><spine>{spine}</spine></package>",
        "in/contents.xhtml": "<p>Not a chapter.</p>",
    }
    files |= {f"in/{html.unescape(n)}": f"{start}{text}</html>" for n, text in chapters.items()}
    return zipped(files | more)


def test_a_book_gives_its_chapters_in_reading_order(tmp_path):
    chapters = {
        "c9.xhtml": '<head><script src="a.js"/></head><body><p>One</p></body>',
        "c10.xml": '<head><title/></head><body><p><span hidden=""/>Two</p></body>',
        "a": "<body><p><![CDATA[a < b]]></p></body>",
    }
    path = write(tmp_path / "a.epub", book(chapters))
    assert read(path) == read(path, 150) == ["One", "Two", "a < b"]
    lock = {"META-INF/encryption.xml": '<encryption><CipherReference URI="in/a"/></encryption>'}
    with pytest.raises(UserError, match="a.epub/in/a: it is locked"):
        read(write(path, book(chapters, **lock)))


def styled(text, properties):
    return run(text).replace("<w:r>", f"<w:r><w:rPr>{properties}</w:rPr>")


def field(kind):
    return f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>'


UP, MARK = '<w:vertAlign w:val="superscript"/>', '<w:r><w:footnoteReference w:id="{}"/></w:r>'
MATH = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
RUNS = {
    "Add 5 μg": run("Add 5 ") + '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>' + run("g"),
    "α ≤ 5": styled("a \uf0a3", '<w:rFonts w:ascii="Symbol"/>') + run(" 5"),
    "Harbour\tIsland": run("Harbour") + "<w:r><w:ptab/></w:r>" + run("Island"),
    "10^12 cells": run("10") + styled("1", UP) + styled("2", UP) + run(" cells"),
    "shown": styled("not", "<w:vanish/>") + styled("shown", '<w:vanish w:val="0"/>'),
    "result": field("begin") + run("code") + field("separate") + run("result") + field("end"),
    "1/2": f"<m:oMath {MATH}><m:f><m:fPr/><m:num><m:r><m:t>1</m:t></m:r></m:num>"
    "<m:den><m:r><m:t>2</m:t></m:r></m:den></m:f></m:oMath>",
}


@pytest.mark.parametrize("text", RUNS)
def test_a_word_paragraph_reads_as_it_is_shown(tmp_path, text):
    assert read(write(tmp_path / "a.docx", docx(f"<w:p>{RUNS[text]}</w:p>"))) == [text]


def test_a_footnote_has_its_mark_and_goes_with_it(tmp_path):
    body = f"<w:p>{run('In 2019')}{MARK.format(7)}<w:del>{MARK.format(8)}</w:del></w:p>"
    notes = "".join(
        f'<w:footnote w:id="{n}"><w:p><w:r><w:footnoteRef/></w:r>{run(text)}</w:p></w:footnote>'
        for n, text in {7: " Kept", 8: " Struck"}.items()
    )
    assert read(write(tmp_path / "a.docx", docx(body, notes))) == ["In 2019^1\n\n1 Kept"]


def test_a_strict_word_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "WORD", "http://purl.oclc.org/ooxml/wordprocessingml/main")
    relation = "http://purl.oclc.org/ooxml/officeDocument/relationships"
    monkeypatch.setattr(documents, "RELATION", relation)
    assert read(write(tmp_path / "a.docx", docx())) == [TEXT]


def chunked(body):
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:99], body[99:], b""))


@pytest.mark.parametrize("unpack", [False, True])
@pytest.mark.parametrize("unchunk", [False, True])
def test_a_response_is_read_whatever_its_crawler_undid(tmp_path, unchunk, unpack):
    body = page().encode() if unpack else gzip.compress(page().encode())
    headers = ("Transfer-Encoding", "chunked"), ("Content-Encoding", "gzip")
    entry = URL, "text/html", body if unchunk else chunked(body), "200 OK", *headers
    assert read(write(tmp_path / "a.warc", warc([entry]))) == [TEXT]


def test_a_response_of_no_stated_kind_is_known_by_its_bytes(tmp_path):
    bodies = page(), pdf(), docx(), b"\0\1" * 99
    crawl = warc([(URL, "application/octet-stream", body) for body in bodies])
    assert read(write(tmp_path / "a.warc", crawl)) == [TEXT] * 3


def drawn(*pages):
    """A page is markup of ReportLab's, or a function of the canvas."""
    from reportlab.lib.styles import ParagraphStyle
    from reportlab.pdfgen.canvas import Canvas
    from reportlab.platypus import Paragraph

    canvas = Canvas(file := io.BytesIO())
    for content in pages:
        if callable(content):
            content(canvas)
        else:
            paragraph = Paragraph(content, ParagraphStyle("body"))
            paragraph.wrap(400, 600)
            paragraph.drawOn(canvas, 72, 600)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def picture(canvas):
    from PIL import Image

    canvas.drawInlineImage(Image.new("L", (20, 30), 200), 50, 50, 500, 700)


def test_a_pdf_keeps_exponents_years_and_headings_and_not_what_is_off_the_page(tmp_path):
    def chapter(number):
        def draw(canvas):
            for size, height, text in [(20, 760, f"Chapter {number}"), (10, 700, "One.")]:
                canvas.setFontSize(size)
                canvas.drawString(72, height, text)
            for height, text in {670: "Two.", 640: "Three.", 2000: "Unseen."}.items():
                canvas.drawString(72, height, text)
            canvas.drawString(72, 40, "1987" if number == 1 else str(number))

        return draw

    content = drawn(
        *map(chapter, (1, 2, 3)), "Seed 10<super>6</super> cells in 2019.<super>3</super>"
    )
    body = "One. Two. Three."
    assert " ".join(read(write(tmp_path / "a.pdf", content))[0].split()) == (
        f"Chapter 1 {body} 1987 Chapter 2 {body} Chapter 3 {body} Seed 10^6 cells in 2019.^3"
    )


def test_a_pdf_of_random_words_gives_them_in_order(tmp_path):
    for seed in range(10):
        lots = random.Random(seed)
        seen = ["".join(lots.choices("abcdeéßXY019€%", k=lots.randint(1, 9))) for _ in range(200)]
        tags = lots.choices(["b", "i", "u", "span"], k=len(seen))
        markup = " ".join(f"{w[:2]}<{t}>{w[2:]}</{t}>" for w, t in zip(seen, tags, strict=True))
        assert read(write(tmp_path / "a.pdf", drawn(markup)))[0].split() == seen


def test_what_is_typed_into_a_pdfs_form_is_read(tmp_path):
    def form(canvas):
        canvas.drawString(72, 820, "Name of the vessel:")
        canvas.acroForm.textfield(value="Marigold", x=72, y=700)

    assert read(write(tmp_path / "a.pdf", drawn(form))) == ["Name of the vessel:\n\nMarigold"]


def hebrew_pdf():
    """Its font names the glyphs of "abc" as Hebrew letters."""
    names = b"/Encoding<</Differences[97/afii57664/afii57665/afii57666]>>"
    return (
        b"%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R/Resources<</Font<<"
        b"/F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/FirstChar 97/LastChar 99"
        b"/Widths[500 500 500]" + names + b">>>>>>>>endobj\n"
        b"4 0 obj<</Length 32>>stream\nBT /F 9 Tf 9 9 Td (abc ba) Tj ET\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>\n%%EOF"
    )


LOCKED_ODS = {"META-INF/manifest.xml": "<manifest:encryption-data/>", "content.xml": b"\x93\0"}
UNREADABLE = {
    "scan.pdf": (documents.scanned_pdf, "pictures of pages", []),
    "partly.pdf": (lambda: drawn(PROSE, picture), "some pages", [PROSE]),
    "hebrew.pdf": (hebrew_pdf, "right-to-left", []),
    "crawl.warc": (lambda: warc([(URL, "application/pdf", drawn(picture))]), "record 2", []),
    "locked.ods": (lambda: zipped(LOCKED_ODS), "locked", []),
    "letter.rtf": (lambda: r"{\rtf1 Dear all}", "not read", []),
    "letters.zip": (lambda: zipped({"a.odt": "", "b.doc": "", "b.txt": "B"}), "a.odt", ["B"]),
    "letters.tgz": (lambda: documents.tgz({"a.doc": ""}), "a.doc", []),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_is_left_out_only_on_request(tmp_path, name):
    make, problem, rest = UNREADABLE[name]
    write(tmp_path / name, make())
    write(tmp_path / "a.jsonl", corpus.jsonl(["Plain."]))
    with pytest.raises(UserError, match=f"{name}.*{problem}.*--on_error skip"):
        read(tmp_path)
    assert read(tmp_path, stats=(stats := ReadStats()), on_error="skip") == ["Plain.", *rest]
    assert stats.bad + stats.unread.total() == (name != "letter.rtf")


def test_an_archive_that_is_only_partly_unpacked_is_read(tmp_path):
    files = {f"{number:02}.txt": f"Text {number}" for number in range(60)}
    write(tmp_path / "all.tgz", documents.tgz(files))
    for name in list(files)[:55]:
        write(tmp_path / name, files[name])
    assert set(read(tmp_path)) == set(files.values())
