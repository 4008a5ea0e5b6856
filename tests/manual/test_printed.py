"""Each command that the product prints runs as it is printed, once its capitals are filled in."""

import json
import re
import shlex

import pytest
from support.hub import Repo

LAUNCH = (
    "tpu-mlm launch --accelerator v5e-8 --zone us-west4-a --max_hours 1 --config modernbert-tiny "
    "--train_dataset gs://my-bucket/shards/train --output_dir gs://my-bucket/run"
)


def printed_lines(text, command):
    return re.findall(rf"(?m)^ +(tpu-mlm {command} .*)", text)


@pytest.mark.parametrize(
    ("flags", "uploads"),
    [
        ("--input corpus/ --budget_usd 200 --max_length 32", {"corpus": "corpus"}),
        (
            "--train_dataset shards/train --eval_dataset shards/validation --hub_model_id me/model",
            {"train": "shards/train", "validation": "shards/validation"},
        ),
    ],
    ids=["text", "shards"],
)
def test_the_lines_of_plan_run_here_and_on_a_rented_tpu(terminal, cloud, bucket, flags, uploads):
    said = terminal.run(f"tpu-mlm plan {flags} --max_steps 2 --output_dir output/planned")
    here, rented = printed_lines(said, "(?:run|train)"), printed_lines(said, "launch")
    assert len(here) == len(rented) == 2 and "--bfloat16" not in said
    terminal.run(here[0])
    assert (terminal.folder / "output/planned/model.safetensors").exists()

    for place, folder in uploads.items():
        for path in filter(lambda path: path.is_file(), (terminal.folder / folder).rglob("*")):
            bucket.put(f"{place}/{path.relative_to(terminal.folder / folder)}", path.read_bytes())
    for line in rented:
        line = line.replace("ZONE", "us-west4-a").replace("BUCKET", bucket.name)
        assert "Finished" in terminal.run(line)
        for name in bucket.files("planned/"):
            del bucket.objects[f"planned/{name}"]

    # The hosts ran a stand-in for the job. Here the real one gets what the last of them was given.
    (home,) = cloud.folder.glob(f"{cloud.ever[-1].name}-w-0/.tpu-mlm/*")
    command = json.loads((home / "orders.json").read_text())["command"]
    terminal.run(f"cd {home}; tpu-mlm {shlex.join(command[3:])} --max_hours=1")
    assert json.loads(bucket.files("planned/")["all_results.json"])["steps"] == 2


def test_the_advice_of_launch_removes_each_obstacle(terminal, cloud):
    cloud.roles, cloud.secrets = [], set()
    cloud.bucket_facts["soft_delete_policy"] = {"retentionDurationSeconds": "604800"}
    line = f"{LAUNCH} --hub_model_id me/model"
    said = terminal.run(line, status=2)
    terminal.run(re.search("`(gcloud secrets .*?)`", said)[1])
    line += " " + re.search(r"--secrets \S+\w", said)[0]
    said = terminal.run(line, status=2)
    for advice in ("gcloud storage buckets update .*", "gcloud projects .*"):
        terminal.run(re.search(advice, said)[0])
    said = terminal.run(line)
    assert "Finished" in said and "soft delete" not in said


def test_an_interrupted_launch_names_the_command_that_ends_it(terminal, cloud, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    line = f"{LAUNCH} --env STEPS=999"
    terminal.run(f"{line} --detach")
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.cloud.supervisor.Supervisor.run", interrupt)
        said = terminal.run(line, status=130)
    assert cloud.rented
    assert "Stopped" in terminal.run(re.search("To end it: (.*)", said)[1]) and not cloud.rented


@pytest.mark.parametrize("accelerator", ["v5e-8", "v6e-4", "tpu7x-16"])
def test_the_commands_of_a_dry_run_rent_a_tpu_that_does_the_job(terminal, cloud, accelerator):
    line = LAUNCH.replace("v5e-8", accelerator)
    said = terminal.run(f"{line} --dry_run")
    assert not cloud.ever
    terminal.run("\n".join(re.findall("(?m)^gcloud .*", said)))
    assert "only follow it" in terminal.run(f"{line} --dry_run")
    assert "Finished" in terminal.run(line) and len(cloud.ever) == 1 and not cloud.rented


def test_a_failed_push_names_the_command_that_repeats_it(terminal, hub):
    hub.repos["me/model"] = repo = Repo()
    hub.inject("POST.*/commit/", 400)
    terminal.run('cp -r output/mine "it\'s mine"')
    said = terminal.run('tpu-mlm push "it\'s mine" --hub_model_id me/model', status=2)
    terminal.run(re.search("To try again: (.*)", said)[1])
    assert "model.safetensors" in repo.files
