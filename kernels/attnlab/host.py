"""This machine: its processor, and where its programs are looked for."""

import functools
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

IS_MAC = sys.platform == "darwin"


def search_path() -> str:
    """PATH with this environment's programs first, activated or not: ninja is among them."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


@functools.cache
def cpu_description() -> tuple[str, str]:
    """The CPU's name and its features. Native builds are good for that CPU only."""
    if IS_MAC:
        query = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(query, capture_output=True, text=True).stdout.strip(), ""
    first_core = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    pairs = (line.partition(":") for line in first_core.splitlines())
    fields = {key.strip(): value.strip() for key, _, value in pairs}
    name = fields.get("model name") or f"{platform.machine()} {fields.get('CPU part', '')}".strip()
    return name, fields.get("flags") or fields.get("Features", "")
