"""What the rest of the product may ask of a fine-tuning task. It imports no framework."""

import pkgutil
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from pipeline.data.labelled.settings import ExampleSettings
from pipeline.finetuning.defaults import BYTES_A_TOKEN, LONGEST, Scale, for_self_training
from pipeline.finetuning.request import JobRequest
from pipeline.models.family import ENCODER
from pipeline.tasks.card import TaskCard
from tfrecord_prep.base.json_types import JsonObject

if TYPE_CHECKING:  # They are slow to import, and Keras must wait until an engine is chosen.
    from pipeline.data.labelled.examples import LabelledData
    from pipeline.data.labelled.rows import RowFile
    from pipeline.engines.protocol import Engine
    from pipeline.finetuning.text_task import TextTask
    from pipeline.tasks.job import Job


class Labeller:
    """Applies a finished model to inputs that are no texts, for `predict`."""

    count: int  # Of the rows.
    unreadable: int  # Rows that are kept, and get no prediction.
    header: dict[str, str]
    added: tuple[str, ...] = ("prediction", "score")
    tables: "Sequence[RowFile]"  # Those of the inputs that are tables.
    fingerprint: object  # Of all that decides the output, beside the model's weights and config.

    def __init__(
        self, location: str, paths: Sequence[str], settings: ExampleSettings, output: str
    ) -> None:
        raise NotImplementedError

    def rows(self) -> Iterator[dict[str, object]]:
        raise NotImplementedError

    def predictions(self, engine: "Engine", done: int) -> Iterator[JsonObject]:
        """Yield the added cells for each row after the first `done`."""
        raise NotImplementedError


class TaskEntry:
    card: TaskCard  # Its name is the value of --task.
    structure = ENCODER  # Of the models that it can train.
    flags: tuple[str, ...] = ()  # Of the flags that only some tasks take, those that it does.
    labelled: str | None = None  # TEXTS or WORDS, if it gives classes to either.
    searches = False  # Whether it is about the documents of --input, and needs no examples.

    def load(self, settings: ExampleSettings, output_dir: str) -> Any:
        """Read and check the examples. It is called before any device is started."""
        raise NotImplementedError

    def scale(self, data: Any, model: str, overrides: tuple[str, ...]) -> Scale:
        """The settings that the user leaves open are chosen from it."""
        return Scale()

    def make_job(self, request: JobRequest, data: Any) -> "Job":
        raise NotImplementedError

    def has_labeller(self, architecture: str) -> bool:
        """Whether its `inference.LABELLER` is for the models with this class of transformers."""
        return False

    def part(self, name: str) -> Any:
        """Import `module:name`. A module that starts with a dot is in the task's folder."""
        return pkgutil.resolve_name(self.__module__ + name if name.startswith(".") else name)


class TextEntry(TaskEntry):
    """A task on texts. Its parts are imported when they are needed, from its folder."""

    form, task, baseline = ".reader:FORM", ".task:TASK", ".baseline:baseline"
    probe: str | None = None  # Its `RowsOf`, if it gives the model a new head.
    rate_factor = 1.0  # Of the learning rate that suits a classifier.

    def task_class(self) -> "type[TextTask]":
        return cast("type[TextTask]", self.part(self.task))

    def baseline_predictions(self, data: "LabelledData") -> list[JsonObject]:
        from pipeline.finetuning.bag_of_words import baseline_predictions

        return baseline_predictions(self.part(self.baseline), data)

    def load(self, settings: ExampleSettings, output_dir: str) -> "LabelledData":
        from pipeline.data.labelled.loading import read_examples

        form = self.part(self.form)
        return read_examples(form._replace(labelled=self.labelled), settings, output_dir)

    def make_job(self, request: JobRequest, data: "LabelledData") -> "Job":
        from pipeline.finetuning.text_job import TextJob

        rows_of = self.part(self.probe) if self.probe else None
        return TextJob(self.card, self.task_class(), rows_of, request, data)

    def scale(self, data: "LabelledData", model: str, overrides: tuple[str, ...]) -> Scale:
        from pipeline.models.hf.model_folder import read_config
        from pipeline.models.registry import family_of

        config = read_config(model, overrides)
        family = family_of(config)
        shape, factor = family.shape(config), family.rate_factor * self.rate_factor
        examples = [*data.train, *data.self_labelled]
        texts = map(self.task_class().texts, examples[:: len(examples) // 1000 + 1])
        sizes = [sum(min(_tokens(text), LONGEST) for text in own) for own in texts]
        states = shape.width * (len(shape.windows) + shape.decoder_layers)
        tokens = sum(sizes) / len(sizes)
        scale = Scale(len(examples), tokens, shape.layer_parameters, states, factor)
        return for_self_training(scale) if data.self_labelled else scale


def _tokens(text: str | tuple[str, str]) -> float:
    """An estimate that needs no tokenizer. Bytes allow for scripts that take more tokens."""
    return 2 + len("".join(text).encode(errors="replace")) / BYTES_A_TOKEN
