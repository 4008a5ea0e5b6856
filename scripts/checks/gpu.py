"""All that needs a GPU: parity with the CPU, an exact resume, small models, and the step's speed.

It needs JAX and PyTorch, and no network. What else it needs, gpu_pack.py has packed beforehand.
Each part has a time limit, and reports even if another fails. All take under ten minutes.
"""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_pack import PACK
from measuring import SCRIPTS, TPU_MLM, flags

SIZES = ("hidden_size=128", "num_hidden_layers=3", "num_attention_heads=2", "intermediate_size=192")
FAMILIES = {"roberta": "adamw", "modernbert": "muon"}
STEPS, TOLERANCE, BFLOAT16_TOLERANCE = 20, 1e-4, 0.03
LEAST_ACCURACY, SCORE_TOLERANCE = 0.95, 1e-3
# Without it a GPU adds up an embedding's gradient in whatever order its threads finish.
EXACT = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}
ALL_SECONDS, SHORT_RUNS_SHARE, TIMING_SECONDS = 570, 0.3, 40
TIMED_TOKENS, LEAST_RATIO, LEAST_SPEED = 16_384, 1.3, 400_000
Outcome = tuple[bool, str]


@dataclass(frozen=True)
class Checks:
    folder: Path
    shards: Path
    is_rehearsal: bool
    ends_at: float  # On the monotonic clock.

    def call(self, *command: object, **environment: str) -> tuple[int, str]:
        """Return the exit status, and all that the command printed."""
        with subprocess.Popen(
            list(map(str, command)),
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=self.ends_at - time.monotonic())[0]
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output = f"{process.communicate()[0]}\nIts time ran out."
        return process.returncode, output

    def command(self, name: str, *more: object, **environment: str) -> str:
        status, output = self.call(*TPU_MLM, name, *more, "--engine=jax", **environment)
        if status:
            raise RuntimeError(output[-2000:])
        return output

    def train(self, name: str, *more: object, **environment: str) -> str:
        """Return the line that says what the run chose."""
        where = flags(train_dataset=self.shards / "train", output_dir=self.folder / name)
        output = self.command("train", *where, *more, **environment)
        return next(line for line in output.splitlines() if "Tuned for" in line)

    def losses(self, name: str, family: str, *more: str, **environment: str) -> list[float]:
        settings = flags(
            pretrained_model_config=family,
            optimizer=FAMILIES[family],
            learning_rate=1e-3,
            max_steps=STEPS,
            per_replica_batch_size=2,
            checkpointing_steps=STEPS // 2,
            logging_steps=1,
        )
        self.train(name, *settings, *more, "--config_overrides", *SIZES, **EXACT | environment)
        lines = (self.folder / name / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line)["loss"] for line in lines]

    def read(self, *names: str) -> Any:
        return json.loads(self.folder.joinpath(*names).read_text())

    def parity(self, family: str, bfloat16: bool) -> Outcome:
        """In bfloat16 the run must use the kernel, whether or not that is the faster."""
        name, own = f"{family}-{bfloat16}", flags(bfloat16=bfloat16, fused_attention=bfloat16)
        with ThreadPoolExecutor(1) as thread:
            exact = family, "--bfloat16=false"
            on_cpu = thread.submit(self.losses, f"{name}-cpu", *exact, JAX_PLATFORMS="cpu")
            pairs = zip(self.losses(name, family, *own), on_cpu.result(), strict=True)
        gap, record = max(abs(a - b) for a, b in pairs), self.read(name, "training_config.json")
        kernels = record["chosen"]["tuning"]["kernels"].values()
        is_real = "GPU" in record["devices"] and all(kernel["block"] for kernel in kernels)
        is_close = gap < (BFLOAT16_TOLERANCE if bfloat16 else TOLERANCE)
        found = [f"on {record['devices']}", *(kernel["note"] for kernel in kernels)]
        text = f"losses within {gap:.1e} of the CPU's in float32, {', '.join(found)}"
        return is_close and (is_real or self.is_rehearsal), text

    def resume(self) -> Outcome:
        whole, half = self.folder / "whole", self.folder / "half"
        self.losses(whole.name, "modernbert")
        shutil.copytree(whole / f"step_{STEPS // 2}", half / f"step_{STEPS // 2}")
        shutil.copy(whole / "training_config.json", half)
        self.losses(half.name, "modernbert")
        same = len({(run / "model.safetensors").read_bytes() for run in (whole, half)}) == 1
        return same, f"a resumed run ends with {'the same' if same else 'other'} bits"

    def small_model(self) -> Outcome:
        """It must beat guessing by the tokens' frequencies, on text that it has not seen."""
        steps, rows = (100, 2) if self.is_rehearsal else (1000, 32)
        settings = flags(config="modernbert-tiny", max_steps=steps, per_replica_batch_size=rows)
        line = self.train("small", *settings, "--eval_dataset", self.shards / "validation")
        results = self.read("small", "all_results.json")
        loss, guessing = results["eval_loss"], results["token_frequency_loss"]
        return (
            loss < guessing,
            f"validation loss {loss:.2f}, and {guessing:.2f} by guessing\n{line}",
        )

    def fine_tuning(self) -> Outcome:
        """One word among five gives a text's label."""
        rng, words = random.Random(0), ["the", "value", "is", "a", "of", "function", "module"]
        labels = rng.choices(["list", "string", "file"], k=600)
        texts = [" ".join(rng.sample([label, *rng.choices(words, k=4)], 5)) for label in labels]
        rows = [json.dumps({"text": x, "label": y}) for x, y in zip(texts, labels, strict=True)]
        parent, tuned, seen, new = (
            self.folder / name for name in ("parent", "tuned", "seen.jsonl", "new.jsonl")
        )
        seen.write_text("\n".join(rows[:500]))
        new.write_text("\n".join(rows[500:]))
        self.losses(parent.name, "roberta")
        where = flags(model_name_or_path=parent, train_file=seen, output_dir=tuned)
        self.command("finetune", "--task=text-classification", "--folds=0", *where)

        def predicted(name: str, **environment: str) -> list[dict[str, Any]]:
            where = flags(input=new, text_field="text", output_file=self.folder / name)
            self.command("predict", tuned, *where, **environment)
            return list(map(json.loads, (self.folder / name).read_text().splitlines()))

        with ThreadPoolExecutor(1) as thread:
            on_cpu = thread.submit(predicted, "cpu.jsonl", JAX_PLATFORMS="cpu")
            pairs = list(zip(predicted("gpu.jsonl"), on_cpu.result(), strict=True))
        right = sum(row["prediction"] == row["label"] for row, _ in pairs) / len(pairs)
        gap = max(abs(a["score"] - b["score"]) for a, b in pairs)
        text = f"accuracy {right:.2f}, and scores within {gap:.1e} of the CPU's"
        return right >= LEAST_ACCURACY and gap < SCORE_TOLERANCE, text

    def speed(self, length: int) -> Outcome:
        """A rehearsal takes a small model, and has no speed to reach."""
        seconds = self.ends_at - time.monotonic() - TIMING_SECONDS
        own = flags(length=length, turns=5, patience=seconds, json=self.folder / f"{length}.json")
        if self.is_rehearsal:
            own += [*flags(batch=1, turns=2), "--runners", "jax", "jax-unrolled", "pytorch"]
        else:
            own += flags(model="modernbert-base", batch=TIMED_TOKENS // length)
        _, output = self.call(sys.executable, SCRIPTS / "benchmarks/step.py", *own)
        speeds: dict[str, float] = {}
        with contextlib.suppress(FileNotFoundError):
            speeds = self.read(f"{length}.json")
        ours, theirs = (
            max((speed for name, speed in speeds.items() if name.startswith(side)), default=0)
            for side in ("jax", "pytorch")
        )
        is_fast = ours >= LEAST_RATIO * theirs and (length > 512 or ours >= LEAST_SPEED)
        return bool(ours and theirs) and (is_fast or self.is_rehearsal), output.strip()


SHORT_RUNS: dict[str, Callable[[Checks], Outcome]] = {
    "parity-roberta": lambda checks: checks.parity("roberta", bfloat16=False),
    "parity-modernbert": lambda checks: checks.parity("modernbert", bfloat16=False),
    "parity-kernel": lambda checks: checks.parity("modernbert", bfloat16=True),
    "parity-dropout": lambda checks: checks.parity("roberta", bfloat16=True),
    "resume": Checks.resume,
    "small-model": Checks.small_model,
    "fine-tuning": Checks.fine_tuning,
}
TIMINGS: dict[str, Callable[[Checks], Outcome]] = {
    "speed-512": lambda checks: checks.speed(512),
    "speed-8192": lambda checks: checks.speed(8192),
}
PARTS = SHORT_RUNS | TIMINGS


def report(name: str, checks: Checks) -> bool:
    started = time.monotonic()
    try:
        passed, text = PARTS[name](checks)
    except Exception as error:
        passed, text = False, f"{type(error).__name__}: {error}"
    seconds = time.monotonic() - started
    print(f"{'PASSED' if passed else 'FAILED'} {name} ({seconds:.0f} s): {text}\n", flush=True)
    return passed


def install(wheels: Path, site: Path) -> None:
    """Put them in a folder of their own, which leaves the machine's packages as they are."""
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"
    subprocess.run([*pip, "--target", site, *wheels.glob("*.whl")], check=True)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (site, SCRIPTS.parent)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="These share all of the time.")
    parser.add_argument("--pack", type=Path, default=PACK, help="What gpu_pack.py has made.")
    parser.add_argument("--rehearse", action="store_true", help="Try this script on a CPU.")
    options, started = parser.parse_args(), time.monotonic()
    if not shutil.which("nvidia-smi") and not options.rehearse:
        sys.exit("NOT RUN: this machine has no GPU.")
    if not (options.pack / "shards").is_dir():
        sys.exit(f"NOT RUN: {options.pack} is missing. Make it with scripts/checks/gpu_pack.py.")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", HF_HUB_OFFLINE="1")
    short, timed = (
        [n for n in own if n in (options.only or PARTS)] for own in (SHORT_RUNS, TIMINGS)
    )
    ends_at = started + ALL_SECONDS * (10 if options.rehearse else 1)
    with tempfile.TemporaryDirectory() as folder:
        install(options.pack / "wheels", Path(folder, "site"))

        def with_time(share: float) -> Checks:
            limit = time.monotonic() + share * (ends_at - time.monotonic())
            return Checks(Path(folder), options.pack.resolve() / "shards", options.rehearse, limit)

        checks = with_time(SHORT_RUNS_SHARE if timed else 1)
        with ThreadPoolExecutor(1 if options.rehearse else len(SHORT_RUNS)) as pool:
            passed = list(pool.map(lambda name: report(name, checks), short))
        passed += [report(name, with_time(1 / (len(timed) - n))) for n, name in enumerate(timed)]
    kind = "a rehearsal on the CPU" if options.rehearse else "the GPU check"
    seconds = time.monotonic() - started
    print(f"{sum(passed)} of {len(passed)} parts of {kind} passed, in {seconds:.0f} s.")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(int(main()))
