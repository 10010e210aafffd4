"""Serving the API on a socket, from a thread."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from assay_app.application import create_app
from assay_app.context import Service

DRAIN_SECONDS = 20
"""For uploads under way at shutdown; under the 30 s that container platforms allow."""


@contextmanager
def serving(service: Service, listener: socket.socket) -> Iterator[threading.Thread]:
    """Calls may come at once: they wait in the socket's backlog until the server is up."""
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
    thread = threading.Thread(target=server.run, args=([listener],), name="assay-api", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        service.polls.closing = server.should_exit = True
        # Even for an embedded command: an event loop that outlives the interpreter can crash it.
        thread.join()
