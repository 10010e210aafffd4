"""What makes training fast on each device. None of it affects the exported model or its report."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from assay_engine.models.network.bfloat16 import has_bfloat16

EAGER_STEPS = 3
"""Steps before a CUDA graph is recorded: kernels are compiled and chosen during them."""


def working_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Weights and losses stay float32."""
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def can_compile(device: torch.device) -> bool:
    """Triton builds its launcher with the system's C compiler, which slim images lack."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    return bool(find_spec("triton") and (shutil.which("gcc") or shutil.which("clang")))


@contextmanager
def training_state(device: torch.device, seed: int) -> Iterator[None]:
    """Seeded generators and cuDNN autotuning, both restored afterwards."""
    cudnn = torch.backends.cudnn
    tuned, cudnn.benchmark = cudnn.benchmark, True
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
            torch.manual_seed(seed)
            yield
    finally:
        cudnn.benchmark = tuned


def random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def set_random_state(state: torch.Tensor, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_rng_state(state, device)
    else:
        torch.set_rng_state(state)


class Replayed:
    """Calls `step`, and from its fourth call replays it as a CUDA graph: one launch for all its kernels."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.step = step
        self.calls = 0
        self.graph = torch.cuda.CUDAGraph()
        self.stream = torch.cuda.Stream()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= EAGER_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == EAGER_STEPS + 1:
            with torch.cuda.graph(self.graph):
                self.step()
        self.graph.replay()
