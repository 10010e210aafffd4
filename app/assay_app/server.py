"""Serving the API on a socket, from a thread."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn

from assay_app.application import create_app
from assay_app.context import Service

DRAIN_SECONDS = 20
"""For uploads under way at shutdown; under the 30 s that container platforms allow."""


class Server(uvicorn.Server):
    """Stops at once when idle. uvicorn's own sleeps up to 0.2 s, which every embedded command would pay."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop: Future[None] = Future()

    async def main_loop(self) -> None:
        ticking = asyncio.create_task(super().main_loop())
        await asyncio.wrap_future(self.stop)
        ticking.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listening in self.servers:
            listening.close()
        # One turn of the loop, in which it hears of clients that have just hung up.
        await asyncio.sleep(0.001)
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)


@contextmanager
def serving(service: Service, listener: socket.socket) -> Iterator[Callable[[], object]]:
    """Gives a wait that lasts as long as the server. Early calls wait in the socket's backlog."""
    config = uvicorn.Config(
        create_app(service),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = Server(config)
    # Not `join`: once Ctrl-C has interrupted that, Python takes the thread for ended and joins it no more.
    ended = threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            ended.set()

    thread = threading.Thread(target=run, name="assay-api", daemon=True)
    thread.start()
    try:
        yield ended.wait
    finally:
        service.polls.closing = True
        server.stop.set_result(None)
        # Even for an embedded command: an event loop that outlives the interpreter can crash it.
        thread.join()
