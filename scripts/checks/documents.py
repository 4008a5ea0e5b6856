"""Readers and cleaning on real text. Each part runs if its flag is given.

--manual is Debian's HTML edition of the Python manual (python3-doc). --writers also needs pandoc
and LibreOffice. --prose takes a file or a folder for each language, as LABEL=PATH.
"""

import argparse
import random
import re
import subprocess
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.scripts import UNSPACED
from tfrecord_prep.cleaning.screen import Rules, sift_in_memory
from tfrecord_prep.settings import ReadSettings
from tfrecord_prep.sources.discovery import find_files
from tfrecord_prep.sources.documents import read_documents
from tfrecord_prep.sources.ranges import FileRange, ReadStats

NAVIGATION = re.compile(
    r"(?m)^(Previous topic|Next topic|This Page|Report a Bug|Show Source|Navigation"
    r"|Table of Contents|Quick search|modules \||previous \|)$"
    r"|¶|Please donate|Created using Sphinx|Documentation »"
)
SENTENCE = re.compile(r"[A-Z][A-Za-z ,;'()-]{30,}[.!?]")
MARKS = "".join(c for c in map(chr, range(0xE00)) if unicodedata.category(c)[0] == "M")
WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W_{UNSPACED}]|[{MARKS}])+")
PLANTED, SIMILARITY = 500, 0.85


def read(path: Path) -> list[str]:
    ranges = (FileRange(file, 0, file.size) for file in find_files([str(path)], "/nowhere"))
    return [text for own in ranges for text in read_documents(own, ReadSettings(), ReadStats())]


def words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def sentences(source: str) -> Iterator[str]:
    """Those with no markup in them."""
    for paragraph in re.split(r"\n\s*\n", source):
        if not paragraph.lstrip().startswith(("..", ">>>", "#")):
            yield from filter(
                SENTENCE.fullmatch, re.split(r"(?<=[.!?]) ", " ".join(paragraph.split()))
            )


def check_manual(root: Path) -> None:
    found, navigation = [], Counter[str]()
    for page in sorted(root.rglob("*.html")):
        text = "".join(read(page))
        navigation.update(f"{page.name}: {match[0]}" for match in NAVIGATION.finditer(text))
        source = root / "_sources" / page.relative_to(root).with_suffix(".rst.txt")
        if source.exists():
            text = " ".join(words(text))
            found += [" ".join(words(own)) in text for own in sentences(source.read_text())]
    print(f"HTML: {sum(found) / len(found):.2%} of {len(found):,} sentences kept.")
    print(f"HTML: navigation found: {dict(navigation) or 'none'}")


def check_writers(label: str, texts: list[str], scratch: Path) -> None:
    lines = (" ".join(line.split()) for text in texts for line in text.split("\n"))
    paragraphs = list(dict.fromkeys(p for p in lines if len(p.encode()) > 200))[:200]
    if len(paragraphs) < 20:
        return
    escaped = (p.replace("&", "&amp;").replace("<", "&lt;") for p in paragraphs)
    (source := scratch / "source.html").write_text(
        '<meta charset="utf-8">' + "".join(f"<p>{p}</p>" for p in escaped)
    )
    subprocess.run(["pandoc", source, "-o", scratch / "pandoc.docx"], check=True)
    for kind in ("pdf", "docx"):
        command = [
            "soffice",
            "--headless",
            "--convert-to",
            kind,
            "--outdir",
            str(scratch / "LibreOffice"),
        ]
        subprocess.run([*command, scratch / "pandoc.docx"], check=True, capture_output=True)
    for path in (scratch / "pandoc.docx", *sorted(scratch.glob("LibreOffice/*"))):
        try:
            got = ["".join(words(p)) for p in "".join(read(path)).split("\n\n")]
        except UserError as error:  # A PDF in Arabic is refused.
            print(f"{label}, {path.name}: {error}")
            continue
        wanted, joined = ["".join(words(p)) for p in paragraphs], "".join(got)
        in_order = position = 0
        for paragraph in wanted:
            if (place := joined.find(paragraph, position)) >= 0:
                in_order, position = in_order + 1, place + len(paragraph)
        name = f"{'pandoc' if path.parent == scratch else 'LibreOffice'} {path.suffix}"
        print(
            f"{label}, {name}: of {len(wanted)} paragraphs, {in_order} in order, "
            f"{len(set(wanted) & set(got))} with both ends"
        )


def shingles(parts: list[str]) -> set[tuple[str, ...]]:
    return set(zip(*(parts[n:] for n in range(5)), strict=False))


def plant(text: str, rng: random.Random) -> str:
    """Change words at random while the exact similarity stays at 0.85 or more."""
    parts = words(text)
    own, copy = shingles(parts), parts
    while True:
        parts = list(copy)
        for _ in range(1 + len(parts) // 2000):
            parts[rng.randrange(len(parts))] = rng.choice(parts)
        if len(own & (other := shingles(parts))) < SIMILARITY * len(own | other):
            return " ".join(copy)
        copy = parts


def check_copies(label: str, texts: list[str]) -> None:
    """A document is distinct if its exact similarity to every earlier one is under a half."""
    distinct, sets = [], list[set[tuple[str, ...]]]()
    for text in texts:
        own = shingles(words(text))
        if (
            50 < len(own) < 4000
            and len(sets) < 2 * PLANTED
            and all(3 * len(own & other) < len(own) + len(other) for other in sets)
        ):
            distinct.append(text)
            sets.append(own)
    rng = random.Random(0)
    copies = [plant(text, rng) for text in distinct[:PLANTED]]
    reasons = sift_in_memory(
        distinct + copies, [False] * len(distinct + copies), Rules(near_dedup=True)
    )[2]
    lost, gone = (
        sum(map(bool, own)) for own in (reasons[: len(distinct)], reasons[len(distinct) :])
    )
    print(
        f"{label}, --near_dedup: {gone} of {len(copies)} copies go, "
        f"and {lost} of {len(distinct)} distinct"
    )


def check_clean(label: str, texts: list[str]) -> None:
    _, edited, reasons = sift_in_memory(texts, [False] * len(texts), Rules(clean=True))
    left = sum(len(text) for text, reason in zip(edited, reasons, strict=True) if not reason)
    gone = Counter(filter(None, reasons))
    print(
        f"{label}, --clean: {gone.total() / len(texts):.2%} of {len(texts):,} documents go, and "
        f"{1 - left / sum(map(len, texts)):.2%} of the text {dict(gone)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manual", type=Path)
    parser.add_argument("--prose", nargs="+", default=[])
    parser.add_argument("--writers", action="store_true")
    options = parser.parse_args()
    if options.manual:
        check_manual(options.manual)
    for label, _, path in (given.partition("=") for given in options.prose):
        texts = read(Path(path))
        check_clean(label, texts)
        check_copies(label, texts)
        if options.writers:
            with tempfile.TemporaryDirectory() as scratch:
                check_writers(label, texts, Path(scratch))


if __name__ == "__main__":
    main()
