import contextlib
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import training
from support.training import metrics

from pipeline.commands.train import describe
from pipeline.optim.schedule import ScheduleRequest, plan_schedule, shortened


@pytest.fixture
def clock(monkeypatch):
    """A step takes a second, and nothing else takes any time."""
    clock, engine = SimpleNamespace(now=0.0, step_seconds=1.0), training.cpus(1)
    for module in ("time_limit", "trial", "hooks.deadline"):
        fake = SimpleNamespace(monotonic=lambda: clock.now)
        monkeypatch.setattr(f"pipeline.training.{module}.time", fake)

    def place(*arguments):
        state = engine.place(*arguments)
        real = state.trainer

        @contextlib.contextmanager
        def trainer(*arguments):
            with real(*arguments) as make_steps:

                def timed(count):
                    clock.now += count * clock.step_seconds
                    return make_steps(count)

                yield timed

        state.trainer = trainer
        return state

    clock.engine = SimpleNamespace(**{n: getattr(engine, n) for n in dir(engine) if n[0] != "_"})
    clock.engine.place = place
    return clock


@pytest.mark.slow
def test_a_fitted_run_ends_decayed_in_time_and_keeps_its_choice(shards, tmp_path, clock):
    def train(folder, seconds, **changes):
        began, limit = clock.now, {"max_hours": seconds / 3600}
        settings = {"max_steps": 1000, "lr_schedule": "wsd", **limit, **changes}
        results = training.train(shards, tmp_path / folder, clock.engine, **settings)
        assert clock.now - began <= seconds
        return results

    steps = train("fitted", 50)["steps"]
    rates = metrics(tmp_path / "fitted", "learning_rate")
    assert 30 <= steps < 50 and rates[-1] < max(rates) / 10

    # Killed before any checkpoint, it comes back on a slower machine, and is stopped by the clock.
    (tmp_path / "slower").mkdir()
    shutil.copy(tmp_path / "fitted/training_config.json", tmp_path / "slower")
    clock.step_seconds = 2
    stopped = train("slower", 50)
    assert stopped["steps"] + stopped["unfinished"]["steps_left"] == steps
    assert stopped["unfinished"]["checkpoint"] == str(tmp_path / f"slower/step_{stopped['steps']}")
    assert "Run the same command to continue" in describe(stopped, None)
    assert not (tmp_path / "slower/all_results.json").exists()
    (tmp_path / "slower/training_config.json").unlink()  # The checkpoint has the choice too.
    for name in ("metrics.jsonl", "report.html"):
        (tmp_path / "slower" / name).unlink(missing_ok=True)
    assert train("slower", 500)["steps"] == steps
    weights = {
        (tmp_path / name / "model.safetensors").read_bytes() for name in ("fitted", "slower")
    }
    assert len(weights) == 1


def test_a_run_that_began_unfitted_stays_so(shards, tmp_path, clock):
    settings = {"max_steps": 1000, "max_hours": 8 / 3600}
    for changes in ({"fit_schedule": False}, {}):
        results = training.train(shards, tmp_path, clock.engine, **settings, **changes)
        assert results["steps"] + results["unfinished"]["steps_left"] == 1000


@given(
    st.sampled_from(["linear", "wsd"]), st.integers(20, 5000), st.floats(0, 0.99), st.floats(0, 1)
)
def test_a_shortened_schedule_goes_on_from_its_rate_and_reaches_zero(kind, steps, done, share):
    old, step = plan_schedule(ScheduleRequest(100, 4, kind, steps=steps)), int(done * steps)
    left = max(int(share * (steps - step)), 1)
    new = shortened(old, step, 4 * step, 4, left)
    assert (new.steps, new.rows) == (step + left, 4 * (step + left))
    assert new.warmup_steps < new.steps and new.decay_steps >= 1
    was, now = (min((s.steps - step) / s.decay_steps, 1) for s in (old, new))
    assert was * left / (left + 1) <= now <= was + 1e-9
