"""Vectors for tokens, from the company that they keep in the corpus.

They factorise the positive pointwise mutual information (PPMI) of tokens and their neighbours, as
in Levy, Goldberg and Dagan (https://aclanthology.org/Q15-1016), by a randomized SVD
(https://arxiv.org/abs/0909.4061).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import threadpoolctl
from numpy.typing import NDArray
from scipy import sparse

from pipeline.data.sample import sample_rows
from tfrecord_prep.shards.folder import ShardFolder
from tfrecord_prep.tokenizer import Tokenizer

SAMPLED_TOKENS = 2**24
DISTANCES = 1, 2  # A neighbour weighs one over its distance.
MOST_CONTEXTS = 8192  # Only the commonest tokens count as neighbours.
MOST_FITTED = 16_384  # The commonest tokens choose the directions, and all are projected on them.
SMOOTHING = 0.75  # Keeps rare neighbours from seeming too telling.
SPARE_DIRECTIONS, POWER_ITERATIONS = 16, 2
TOKENS_AT_ONCE = 8192


class Counts(NamedTuple):
    tokens: NDArray[np.float64]  # [vocabulary]
    neighbours: sparse.csr_array  # [vocabulary, 2 * contexts]: those on the right, then the left.

    def log_frequencies(self) -> NDArray[np.float32]:
        smoothed = self.tokens + 0.5
        return np.asarray(np.log(smoothed / smoothed.sum()), np.float32)


def count_corpus(
    folders: Sequence[ShardFolder], shares: Sequence[float], tokenizer: Tokenizer, seed: int
) -> Counts:
    """Each set weighs its share of the mixture, however small it is."""
    samples = [
        sample_rows(folder, max(round(SAMPLED_TOKENS * share), 1), seed, tokenizer.size)
        for folder, share in zip(folders, shares, strict=True)
    ]
    is_text = np.ones(tokenizer.size + 1, bool)
    is_text[[*tokenizer.special_ids - {tokenizer.ids.get("unk")}, -1]] = False
    total = sum(map(len, samples))
    weights = [share * total / len(rows) for share, rows in zip(shares, samples, strict=True)]
    texts = [np.where(is_text[rows], rows, np.int32(-1)) for rows in samples]
    return count_rows(texts, weights, tokenizer.size)


def count_rows(
    samples: Sequence[NDArray[np.int32]], weights: Sequence[float], vocab_size: int
) -> Counts:
    """Each sample is [rows, length], with -1 where there is no text. No pair spans such a gap."""
    tokens = np.zeros(vocab_size)
    for rows, weight in zip(samples, weights, strict=True):
        tokens += weight * np.bincount(rows[rows >= 0], minlength=vocab_size)
    following = sparse.csr_array((vocab_size, vocab_size), dtype=np.float32)
    for rows, weight in zip(samples, weights, strict=True):
        is_joined = rows >= 0
        for distance in DISTANCES:
            is_joined = is_joined[:, :-1] & (rows[:, distance:] >= 0)
            pairs = rows[:, :-distance][is_joined], rows[:, distance:][is_joined]
            values = np.full(len(pairs[0]), weight / distance, np.float32)
            following += sparse.csr_array((values, pairs), shape=following.shape)
    contexts = _commonest(tokens, MOST_CONTEXTS)
    sides = following[:, contexts], following[contexts].T.tocsr()
    return Counts(tokens, sparse.hstack(sides, "csr"))


def token_vectors(counts: Counts, width: int, seed: int) -> NDArray[np.float32]:
    """[vocabulary, width], centred and of length 1. A token with no neighbours has zeros."""
    return np.concatenate([vectors for _, vectors in vector_blocks(counts, width, seed)])


def vector_blocks(
    counts: Counts, width: int, seed: int
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """`token_vectors` by runs of tokens, so that a large table need not be held twice."""
    ppmi = _ppmi(counts.neighbours)
    directions = _directions(ppmi[_commonest(counts.tokens, MOST_FITTED)], width, seed)
    is_seen = np.diff(ppmi.indptr) > 0
    centre = ppmi.sum(0) @ directions / np.float32(max(is_seen.sum(), 1))
    for first in range(0, len(is_seen), TOKENS_AT_ONCE):
        tokens = slice(first, first + TOKENS_AT_ONCE)
        vectors = ppmi[tokens] @ directions - centre
        vectors *= (is_seen[tokens] / np.maximum(np.linalg.norm(vectors, axis=1), 1e-6))[:, None]
        yield tokens, vectors


def _commonest(tokens: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    return np.sort(np.argsort(-tokens, kind="stable")[:count])


def _ppmi(neighbours: sparse.csr_array) -> sparse.csr_array:
    of_token, of_context = neighbours.sum(1), neighbours.sum(0) ** SMOOTHING
    chance = np.repeat(of_token, np.diff(neighbours.indptr)) * of_context[neighbours.indices]
    ppmi = neighbours.copy()
    ppmi.data = np.maximum(np.log(ppmi.data * of_context.sum() / chance), 0).astype(np.float32)
    ppmi.eliminate_zeros()
    return ppmi


def _directions(ppmi: sparse.csr_array, width: int, seed: int) -> NDArray[np.float32]:
    """[contexts, width]. With ppmi = U S V', the product with them is U sqrt(S)."""
    from sklearn.utils.extmath import randomized_svd

    directions = np.zeros((ppmi.shape[1], width), np.float32)
    if ppmi.nnz:
        how = {"n_oversamples": SPARE_DIRECTIONS, "n_iter": POWER_ITERATIONS, "random_state": seed}
        # LAPACK's threads wait for each other so often that on shared cores they take minutes.
        with threadpoolctl.threadpool_limits(1):
            _, values, right = randomized_svd(ppmi, width, **how)
        rank = np.count_nonzero(values > 1e-4 * values[0])
        directions[:, :rank] = right[:rank].T / np.sqrt(values[:rank])
    return directions
