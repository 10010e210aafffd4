"""Celery on Redis. A message carries no work: it tells a queue's workers to look at the database.

Messages are broadcast. On a plain queue a busy worker can take the message that an idle one needed.
"""

import logging
import os
import threading
from typing import Any, get_args
from urllib.parse import parse_qsl, urlencode

from celery import Celery
from kombu import Exchange
from kombu.exceptions import KombuError
from redis import RedisError

from assay.kinds import Queue
from assay_store.errors import UnavailableError

log = logging.getLogger("assay.broker")

WAKE = "assay.wake"
VERIFY = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}


def exchange_name(queue: Queue) -> str:
    return f"assay.{queue}"


def _verified(url: str) -> str:
    """kombu accepts any certificate by default, and the URL's TLS options replace those given elsewhere."""
    if not url.startswith("rediss://"):
        return url
    address, _, query = url.partition("?")
    return f"{address}?{urlencode(dict(parse_qsl(query)) | VERIFY)}"


class Broker:
    def __init__(self, url: str) -> None:
        # Celery reads these at every connection, in preference to any setting. They are another program's.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        self.celery = Celery("assay", broker=_verified(url), set_as_current=False)
        self.celery.conf.update(
            task_ignore_result=True,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_transport_options={"max_retries": 0, "socket_connect_timeout": 1, "socket_timeout": 5},
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
        )
        self._locks = {queue: (threading.Lock(), threading.Lock()) for queue in get_args(Queue)}

    def publish(self, queue: Queue, job_id: str) -> None:
        """Best effort: a job whose message is lost is found by the next sweep.

        A message that still waits its turn speaks for this job too, so a silent Redis holds up few threads.
        """
        waiting, sending = self._locks[queue]
        if waiting.acquire(blocking=False):
            with sending:
                waiting.release()
                self._send(queue, job_id)

    def _send(self, queue: Queue, job_id: str) -> None:
        exchange = Exchange(exchange_name(queue), "fanout")
        route: dict[str, Any] = {"exchange": exchange, "declare": [exchange], "routing_key": queue}
        try:
            self.celery.send_task(WAKE, (queue, job_id), retry=False, **route)
        except (KombuError, RedisError, OSError):
            log.warning("publish failed", extra={"job_id": job_id})

    def check(self) -> None:
        try:
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except (KombuError, RedisError, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UnavailableError(
                    "The broker's certificate is not trusted, or is for another host name. "
                    "For a private authority, add ?ssl_ca_certs=FILE to ASSAY_BROKER_URL."
                ) from error
            raise UnavailableError("The broker cannot be reached.") from error
