"""Listening to Redis for the messages that wake this worker."""

from collections.abc import Iterable

from celery import signals
from kombu.common import Broadcast

from assay.kinds import Queue
from assay_store.broker import WAKE, Broker, exchange_name
from assay_worker.loop import Wake


def _keep_our_logging(**details: object) -> None:
    """Celery leaves logging alone once this signal has a receiver."""


def listen(broker: Broker, queues: Iterable[Queue], wake: Wake) -> None:
    """Returns on SIGTERM or Ctrl-C."""
    app = broker.celery
    app.conf.task_queues = [Broadcast(exchange_name(queue), routing_key=queue) for queue in queues]
    app.task(name=WAKE)(wake)
    signals.setup_logging.connect(_keep_our_logging)
    app.Worker(
        pool="threads",
        concurrency=1,
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()
