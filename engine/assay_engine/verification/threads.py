"""Run batches side by side. Their tensors are too small for torch's own threads to gain much."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_MOST_WORKERS = 4
"""More would wait on the interpreter lock."""


def in_batches(work: Callable[[Tensor], None], index: Tensor, most: int, device: torch.device) -> None:
    """Call `work` on even parts of a non-empty `index`, of at most `most` entries each."""
    cores = torch.get_num_threads()
    workers = min(cores, len(index), _MOST_WORKERS) if device.type == "cpu" else 1
    parts = index.tensor_split(min(len(index), workers * -(-len(index) // (workers * most))))
    if workers == 1:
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
