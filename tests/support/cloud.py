"""Google Cloud as `gcloud` shows it. A TPU's host is a folder, and the processes started in it.

The `gcloud` on PATH only passes its arguments to this server, from the laptop and from the hosts.
"""

import contextlib
import datetime
import fnmatch
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.cloud.pace import Pace
from support.server import LoopbackServer

PACE = Pace(
    look=0.1,
    retry=0.1,
    beat=0.25,
    absent=1,
    silent=10,
    offline=10,
    saving=1,
    grace=0.5,
    overhead=2,
    deleting=1,
    creating=30,
    postpone=60,
    minute=1,
    shortest=3,
)
LEASE = {"RENEW_SECONDS": 0.2, "STALE_SECONDS": 1}
CLIENT = """
import os, socket, sys
partial = os.environ.get("CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR", "true")
sent = "\\0".join([str(os.getppid()), os.getcwd(), partial, *sys.argv[1:]]).encode()
with socket.create_connection(("127.0.0.1", {port})) as link:
    link.sendall(b"POST / HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(sent), sent))
    head, _, body = link.makefile("rb").read().partition(b"\\r\\n\\r\\n")
failed = head.split()[1] != b"200"
os.write(1 + failed, body)
sys.exit(failed)
"""
UV = """
[ "$1" = venv ] && mkdir -p .venv/bin && exec ln -sf "$(command -v trainer)" .venv/bin/python
echo "${@: -1}" > asked && python3 -m zipfile -e ./*.whl site
"""
# A stand-in for `train`: its weights are a hash of the steps that led to them.
TRAINER = """
import hashlib, json, os, re, signal, subprocess, sys, time
folder = re.search(r"output_dir: (.*)", open("recipe.yaml").read())[1]
ends_at = time.time() + 3600 * float(sys.argv[-1].partition("=")[2]) - 0.5
def write(name, value):
    json.dump(value, open("out", "w"))
    subprocess.run(["gcloud", "storage", "cp", "out", f"{folder}/{name}"], check=True)
saved = subprocess.run(["gcloud", "storage", "cat", f"{folder}/saved"], capture_output=True).stdout
step, weights = json.loads(saved or '[0, ""]')
steps, trouble = int(os.environ.get("STEPS", 3)), os.environ.get("TROUBLE")
is_first = not re.search(r"-w-[1-9]", os.environ["HOSTNAME"])
signal.signal(signal.SIGTERM, signal.SIG_IGN if trouble == "deaf" else lambda *_: sys.exit(143))
json.dump(dict(os.environ, LAST_FLAG=sys.argv[-1]), open("training", "w"))
if trouble == "prepares":  # A child process works in silence, as one that trains a tokenizer does.
    busy = "import time\\nend = time.time() + 5\\nwhile time.time() < end: pass"
    subprocess.run([sys.executable, "-SEc", busy])
while step < steps and (time.time() < ends_at or trouble == "deaf"):
    time.sleep(1000 if trouble == "hang" else 0.1)
    step, weights = step + 1, hashlib.sha256(f"{weights} {step}".encode()).hexdigest()
    if is_first:
        write("saved", [step, weights])
        print(f"train: step {step}/{steps}", flush=True)
    while trouble == "spins":
        pass
    if trouble == "lingers" and os.environ["HOSTNAME"].endswith("-1-w-0"):
        time.sleep(1000)
    if trouble == "error":
        sys.exit("error: the loss was not finite")
if step == steps and is_first:
    write("training_config.json", {"identity": {}, "branches": []})
    write("all_results.json", {"steps": steps, "weights": weights})
"""
LISTED = ("v5litepod-1", "v5litepod-4", "v5litepod-8", "v5litepod-16", "v3-8", "v4-16")
LISTED += ("v5p-8", "v6e-8", "v6e-16")
MACHINES = ("ct5p-hightpu-4t", "ct6e-standard-4t", "tpu7x-standard-4t")
FLEX_START = {
    "v5litepod": "us-west4-a",
    "v5p": "us-east5-a",
    "v6e": "us-east5-a",
}  # Of the TPU API.
SCHEDULER_URL = re.compile(
    r"https://(?:tpu.googleapis.com/v2/projects/mine/locations/(?P<zone>[\w-]+)/queuedResources/"
    r"(?P<name>[\w-]+)\?force=true|compute.googleapis.com/compute/v1/projects/mine/zones/"
    r"(?P<group_zone>[\w-]+)/instanceGroupManagers/(?P<group>[\w-]+))"
)
NO_CAPACITY = "There is no more capacity in the zone; you can try in another zone"
ACCOUNT = "serviceAccount:7-compute@developer.gserviceaccount.com"


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Refusal(Exception):
    pass


@dataclass
class Rented:
    name: str
    kind: str  # queued, instance, group or held
    flags: dict
    script: str
    fate: str = "stays"
    state: str = "queued"
    made_at: float = field(default_factory=time.time)
    granted_at: float | None = None
    ended_at: float | None = None
    ended_by: str = ""  # launcher, host, preemption, run duration or scheduler
    listed_as: str = ""  # Its state in the latest listing.

    @property
    def hosts(self):
        cores = int(self.flags.get("--accelerator-type", "-8").rpartition("-")[2])
        is_flat = self.flags.get("--accelerator-type", "").startswith(("v5lite", "v6e"))
        hosts = cores // 4 if is_flat and cores > 8 else max(cores // 8, 1)
        return int(self.flags.get("--size", hosts))

    @property
    def machines(self):
        """A group outlives the machines that Google deletes at their run duration."""
        return 0 if self.ended_by == "run duration" else self.hosts

    @property
    def seconds(self):
        return (self.ended_at or time.time()) - self.granted_at if self.granted_at else 0


class Cloud(LoopbackServer):
    def __init__(self, folder, bucket):
        super().__init__()
        self.folder, self.bucket = folder, bucket
        self.tpus, self.ever, self.parts, self.calls, self.faults_seen = {}, [], {}, [], []
        self.fates = []  # Of the next requests: full, expires, quota, preempted, mute, or stays.
        self.queue_seconds, self.preempts_when = 0.2, lambda: self.read("saved")
        self.trouble = lambda call: None  # It may give fail, drop, miss, partial or kill.
        self.host_fails = lambda call: False
        self.has_scheduler, self.components = True, ["core", "alpha"]
        self.killed_training, self.roles = [], ["roles/editor"]
        self.unguarded = []  # TPUs that were still there when their scheduler job was deleted.
        self.waits_to_be_listed, self.hosts_may_delete = False, True
        self.secrets = {"hf-token"}
        self.bucket_facts = {"location": "US-WEST4"}
        self.runtimes = ["v2-alpha-tpuv5-lite", "tpu-ubuntu2204-base", "v2-alpha-tpuv6e"]
        self.runtimes.append("v2-alpha-tpuv5")
        (folder / "bin").mkdir()
        python = f"{os.path.realpath(sys.executable)} -SE"
        self.install("gcloud", CLIENT.format(port=self.server_port), python)
        self.install("trainer", TRAINER, python)
        self.install("python3", f'exec {python} "$@"')
        self.install("uv", UV)
        self.install("systemd-run", "exit 1")
        self.path = f"{folder / 'bin'}:{os.environ['PATH']}"
        threading.Thread(target=self.pass_time, daemon=True).start()

    def __exit__(self, *error):
        super().__exit__(*error)
        with self.lock:
            for tpu in self.ever:
                self.power_off(tpu, "ended")

    def serve_this_process(self, monkeypatch):
        """Its `gcloud` comes first on PATH, and a launch waits seconds in place of minutes."""
        monkeypatch.setenv("PATH", self.path)
        monkeypatch.setattr("pipeline.cloud.pace.PACE", PACE)
        for name, seconds in LEASE.items():
            monkeypatch.setattr(f"tfrecord_prep.base.storage.lease.{name}", seconds)

    def install(self, name, script, interpreter="/bin/bash"):
        (self.folder / "bin" / name).write_text(f"#!{interpreter}\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def read(self, name):
        item = self.bucket.objects.get(f"run/{name}")
        return item and json.loads(item.data)

    def hold(self, name, kind="v5litepod-8"):
        self.tpus[name] = tpu = Rented(
            name, "held", {"--accelerator-type": kind}, "", state="running"
        )
        self.ever.append(tpu)

    @property
    def billed_seconds(self):
        return sum(tpu.seconds for tpu in self.ever)

    @property
    def rented(self):
        return [tpu.name for tpu in self.tpus.values() if tpu.kind != "held"]

    def processes(self, tpu):
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "cwd").startswith(f"{self.folder}/{tpu.name}-w-"):
                    yield int(process.name), (process / "cmdline").read_text()

    def boot(self, tpu, script):
        for number in range(tpu.hosts):
            (home := self.folder / f"{tpu.name}-w-{number}").mkdir(exist_ok=True)
            own = {"HOME": str(home), "HOSTNAME": home.name, "PATH": self.path}
            subprocess.run(["bash", "-c", script], cwd=home, env=os.environ | own, check=True)

    def power_off(self, tpu, state):
        while running := list(self.processes(tpu)):
            for number, _ in running:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(number, signal.SIGKILL)
        tpu.state, tpu.ended_at = state, tpu.ended_at or time.time()

    def lose_boot_disk(self, tpu):
        """Its hosts come up again with empty disks, and the billing never pauses."""
        with self.lock:
            self.power_off(tpu, "running")
            tpu.ended_at = None
            for home in self.folder.glob(f"{tpu.name}-w-*"):
                shutil.rmtree(home)
            self.boot(tpu, tpu.script)

    def give_notice(self, tpu):
        """As a host's shutdown does, before a preemption."""
        for number, line in self.processes(tpu):
            if "agent.py" in line:
                os.kill(number, signal.SIGTERM)

    def run_scheduler(self):
        """A minute of its clock passes in `PACE.minute`. A job that is due is tried for ever."""
        now = datetime.datetime.fromtimestamp(time.time() * 60 / PACE.minute, datetime.UTC)
        for job in [flags for (kind, _), (flags, _) in self.parts.items() if kind == "scheduler"]:
            minute, hour, day, month = map(int, job["--schedule"].removesuffix(" *").split())
            years = range(now.year - 4, now.year + 5)
            times = []
            for year in years:
                with contextlib.suppress(ValueError):  # Not every year has a 29 February.
                    times.append(
                        datetime.datetime(year, month, day, hour, minute, tzinfo=now.tzinfo)
                    )
            url = SCHEDULER_URL.fullmatch(job["--uri"])
            tpu = self.tpus.get(url["name"] or url["group"])
            due = min(times, key=lambda at: abs(at - now))
            if due <= now and tpu and tpu.flags["--zone"] == (url["zone"] or url["group_zone"]):
                due_at = max(due.timestamp() / 60 * PACE.minute, tpu.granted_at or 0)
                tpu.ended_at = tpu.ended_at or due_at
                self.power_off(self.tpus.pop(tpu.name), "ended")
                tpu.ended_by = tpu.ended_by or "scheduler"

    def pass_time(self):
        while not self.closed.wait(0.02):
            with self.lock:
                for tpu in [] if self.closed.is_set() else list(self.tpus.values()):
                    self.age(tpu)
                self.run_scheduler()

    def age(self, tpu):
        if self.waits_to_be_listed and tpu.listed_as != tpu.state:
            return
        if tpu.state == "queued" and time.time() > tpu.made_at + self.queue_seconds:
            if tpu.fate == "expires":
                del self.tpus[tpu.name]
                return
            tpu.state = "full" if tpu.fate == "full" else "running"
            if tpu.state == "running":
                tpu.granted_at = time.time()
                self.boot(tpu, "" if tpu.fate == "mute" else tpu.script)
        elif tpu.state == "running":
            duration = float(tpu.flags.get("--max-run-duration", "infs")[:-1])
            if is_over := tpu.seconds >= duration:  # This server may be late, and Google is not.
                tpu.ended_at = tpu.granted_at + duration
            if is_over or (tpu.fate == "preempted" and self.preempts_when()):
                self.power_off(tpu, "ended")
                tpu.ended_by = "run duration" if is_over else "preemption"
                if lease := self.bucket.objects.get("run/.lease"):  # Booting takes minutes.
                    lease.updated -= datetime.timedelta(minutes=5)
                if tpu.kind == "instance":
                    del self.tpus[tpu.name]

    def answer(self, request):
        caller, cwd, allows_partial, *arguments = request.body.decode().split("\0")
        words = [word for word in arguments if not word.startswith("--")]
        flags = dict(word.partition("=")[::2] for word in arguments if word.startswith("--"))
        from_laptop = not cwd.startswith(f"{self.folder}/")
        self.calls.append((from_laptop, arguments))
        if trouble := self.trouble(words) if from_laptop else None:
            self.faults_seen.append((trouble, words))
        try:
            if trouble == "fail" or (not from_laptop and self.host_fails(words)):
                raise Refusal("ERROR: gcloud crashed (ConnectionError)")
            if trouble == "partial" and allows_partial == "false":
                raise Refusal("ERROR: Some requests did not succeed")
            is_empty = trouble in ("miss", "partial")
            answer = [] if is_empty else self.act(words, flags, Path(cwd), from_laptop)
        except Refusal as refusal:
            answer = refusal
        if trouble == "kill":
            os.kill(int(caller), signal.SIGKILL)
        if trouble == "drop":
            answer = Refusal("ERROR: Connection reset by peer")
        if isinstance(answer, Refusal):
            return 400, str(answer).encode()
        return 200, answer if isinstance(answer, bytes) else json.dumps(answer).encode()

    def act(self, words, flags, cwd, from_laptop):
        match words:
            case ["config", "get", "project"]:
                return b"mine\n"
            case ["version"]:
                return dict.fromkeys(self.components, "588.0.0")
            case ["components", "install", name]:
                return self.components.append(name)
            case ["services", "enable", "cloudscheduler.googleapis.com"]:
                self.has_scheduler = True
                return {}
            case ["scheduler", *rest]:
                return self.scheduler(rest, flags)
            case ["storage", "cp", _, place] if "--no-clobber" in flags and self.has_object(place):
                return b""
            case ["storage", "buckets", "describe", _]:
                return self.bucket_facts
            case ["storage", "buckets", "update", _] if "--clear-soft-delete" in flags:
                return self.bucket_facts.pop("soft_delete_policy")
            case ["storage", *rest]:
                return self.storage(cwd, *rest)
            case ["projects", "describe", _]:
                return {"projectNumber": "7"}
            case ["projects", "get-iam-policy", _]:
                return {"bindings": [{"role": role, "members": [ACCOUNT]} for role in self.roles]}
            case ["projects", "add-iam-policy-binding", _] if flags["--member"] == ACCOUNT:
                return self.roles.append(flags["--role"])
            case ["secrets", "create", name] if flags["--data-file"]:
                return self.secrets.add(name)
            case ["secrets", "versions", verb, "latest"]:
                if flags["--secret"] not in self.secrets:
                    raise Refusal("NOT_FOUND: no such secret")
                return b"hf_canary\n" if verb == "access" else {}
            case [*_, "accelerator-types", "list"]:
                return [{"name": f"types/{name}"} for name in LISTED]
            case [*_, "versions", "list"]:
                return [{"name": f"versions/{name}"} for name in self.runtimes]
            case [_, "machine-types", "list"]:
                return [{"name": name} for name in MACHINES]
            case [_, "images", *_]:
                return {}
            case [_, "instance-templates" | "resource-policies" as kind, verb, *_, name]:
                if verb == "create":
                    script = flags.get("--metadata-from-file", "").partition("=")[2]
                    self.parts[kind, name] = flags, script and Path(script).read_text()
                elif name in self.tpus or not self.parts.pop((kind, name), None):
                    raise Refusal(
                        "in use" if name in self.tpus else f"The resource '{name}' was not found"
                    )
                return {}
            case [*_, kind, "list"]:
                return list(self.listing(kind))
            case [*_, "ssh", name]:
                return self.boot(self.tpus[name], flags["--command"]) or {}
            case [*_, kind, "create", name]:
                if kind == "queued-resources":
                    self.check_flex_start(words[0], flags)
                return self.create(kind, name, flags)
            case [*_, "delete", name]:
                return self.delete(name, from_laptop)
        raise AssertionError(words)

    def has_object(self, path):
        return path.removeprefix(f"{self.bucket.root}/") in self.bucket.objects

    def scheduler(self, words, flags):
        if not self.has_scheduler:
            raise Refusal("PERMISSION_DENIED: Cloud Scheduler API has not been used in project")
        match words:
            case ["locations", "list"]:
                return [{"locationId": name} for name in ("asia-east1", "us-central1", "us-west4")]
            case ["jobs", "create", "http", name]:
                assert (
                    SCHEDULER_URL.fullmatch(flags["--uri"]) and flags["--http-method"] == "delete"
                )
                assert flags["--time-zone"] == "Etc/UTC" and flags["--oauth-service-account-email"]
                self.parts["scheduler", name] = flags, ""
            case ["jobs", "update", "http", name] if ("scheduler", name) in self.parts:
                self.parts["scheduler", name][0].update(flags)
            case ["jobs", "delete", name] if ("scheduler", name) in self.parts:
                if name in self.tpus:
                    self.unguarded.append(name)
                del self.parts["scheduler", name]
            case _:
                raise Refusal("NOT_FOUND: Job not found")
        return {}

    def check_flex_start(self, track, flags):
        """The TPU API has a run duration only with flex-start, in a few zones, for seven days."""
        if "--max-run-duration" in flags or "--provisioning-model" in flags:
            zone = FLEX_START.get(flags["--accelerator-type"].partition("-")[0])
            is_valid = track == "alpha" and "alpha" in self.components and zone == flags["--zone"]
            is_valid &= flags.get("--provisioning-model") == "flex-start"
            is_valid &= flags.keys().isdisjoint({"--spot", "--reserved"})
            if not is_valid or int(flags["--max-run-duration"][:-1]) > 7 * 86_400:
                raise Refusal("INVALID_ARGUMENT")

    def create(self, api, name, flags):
        kind = {"queued-resources": "queued", "instances": "instance", "managed": "group"}[api]
        assert name not in [tpu.name for tpu in self.ever]
        if kind == "group":
            template, script = self.parts["instance-templates", name]
            flags = template | flags
            if flags["--provisioning-model"] == "SPOT" and "--max-run-duration" in flags:
                raise Refusal("Invalid value: the spot machines of a group take no run duration")
        else:
            script = Path(flags["--metadata-from-file"].partition("=")[2]).read_text()
        fate = self.fates.pop(0) if self.fates else "stays"
        if fate == "quota" or (fate == "full" and kind == "instance"):
            raise Refusal("ZONE_RESOURCE_POOL_EXHAUSTED" if fate == "full" else "Quota exceeded")
        self.tpus[name] = Rented(name, kind, flags, script, fate)
        self.ever.append(self.tpus[name])
        return {}

    def delete(self, name, from_laptop):
        if not (from_laptop or self.hosts_may_delete):
            raise Refusal("UNAVAILABLE")
        if not (tpu := self.tpus.pop(name, None)):
            raise Refusal("NOT_FOUND")
        if from_laptop and any("recipe.yaml" in line for _, line in self.processes(tpu)):
            self.killed_training.append(name)
        tpu.ended_by = tpu.ended_by or ("launcher" if from_laptop else "host")
        self.power_off(tpu, "ended")
        return {}

    def listing(self, api):
        for tpu in self.tpus.values():
            if api in ("queued-resources", "instances"):
                tpu.listed_as = tpu.state
            status = {"queued": "STAGING", "running": "RUNNING"}.get(tpu.state, "TERMINATED")
            if (api, tpu.kind) == ("queued-resources", "queued"):
                states = {"queued": "WAITING_FOR_RESOURCES", "running": "ACTIVE", "full": "FAILED"}
                state = {"state": states.get(tpu.state, "SUSPENDED")}
                why = (
                    {"failedData": {"error": {"message": NO_CAPACITY}}}
                    if tpu.state == "full"
                    else {}
                )
                yield {"name": f"projects/mine/queuedResources/{tpu.name}", "state": state | why}
            elif (api, tpu.kind) == ("tpu-vm", "held"):
                state = "READY" if tpu.state == "running" else "PREEMPTED"
                kind = tpu.flags["--accelerator-type"]
                yield {"name": f"nodes/{tpu.name}", "state": state, "acceleratorType": kind}
            elif (api, tpu.kind) == ("managed", "group"):
                yield {"name": tpu.name, "targetSize": tpu.machines}
            elif api == "instances" and tpu.kind in ("instance", "group"):
                for number in range(tpu.machines):
                    yield {
                        "name": f"{tpu.name}-{number}" if tpu.kind == "group" else tpu.name,
                        "status": status,
                        "labels": dict([tpu.flags["--labels"].split("=")]),
                        "machineType": f"types/{tpu.flags['--machine-type']}",
                    }

    def storage(self, cwd, verb, *paths):
        def matching(path):
            pattern = path.removeprefix(f"{self.bucket.root}/")
            if not (names := fnmatch.filter(list(self.bucket.objects), pattern)):
                raise Refusal("matched no objects")
            return {name.rpartition("/")[2]: self.bucket.objects[name].data for name in names}

        with self.bucket.lock:
            if verb != "cp":
                return b"".join(matching(paths[0]).values())
            if paths[-1] == ".":
                for name, data in (item for path in paths[:-1] for item in matching(path).items()):
                    (cwd / name).write_bytes(data)
            else:
                name = paths[1].removeprefix(f"{self.bucket.root}/")
                self.bucket.put(name, (cwd / paths[0]).read_bytes())
        return b""
