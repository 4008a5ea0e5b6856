"""Give each text a vector, near those of the texts that belong with it.

Matching pairs are trained against the rest of their pack, and pairs with scores to be in the
scores' order. sentence-transformers calls these MultipleNegativesRankingLoss and CoSENTLoss.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from pipeline.config.labels import SIMILARITY
from pipeline.data.batch import Pack
from pipeline.data.labelled.examples import SCORED_PAIRS, Example, LabelledData
from pipeline.data.packing import Feature
from pipeline.models.attention import BLOCKED
from pipeline.models.hf.task_heads import BARE
from pipeline.tasks import scoring
from pipeline.tasks.fine_tuning import FineTuning, Outputs, Text, by_example, summed
from pipeline.tasks.losses import cross_entropy
from pipeline.tasks.protocol import TaskCard
from pipeline.tasks.scoring import Floats, Prediction, Scored
from pipeline.tensor import Tensor

SCALE = 20.0  # Of cosines, as in sentence-transformers.
QUERIES_AT_ONCE = 256
Cosines = Callable[[list[str], list[str]], Floats]  # Of each query with each candidate.


class SentenceSimilarity(FineTuning):
    card = TaskCard(SIMILARITY, "sentence encoder", SIMILARITY)
    head = BARE

    @staticmethod
    def texts(example: Example) -> list[Text]:
        return list(example.texts)

    @functools.cached_property
    def _text_numbers(self) -> dict[str, int]:
        every = (text for e in (*self._data.train, *self._data.validation) for text in e.texts)
        return {text: number for number, text in enumerate(dict.fromkeys(every), 1)}

    def numbers(self, example: Example) -> Sequence[float]:
        if example.number is not None:
            return [example.number]
        return [self._text_numbers[text] for text in example.texts]

    def loss(self, outputs: Tensor, targets: Pack) -> tuple[Tensor, Tensor]:
        vectors, is_there = by_example(outputs, targets)
        vectors *= ops.rsqrt(ops.sum(ops.square(vectors), 2, keepdims=True) + 1e-12)
        if self._data.problem == SCORED_PAIRS:
            return _ordering_loss(vectors, is_there[:, 0], targets.labels[:, 0])
        return _matching_loss(vectors, is_there, targets.labels)

    def decode(self, features: Sequence[Feature], outputs: Sequence[Outputs]) -> list[Prediction]:
        vectors = {
            text: vector / (np.linalg.norm(vector) + 1e-12)
            for example, own in zip(self._data.validation, outputs, strict=True)
            for text, vector in zip(example.texts, own, strict=True)
        }

        def cosines(queries: list[str], candidates: list[str]) -> Floats:
            left, right = (np.stack([vectors[t] for t in part]) for part in (queries, candidates))
            return np.asarray(left @ right.T, np.float64)

        return rank_validation(self._data, cosines)

    def shown(self, example: Example) -> Prediction:
        return {"text": example.texts[0], "text_pair": example.texts[1], "label": example.number}

    @staticmethod
    def score_all(data: LabelledData, predictions: Sequence[Prediction]) -> Scored:
        ranks = np.array([line["rank"] for line in predictions if line["rank"]])
        scores = {
            "eval_mrr": float(np.mean(1 / ranks)),
            **{f"eval_recall_at_{k}": float(np.mean(ranks <= k)) for k in (1, 10)},
            "eval_median_rank": float(np.median(ranks)),
        }
        if data.problem != SCORED_PAIRS:
            return Scored(scores, scoring.ratio(1 / ranks), {})
        truth = [example.number for example in data.validation]
        scored = scoring.correlations(truth, [line["prediction"] for line in predictions])
        return scored._replace(scores=scored.scores | scores)


def _matching_loss(vectors: Tensor, is_there: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
    """`texts` numbers each text. One that is known to match an anchor is no negative for it."""
    count, others, width = vectors.shape[0], vectors.shape[1] - 1, vectors.shape[2]
    logits = SCALE * ops.matmul(
        vectors[:, 0], ops.transpose(ops.reshape(vectors[:, 1:], (-1, width)))
    )
    candidates, labels = ops.reshape(texts[:, 1:], (-1,)), ops.arange(count) * others
    same_anchor = ops.cast(texts[:, :1] == texts[:, 0], "float32")
    matches = ops.matmul(same_anchor, ops.cast(texts[:, 1:2] == candidates, "float32")) > 0
    is_negative = ops.reshape(is_there[:, 1:], (-1,)) & ~matches & (texts[:, :1] != candidates)
    counts = is_negative | (labels[:, None] == ops.arange(count * others))
    return summed(cross_entropy(ops.where(counts, logits, BLOCKED), labels), is_there[:, 0])


def _ordering_loss(vectors: Tensor, is_there: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """It is one loss for the pack, which counts once for each pair."""
    cosines = SCALE * ops.sum(vectors[:, 0] * vectors[:, 1], 1)
    is_lower = (scores[:, None] < scores) & is_there[:, None] & is_there
    excess = ops.reshape(ops.where(is_lower, cosines[:, None] - cosines, BLOCKED), (-1,))
    count = ops.sum(ops.cast(is_there, "float32"))
    return count * ops.logsumexp(ops.pad(excess, [(1, 0)])), count


def rank_validation(data: LabelledData, cosines: Cosines) -> list[Prediction]:
    """The pairs that are scored search among themselves, as if the others were not there."""
    scored = iter(rank_pairs(data.scored(data.validation), cosines))
    if all(data.is_scored):
        return list(scored)
    lines = zip(rank_pairs(data.validation, cosines), data.is_scored, strict=True)
    return [next(scored) if is_scored else line for line, is_scored in lines]


def rank_pairs(examples: Sequence[Example], cosines: Cosines) -> list[Prediction]:
    """Search all second texts for each first one, and give the rank of its match.

    The anchor itself and its other matches are passed over, and a tie counts against it. A pair
    with a score is a match if that is in the upper half of the range.
    """
    scores = [example.number or 0 for example in examples]
    middle = (min(scores) + max(scores)) / 2
    are_matches = [score >= middle for score in scores]
    index = {t: n for n, t in enumerate(dict.fromkeys(t for e in examples for t in e.texts[1:]))}
    passed = defaultdict[str, list[int]](list)
    for example, is_match in zip(examples, are_matches, strict=True):
        known = example.texts[: 1 + is_match]
        passed[example.texts[0]] += [index[text] for text in known if text in index]
    lines: list[Prediction] = []
    for start in range(0, len(examples), QUERIES_AT_ONCE):
        some = examples[start : start + QUERIES_AT_ONCE]
        for example, row in zip(
            some, cosines([e.texts[0] for e in some], list(index)), strict=True
        ):
            own = float(row[index[example.texts[1]]])
            row[passed[example.texts[0]]] = -np.inf
            rank = 1 + int((row >= own).sum()) if are_matches[len(lines)] else None
            lines.append({"prediction": own, "rank": rank})
    return lines
