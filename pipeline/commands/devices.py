"""The devices that a command's flags ask for."""

import os

from pipeline.config.groups import DeviceSettings
from pipeline.engines.machine import local_chips
from pipeline.engines.protocol import DeviceRequest, Engine
from pipeline.engines.selection import start_engine


def start_best_devices(settings: DeviceSettings, needs_tpu: bool = False) -> Engine:
    """Take a TPU if one is needed, named or present, unless --no_tpu is given."""
    name = settings.tpu_name.strip() or os.environ.get("TPU_NAME") or "local"
    wants_tpu = needs_tpu or name != "local" or bool(local_chips())
    tpu = name, settings.tpu_zone, settings.gcp_project
    hosts = settings.coordinator, settings.num_hosts, settings.host_index
    return start_engine(
        DeviceRequest(wants_tpu and not settings.no_tpu, *tpu, settings.engine, *hosts)
    )
