import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import corpus, processes, training
from support.corpus import files_of
from support.training import cpus, metrics, tiny_flags
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pipeline.checkpoints.retention import RetentionPolicy
from pipeline.checkpoints.state import Counters, RunState
from pipeline.checkpoints.store import list_checkpoints, write_checkpoint
from pipeline.optim.learning_rate import LearningRate
from pipeline.optim.schedule import Schedule, ScheduleRequest, plan_schedule
from pipeline.publish.growing_file import GrowingFile
from pipeline.training.hooks.checkpointer import Checkpointer
from tfrecord_prep.base import storage
from tfrecord_prep.base.errors import StorageError, UserError

# Dropout is on, and the first epoch ends near step 15.
RUN = {
    "max_steps": 40,
    "per_replica_batch_size": 32,
    "checkpointing_steps": 10,
    "shuffle_buffer_size": 100,
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory, shards):
    folder = tmp_path_factory.mktemp("whole")
    results = training.train(shards, folder, **RUN, save_total_limit=0, with_tracking=True)
    assert results["passes"][0] > 2
    return folder


@pytest.fixture
def stopped(whole, tmp_path):
    return stopped_copy(whole, tmp_path)


def stopped_copy(whole, tmp_path):
    """The folder as a kill just before the end leaves it."""
    folder = shutil.copytree(whole, tmp_path / "stopped")
    shutil.rmtree(folder / "step_40")
    for name in ("all_results.json", "model.safetensors"):
        (folder / name).unlink()
    return folder


def assert_same_run(folder, whole):
    assert (folder / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert metrics(folder, "step") == list(range(1, 41))
    assert metrics(folder, "loss") == metrics(whole, "loss")


def assert_same_events(folder, whole):
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == list(range(1, 41))
    assert [event.value for event in events] == pytest.approx(metrics(whole, "loss"))


def state_at(step, **more):
    return RunState({}, Schedule(9, 9, 0, 9), Counters(step), **more)


def steps_kept(folder):
    return sorted(path.parent.name for path in folder.glob("*/state.json"))


@pytest.mark.slow
def test_signals_and_kills_end_in_the_same_bits(shards, tmp_path, tmp_path_factory):
    whole, compiled = tmp_path_factory.mktemp("compiled"), cpus(1, compiled=True)
    training.train(shards, whole, compiled, **RUN)
    flags = ["train", *tiny_flags(shards, tmp_path, **RUN | {"checkpointing_steps": 1})]
    for step, number in ((3, signal.SIGTERM), (14, signal.SIGKILL), (22, signal.SIGINT)):
        run = processes.start(*flags)
        processes.wait_for((tmp_path / f"step_{step}").exists, run)  # It is being written.
        if number == signal.SIGTERM:
            run.send_signal(signal.SIGSTOP)
            with pytest.raises(UserError, match="Another run is using"):
                training.train(shards, tmp_path, **RUN)
        run.send_signal(number)
        run.send_signal(signal.SIGCONT)
        errors = run.communicate()[1]
        if number != signal.SIGKILL:
            assert run.returncode == 128 + number
            assert f"step_{metrics(tmp_path, 'step')[-1]}" in steps_kept(tmp_path)
            assert "Run the same command to continue" in errors and "error:" not in errors
    training.train(shards, tmp_path, compiled, **RUN)
    assert_same_run(tmp_path, whole)
    assert len(steps_kept(tmp_path)) == len(list(tmp_path.glob("step_*"))) == 3


def test_damaged_checkpoints_are_passed_over(shards, whole, stopped, capsys):
    state, tensors = stopped / "step_30/state.json", stopped / "step_20/optimizer.safetensors"
    state.write_text(state.read_text().replace('"rows": 960', '"rows": 961'))
    tensors.write_bytes(tensors.read_bytes()[:-1] + b"?")
    training.train(shards, stopped, **RUN, with_tracking=True)
    errors = capsys.readouterr().err
    assert "step_30 is damaged: state.json was altered" in errors
    assert "step_20 is damaged: optimizer.safetensors is cut or altered" in errors
    assert f"Continuing from {stopped}/step_10" in errors
    assert_same_run(stopped, whole)
    assert_same_events(stopped, whole)


def test_going_on_with_several_steps_a_call_changes_no_bit(shards, tmp_path, monkeypatch):
    if "fusion_emitters" in os.environ["XLA_FLAGS"]:  # With the tests' flag, a loop rounds apart.
        import jax

        usual = {"xla_cpu_use_fusion_emitters": True}
        monkeypatch.setattr(
            "pipeline.engines.jax.programs.Programs._jit",
            lambda _, function, **how: jax.jit(function, compiler_options=usual, **how),
        )
    whole = tmp_path / "whole"
    training.train(shards, whole, **RUN, save_total_limit=0, with_tracking=True)
    stopped = stopped_copy(whole, tmp_path)
    training.train(shards, stopped, **RUN, with_tracking=True, steps_per_execution=4)
    assert_same_run(stopped, whole)
    assert_same_events(stopped, whole)


def test_a_run_saved_on_one_replica_continues_on_four(shards, whole, stopped):
    training.train(shards, stopped, cpus(4), **RUN | {"per_replica_batch_size": 8})
    assert metrics(stopped, "tokens") == metrics(whole, "tokens")
    assert metrics(stopped, "loss") == pytest.approx(metrics(whole, "loss"), abs=1e-4)


def test_a_finished_run_says_so_and_changes_nothing(shards, whole, capsys):
    before = {path: path.stat().st_mtime_ns for path in whole.rglob("*")}
    assert training.train(shards, whole, **RUN) == json.loads(
        (whole / "all_results.json").read_text()
    )
    assert "already finished" in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in whole.rglob("*")}


def test_a_changed_run_is_refused_by_name(shards, whole, stopped):
    changes = {
        r"learning_rate \(was 0.003, now 0.1\)": {"learning_rate": 0.1},
        "global_batch_size": {"gradient_accumulation_steps": 2},
        "train_dataset": {"train_dataset": shards / "validation"},
        r"model.hidden_size \(was 16, now 32\)": {
            "config_overrides": (*training.TINY, "hidden_size=32")
        },
    }
    for folder in (whole, stopped):
        before = files_of(folder)
        for message, change in changes.items():
            with pytest.raises(UserError, match=message):
                training.train(shards, folder, **RUN | change)
        assert files_of(folder) == before


def test_a_branch_may_change_the_recipe_records_it_and_resumes_itself(
    shards, whole, tmp_path, capsys
):
    branch = RUN | {"resume_from_checkpoint": whole / "step_20", "max_steps": 50, "seed": 9}
    branch |= {"learning_rate": 1e-3, "train_dataset": (f"{shards}/train", f"{shards}/validation")}
    training.train(shards, tmp_path, **branch)
    (record,) = json.loads((tmp_path / "training_config.json").read_text())["branches"]
    assert record["step"] == 20 and "seed (was 0, now 9)" in record["changes"]
    assert metrics(tmp_path, "step") == list(range(1, 51))
    assert metrics(tmp_path, "loss")[:20] == metrics(whole, "loss")[:20]
    (tmp_path / "all_results.json").unlink()
    training.train(shards, tmp_path, **branch)
    assert f"Continuing from {tmp_path}/step_50" in capsys.readouterr().err
    with pytest.raises(UserError, match="another optimizer"):
        training.train(shards, tmp_path / "other", **branch, optimizer="muon")
    with pytest.raises(UserError, match="no complete checkpoint"):
        training.train(shards, tmp_path / "other", **RUN, resume_from_checkpoint=whole)


def test_a_full_disk_leaves_the_last_checkpoint_whole(shards, whole, stopped, monkeypatch):
    shutil.rmtree(stopped / "step_30")
    before, sync = files_of(stopped / "step_20"), os.fsync

    def sync_until_full(file):
        if os.fstat(file).st_size > 100_000:  # The optimizer's state.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(file)

    monkeypatch.setattr(os, "fsync", sync_until_full)
    with pytest.raises(StorageError, match="step_30/optimizer.safetensors: No space left"):
        training.train(shards, stopped, **RUN, save_total_limit=1)
    assert files_of(stopped / "step_20") == before and steps_kept(stopped) == ["step_10", "step_20"]


def test_training_goes_on_while_a_timed_checkpoint_is_written(shards, tmp_path, monkeypatch):
    reached, after_steps = threading.Event(), Checkpointer.after_steps

    def watch(hook, info):
        if info.step == 5:
            reached.set()
        after_steps(hook, info)

    def write_slowly(*arguments):
        assert reached.wait(60)
        return write_checkpoint(*arguments)

    monkeypatch.setattr(Checkpointer, "after_steps", watch)
    monkeypatch.setattr("pipeline.training.outputs.write_checkpoint", write_slowly)
    training.train(shards, tmp_path, max_steps=5, checkpoint_minutes=1e-9)
    assert steps_kept(tmp_path) == ["step_1", "step_5"]


def test_the_newest_three_and_the_best_are_kept(tmp_path):
    policy = RetentionPolicy(str(tmp_path), 3, [])
    for step, loss in enumerate([5, 2, 4, 3, 6, 7], 1):
        state = state_at(step, scores={"eval_loss": loss}, scored_at=step)
        write_checkpoint(f"{tmp_path}/step_{step}", {"model.safetensors": b"a"}, state)
        policy.add(f"{tmp_path}/step_{step}", state)
    assert sorted(os.listdir(tmp_path)) == ["step_2", "step_4", "step_5", "step_6"]


def test_a_storage_error_is_never_taken_for_no_checkpoint(bucket, whole):
    for name, data in files_of(whole / "step_10").items():
        bucket.put(f"run/step_10/{name}", data)
    for pattern in ("GET.*delimiter", "GET.*state.json", "GET.*optimizer"):
        bucket.inject(pattern, 403)
        with pytest.raises(StorageError, match="403"):
            list_checkpoints(f"{bucket.root}/run")[0].load()


def test_a_diverged_run_stops_with_advice_and_leaves_no_model(cli, shards, tmp_path):
    with pytest.raises(UserError, match="diverged.*--resume_from_checkpoint"):
        training.train(shards, tmp_path, learning_rate=1e30, max_steps=60, num_warmup_steps=0)
    assert metrics(tmp_path, "skipped_steps")[-1] >= 19
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.tensorflow
def test_the_loop_runs_on_remote_workers_as_on_a_pod(shards, whole, tmp_path):
    settings = training.tiny_settings(shards, tmp_path, **RUN, eval_dataset=f"{shards}/validation")
    settings |= {"per_replica_batch_size": 16, "steps_per_execution": 5, "logging_steps": 10}
    script = processes.ROOT / "tests/support/pod.py"
    done = subprocess.run(
        [sys.executable, script, json.dumps(settings)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert metrics(tmp_path, "tokens") == metrics(whole, "tokens")[9::10]
    expected = training.weights(whole)
    for name, array in training.weights(tmp_path).items():
        if "key.bias" not in name:  # Its true gradient is zero, so Adam magnifies rounding.
            assert array == pytest.approx(expected[name], abs=1e-4), name
    assert metrics(tmp_path, "eval_rows")[-1] == len(corpus.read_rows(shards / "validation"))


def test_a_checkpoint_needs_only_its_tensors_and_its_state(shards, whole, stopped, capsys):
    for name in ("README.md", "tokenizer.json"):
        (stopped / "step_30" / name).unlink()
    training.train(shards, stopped, **RUN)
    assert f"Continuing from {stopped}/step_30" in capsys.readouterr().err
    assert_same_run(stopped, whole)


def test_a_cut_final_model_is_written_again_and_an_edited_card_stays(shards, whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "run")
    os.truncate(folder / "model.safetensors", 9000)
    (folder / "tokenizer.json").unlink()
    (folder / "README.md").write_text("Mine.")
    training.train(shards, folder, **RUN)
    assert_same_run(folder, whole)
    assert (folder / "README.md").read_text() == "Mine." and (folder / "tokenizer.json").exists()


@pytest.mark.parametrize("writes_before_the_kill", range(6))
def test_a_kill_while_a_name_is_reused_leaves_the_old_checkpoint_whole(
    tmp_path, monkeypatch, writes_before_the_kill
):
    def save(step):
        files = dict.fromkeys(("model.safetensors", "optimizer.safetensors"), bytes([step]))
        write_checkpoint(f"{tmp_path}/epoch_1", files, state_at(step))

    save(1)
    left, write = iter(range(writes_before_the_kill)), storage.write_bytes
    monkeypatch.setattr(storage, "write_bytes", lambda *given: (next(left), write(*given)))
    with contextlib.suppress(StopIteration):
        save(2)
    found = list_checkpoints(str(tmp_path))
    assert [c.read("model.safetensors")[0] for c in found] == [2, 1][writes_before_the_kill < 4 :]


def test_the_best_loss_between_two_regular_checkpoints_is_kept(shards, tmp_path, monkeypatch):
    losses = iter([5.0, 3.0, 4.0, 4.5, 4.6, 4.7])
    scores = lambda *_: {"eval_loss": next(losses), "eval_accuracy": 0}  # noqa: E731
    monkeypatch.setattr("pipeline.training.evaluation.Evaluator.__call__", scores)
    settings = {"max_steps": 6, "checkpointing_steps": 3, "eval_steps": 1, "save_total_limit": 1}
    training.train(shards, tmp_path, **settings, eval_dataset=shards / "validation")
    assert steps_kept(tmp_path) == ["step_2", "step_6"]


@pytest.mark.parametrize("max_steps", [90, 100, 200])
def test_a_branch_in_the_decay_goes_on_falling(max_steps):
    earlier = plan_schedule(ScheduleRequest(1000, 8, "wsd", steps=100))
    request = ScheduleRequest(1000, 8, "wsd", steps=max_steps)
    rate = LearningRate(1.0, "wsd", plan_schedule(request, 80, 640, earlier, keeps_decay=True))
    rates = [float(rate(step)) for step in range(80, max_steps + 1)]
    assert rates == pytest.approx(np.linspace(0.5, 0, len(rates)))


def test_two_copies_of_a_folder_have_a_position_each(shards, tmp_path):
    copies = [shutil.copytree(shards / "train", tmp_path / n / "train") for n in ("law", "news")]
    results = training.train(shards, tmp_path / "out", train_dataset=copies, max_steps=1)
    assert results["passes"] == [4 / len(corpus.read_rows(copies[0]))] * 2
    card = (tmp_path / "out/README.md").read_text()
    assert "| law |" in card and "| news |" in card and "for 1 step on" in card


def test_a_log_is_appended_to_and_a_long_one_is_uploaded_less_often(tmp_path, bucket, monkeypatch):
    written, write, clock = [], storage.write_bytes, [0]
    monkeypatch.setattr(
        storage, "write_bytes", lambda p, data: (written.append(len(data)), write(p, data))
    )
    monkeypatch.setattr(
        "pipeline.publish.growing_file.time", SimpleNamespace(monotonic=lambda: clock[0])
    )
    line = b"x" * 100_000
    for path, most in {f"{tmp_path}/log": 1, f"{bucket.root}/log": 7 * 60}.items():
        file = GrowingFile(path)
        written.clear()
        for _ in range(60):
            clock[0] += 60
            file.add(line)
            file.flush()
        file.flush(at_once=True)
        assert storage.read_bytes(path) == line * 60 and sum(written) <= most * len(line)


def test_a_run_whose_lease_is_taken_writes_nothing_more(bucket, shards, monkeypatch):
    after_steps, taken = Checkpointer.after_steps, {}

    def take_over(hook, info):
        if info.step == 2:
            hook.save_now(info)
            with bucket.lock:
                bucket.put("run/.lease", b"", metadata={"owner": "another"})
                taken.update(bucket.files("run/"))
        after_steps(hook, info)

    monkeypatch.setattr(Checkpointer, "after_steps", take_over)
    with pytest.raises(UserError, match="taken over"):
        training.train(shards, f"{bucket.root}/run", checkpointing_steps=1)
    assert bucket.files("run/") == taken


def test_a_run_keeps_the_values_that_it_began_with_when_its_recipe_changes(
    shards, tmp_path, monkeypatch, cli
):
    monkeypatch.setattr("pipeline.config.recipe.FOLDER", tmp_path)
    flags = training.tiny_flags(shards, tmp_path / "run", learning_rate=None, checkpointing_steps=4)

    def train(recipe, *more):
        for name in ("all_results.json", "model.safetensors"):
            (tmp_path / "run" / name).unlink(missing_ok=True)
        shutil.rmtree(tmp_path / "run/step_8", ignore_errors=True)
        return cli("train", "--config", recipe, *flags, *more)

    (tmp_path / "shipped.yaml").write_text("learning_rate: 0.01\nper_replica_batch_size: 4")
    assert train("shipped")[0] == 0
    unbroken = (tmp_path / "run/model.safetensors").read_bytes()
    (tmp_path / "shipped.yaml").write_text(
        "learning_rate: 0.02\ncorpus_start: true\nper_replica_batch_size: 2"
    )
    code, _, said = train("shipped")
    assert code == 0 and "corpus_start False, learning_rate 0.01, per_replica_batch_size 4" in said
    assert (tmp_path / "run/model.safetensors").read_bytes() == unbroken
    # What the user changes is refused, whether by a flag, in their own file, or in the model.
    assert "learning_rate (was 0.01, now 0.02)" in train("shipped", "--learning_rate", 0.02)[2]
    assert "learning_rate (was 0.01, now 0.02)" in train(tmp_path / "shipped.yaml")[2]
    assert "keeps them" not in train("shipped", "--config_overrides", "num_hidden_layers=2")[2]
