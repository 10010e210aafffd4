"""A parallel map. Arrow, NumPy, zlib and Pillow release the interpreter's lock while they run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

_MOST_THREADS = 8


def on_all_cores(work: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> Iterator[ResultT]:
    """As `map`. Unlike `Executor.map`, it takes only a few items ahead, so a file is never held whole."""
    items = iter(items)
    first = list(islice(items, 2))
    threads = min(pa.cpu_count(), _MOST_THREADS)
    if threads == 1 or len(first) < 2:
        yield from map(work, chain(first, items))
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[ResultT]] = deque()
        for index, item in enumerate(chain(first, items)):
            running.append(pool.submit(work, item))
            # The first result comes early, since a preview needs no other.
            if index == 1 or len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
