"""Fonts whose codes are not Unicode's. In Symbol, "m" and U+F06D both show as μ."""

PRIVATE = 0xF000  # Office stores such a font's codes above this.
UNKNOWN = "\ufffd"
_SYMBOL = {
    0x20: " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_",
    0x60: "‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
    0xA0: "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓",
    0xE0: "◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪",
    0xF1: "⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭",
}
# Only the signs that are usual in documents: faces, bullets, boxes, arrows and ticks.
_WINGDINGS = {
    0x20: " ",
    0x28: "☎",
    0x2A: "✉",
    0x4A: "☺\ufffd☹",
    0x6C: "●❍■□",
    0x71: "❑",
    0x75: "◆❖",
    0x9F: "•",
    0xA7: "▪☐",
    0xAB: "★",
    0xD8: "➢",
    0xDF: "←→↑↓",
    0xE7: "←→↑↓",
    0xEF: "⇦⇨⇧⇩",
    0xFB: "✗✓☒☑",
}


def _table(runs: dict[int, str]) -> dict[int, str]:
    known = {code: sign for first, run in runs.items() for code, sign in enumerate(run, first)}
    codes = range(0x20, 0x100)
    return {base + code: known.get(code, UNKNOWN) for code in codes for base in (0, PRIVATE)}


TABLES = {"symbol": _table(_SYMBOL), "wingdings": _table(_WINGDINGS)}


def as_shown(text: str, font: str) -> str:
    table = TABLES.get(font.lower().removesuffix("mt").removesuffix("-regular"))
    return text.translate(table) if table else text
