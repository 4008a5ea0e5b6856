"""Each block of commands in the manual runs as it is printed, in the order of its page."""

import importlib.util
import re
import shutil
import sys

import pandas
import pytest
from support import manual, miniatures
from support.processes import ROOT

PYTHON_MANUAL = "/usr/share/doc/python3/html/_sources"
FAKE_GCLOUD = f"{sys.executable} {ROOT}/tests/support/fake_gcloud.py"
ON_A_VM = {
    "gcloud": f'[ "$1" = storage ] || cd /; exec {FAKE_GCLOUD} "$@"',
    "uv": 'mkdir -p .venv/bin && ln -sf "$(command -v echo-arguments)" .venv/bin/tpu-mlm',
    "echo-arguments": 'echo "$@"',
}


def clear_outputs(code, terminal, bucket):
    """Each block is an example of its own, so no earlier one's results are in its way."""
    for place in re.findall(r"""output_dir[ =]"?([^\s",)]+)""", code):
        if place.startswith("gs://"):
            for name in bucket.files(prefix := place.removeprefix(f"{bucket.root}/") + "/"):
                del bucket.objects[prefix + name]
        elif (terminal.folder / place).is_dir():
            shutil.rmtree(terminal.folder / place)


def run_with_a_vm(code, terminal, folder):
    """scripts/tpu_vm.py has a stand-in for gcloud of its own."""
    (folder / "bin").mkdir(parents=True)
    for name, script in ON_A_VM.items():
        (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    printed = terminal.run(code, first_on_path=[folder / "bin"], CLOUD=str(folder))
    assert "train --config recipe.yaml" in printed and not (folder / "node.json").exists()


@pytest.mark.parametrize(
    "page",
    [page for page in manual.PAGES if manual.blocks(page.read_text())],
    ids=lambda page: page.name,
)
def test_every_block_of_a_page_runs(page, terminal, bucket, tmp_path):
    names, not_run = {"frame": pandas.DataFrame({"abstract": miniatures.prose(40)})}, None
    for number, (language, code) in enumerate(manual.blocks(page.read_text())):
        clear_outputs(code, terminal, bucket)
        if language == "python":
            exec(compile(code, f"{page.name}, block {number + 1}", "exec"), names)
        elif "scripts/tpu_vm.py" in code:
            run_with_a_vm(code, terminal, tmp_path / f"vm-{number}")
        elif "tpu-mlm preflight" in code and not importlib.util.find_spec("libtpu"):
            assert "needs the TPU compiler" in terminal.run(code, status=2)
            not_run = "NOT RUN: preflight took its flags, but libtpu is not installed"
        else:
            terminal.run(code.replace(PYTHON_MANUAL, "python3-doc"))
    if not_run:
        pytest.skip(not_run)
