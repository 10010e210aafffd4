"""Look-ups that arrive together share one query, and one trip to a thread."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

from fastapi.concurrency import run_in_threadpool

T = TypeVar("T")


class Batched(Generic[T]):
    """No cache: each answer comes from a query that began after it was asked for."""

    def __init__(self, fetch: Callable[[Collection[str]], Mapping[str, T]]) -> None:
        self._fetch = fetch
        self._turn = asyncio.Lock()
        self._gathering: tuple[set[str], asyncio.Task[Mapping[str, T]]] | None = None

    async def get(self, key: str) -> T | None:
        if self._gathering is None:
            batch: set[str] = set()
            self._gathering = batch, asyncio.create_task(self._run(batch))
        keys, query = self._gathering
        keys.add(key)
        return (await asyncio.shield(query)).get(key)

    async def _run(self, keys: set[str]) -> Mapping[str, T]:
        async with self._turn:
            self._gathering = None
            return await run_in_threadpool(self._fetch, keys)
