"""`prepare` with default settings, beside the same command in another checkout.

Times are of whole commands, start-up included, and the least of some runs that take turns.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from measuring import SCRIPTS, TPU_MLM, Measured, flags, measure

from tfrecord_prep.tokenizer import load_tokenizer


def prepare(checkout: Path, tokenizer: str, options: argparse.Namespace) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        settings = flags(input=options.input, tokenizer=tokenizer, num_workers=options.workers)
        command = *TPU_MLM, "prepare", *settings, "--output_dir", folder, "--json"
        return measure(*command, PYTHONPATH=str(checkout), PYTHONSAFEPATH="1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True, help="The other checkout.")
    parser.add_argument("--tokenizer", default="roberta-base")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--runs", type=int, default=2)
    options = parser.parse_args()
    checkouts = options.other.resolve(), SCRIPTS.parent
    with tempfile.TemporaryDirectory() as tokenizer:
        load_tokenizer(options.tokenizer).save(tokenizer)
        runs = [
            [prepare(own, tokenizer, options) for own in checkouts] for _ in range(options.runs)
        ]
    other, ours = (min(own) for own in zip(*runs, strict=True))
    for label, result in {"other": other, "this checkout": ours}.items():
        size = json.loads(result.output)["train"]["text_bytes"]
        print(
            f"{label:14} {result.seconds:6.1f} s, {result.seconds / other.seconds:.2f}x, "
            f"{result.peak_bytes / 1e6:.0f} MB a process, {size / 1e6:.1f} MB of training text"
        )


if __name__ == "__main__":
    main()
