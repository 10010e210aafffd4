"""Counts of jobs over all projects, for operators."""

from bisect import bisect_left
from typing import Any

from sqlalchemy import Connection, Row, func, select

from assay.schemas.resources import UNFINISHED
from assay_store.database import upsert
from assay_store.store import Store
from assay_store.tables import Now, jobs, totals

BUCKET_SECONDS = (0.25, 1, 4, 15, 60, 240, 900, 3600, 14400)
"""Stored rows name these by position, so changing them takes a migration."""


def count_ending(connection: Connection, job: Row[*tuple[Any, ...]]) -> None:
    seconds = job.finished_at - (job.started_at or job.finished_at)
    outcome = job.error["cause"] if job.error else job.state
    connection.execute(
        upsert(connection, totals)
        .values(
            kind=job.kind,
            outcome=outcome,
            bucket=bisect_left(BUCKET_SECONDS, seconds),
            jobs=1,
            seconds=seconds,
        )
        .on_conflict_do_update(
            totals.primary_key, set_={"jobs": totals.c.jobs + 1, "seconds": totals.c.seconds + seconds}
        )
    )


def finished(store: Store) -> list[Row[*tuple[Any, ...]]]:
    return store.rows(select(totals))


def backlog(store: Store) -> list[Row[*tuple[Any, ...]]]:
    figures = func.count().label("jobs"), (Now() - func.min(jobs.c.created_at)).label("age")
    groups = jobs.c.queue, jobs.c.state
    return store.rows(select(*groups, *figures).where(jobs.c.state.in_(UNFINISHED)).group_by(*groups))
