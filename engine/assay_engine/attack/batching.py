"""How much work each kind of device takes at once, and batches made of several tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

BatchT = TypeVar("BatchT")


@dataclass(frozen=True)
class Batching:
    pass_elements: int
    """Activations of one pass through the network. A CPU's stay in cache; a GPU needs enough to fill it."""
    block_elements: int
    """Input values of the searches that run together."""
    resident_elements: int
    """Up to this many input values, all examples are converted once and stay on the device."""
    asynchronous: bool
    """Whether the host runs ahead of the device, so that each operation and each read costs more than idle
    rows do. Batches then keep their shape, and confirmation runs beside the search."""


BATCHING = {"cpu": Batching(2**22, 2**21, 2**23, False), "cuda": Batching(2**28, 2**26, 2**28, True)}


def map_tensors(function: Callable[[Tensor], Tensor], batch: BatchT) -> BatchT:
    """The same dataclass, with `function` applied to every tensor in it, at any depth."""

    def mapped(part: Any) -> Any:
        if isinstance(part, Tensor):
            return function(part)
        if is_dataclass(part) and not isinstance(part, type):
            return type(part)(*map(mapped, vars(part).values()))
        return part

    result: BatchT = mapped(batch)
    return result


def take(batch: BatchT, rows: Tensor) -> BatchT:
    """These rows of every tensor."""
    return map_tensors(lambda part: part.index_select(0, rows), batch)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """As `torch.cat`, without the copy where there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))
