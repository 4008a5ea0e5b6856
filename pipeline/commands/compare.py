"""`tpu-mlm compare`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from pipeline.commands.compare_search import read_test, search_contest
from pipeline.commands.devices import start_best_devices
from pipeline.commands.finetune_run import load_labelled
from pipeline.commands.finetune_texts import read_texts
from pipeline.comparison.held_out import is_shard_folder, shard_texts
from pipeline.config.task_settings import CompareConfig
from pipeline.data.labelled.examples import LabelledData
from pipeline.engines.protocol import Compilation, Engine
from pipeline.engines.selection import prepare_process
from pipeline.finetuning.entry import TextEntry
from pipeline.finetuning.registry import TASKS
from pipeline.publish.comparison import comparison_rows, render_comparison
from pipeline.publish.pages import refuse_foreign_page, text_table
from pipeline.results import Comparison, Contest
from pipeline.search.made_queries import WHAT_THEY_FAVOUR
from tfrecord_prep.base import repository, storage
from tfrecord_prep.base.errors import UserError
from tfrecord_prep.base.logs import counted, log
from tfrecord_prep.settings import CorpusSettings, FileSettings

RESULT, PAGE = "compare.json", "compare.html"
NOTABLE_SHARE, USUAL_ROWS = 0.02, 8


@repository.asking_once()
def compare(config: CompareConfig) -> Comparison:
    """Return each model's scores with intervals, and the `verdict` on the first, in sentences."""
    prepare_process(config.engine)
    folder = storage.absolute(config.output_dir)
    check_folder(folder)
    test = read_test(config, folder) if config.searches() else None
    data = load_compared(config, folder) if config.task and not test else None
    texts = _read_texts(config, folder) if config.input and not test else []
    engine = start_best_devices(config)
    names = [
        f"{m} ({n + 1})" if (n := config.models[:i].count(m)) else m
        for i, m in enumerate(config.models)
    ]
    models = dict(zip(names, config.models, strict=True))
    with engine.hosts.failing_together():
        if not test:
            return compare_on(config, models, texts, data, engine)
        ground = "made queries" if test.judged.is_made else "your queries"
        notes = [WHAT_THEY_FAVOUR] if test.judged.is_made else []
        found = search_contest(config, models, test, engine)
        return _written(config, list(models), None, found, ground, notes, engine)


def load_compared(config: CompareConfig, folder: str) -> LabelledData:
    _entry(config)
    if not _trains(config):
        config = replace(config, train_file=config.validation_file)
    return cast(LabelledData, load_labelled(config, folder))


def _trains(config: CompareConfig) -> bool:
    return bool(config.train_file or config.dataset_name)


def _entry(config: CompareConfig) -> TextEntry:
    if not isinstance(entry := TASKS[str(config.task)], TextEntry):
        raise UserError(f"compare takes tasks on texts. For {config.task}, finetune each model.")
    return entry


def check_folder(folder: str) -> None:
    refuse_foreign_page(folder, RESULT, PAGE, "verdict")


def _read_texts(config: CompareConfig, folder: str) -> list[str]:
    if len(config.input) == 1 and is_shard_folder(config.input[0]):
        log.info("The text is that of the shards, as their tokenizer spells it.")
        return shard_texts(config.input[0], config.sample_bytes)
    field = config.input_field or (None if config.task else next(iter(config.text_field), None))
    corpus = CorpusSettings(**config.values_for(FileSettings), input=config.input, text_field=field)
    return read_texts(corpus, folder, config.sample_bytes)


def compare_on(
    config: CompareConfig,
    models: Mapping[str, str],
    texts: Sequence[str],
    data: LabelledData | None,
    engine: Engine,
) -> Comparison:
    """`models` gives the place of each by its name."""
    from pipeline.commands.compare_task import fine_tuned_contest, finished_contest

    notes = list[str]()
    length = _shared_length(config, list(models.values()), data)
    text = _on_text(config, models, texts, engine, notes) if texts else None
    task, is_seen = None, False
    if data and _trains(config):
        task = fine_tuned_contest(config, models, data, length, engine, notes)
        is_seen = data.scores_training
    elif data:
        task = finished_contest(config, models, data, engine)
    ground = "your task's training examples" if is_seen else "your task"
    return _written(config, list(models), text, task, ground, notes, engine)


def _written(
    config: CompareConfig,
    models: list[str],
    text: Contest | None,
    task: Contest | None,
    of_task: str,
    notes: list[str],
    engine: Engine,
) -> Comparison:
    from pipeline.comparison.verdict import sentences

    folder, grounds = storage.absolute(config.output_dir), ((text, "your text"), (task, of_task))
    result = Comparison(
        models=models,
        text=text,
        task=task,
        verdict=[line for found, ground in grounds if found for line in sentences(found, ground)],
        notes=notes,
        page=storage.join(folder, PAGE),
    )

    def write() -> None:
        storage.write_json(storage.join(folder, RESULT), result)
        storage.write_bytes(result["page"], render_comparison(result).encode())

    engine.hosts.from_first(write)
    return result


def _shared_length(config: CompareConfig, models: Sequence[str], data: LabelledData | None) -> int:
    """Find one that suits every tokenizer and model. A bad model is refused here, early."""
    from pipeline.finetuning.source import source_for
    from pipeline.models.hf.longer_rows import fit_length
    from pipeline.models.registry import longest_row

    kind = _entry(config).task_class() if data else None
    sources = [source_for(kind.head if kind else None, m, config.config_overrides) for m in models]
    usual = max(kind.usual_length(s.tokenizer, data) for s in sources) if kind and data else 0
    for source in sources:
        fit_length(source.config, config.max_length or 0, source.pretrained)
    return config.max_length or min(usual, *(longest_row(source.config) for source in sources))


def _on_text(
    config: CompareConfig,
    models: Mapping[str, str],
    texts: Sequence[str],
    engine: Engine,
    notes: list[str],
) -> Contest | None:
    from pipeline.comparison import bits, intervals, masked_words, verdict
    from pipeline.finetuning.scoring import ratio
    from pipeline.models.hf.pretrained import NoHead
    from pipeline.models.hf.source import load_masked_lm, pretrained_source
    from pipeline.models.registry import longest_row

    sources = {}
    for name, place in models.items():
        try:
            load_masked_lm(source := pretrained_source(place))
            sources[name] = source
        except NoHead:
            notes.append(f"{name} has no masked-LM head, so it has no score on text.")
    if not sources:
        if config.task:
            return None
        raise UserError(f"{' '.join(notes)} Compare on a --task.")
    longest = min(longest_row(source.config) for source in sources.values())
    masked = masked_words.mask_words(texts, [s.tokenizer for s in sources.values()], longest)
    shares = dict(zip(sources, masked.unspelled, strict=True))
    if len(masked.sizes) < 2:
        worst = max(shares, key=shares.__getitem__)
        raise UserError(
            f"--input has too few words that every tokenizer can spell. That of {worst} changes or "
            f"loses {shares[worst]:.0%}. Give more text, or leave that model out."
        )
    notes += [
        f"The tokenizer of {name} changes, joins or loses {share:.0%} of the words, as by "
        "dropping capitals. Those are scored for no model, which favours this one."
        for name, share in shares.items()
        if share > NOTABLE_SHARE
    ]
    rows = config.per_replica_eval_batch_size or config.per_replica_batch_size or USUAL_ROWS
    scorer = bits.BitsScorer(
        engine, Compilation(bool(config.bfloat16), config.fused_attention), rows
    )
    runs = {}
    for (name, source), passages in zip(sources.items(), masked.passages, strict=True):
        log.info("Scoring %s on %s.", name, counted(masked.words, "hidden word"))
        runs[name] = intervals.bootstrap([ratio(scorer.bits(source, passages), masked.sizes)])
    method = (
        f"Lower is better. The same {counted(masked.words, 'word')} in "
        f"{counted(len(masked.sizes), 'passage')} were hidden from every model. Text that a model "
        "was trained on flatters it. The intervals are of 95%."
    )
    return verdict.contest("Bits a byte", method, runs, -1)


def describe(result: Comparison, config: object) -> str:
    table = text_table(comparison_rows(result))
    closing = f"The page is {result['page']}."
    return "\n".join([*table, "", *result["verdict"], *result["notes"], closing])
