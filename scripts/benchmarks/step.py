"""The training step on the best device here: our engines beside PyTorch transformers at its best.

All get the same model, batch, optimizer and allocator settings. Each runs in a process of its own,
and they take turns, so a machine whose speed drifts treats them alike. It needs no network.
"""

import argparse
import importlib.util
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from made_up import write_shards
from measuring import BASELINES, OUR_ALLOCATOR, SMALL_ROBERTA

from pipeline.config.recipe import read_recipe
from pipeline.config.settings import TrainConfig
from pipeline.engines.machine import best_local_device, cpu_has_bfloat16
from tfrecord_prep.base.config import SettingValues

# The recipe, the vocabulary, the length, and the rows of a step on each device.
MODELS = {
    "modernbert-tiny": ("modernbert-tiny", 8192, 128, 32),
    "modernbert-base": ("modernbert-base", 50_368, 512, 32),
    "modernbert-decoder-tiny": ("modernbert-decoder-tiny", 8192, 128, 32),
    "t5-tiny": ("t5-tiny", 8192, 128, 32),
    "roberta-small": ("roberta-base", 50_265, 128, 16),
}
PAUSE_SECONDS = 0.1  # The threads of the runner before may still be spinning.
OURS = Path(__file__).resolve().with_name("step_of_ours.py")
THEIRS = BASELINES / "pytorch_step.py"
# By name: the module that it needs, its program, and that program's options.
RUNNERS: dict[str, tuple[str, Path, *tuple[str, ...]]] = {
    "jax": ("jax", OURS, "jax"),
    "jax-unrolled": ("jax", OURS, "jax", "remat=false"),  # What a long run tries as well.
    "jax-plain": ("jax", OURS, "jax", "fused_attention=false"),
    "tensorflow": ("tensorflow", OURS, "tensorflow"),
    "pytorch": ("torch", THEIRS, "sdpa"),
    "pytorch-compiled": ("torch", THEIRS, "sdpa", "compile"),
    "pytorch-compiled-eager": ("torch", THEIRS, "eager", "compile"),
    "pytorch-compiled-padded": ("torch", THEIRS, "sdpa", "compile", "padded"),
    "pytorch-compiled-flex": ("torch", THEIRS, "flex_attention", "compile"),
}
USUAL = {
    "cpu": ("jax", "tensorflow", "pytorch", "pytorch-compiled", "pytorch-compiled-eager"),
    "gpu": ("jax", "jax-unrolled", "pytorch-compiled", "pytorch-compiled-flex"),
    "tpu": ("jax",),  # One process has the chips, and PyTorch would need PyTorch/XLA.
}


def write_settings(options: argparse.Namespace, folder: Path, device: str) -> SettingValues:
    recipe, vocabulary, length, batch = MODELS[options.model]
    length, batch = options.length or length, options.batch or batch
    settings = read_recipe(recipe, TrainConfig)
    if options.model == "roberta-small":
        (folder / "config.json").write_text(json.dumps(SMALL_ROBERTA))
        settings |= {"pretrained_model_config": str(folder / "config.json")}
    steps = options.steps or (1 if device == "cpu" else 16)
    sentinels = length * (settings.get("objective") == "span")
    settings |= {
        "train_dataset": str(
            write_shards(folder, vocabulary - sentinels, 16 * batch, length, sentinels)
        ),
        "max_length": length,
        "per_replica_batch_size": batch,
        "gradient_accumulation_steps": 1,
        "bfloat16": not options.float32 and (device != "cpu" or cpu_has_bfloat16()),
        "no_tpu": device != "tpu",
        "logging_steps": steps,
        "max_steps": steps * (options.turns + 3),
        "checkpoint_minutes": 0,
        "corpus_start": False,  # It would only delay the first step.
        "output_dir": str(folder),
    }
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
    return settings


def start(name: str, folder: Path) -> subprocess.Popen[str]:
    _, program, *options = RUNNERS[name]
    with open(folder / f"{name}.log", "w") as errors:
        return subprocess.Popen(
            [sys.executable, program, folder / "settings.yaml", *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | OUR_ALLOCATOR | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            text=True,
            bufsize=1,
        )


def take_turns(
    names: list[str], folder: Path, turns: int, patience: float
) -> dict[str, list[dict[str, float]]]:
    """A runner makes some steps, prints a line of JSON, and waits. Its first turn compiles."""
    ready_by = time.monotonic() + patience
    running = {name: start(name, folder) for name in names}
    reports: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    try:
        for turn in range(turns + 2):
            for name, process in running.items():
                assert process.stdin and process.stdout
                if turn and name in reports:
                    time.sleep(PAUSE_SECONDS)
                    process.stdin.write("\n")
                left = max(ready_by - time.monotonic(), 0)
                if not turn and not select.select([process.stdout], [], [], left)[0]:
                    print(f"{name} did not finish compiling in {patience:.0f} seconds.")
                    process.kill()
                if name in reports and (line := process.stdout.readline()):
                    reports[name] += [json.loads(line)] * (turn > 1)
                elif reports.pop(name, None) is not None:
                    print(f"{name} FAILED:\n{(folder / f'{name}.log').read_text()[-1500:]}")
    finally:
        for process in running.values():
            process.kill()
            process.wait()
    return reports


def median_speeds(reports: dict[str, list[dict[str, float]]]) -> dict[str, float]:
    return {name: statistics.median(r["speed"] for r in lines) for name, lines in reports.items()}


def show(reports: dict[str, list[dict[str, float]]]) -> None:
    """Utilisation counts the products that our step needs, for all alike."""
    facts = {key: value for lines in reports.values() for key, value in lines[-1].items()}
    speeds = median_speeds(reports)
    peer = max((name for name in speeds if "pytorch" in name), key=speeds.__getitem__, default=None)
    peak = facts.get("peak_flops") or facts.get("product_flops")
    if peak:
        kind = "the devices' peak" if facts.get("peak_flops") else "one large matrix product's rate"
        print(f"Utilisation is of {kind}, {peak / 1e12:.3g} TFLOP/s.")
    print(f"{'':24}{'tokens/s':>11}{'utilisation':>13}{'peak MB':>9}  against the fastest PyTorch")
    for name, lines in reports.items():
        used = (
            f"{speeds[name] * facts['token_flops'] / peak:.0%}"
            if peak and "token_flops" in facts
            else ""
        )
        against = ""
        if peer:
            ratios = [a["speed"] / b["speed"] for a, b in zip(lines, reports[peer], strict=True)]
            low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
            against = f"{median:.2f}x (quartiles {low:.2f} and {high:.2f})"
        memory = lines[-1]["peak_bytes"] / 1e6
        print(f"{name:24}{speeds[name]:11,.0f}{used:>13}{memory:9,.0f}  {against}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="modernbert-tiny")
    parser.add_argument("--runners", nargs="+", choices=RUNNERS)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--length", type=int)
    parser.add_argument("--steps", type=int, help="In a turn. Default: 1 on a CPU, else 16.")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--float32", action="store_true", help="Even where bfloat16 is faster.")
    parser.add_argument("--patience", type=float, default=3600, help="Seconds for compiling.")
    parser.add_argument("--json", type=Path, help="Write each runner's tokens a second here.")
    options, device = parser.parse_args(), best_local_device()
    names = options.runners or [n for n in USUAL[device] if importlib.util.find_spec(RUNNERS[n][0])]
    if device == "gpu":  # PyTorch's step takes one.
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    with tempfile.TemporaryDirectory() as folder:
        settings = write_settings(options, Path(folder), device)
        print(
            f"{options.model} on the {device.upper()}: {settings['per_replica_batch_size']} rows "
            f"of {settings['max_length']}, {'bfloat16' if settings['bfloat16'] else 'float32'}",
            flush=True,
        )
        reports = take_turns(names, Path(folder), options.turns, options.patience)
        for name in reports:
            log = Path(folder, f"{name}.log").read_text().splitlines()
            print(*(f"{name}: {line}\n" for line in log if "Tuned for" in line), sep="", end="")
    show(reports)
    if options.json:
        options.json.write_text(json.dumps(median_speeds(reports)))
    return len(reports) < len(names)


if __name__ == "__main__":
    sys.exit(int(main()))
