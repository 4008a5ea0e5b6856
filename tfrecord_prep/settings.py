"""The settings of `tokenizer` and `prepare`."""

import codecs
import re

from tfrecord_prep.base.config import (
    Numbers,
    Paths,
    PathSetting,
    PathsOrData,
    Settings,
    Texts,
    setting,
    settings_class,
)
from tfrecord_prep.base.errors import UserError

MAX_ROW_LENGTH = 16_384
LENGTH_ALIASES = ("max_seq_length", "block_size")


@settings_class
class FileSettings(Settings):
    """How a file becomes records."""

    encoding: str | None = setting(
        "Encoding of files that are neither UTF-8 nor UTF-16.", default=None
    )
    delimiter: str | None = setting(
        "Between a table's cells: one character, tab, or none. Found when it is plain which.",
        default=None,
    )
    header_row: int | None = setting(
        "The row that names a table's columns, from 1; 0 if none does. Found when it is plain.",
        default=None,
        low=0,
    )
    quoting: str = setting(
        'How a table escapes a quote: doubled, as "", or by a backslash; none if quotes are text.',
        default="auto",
        choices=("auto", "double", "backslash", "none"),
    )
    on_error: str = setting(
        "Stop at a record or a file that cannot be read, or leave it out and count it.",
        default="stop",
        choices=("stop", "skip"),
    )

    def check(self) -> None:
        super().check()
        delimiter = self.delimiter
        if delimiter not in (None, "tab", "\\t", "none") and not re.fullmatch(
            r'[^"\\\r\n]', str(delimiter)
        ):
            raise UserError(f"--delimiter must be one character, tab or none, not {delimiter!r}.")
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
                object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
            except LookupError:
                raise UserError(
                    f"--encoding {self.encoding} is not a known encoding. "
                    "Examples: windows-1252, shift_jis, gb18030."
                ) from None


@settings_class
class ReadSettings(FileSettings):
    """How a file becomes documents."""

    text_field: str | None = setting(
        "Field or column that holds the text; a.b for a nested one. Found when it is plain which.",
        default=None,
    )
    document: str = setting(
        "What one document is in plain text. A block is up to 16 KB of whole paragraphs.",
        default="block",
        choices=("block", "file", "paragraph", "line"),
    )
    markup: str = setting(
        "auto takes the text out of HTML files, <doc> files and numbered lists. keep reads them "
        "as plain text. strip also takes HTML out of any other document.",
        default="auto",
        choices=("auto", "keep", "strip"),
    )
    sheet: Texts = setting("The sheets of a workbook to read. Default: all visible.", default=())


@settings_class
class FilterSettings(Settings):
    """What is dropped or replaced, judging by the document alone."""

    clean: bool = setting(
        "Drop documents that are not prose, and repeated headers and footers.", default=False
    )
    language: Texts = setting("Keep only these languages, by code or English name.", default=())
    redact: bool = setting("Replace e-mail addresses and phone numbers.", default=False)


@settings_class
class DatasetSettings(Settings):
    dataset_name: str | None = setting("A data set on the Hugging Face Hub.", default=None)
    dataset_config: str | None = setting(
        "The data set's configuration.", default=None, aliases=["dataset_config_name"]
    )
    dataset_revision: str | None = setting("The data set's branch, tag or commit.", default=None)


@settings_class
class CorpusSettings(DatasetSettings, ReadSettings):
    """Where the text is."""

    input: PathsOrData = setting("Files, folders or globs, local or gs://.", default=(), data=True)
    split: str = setting(
        "The split of a Hub data set, or of one that `datasets` saved.", default="train"
    )
    limit: int | None = setting(
        "Read only the first N documents, in path order.", default=None, low=1
    )
    billing_project: str | None = setting(
        "The project that pays for reading --input from a requester-pays bucket.", default=None
    )


@settings_class
class VocabularySettings(Settings):
    algorithm: str = setting(
        "Kind of tokenizer.", default="bpe", choices=("bpe", "wordpiece", "unigram")
    )
    vocab_size: int | None = setting(
        "Tokens in the vocabulary. Default: 32,768, or fewer for a small corpus.",
        default=None,
        low=32,
    )
    sentinels: int = setting(
        "Add this many <extra_id_N> tokens, for --objective span. T5 has 100, and `run` chooses.",
        default=0,
        low=0,
        high=100_000,
        aliases=["extra_ids"],
    )
    sample_bytes: int = setting(
        "Most text to train the tokenizer on, drawn evenly from the corpus.",
        default=64 << 20,
        low=4096,
    )


@settings_class
class TokenizerConfig(VocabularySettings, FilterSettings, CorpusSettings):
    """Train a tokenizer on a bounded, even sample of the text."""

    output_dir: PathSetting = setting("Folder for the tokenizer.")
    input_weights: Numbers = setting(
        "Each --input's share of the sample. Default: by size.", default=(), low=1e-9
    )
    overwrite: bool = setting("Replace a tokenizer that is already there.", default=False)


@settings_class
class CleanSettings(FilterSettings):
    """What is dropped for the sake of other documents."""

    dedup: bool = setting(
        "Drop exact copies of a document, across the whole corpus.", default=False
    )
    near_dedup: bool = setting("Drop exact and near copies, found by MinHash.", default=False)
    decontaminate: PathsOrData = setting(
        "Drop documents that overlap these test sets.", default=(), data=True
    )


@settings_class
class ShardSettings(CleanSettings):
    shard_size: int = setting("Most rows in one shard.", default=4096, low=1)
    validation_fraction: float | None = setting(
        "Share of documents held out. Default: 0.01, or less to stay near 10,000 rows.",
        default=None,
        low=0,
        high=0.99,
    )
    validation_input: PathsOrData = setting(
        "Validation text, in place of a share.", default=(), data=True
    )
    split_by: str | None = setting(
        "Keep documents with one value of this field on one side. Also: file, folder or host.",
        default=None,
    )
    save_dropped: bool = setting("Write what is dropped to dropped/, with why.", default=False)
    unit_bytes: int | None = setting(
        "Input that one worker takes at a time. Default: 8 to 128 MiB, by corpus size.",
        default=None,
        low=1,
    )
    num_workers: int | None = setting("Worker processes. Default: one a core.", default=None, low=1)
    no_fast: bool = setting("Leave the [fast] extra's tokenizers unused.", default=False)


@settings_class
class PrepareConfig(ShardSettings, CorpusSettings):
    """Tokenize text into TFRecord shards, with Apache Beam."""

    tokenizer: PathSetting = setting(
        "Tokenizer: a folder, a tokenizer.json or a Hub name.",
        aliases=["tokenizer_name_or_path", "tokenizer_name"],
    )
    output_dir: PathSetting = setting("Folder that gets train/ and validation/.")
    input: PathsOrData = setting(
        "Files, folders or globs, local or gs://.", default=(), aliases=["train_file"], data=True
    )
    validation_input: PathsOrData = setting(
        "Validation text, in place of a share.", default=(), aliases=["validation_file"], data=True
    )
    separate_inputs: bool = setting(
        "Give each --input shards of its own, for a mixture: train#1, train#2.", default=False
    )
    max_length: int = setting(
        "Tokens in a row.", default=512, low=16, high=MAX_ROW_LENGTH, aliases=LENGTH_ALIASES
    )
    overwrite: bool = setting(
        "Replace the shards of a different job in this folder.", default=False
    )
    runner: str | None = setting(
        "Beam runner, e.g. DataflowRunner. Default: this machine.", default=None
    )
    hub_token_secret: str | None = setting(
        "For Dataflow's workers: the secret that holds a Hub token, as projects/P/secrets/S.",
        default=None,
    )
    beam_options: Texts = setting(
        "Beam's own options. On the command line, give them as flags: --project P.", default=()
    )

    def check(self) -> None:
        super().check()
        secret = self.hub_token_secret
        if secret and not re.fullmatch(r"projects/[^/]+/secrets/[\w-]+(/versions/\w+)?", secret):
            raise UserError("--hub_token_secret takes a name such as projects/P/secrets/S.")
        if secret and self.runner != "DataflowRunner":
            raise UserError("--hub_token_secret is for Dataflow. Here, run `hf auth login`.")


@settings_class
class SurveyConfig(CorpusSettings):
    """Say what a corpus holds, what cleaning would drop, and which tokenizer suits it."""

    tokenizer: Paths = setting("Tokenizers to try: folders or Hub names.", default=())
    decontaminate: PathsOrData = setting("Test sets to look for.", default=(), data=True)
    sample_bytes: int = setting("Most text to look at.", default=16 << 20, low=4096)
    show: int = setting("Quote the start of N documents of each kind.", default=0, low=0, high=100)
    output_dir: PathSetting = setting("Folder for the page.", default="output/survey")
