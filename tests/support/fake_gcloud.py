"""Stands in for `gcloud`. $CLOUD holds the TPU's state, its disk, the plan and a log of calls."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

CLOUD = Path(os.environ["CLOUD"])
NODE, DISK = CLOUD / "node.json", CLOUD / "disk"


def power_off():
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").resolve().is_relative_to(DISK):
                os.kill(int(process.name), signal.SIGKILL)
    shutil.rmtree(DISK, ignore_errors=True)


def ssh(command, trouble):
    if not DISK.exists():
        return 255
    shell = subprocess.Popen(["bash", "-c", command], cwd=DISK, env=os.environ | {"HOME": DISK})
    if trouble not in ("preempt", "disconnect", "credentials") or "on_tpu_vm" not in command:
        return shell.wait()
    while not (DISK / "tpu-mlm/training").exists():
        time.sleep(0.05)
    shell.kill()
    if trouble == "preempt":
        power_off()
        NODE.write_text(json.dumps(json.loads(NODE.read_text()) | {"state": "PREEMPTED"}))
    return 1 if trouble == "credentials" else 255


def main(arguments):
    with open(CLOUD / "calls", "a") as calls:
        print(json.dumps(arguments), file=calls)
    flags = dict(word.partition("=")[::2] for word in arguments if word.startswith("--"))
    verb, trouble = arguments[3], os.environ.get("TROUBLE")
    if verb == trouble:
        return 1
    if arguments[:3] == ["storage", "buckets", "describe"]:
        print({"gs://far": "EUROPE-WEST4", "gs://wide": "US"}.get(verb, "US-WEST4"))
    elif arguments[:2] == ["storage", "cp"]:
        (CLOUD / "uploaded").write_text(f"{verb}\n{Path(arguments[2]).read_text()}")
    elif verb == "list" and trouble == "unlisted" and not (CLOUD / "listed").exists():
        (CLOUD / "listed").touch()
        print("[]")
    elif verb == "create" and NODE.exists():
        return 1
    elif verb == "list":
        print(f"[{NODE.read_text() if NODE.exists() else ''}]")
    elif verb == "create":
        DISK.mkdir()
        name, labels = (
            f"projects/p/locations/z/nodes/{arguments[4]}",
            [flags["--labels"].split("=")],
        )
        NODE.write_text(json.dumps({"name": name, "state": "READY", "labels": dict(labels)}))
    elif verb == "scp":
        shutil.copy(arguments[4], DISK)
    elif verb == "ssh":
        return ssh(flags["--command"], trouble)
    else:
        assert verb == "delete"
        NODE.unlink()
        power_off()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
