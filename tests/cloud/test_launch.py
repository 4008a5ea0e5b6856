"""`launch`, with the real start-up script and watch on hosts that are folders."""

import dataclasses
import json

import pytest
import yaml
from support.cloud import wait_until

from pipeline.cloud import pace

WAYS = {
    "queued": {},
    "queued pod": {"accelerator": "v4-16"},
    "instance": {"accelerator": "v6e-4"},
    "group": {"accelerator": "tpu7x-16"},
}


@pytest.mark.parametrize("way", WAYS)
def test_it_queues_again_after_a_full_zone_and_a_preemption(cloud, launch, way):
    cloud.fates = ["full" if way != "group" else "preempted", "preempted"]
    code, result, said = launch("--spot", "--env=STEPS=6", **WAYS[way])
    assert (code, result["state"]) == (0, "finished"), said
    assert cloud.read("all_results.json")["steps"] == 6 and "train: step 6/6" in said
    assert not cloud.rented and not cloud.parts and not cloud.fates
    assert cloud.billed_seconds < 3600 * result["hours_used"] < cloud.billed_seconds + 20
    assert "Worst case" in said and "soft delete" not in said


def test_a_pod_that_is_preempted_after_one_host_has_exited_is_rented_again(cloud, launch, cli):
    pod = {"spot": "true", "env": "TROUBLE=lingers", **WAYS["queued pod"]}
    cloud.fates, cloud.preempts_when = ["preempted"], lambda: False
    launch("--detach", **pod)
    name = cloud.rented[0]
    wait_until(lambda: (cloud.read(f"launch/{name}/{name}-w-1.json") or {}).get("ending"))
    wait_until(lambda: cloud.read("saved"))
    status = cli("launch", "--output_dir", f"{cloud.bucket.root}/run", "--status")[1]
    assert status.startswith("Running")
    cloud.preempts_when = lambda: True
    code, result, said = launch(**pod)
    assert (code, result["state"], result["attempts"]) == (0, "finished", 2), said


@pytest.mark.parametrize(("way", "trouble"), [("queued", "deaf"), ("queued pod", "none")])
def test_the_cap_holds_with_the_laptop_shut(cloud, launch, way, trouble):
    job = ("--env", "STEPS=999", f"TROUBLE={trouble}")
    assert launch(*job, "--detach", seconds=9, **WAYS[way])[1]["tpus"]
    wait_until(lambda: not cloud.rented)
    assert 1 < cloud.billed_seconds <= 9 and cloud.read("saved")[0] > 1
    assert launch("--status")[1]["state"] == "capped"
    assert launch(*job, seconds=9, **WAYS[way])[1]["state"] == "capped" and len(cloud.ever) == 1


def test_a_cap_in_dollars_counts_every_attempt_and_can_be_raised(cloud, launch):
    cloud.fates, flags = ["preempted"], {"usd_per_chip_hour": 450, "seconds": None}  # $1 a second.
    code, result, said = launch("--env=STEPS=999", budget_usd=12, **flags)
    assert (code, result["state"], result["attempts"]) == (0, "capped", 2), said
    assert "$12.00" in said and cloud.billed_seconds <= result["cost_usd"] <= 14
    assert cloud.billed_seconds <= 12
    assert "Raise --max_hours or --budget_usd" in launch("--env=STEPS=9", budget_usd=9, **flags)[2]
    steps = cloud.read("saved")[0] + 1
    assert launch(f"--env=STEPS={steps}", budget_usd=99, **flags)[1]["state"] == "finished"


@pytest.mark.parametrize(
    ("trouble", "message"),
    [("hang", "made no progress"), ("spins", "made no progress"), ("error", "loss was not finite")],
)
def test_a_job_that_stalls_or_fails_is_ended_unwatched_and_explained(
    cloud, launch, trouble, message
):
    flags = (f"--env=TROUBLE={trouble}", f"--stall_minutes={9 if trouble == 'error' else 0.02}")
    launch(*flags, "--detach")
    wait_until(lambda: not cloud.rented)
    code, _, said = launch(*flags)
    assert code == 2 and message in said and len(cloud.ever) == 1
    assert launch()[1]["state"] == "finished"


@pytest.mark.parametrize("way", ["queued", "queued pod"])
def test_a_job_that_works_in_silence_is_not_taken_for_stalled(cloud, launch, way):
    code, result, said = launch("--env=TROUBLE=prepares", "--stall_minutes=0.04", **WAYS[way])
    assert (code, result.get("state")) == (0, "finished"), said


def test_the_quiet_hosts_of_a_pod_do_not_take_it_for_stalled(cloud, launch):
    result = launch("--env=STEPS=50", "--stall_minutes=0.08", **WAYS["queued pod"])[1]
    assert result["state"] == "finished"


def test_tpus_that_never_report_are_given_back_and_not_rented_for_ever(cloud, launch, monkeypatch):
    monkeypatch.setattr(pace, "PACE", dataclasses.replace(pace.PACE, silent=0.2))
    cloud.fates = ["mute"] * 9
    code, _, said = launch()
    assert (code, len(cloud.ever), cloud.rented) == (2, 3, []) and "service account" in said
    cloud.fates = ["quota"]
    said = launch()[2]
    assert "Quota exceeded" in said and "--on_demand" in said and len(cloud.ever) == 3


def test_status_logs_and_stop_need_only_the_folder(cloud, launch, cli):
    folder = ("launch", "--output_dir", f"{cloud.bucket.root}/run")
    assert "Nothing was launched" in cli(*folder, "--status")[2]
    launch("--env=STEPS=999", "--detach")
    wait_until(lambda: "train: step 2/999" in cli(*folder, "--logs")[1])
    assert cli(*folder, "--status")[1].startswith("Running")
    assert "other flags" in launch("--seed=1")[2]
    assert "keeps its cap" in launch("--env=STEPS=999", seconds=100)[2]
    assert cli(*folder, "--stop")[1].startswith("Stopped") and not cloud.rented
    steps = cloud.read("saved")[0] + 1
    assert launch(f"--env=STEPS={steps}")[1]["state"] == "finished"
    assert launch(yes=None)[1]["state"] == "finished" and len(cloud.ever) == 2


def test_stopping_a_queued_request_costs_nothing(cloud, launch):
    cloud.queue_seconds = 99
    assert launch("--detach")[1]["state"] == "queued"
    result = launch("--stop")[1]
    assert (result["state"], result["hours_used"], cloud.rented) == ("stopped", 0, [])


def test_a_held_tpu_is_used_once_and_never_deleted(cloud, launch):
    cloud.hold("grant", "v4-16")
    troubles = iter(["fail", "drop"])
    cloud.trouble = lambda words: next(troubles, None) if "ssh" in words else None
    held = {"existing_tpu": "grant", "accelerator": None, "yes": None}
    code, result, said = launch("--env=STEPS=999", seconds=9, **held)
    assert (code, result["state"], result["accelerator"]) == (0, "capped", "v4-16"), said
    assert launch("--logs")[1]["log"].count("train: step 1/") == 1
    assert launch("--stop")[0] == 0 and "has no TPU named other" in launch(existing_tpu="other")[2]
    wait_until(lambda: not list(cloud.processes(cloud.tpus["grant"])))
    assert not [call for _, call in cloud.calls if {"delete", "create"} & set(call)]


def test_a_held_tpu_trains_with_tensorflow_and_gets_its_token_from_a_secret(cloud, launch):
    cloud.hold("grant")
    held = {"existing_tpu": "grant", "accelerator": None, "hub_model_id": "me/model"}
    code, result, said = launch(engine="tensorflow", secrets="HF_TOKEN=hf-token", **held)
    assert (code, result["state"], list(cloud.tpus)) == (0, "finished", ["grant"]), said
    (home,) = cloud.folder.glob("grant-w-0/.tpu-mlm/*")
    assert (home / "asked").read_text().endswith(".whl[tpu]\n")
    assert json.loads((home / "training").read_text())["HF_TOKEN"] == "hf_canary"
    assert not [call for _, call in cloud.calls if "scheduler" in call]


def test_a_dry_run_shows_the_job_and_writes_nothing(cloud, launch, cli):
    flags = ("--accelerator=v5e-8", "--zone=us-west4-a", "--spot", "--max_hours=2", "--dry_run")
    flags += (f"--train_dataset={cloud.bucket.root}/train", f"--output_dir={cloud.bucket.root}/run")
    flags += ("--config=modernbert-tiny", "--seed=77", "--env=NOTE=a\ngcloud b")
    code, printed, said = cli("launch", *flags, "--secrets=HF_TOKEN=hf-token")
    assert code == 0 and "Worst case" in said, said
    comments = [line[2:] for line in printed.splitlines() if line.startswith("#")]
    job = yaml.safe_load("\n".join(comments))["job"]
    assert (job["command"], job["settings"]["seed"]) == ("train", 77)
    assert job["environment"] == {"NOTE": "a\ngcloud b"} and "hf_canary" not in printed
    commands = [line.split()[1] for line in printed.splitlines()[len(comments) :]]
    assert commands == ["storage", "storage", "storage", "scheduler", "compute"]
    assert {request.split()[0] for request in cloud.bucket.requests} == {"GET"}
    assert not [call for _, call in cloud.calls if {"create", "delete", "cp"} & set(call)]


def test_the_job_gets_its_settings_and_secrets_and_no_command_line_does(cloud, launch):
    cloud.bucket_facts["soft_delete_policy"] = {"retentionDurationSeconds": "604800"}
    odd = "it's $(touch x)"
    flags = {"hub_model_id": "me/model", "card_license": odd, "env": f"NOTE={odd}"}
    network = {"network": "net", "subnetwork": "sub", "service_account": "a@b", "reservation": ""}
    switches = ("--secrets=HF_TOKEN=hf-token", "--internal_ips", "--trust_service_account")
    code, _, said = launch(*switches, **flags, **network)
    assert code == 0 and "billed for 7 more days" in said and "Cloud NAT" in said
    (home,) = cloud.folder.glob("*-w-0/.tpu-mlm/*")
    recipe, seen = (
        yaml.safe_load((home / "recipe.yaml").read_text()),
        (home / "training").read_text(),
    )
    assert (recipe["card_license"], recipe["engine"]) == (odd, "jax") and "bfloat16" not in recipe
    assert json.loads(seen).items() >= {"HF_TOKEN": "hf_canary", "NOTE": odd}.items()
    assert (home / "asked").read_text().endswith(".whl[jax-tpu]\n")
    stored = b"".join(cloud.bucket.files("run/").values()).decode(errors="replace")
    assert "hf_canary" not in str(cloud.calls) + said + stored + (home / "orders.json").read_text()
    expected = {"--network": "net", "--subnetwork": "sub", "--service-account": "a@b"}
    assert (
        cloud.ever[0].flags.items() >= (expected | {"--reserved": "", "--internal-ips": ""}).items()
    )


def test_a_tensorflow_pod_has_one_client_and_its_workers_get_the_flags(cloud, launch):
    pod = {"accelerator": "v4-16", "engine": "tensorflow"}
    cloud.runtimes.append("tpu-vm-tf-2.18.0-pod-pjrt")
    assert "needs an image whose workers run TensorFlow 2.19" in launch(**pod)[2]
    cloud.runtimes.append("tpu-vm-tf-2.19.0-pod-pjrt")
    assert launch(**pod)[1]["state"] == "finished"
    (tpu,), (recipe,) = cloud.ever, cloud.folder.glob("*/.tpu-mlm/*/recipe.yaml")
    assert "TF_XLA_FLAGS=--tf_mlir_enable_mlir_bridge=true" in tpu.flags["--metadata"]
    assert yaml.safe_load(recipe.read_text())["tpu_name"] == tpu.flags["--node-id"]


MISTAKES = [
    ({"yes": None}, "pass --yes"),
    ({"seconds": None}, "needs a cap"),
    ({"output_dir": "output/mine"}, "deleted with the TPU"),
    ({"eval_dataset": "shards/validation"}, "cannot read --eval_dataset"),
    ({"train_dataset": "gs://corpus/absent"}, "no .tfrecord files"),
    ({"max_length": 64}, "rows of 32 tokens"),
    ({"config_overrides": "intermediate_size=10000000"}, "does not fit v5e-8"),
    ({"config_overrides": "intermediate_size=10000000", "fused_attention": "true"}, "does not fit"),
    ({"output_dir": "gs://other/run"}, "Cannot"),
    ({"zone": "europe-west4-a"}, "is in us-west4 and the TPU in europe-west4"),
    ({"zone": "us-east1-d", "budget_usd": 5}, "--usd_per_chip_hour"),
    ({"accelerator": "v5p-16"}, "does not list v5p-16 in us-west4-a"),
    ({"spot": "true", "on_demand": "true"}, "only one of"),
    ({"runtime": "old"}, "does not list old"),
    ({"accelerator": "tpu7x-8", "engine": "tensorflow"}, "TensorFlow does not run"),
    ({"api": "compute"}, "Pass --api tpu"),
    ({"service_account": "weak@b"}, "add-iam-policy-binding mine --member=serviceAccount:weak@b"),
    ({"hub_model_id": "me/model"}, "--secrets HF_TOKEN=hf-token"),
    ({"secrets": "HF_TOKEN=absent"}, "no such secret"),
    ({"input": "gs://corpus/text"}, "shards or text, not both"),
    ({"train_dataset": None, "input": "gs://corpus/absent"}, "no such file"),
    ({"tpu_name": "grant"}, "--existing_tpu"),
]


def test_a_mistake_is_refused_before_anything_is_rented(cloud, launch, tmp_path):
    for changes, message in MISTAKES:
        code, _, said = launch(**changes)
        assert code == 2 and message in said and not cloud.ever, (changes, said)
    short = {"model_type": "bert", "max_position_embeddings": 16}
    cloud.bucket.put("short/config.json", json.dumps(short).encode())
    assert "has positions for 16" in launch(model_name_or_path="gs://corpus/short")[2]
    cloud.bucket.inject("POST /upload", 403)
    assert "Cannot write" in launch()[2]
    assert not cloud.bucket.files("run/")
    for name in ("launch/launch.json", "launch/stop", "config.json"):
        cloud.bucket.put(f"run/{name}", b"{}")
        assert "never overwritten" in launch()[2] and cloud.bucket.objects.pop(f"run/{name}")
    assert not cloud.ever
