"""Pages and Word files of random text, each with the words that a reader sees, in order."""

import io
import random
from html import escape

ALPHABETS = [
    "abcdefghijklmnopqrstuvwxyzéßłABC",
    "абвгдежзиклмнопя",
    "αβγδεζηθλμ",
    "ابتثجحخدرسلم",
    "אבגדהוזחט",
    "कखगचजटतनपमािी",
    "กขคงจชดตนบมาเ",
    "不和的河船港山川人。，",
    "あいうえおカキクケー",
    "가나다라마바사",
    "0123456789",
    "€→—“”<>&%$#𠮷😀",
]
INLINE = ["b", "i", "em", "strong", "span", "code", "u", "small", "mark", "abbr", "s", "font"]
INLINE += ['span class="search share"', 'span aria-hidden="true"', "label", "cite"]
UNSEEN = [
    "<span hidden>{}</span>",
    '<span style="color: red; DISPLAY : none">{}</span>',
    '<span class="gone">{}</span>',
    "<!-- {} -->",
    "<script>'{}'</script>",
    "<template>{}</template>",
]
SECRET = "UNSEEN"


def words(lots, most=9):
    return [
        "".join(lots.choices(lots.choice(ALPHABETS), k=lots.choice([1, 1, 2, 3, 7])))
        for _ in range(lots.randint(1, most))
    ]


def pieces(lots, seen):
    """Some words, cut at random places, also inside a word."""
    seen += (own := words(lots))
    text = " ".join(own)
    cuts = sorted({0, len(text), *lots.choices(range(len(text)), k=lots.randint(0, 5))})
    return [text[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]


def page(seed):
    lots, seen = random.Random(seed), []

    def inline():
        parts = list(map(escape, pieces(lots, seen)))
        for number in range(len(parts)):
            for tag in lots.sample(INLINE, lots.randint(0, 2)):
                parts[number] = f"<{tag}>{parts[number]}</{tag.split()[0]}>"
            parts[number] += lots.choice(UNSEEN).format(SECRET) * (lots.random() < 0.1)
        if len(parts) > 2:
            parts[1] = f'<a href="/{seed}">{parts[1]}</a>'
        return "".join(parts)

    def some(make):
        return lots.choice(["", "\n  "]).join(make() for _ in range(lots.randint(1, 3)))

    def inside(tag, depth):
        return (
            f"<{tag}>{block(depth + 1) if depth < 3 and lots.random() < 0.3 else inline()}</{tag}>"
        )

    def block(depth=0):
        kind = lots.choice(["p", "p", "h2", "pre", "div", "blockquote", "ul", "ol", "dl", "table"])
        if kind in ("ul", "ol"):
            content = some(lambda: inside("li", depth))
        elif kind == "dl":
            content = some(lambda: inside("dt", 3) + inside("dd", depth))
        elif kind == "table":
            content = some(
                lambda: f"<tr>{some(lambda: inside(lots.choice(['td', 'th']), depth))}</tr>"
            )
        elif kind in ("div", "blockquote"):
            content = inline() + some(lambda: inside("div", depth)) + inline()
        else:
            content = inline() + (f"<br>{inline()}" if lots.random() < 0.3 else "")
        return f"<{kind}>{content}</{kind}>"

    body = "".join(block() for _ in range(lots.randint(1, 6)))
    wrapper = lots.choice(["main", "article", "div", "section"])
    head = '<meta charset="utf-8"><title>Site</title><style>.gone { display: none }</style>'
    return f"<!DOCTYPE html><html><head>{head}</head><body><{wrapper}>{body}</{wrapper}>", seen


def word_file(seed):
    import docx
    from docx.enum.style import WD_STYLE_TYPE

    lots, seen, document = random.Random(seed), [], docx.Document()
    document.styles.add_style("Unseen", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    document.styles.add_style("Remark", WD_STYLE_TYPE.CHARACTER).base_style = document.styles[
        "Unseen"
    ]

    def fill(paragraph):
        for piece in pieces(lots, seen):
            run = paragraph.add_run(piece)
            run.bold, run.italic, run.font.hidden = (
                lots.choice([None, v]) for v in (True, True, False)
            )
            if lots.random() < 0.05:
                paragraph.add_run(SECRET).font.hidden = True
            elif lots.random() < 0.05:
                paragraph.add_run(SECRET, "Remark")
        if lots.random() < 0.2:
            paragraph.add_run(lots.choice("\t\n"))
            fill(paragraph)

    def table(parent, depth):
        for row in parent.add_table(lots.randint(1, 2), lots.randint(1, 3)).rows:
            for cell in row.cells:
                fill(cell.paragraphs[0])
                if depth < 1 and lots.random() < 0.1:
                    table(cell, depth + 1)

    for _ in range(lots.randint(1, 6)):
        if lots.random() < 0.25:
            table(document, 0)
        fill(document.add_paragraph(style=lots.choice([None, "Heading 1", "List Bullet", "Quote"])))
    document.save(file := io.BytesIO())
    return file.getvalue(), seen
