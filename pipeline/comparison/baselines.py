"""What counting words achieves on each task, with scikit-learn. A model should beat it."""

import itertools
import random
import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csr_matrix
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from pipeline.comparison import one_against_rest
from pipeline.config import labels as tasks
from pipeline.data.labelled.examples import Example, LabelledData
from pipeline.tasks.scoring import Prediction
from pipeline.tasks.sentence_similarity import rank_validation
from tfrecord_prep.base.logs import log

NAME = "bag of words"
MOST_EXAMPLES, MOST_FEATURES, MOST_CHARACTERS = 50_000, 100_000, 4000
ANSWER_WORDS, NEARBY_WORDS = 2, 8
Vectorize = Callable[[Sequence[str]], csr_matrix]


def baseline_predictions(data: LabelledData) -> list[Prediction]:
    train = data.train
    if len(train) > MOST_EXAMPLES:  # Every nth would miss labels that take turns.
        train = random.Random(0).sample(train, MOST_EXAMPLES)
    log.info("Scoring the %s.", NAME)
    with warnings.catch_warnings(action="ignore"):  # Of rare labels, and of slow convergence.
        return BASELINES[data.task](train, data)


def _vectorizer(examples: Sequence[Example]) -> Vectorize:
    """TF-IDF of words and their pairs, and of runs of letters, for scripts with no spaces."""
    how = {"sublinear_tf": True, "max_features": MOST_FEATURES}
    kinds = (
        TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), **how),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), **how),
    )
    for kind in kinds:
        kind.fit([".", *(text[:MOST_CHARACTERS] for example in examples for text in example.texts)])
    return lambda texts: normalize(
        sparse.hstack([k.transform(t[:MOST_CHARACTERS] for t in texts) for k in kinds], "csr")
    )


def _features(vectorize: Vectorize, rows: Sequence[Sequence[str]]) -> csr_matrix:
    """Of a text; or of both of a pair, what they share, and their cosine."""
    first, *second = map(vectorize, zip(*rows, strict=True))
    shared = [first.multiply(other) for other in second]
    return sparse.hstack([first, *second, *shared, *(csr_matrix(s.sum(1)) for s in shared)], "csr")


def _texts(train: Sequence[Example], data: LabelledData) -> list[Prediction]:
    vectorize = _vectorizer(train)
    known, unknown = (_features(vectorize, [e.texts for e in p]) for p in (train, data.validation))
    if data.problem == tasks.REGRESSION:
        guesses = Ridge().fit(known, [e.number for e in train]).predict(unknown).tolist()
    elif data.problem == tasks.MULTIPLE:
        guesses = one_against_rest.all_labels(known, [e.labels for e in train], unknown)
    else:
        guesses = one_against_rest.best_label(known, [e.labels[0] for e in train], unknown)
    return [{"prediction": guess} for guess in guesses]


def _tags(train: Sequence[Example], data: LabelledData) -> list[Prediction]:
    """From a word, its ends, its capital and its neighbours."""

    def features(words: Sequence[str], place: int) -> list[str]:
        near = {d: words[place + d] for d in range(-2, 3) if 0 <= place + d < len(words)}
        return [
            *(f"{distance} {word.lower()}" for distance, word in near.items()),
            *(f"{distance}^{word[:1].isupper()}" for distance, word in near.items()),
            *(f"<{near[0][:n]}" for n in (1, 3)),
            *(f">{near[0][-n:]}" for n in (2, 3)),
        ]

    hasher = FeatureHasher(1 << 18, input_type="string")
    known, unknown = (
        hasher.transform(features(e.texts, n) for e in part for n in range(len(e.texts)))
        for part in (train, data.validation)
    )
    truth = [tag for example in train for tag in example.labels]
    tags = iter(one_against_rest.best_label(known, truth, unknown))
    return [{"prediction": list(itertools.islice(tags, len(e.texts)))} for e in data.validation]


def _answers(train: Sequence[Example], data: LabelledData) -> list[Prediction]:
    """The words that are not the question's, and have most of the question's around them."""

    def answer(question: str, context: str) -> str:
        asked, words = set(re.findall(r"\w+", question.lower())), list(re.finditer(r"\w+", context))
        if len(words) < ANSWER_WORDS:
            return context
        _, kinds, counts = np.unique([w[0].lower() for w in words], False, True, True)
        is_asked = np.array([word[0].lower() in asked for word in words])
        around = np.convolve(is_asked / counts[kinds], np.bartlett(2 * NEARBY_WORDS + 1))
        worth = around[NEARBY_WORDS:-NEARBY_WORDS] * ~is_asked / counts[kinds]
        start = int(np.convolve(worth, np.ones(ANSWER_WORDS), "valid").argmax())
        return context[words[start].start() : words[start + ANSWER_WORDS - 1].end()]

    return [{"prediction": answer(*example.texts)} for example in data.validation]


def _choices(train: Sequence[Example], data: LabelledData) -> list[Prediction]:
    vectorize = _vectorizer(train)
    known, unknown = (
        _features(vectorize, [(e.texts[0], choice) for e in part for choice in e.texts[1:]])
        for part in (train, data.validation)
    )
    are_right = [number == e.number for e in train for number in range(len(e.texts) - 1)]
    scores = LinearSVC(random_state=0).fit(known, are_right).decision_function(unknown)
    ends = np.cumsum([len(example.texts) - 1 for example in data.validation])
    return [{"prediction": int(own.argmax())} for own in np.split(scores, ends[:-1])]


def _pairs(train: Sequence[Example], data: LabelledData) -> list[Prediction]:
    texts = list(dict.fromkeys(text for example in data.validation for text in example.texts))
    vectors = _vectorizer([*train, *data.validation])(texts)
    index = {text: number for number, text in enumerate(texts)}

    def rows(some: Sequence[str]) -> csr_matrix:
        return vectors[[index[text] for text in some]]

    return rank_validation(data, lambda left, right: (rows(left) @ rows(right).T).toarray())


def _nearest(train: Sequence[Example], data: LabelledData) -> list[Prediction]:
    """The target of the training text that is most alike."""
    vectorize = _vectorizer(train)
    known, unknown = (vectorize([e.texts[0] for e in part]) for part in (train, data.validation))
    nearest = pairwise_distances_argmin(unknown, known, metric="cosine")
    return [{"prediction": train[number].labels[0]} for number in nearest]


BASELINES = {
    **dict.fromkeys(tasks.WRITING, _nearest),
    tasks.CLASSIFICATION: _texts,
    tasks.TAGGING: _tags,
    tasks.ANSWERING: _answers,
    tasks.CHOICE: _choices,
    tasks.SIMILARITY: _pairs,
}
