"""What this machine can give a job."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

CONTAINER_CAP = Path("/sys/fs/cgroup/memory.max")
PROBE = (
    "import torch; assert (torch.ones(8, 8, device='cuda') @ torch.ones(8, device='cuda')).sum().item() == 64"
)


def available_memory() -> int:
    """Bytes. Inside a container, psutil still reports the whole machine's."""
    memory = psutil.virtual_memory().total
    # Without a cap, the file is missing or says "max".
    with suppress(OSError, ValueError):
        return min(memory, int(CONTAINER_CAP.read_text()))
    return memory


def why_no_gpu() -> str | None:
    """Tried in a process of its own: the worker itself never imports torch."""
    probe = subprocess.run([sys.executable, "-P", "-c", PROBE], capture_output=True, text=True, check=False)
    return None if probe.returncode == 0 else probe.stderr.strip().rpartition("\n")[2] or "the test crashed"
