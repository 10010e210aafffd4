"""Run batches side by side. Their tensors are too small for torch's own threads to gain much."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

_MOST_WORKERS = 4
"""More would wait on the interpreter lock."""


PartT = TypeVar("PartT")


def in_batches(work: Callable[[Tensor], None], index: Tensor, most: int, device: torch.device) -> None:
    """Call `work` on even parts of a non-empty `index`, of at most `most` entries each."""
    workers = _workers(len(index), device)
    in_threads(
        work, index.tensor_split(min(len(index), workers * -(-len(index) // (workers * most)))), device
    )


def _workers(parts: int, device: torch.device) -> int:
    return min(torch.get_num_threads(), parts, _MOST_WORKERS) if device.type == "cpu" else 1


def in_threads(work: Callable[[PartT], None], parts: Sequence[PartT], device: torch.device) -> None:
    cores, workers = torch.get_num_threads(), _workers(len(parts), device)
    if workers <= 1:
        for part in parts:
            work(part)
        return
    try:
        with ThreadPoolExecutor(
            workers, initializer=torch.set_num_threads, initargs=(cores // workers,)
        ) as pool:
            list(pool.map(work, parts))
    finally:
        torch.set_num_threads(cores)
