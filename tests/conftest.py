import gc
import os
import tempfile
from importlib import metadata

# Set before any client is imported: nothing may ask the cloud's metadata server.
os.environ.update(NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1", TF_CPP_MIN_LOG_LEVEL="3")
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("KERAS_BACKEND", "jax")
# A bucket that no test has set up is a closed port on this machine.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
# The models here are so small that compiling them is nearly all of the time.
quick = "--xla_cpu_opt_preset=FAST_COMPILE --xla_backend_optimization_level=0"
if os.environ["KERAS_BACKEND"] == "jax" and metadata.version("jaxlib").startswith("0.10."):
    # Its older emitters take a third of the time. They round by the number of threads, which
    # differs between this process and its children, so no loop is split among threads.
    quick += " --xla_cpu_use_fusion_emitters=false"
    quick += " --xla_disable_hlo_passes=cpu-parallel-task-assigner"
os.environ.setdefault("XLA_FLAGS", quick)
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("TPU_MLM_TEST_GPUS", "")
# Many tests compile the same step, so the tests' processes share what JAX has compiled.
if "PYTEST_XDIST_WORKER" not in os.environ:
    compiled_steps = tempfile.TemporaryDirectory()
    shared = os.environ.get("TPU_MLM_TEST_CACHE")  # CI's suites share it too.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = shared or compiled_steps.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"

import huggingface_hub.constants  # noqa: F401  (Before a test changes the endpoint.)
import hypothesis
import pytest
import tokenizers
from support import corpus
from support.bucket import BucketServer
from support.hub import HubServer

import tpu_mlm
from pipeline.cli import main

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    if os.environ["KERAS_BACKEND"] != "tensorflow":
        others = [item for item in items if item.get_closest_marker("tensorflow")]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks the millions of objects that the libraries hold.


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    return corpus.write_jsonl(tmp_path_factory.mktemp("text") / "a.jsonl", corpus.documents(400))


@pytest.fixture(scope="session")
def tokenizers_by_kind(tmp_path_factory):
    """Folders with a small tokenizer of each kind."""
    folder = tmp_path_factory.mktemp("tokenizers")
    text = corpus.write_jsonl(folder / "a.jsonl", corpus.documents(400) + corpus.AWKWARD * 20)
    for kind in ("bpe", "wordpiece", "unigram"):
        config = tpu_mlm.TokenizerConfig(
            input=text, output_dir=folder / kind, algorithm=kind, vocab_size=500
        )
        tpu_mlm.train_tokenizer(config)
    return {kind: str(folder / kind) for kind in ("bpe", "wordpiece", "unigram")}


@pytest.fixture(scope="session")
def bpe(tokenizers_by_kind):
    return tokenizers_by_kind["bpe"]


@pytest.fixture(params=["bpe", "wordpiece", "unigram"])
def any_tokenizer(request, tokenizers_by_kind):
    return tokenizers_by_kind[request.param]


@pytest.fixture(scope="session")
def shards(tmp_path_factory, text_file, bpe):
    """A prepared folder with rows of 32, in several shards."""
    folder = tmp_path_factory.mktemp("shards")
    corpus.prepare(text_file, bpe, folder, shard_size=64, validation_fraction=0.1)
    return folder


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process. Return its exit code, stdout and stderr."""
    monkeypatch.setattr("pipeline.quiet.silence", lambda: None)

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def bucket(tmp_path_factory, monkeypatch):
    from tfrecord_prep.base.storage import gcs

    with BucketServer(tmp_path_factory.mktemp("certificate")) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        gcs._client.cache_clear()
        yield server
        gcs._client.cache_clear()


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """For child processes: the Hub's client reads its endpoint once, when it is imported."""
    with HubServer() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", server.token)
        monkeypatch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub-home")))
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
        monkeypatch.setattr("pipeline.publish.hub.FIRST_PAUSE_SECONDS", 0.01)
        yield server


@pytest.fixture(scope="session")
def with_sentinels(tmp_path_factory, text_file):
    """A folder of shards with rows of 32, whose tokenizer has 20 sentinels."""
    folder = tmp_path_factory.mktemp("sentinels")
    settings = {"input": text_file, "vocab_size": 400, "sentinels": 20}
    tpu_mlm.train_tokenizer(tpu_mlm.TokenizerConfig(output_dir=folder / "made", **settings))
    corpus.prepare(text_file, folder / "made", folder / "shards", validation_fraction=0.1)
    return folder / "shards"


@pytest.fixture(scope="session")
def like_gpt2(tmp_path_factory):
    """A folder with a tokenizer whose only special token ends a text."""
    folder, backend = tmp_path_factory.mktemp("gpt2"), tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(corpus.documents(400), 400, show_progress=False)
    backend.add_special_tokens(["<|endoftext|>"])
    backend.save(str(folder / "tokenizer.json"))
    return str(folder)
