"""What a run reports: the lines of metrics.jsonl, and all_results.json."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NotRequired, Required, TypedDict

from pipeline.publish.comparison import Comparison


class Scores(TypedDict, total=False):
    """Of one evaluation. Another task than masked LM has keys of its own."""

    eval_loss: float
    eval_targets: int
    eval_rows: int
    perplexity: float
    eval_accuracy: float
    token_frequency_loss: float
    generator_loss: float  # With the next two, of replaced-token detection.
    detection_loss: float
    replaced_share: float
    eval_datasets: dict[str, "Scores"]  # By folder, if there are several.


class MetricsLine(Scores, total=False):
    step: Required[int]
    loss: float | None
    grad_norm: float | None
    learning_rate: float
    epoch: float
    tokens: int
    skipped_steps: int
    tokens_per_second: float
    input_wait_share: float
    seconds: float
    mfu: float


class Unfinished(TypedDict):
    checkpoint: str
    steps_left: int


class Results(TypedDict):
    """The scores are None if there is no validation set."""

    eval_loss: float | None
    perplexity: float | None
    eval_accuracy: float | None
    eval_targets: NotRequired[int]
    eval_rows: NotRequired[int]
    token_frequency_loss: NotRequired[float]
    eval_datasets: NotRequired[dict[str, Scores]]
    generator_loss: NotRequired[float]
    detection_loss: NotRequired[float]
    replaced_share: NotRequired[float]
    best_step: NotRequired[int]  # Only if the model and its scores are not those of the last step.
    last_eval_loss: NotRequired[float]
    train_loss: float | None
    steps: int
    rows: int
    tokens: int
    tokens_per_second: float | None
    skipped_steps: int
    seconds: dict[str, float]  # By activity: steps, input, evaluation and checkpoints.
    passes: list[float]  # Over each training set.
    unfinished: NotRequired[Unfinished]  # Only if --max_hours has stopped the run.
    # Of `finetune`. Which scores there are depends on the task.
    eval_f1: NotRequired[float]
    eval_macro_f1: NotRequired[float]
    eval_precision: NotRequired[float]
    eval_recall: NotRequired[float]
    eval_exact: NotRequired[float]
    eval_spearmanr: NotRequired[float]
    eval_pearson: NotRequired[float]
    eval_mse: NotRequired[float]
    eval_mrr: NotRequired[float]
    eval_recall_at_1: NotRequired[float]
    eval_recall_at_10: NotRequired[float]
    eval_median_rank: NotRequired[float]
    eval_rouge1: NotRequired[float]
    eval_rouge2: NotRequired[float]
    eval_rougeL: NotRequired[float]
    eval_rougeLsum: NotRequired[float]
    eval_bleu: NotRequired[float]
    eval_chrf: NotRequired[float]
    eval_gen_len: NotRequired[float]
    train_samples: NotRequired[int]
    eval_samples: NotRequired[int]
    train_truncated: NotRequired[int]
    eval_truncated: NotRequired[int]
    eval_in_training: NotRequired[int]
    eval_scored_samples: NotRequired[int]  # Those that are not in training, if there are any.
    is_training_score: NotRequired[bool]  # Whether every validation example is in training.
    records_left_out: NotRequired[int]
    labels_not_in_training: NotRequired[list[str]]
    padding_share: NotRequired[float]
    comparison: NotRequired[Comparison]  # Of `run` with a task.
    plan: NotRequired[Mapping[str, object]]  # Of `run` with --dry_run, which has no other key.


class SampleToken(NamedTuple):
    text: str
    guess: str | None  # The model's, where the token was hidden.


Sample = list[SampleToken]
Tables = dict[str, list[list[str]]]  # By title. The first row is the header.


class Findings(NamedTuple):
    """What an evaluation gives beside its scores. No checkpoint stores it."""

    samples: Sequence[Sample] = ()  # Corpus text: for the report alone, and only if asked.
    tables: Tables = {}
    files: Mapping[str, bytes] = {}  # To go beside the final model.


class Evaluation(NamedTuple):
    scores: Scores
    findings: Findings


OnMetrics = Callable[[list[MetricsLine]], object]

RESULT_LABELS = {
    "eval_loss": ("Validation loss", "{:.3f}"),
    "token_frequency_loss": ("Loss of guessing by token frequency", "{:.3f}"),
    "generator_loss": ("The generator's loss", "{:.3f}"),
    "detection_loss": ("The discriminator's loss", "{:.4f}"),
    "replaced_share": ("Tokens replaced", "{:.1%}"),
    "perplexity": ("Perplexity", "{:,.1f}"),
    "eval_accuracy": ("Accuracy", "{:.1%}"),
    "eval_f1": ("F1", "{:.3f}"),
    "eval_macro_f1": ("F1, mean over labels", "{:.3f}"),
    "eval_precision": ("Precision", "{:.3f}"),
    "eval_recall": ("Recall", "{:.3f}"),
    "eval_exact": ("Exact answers", "{:.1f}%"),
    "eval_spearmanr": ("Spearman correlation", "{:.3f}"),
    "eval_pearson": ("Pearson correlation", "{:.3f}"),
    "eval_mse": ("Mean squared error", "{:.4g}"),
    "eval_mrr": ("Mean reciprocal rank", "{:.3f}"),
    "eval_recall_at_1": ("Recall at rank 1", "{:.3f}"),
    "eval_recall_at_10": ("Recall at rank 10", "{:.3f}"),
    "eval_median_rank": ("Median rank", "{:,g}"),
    **{f"eval_rouge{kind}": (f"ROUGE-{kind}", "{:.1f}") for kind in ("1", "2", "L", "Lsum")},
    "eval_bleu": ("BLEU", "{:.1f}"),
    "eval_chrf": ("chrF", "{:.1f}"),
    "eval_gen_len": ("Tokens written, on average", "{:.1f}"),
    "train_loss": ("Training loss", "{:.3f}"),
    "steps": ("Steps", "{:,}"),
    "tokens": ("Tokens seen", "{:,}"),
    "tokens_per_second": ("Tokens a second", "{:,.0f}"),
    "skipped_steps": ("Skipped steps", "{:,}"),
}


def result_rows(results: Mapping[str, object]) -> list[list[str]]:
    labels = dict(RESULT_LABELS)
    if results.get("perplexity"):
        labels["eval_accuracy"] = "Accuracy on targets", "{:.1%}"
    if "eval_exact" in results:  # SQuAD's measures are percentages.
        labels["eval_f1"] = "F1", "{:.1f}%"
    rows = [
        [label, form.format(results[key])]
        for key, (label, form) in labels.items()
        if results.get(key) is not None
    ]
    return [["Scored on", _scored_on(results)], *rows] if results.get("eval_in_training") else rows


def _scored_on(results: Mapping[str, object]) -> str:
    known, total = results["eval_in_training"], results["eval_samples"]
    if known == total:
        return "examples that are all in training, so each score is a training score"
    if "eval_scored_samples" not in results:  # A stored run may have scored them all.
        return f"{total:,} validation examples, of which {known:,} are in training and flatter it"
    return (
        f"the {results['eval_scored_samples']:,} of {total:,} validation examples not in training"
    )


def describe_best(results: Mapping[str, object]) -> str:
    if "best_step" not in results:
        return ""
    return (
        f"The weights are those of step {results['best_step']:,}, not the last: their validation "
        f"loss is {results['eval_loss']:.3f}, against the last {results['last_eval_loss']:.3f}."
    )


def metrics_bytes(lines: Sequence[MetricsLine]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()
