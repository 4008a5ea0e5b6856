"""The TPU build of TensorFlow on a machine's CPU. Needs the [tpu] extra, with or without libtpu."""

import json
import subprocess

import pytest
from support import processes

SIZES = ("hidden_size=32", "num_hidden_layers=2", "num_attention_heads=2", "intermediate_size=48")
AS_ON_A_TPU_VM = {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": "/absent/libtpu.so", "PJRT_DEVICE": "TPU"}


@pytest.mark.parametrize(
    "flags",
    [
        "--pretrained_model_config roberta --gradient_accumulation_steps 2",
        "--pretrained_model_config modernbert --optimizer muon --bfloat16 "
        "--whole_word_mask --remat",
    ],
)
def test_no_tpu_trains_and_the_model_fills_masks(shards, tmp_path, flags):
    data = ["--train_dataset", shards / "train", "--eval_dataset", shards / "validation"]
    more = [
        *flags.split(),
        "--config_overrides",
        *SIZES,
        "--learning_rate",
        0.01,
        "--max_steps",
        20,
    ]
    done = processes.run(
        "train", "--no_tpu", *data, *more, "--output_dir", tmp_path, "--json", **AS_ON_A_TPU_VM
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout)["eval_loss"] < 5.5  # It begins near 6.
    filled = processes.run("fill-mask", tmp_path, "The miller [MASK] it.", **AS_ON_A_TPU_VM)
    assert filled.returncode == 0 and "%" in filled.stdout, filled.stderr[-3000:]


def test_an_abort_while_the_plug_in_loads_leaves_its_reason_on_the_screen(shards, tmp_path):
    source = "#include <stdio.h>\n#include <stdlib.h>\n__attribute__((constructor)) void f() {"
    source += 'fputs("the chips are taken\\n", stderr); abort(); }'
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libtpu.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    (tmp_path / "libtpu.py").write_text(f"get_library_path = lambda: '{tmp_path}/libtpu.so'")
    (tmp_path / "sitecustomize.py").write_text(
        "from pipeline.engines.tensorflow import devices\n"
        "devices.local_chips, devices._check_build = lambda: ['v5e'], lambda: None\n"
    )
    flags = ["--train_dataset", shards / "train", "--output_dir", tmp_path / "out"]
    done = processes.run("train", "--tpu_name", "local", *flags, PYTHONPATH=str(tmp_path))
    assert done.returncode == -6 and "the chips are taken" in done.stderr
