"""Trying the GPU, in a process of its own: the worker itself never imports torch."""

import subprocess
import sys

PROBE = (
    "import torch; assert (torch.ones(8, 8, device='cuda') @ torch.ones(8, device='cuda')).sum().item() == 64"
)


def why_no_gpu() -> str | None:
    probe = subprocess.run([sys.executable, "-P", "-c", PROBE], capture_output=True, text=True, check=False)
    return None if probe.returncode == 0 else probe.stderr.strip().rpartition("\n")[2] or "the test crashed"
