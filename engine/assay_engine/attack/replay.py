"""Steps that are recorded once as a CUDA graph and replayed: one launch each, instead of about a hundred."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from assay_engine.attack.batching import map_tensors, tensors_of

StateT = TypeVar("StateT")
Step = Callable[[StateT, Tensor], StateT]
"""From a dataclass of tensors with one row for each search, and this step's parameters, to the next state.
It may not read a value on the host. Rows must be independent, and each tensor must keep its shape."""

# Activations of the smallest and the largest recorded batch. Below the first, fewer rows are no faster on a
# GPU. Above the second, a step's arithmetic takes longer than its launches.
LEAST_ELEMENTS, MOST_ELEMENTS = 2**23, 2**27
# Batches are padded to sizes this far apart. Each size costs a recording, which takes as long as two steps.
GROWTH = 4
# A smaller network counts as this large, since each row also has its search's state.
LEAST_SIZE = 2**11


class Loop(Generic[StateT]):
    """A state and the steps that advance it."""

    def __init__(self, state: StateT) -> None:
        self.state = state

    def advance(self, step: Step[StateT], variant: Hashable, parameters: Tensor) -> None:
        """Steps of one `variant` must run the same operations."""
        self.state = step(self.state, parameters)

    def result(self, part: Tensor) -> Tensor:
        """One of the state's tensors, as the caller may keep it."""
        return part


class _RecordedLoop(Loop[StateT]):
    """Its state is padded buffers, which each step overwrites and later searches use again."""

    def __init__(self, like: StateT, capacity: int, pool: Any) -> None:
        super().__init__(map_tensors(lambda part: part.new_zeros(capacity, *part.shape[1:]), like))
        self.pool, self.rows = pool, 0
        self.steps: dict[Hashable, tuple[Tensor, Callable[[], None]]] = {}

    def load(self, state: StateT) -> None:
        for buffer, part in zip(tensors_of(self.state), tensors_of(state), strict=True):
            self.rows = len(part)
            buffer[: self.rows].copy_(part)

    def advance(self, step: Step[StateT], variant: Hashable, parameters: Tensor) -> None:
        if variant in self.steps:
            buffer, replay = self.steps[variant]
            buffer.copy_(parameters)
            replay()
        else:
            buffer = parameters.clone()
            work = partial(_in_place, step, self.state, buffer)
            self.steps[variant] = buffer, _run_and_record(work, buffer.device, self.pool)

    def result(self, part: Tensor) -> Tensor:
        return part[: self.rows].clone()


class Recordings:
    """The recorded steps of one network, which has `size` activations a row."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        # Every result is copied to a buffer, so the graphs can share their temporary memory.
        self.pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        self.loops: dict[Hashable, _RecordedLoop[Any]] = {}

    def loop(self, state: StateT, kind: Hashable) -> Loop[StateT]:
        """States of one `kind` may differ only in their tensors' values and number of rows."""
        rows = len(next(tensors_of(state)))
        capacity = 1 << (max(LEAST_ELEMENTS // max(self.size, LEAST_SIZE), 1).bit_length() - 1)
        while capacity < rows:
            capacity *= GROWTH
        if capacity * self.size > MOST_ELEMENTS:
            return Loop(state)
        if (kind, capacity) not in self.loops:
            self.loops[kind, capacity] = _RecordedLoop(state, capacity, self.pool)
        loop = self.loops[kind, capacity]
        loop.load(state)
        return loop


def _in_place(step: Step[StateT], state: StateT, parameters: Tensor) -> None:
    for buffer, part in zip(tensors_of(state), tensors_of(step(state, parameters)), strict=True):
        if part is not buffer:
            buffer.copy_(part)


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Collecting an earlier job's graphs would call CUDA, which makes a recording fail."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _run_and_record(work: Callable[[], None], device: torch.device, pool: Any) -> Callable[[], None]:
    """Do the work once, which also sets up cuBLAS and cuDNN for it, and return a way to do it again."""
    if device.type != "cuda":
        work()
        return work
    graph, stream = torch.cuda.CUDAGraph(), _recording_stream(device)
    stream.wait_stream(torch.cuda.current_stream())
    # `torch.cuda.graph` would also wait for the device and empty the allocator's cache.
    with torch.cuda.stream(stream), _without_collection():
        work()
        # The thread that confirms counterexamples uses the device meanwhile.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    return graph.replay
