"""Search by words: stems, BM25, and latent semantic analysis."""

import functools
import importlib
import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from pipeline.data.labelled.copies import plain

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Each pair of neighbouring characters is a term in those scripts, and in Korean.
PAIRED = UNSPACED.replace("]", r"\p{Hangul}]")
TERM = regex.compile(rf"(?V1)(?=({PAIRED}{{2}}))\X?|((?<!{PAIRED}){PAIRED}|[\w--{PAIRED}]+)")
LANGUAGES = (
    *("english", "german", "dutch", "french", "spanish", "portuguese", "italian", "russian"),
    *("swedish", "norwegian", "turkish"),
)
STOP_WORDS_SHARE, SAMPLED_TEXTS, DIMENSIONS = 0.12, 500, 200
Floats = NDArray[np.float32]


@functools.cache
def _bm25s() -> Any:
    """It would start JAX's devices as it is imported, which is for the engine alone to do."""
    hidden = {name: sys.modules.get(name) for name in ("jax", "jax.lax")}
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return importlib.import_module("bm25s")
    finally:
        for name, module in hidden.items():
            del sys.modules[name]
            sys.modules.update({name: module} if module else {})


def _words(text: str) -> list[str]:
    return [pair or word for pair, word in TERM.findall(plain(text))]


def _stop_words(language: str | None) -> frozenset[str]:
    name = "EN_PLUS" if language == "english" else str(language).upper()
    return frozenset(getattr(_bm25s().stopwords, f"STOPWORDS_{name}", ()))


def find_language(texts: Sequence[str]) -> str | None:
    """It is the one whose stop words are commonest, if they are common."""
    counts = Counter(word for t in texts[:: len(texts) // SAMPLED_TEXTS + 1] for word in _words(t))
    stopped = {name: sum(counts[word] for word in _stop_words(name)) for name in LANGUAGES}
    best = max(stopped, key=stopped.__getitem__)
    return best if stopped[best] > STOP_WORDS_SHARE * counts.total() else None


class Terms:
    """Turns a text into its stems, without stop words. In other languages, words stay whole."""

    def __init__(self, language: str | None) -> None:
        import Stemmer

        self.language, self._stopped = language, _stop_words(language)
        self._stem = functools.cache(Stemmer.Stemmer(language).stemWord if language else str)

    def __call__(self, text: str) -> list[str]:
        return [self._stem(word) for word in _words(text) if word not in self._stopped]


class Bm25:
    def __init__(self, terms: Terms, index: Any) -> None:
        self.terms, self.index = terms, index

    @classmethod
    def of(cls, passages: Sequence[str]) -> "Bm25":
        terms, numbers = Terms(find_language(passages)), {"": 0}
        ids = [
            array("i", (numbers.setdefault(t, len(numbers)) for t in terms(p) or [""]))
            for p in passages
        ]
        index = _bm25s().BM25(csc_backend="scipy")
        index.index(_bm25s().tokenization.Tokenized(ids, numbers), show_progress=False)
        return cls(terms, index)

    @classmethod
    def load(cls, folder: str, language: str | None) -> "Bm25":
        return cls(Terms(language), _bm25s().BM25.load(folder, mmap=True))

    def scores(self, query: str) -> Floats:
        ids = self.index.get_tokens_ids(self.terms(query))
        return np.asarray(self.index.get_scores_from_ids(ids), np.float32)


def latent_vectors(passages: Sequence[str], others: Iterable[str], width: int) -> Floats:
    """Return a vector of length 1 or 0 for each passage, and then for each of the others.

    This is latent semantic analysis, in which words that occur together lie near each other.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    terms = Terms(find_language(passages))
    counter = TfidfVectorizer(analyzer=lambda text: terms(text) or [""], sublinear_tf=True)
    matrix = counter.fit_transform(passages)
    with threadpool_limits(1):  # On shared cores, LAPACK's threads mostly wait for each other.
        axes = randomized_svd(matrix, min(DIMENSIONS, width, *matrix.shape), random_state=0)[2].T
    both = [matrix @ axes, counter.transform(["", *others])[1:] @ axes]
    return np.asarray(normalize(np.concatenate(both)), np.float32)
