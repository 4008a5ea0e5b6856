"""Scores of written texts, by rouge-score and sacrebleu. They run from 0 to 100."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import regex

from pipeline.data.labelled.spans import UNSPACED
from pipeline.tasks.scoring import Scored, ratio

ROUGES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
SENTENCE_END = re.compile(r"(?<=[.!?\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f])")
WORD = regex.compile(rf"[{UNSPACED}]|(?:(?![{UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}])+")


class _AnyScript:
    """rouge-score's tokenizer keeps only a to z and digits. On such text, this one is the same."""

    def __init__(self) -> None:
        from rouge_score.tokenizers import DefaultTokenizer

        self._stems = functools.cache(DefaultTokenizer(use_stemmer=True).tokenize)

    def tokenize(self, text: str) -> list[str]:
        words = WORD.findall(text.lower())
        return [
            stem for word in words for stem in (self._stems(word) if word.isascii() else [word])
        ]


def rouge(references: Sequence[str], guesses: Sequence[str]) -> Scored:
    """The mean F-measures. ROUGE-Lsum wants a line for each sentence."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(ROUGES, tokenizer=_AnyScript())
    pairs = zip(references, guesses, strict=True)
    found = (scorer.score(*(SENTENCE_END.sub("\n", text) for text in pair)) for pair in pairs)
    table = 100 * np.array([[scores[kind].fmeasure for kind in ROUGES] for scores in found])
    means = {f"eval_{kind}": float(mean) for kind, mean in zip(ROUGES, table.mean(0), strict=True)}
    return Scored(means, ratio(table[:, ROUGES.index("rougeL")]), {})


def bleu(references: Sequence[str], guesses: Sequence[str]) -> Scored:
    """With chrF. The references' script decides how words are told apart."""
    from sacrebleu import BLEU, CHRF

    text = "".join(references)
    unspaced, han = (len(regex.findall(f"[{script}]", text)) for script in (UNSPACED, r"\p{Han}"))
    words = "13a" if unspaced <= len(text) / 4 else "zh" if han > 0.9 * unspaced else "char"
    metrics = {"bleu": BLEU(tokenize=words, force=True), "chrf": CHRF()}
    scores = {
        f"eval_{name}": metric.corpus_score(guesses, [references]).score
        for name, metric in metrics.items()
    }
    rows = [[name, str(metric.get_signature())] for name, metric in metrics.items()]
    pairs = zip(guesses, references, strict=True)
    each = (metrics["bleu"].corpus_score([guess], [[reference]]) for guess, reference in pairs)
    statistics = np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in each], np.float64)
    return Scored(scores, statistics, {"sacrebleu's signatures": [["Score", "Signature"], *rows]})
