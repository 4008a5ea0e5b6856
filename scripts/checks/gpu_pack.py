"""Pack what gpu.py needs on a machine with JAX and PyTorch but no network: wheels, and shards.

Run it where tpu-mlm is installed. Then copy the checkout to the GPU's machine, with the pack.
"""

import argparse
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from measuring import SCRIPTS, TPU_MLM, flags, measure

PACK, MOST_BYTES = SCRIPTS.parent / ".gpu-pack", 56 << 20  # With the checkout, under 64 MiB.
# What training needs beyond gpu_machine.txt. Each is packed in the version that is installed here.
LACKING = (
    "keras",
    "namex",
    "optree",
    "google-crc32c",
    "orjson",
    "chardet",
    "backports.zstd",
    "tenacity",
)
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
VOCABULARY, LENGTH = 8192, 512


def download_wheels(folder: Path, python: str) -> None:
    pins = [f"{name}=={metadata.version(name)}" for name in LACKING]
    platforms = [f"--platform={platform}" for platform in PLATFORMS]
    pip = sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"
    measure(*pip, f"--python-version={python}", *platforms, "--dest", folder, *pins)


def prepare_shards(folder: Path, text: str | None) -> None:
    from pipeline.commands.demo_text import demo_corpus

    with tempfile.TemporaryDirectory() as scratch:
        if text is None:
            Path(text := f"{scratch}/text.jsonl").write_bytes(demo_corpus())
        tokenizer = f"{scratch}/tokenizer"
        measure(
            *TPU_MLM, "tokenizer", *flags(input=text, output_dir=tokenizer, vocab_size=VOCABULARY)
        )
        where = flags(input=text, tokenizer=tokenizer, output_dir=folder, max_length=LENGTH)
        measure(*TPU_MLM, "prepare", *where)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", help="Up to 50 MB of text. Default: Python's documentation.")
    parser.add_argument("--python", default="3.12", help="The version on the GPU's machine.")
    options = parser.parse_args()
    shutil.rmtree(PACK, ignore_errors=True)
    download_wheels(PACK / "wheels", options.python)
    prepare_shards(PACK / "shards", options.input)
    size = sum(path.stat().st_size for path in PACK.rglob("*") if path.is_file())
    if size > MOST_BYTES:
        sys.exit(f"{PACK} has {size >> 20} MiB, of at most {MOST_BYTES >> 20}. Give less --input.")
    print(f"{PACK} has {size / 2**20:.0f} MiB. On the GPU's machine, run scripts/checks/gpu.py.")


if __name__ == "__main__":
    main()
