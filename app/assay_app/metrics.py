"""Prometheus metrics. They come from the database, so any one API process speaks for every worker."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from assay.kinds import Queue
from assay.schemas.resources import UNFINISHED, FailureCause, JobKind
from assay_store.statistics import BUCKET_SECONDS, backlog, finished
from assay_store.store import Store

BOUNDS = [*map(str, map(float, BUCKET_SECONDS)), "+Inf"]


@dataclass(frozen=True)
class JobCollector(Collector):
    store: Store

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        yield from self._endings()

    def _queues(self) -> Iterator[Metric]:
        found = {(row.queue, row.state): row for row in backlog(self.store)}
        depth = GaugeMetricFamily("assay_jobs", "Unfinished jobs.", labels=["queue", "state"])
        age = GaugeMetricFamily("assay_queue_age_seconds", "Age of the oldest queued job.", labels=["queue"])
        for queue, state in product(get_args(Queue), UNFINISHED):
            row = found.get((queue, state))
            depth.add_metric([queue, state], row.jobs if row else 0)
            if state == "queued":
                age.add_metric([queue], row.age if row else 0)
        yield from (depth, age)

    def _endings(self) -> Iterator[Metric]:
        counts: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * len(BOUNDS))
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        for row in finished(self.store):
            counts[row.kind, row.outcome][row.bucket] = row.jobs
            seconds[row.kind, row.outcome] += row.seconds
        times = HistogramMetricFamily(
            "assay_job_seconds", "Running time of ended jobs.", labels=["kind", "outcome"]
        )
        for labels, buckets in counts.items():
            times.add_metric(labels, list(zip(BOUNDS, accumulate(buckets), strict=True)), seconds[labels])
        failures = CounterMetricFamily(
            "assay_job_failures", "Jobs that failed to run.", labels=["kind", "cause"]
        )
        for labels in product(get_args(JobKind), get_args(FailureCause)):
            failures.add_metric(labels, sum(counts[labels]))
        yield from (times, failures)


def exposition(store: Store) -> bytes:
    return generate_latest(JobCollector(store))
