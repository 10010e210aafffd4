"""Serving the API on a socket, from a thread."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from assay_app.application import create_app
from assay_app.context import Service

DRAIN_SECONDS = 20
"""For uploads under way at shutdown; under the 30 s that container platforms allow."""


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
    server = uvicorn.Server(config)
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
        service.polls.closing = server.should_exit = True
        # Even for an embedded command: an event loop that outlives the interpreter can crash it.
        thread.join()
