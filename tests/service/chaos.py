"""Jobs flow through a real deployment while its parts are killed. Shared by a test and a benchmark."""

import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
from sqlalchemy import func, select, update

from assay_store import tables
from assay_store.broker import Broker
from assay_store.keys import create_key
from assay_store.references import collect_all
from assay_store.settings import Settings
from assay_store.store import open_store
from tests.service import processes
from tests.service.calls import Project, parity_gap
from tests.service.processes import eventually

LEASE = 2
FAULTS = ("kill_worker", "kill_child", "kill_api", "kill_redis", "restart_database", "freeze_worker")


def table(number):
    """Each job has its own right answer, so a mixed-up report would show. Large, to be caught running."""
    chosen = number % 50
    return b"group,chosen\n" + (
        b"a,1\n" * chosen + b"a,0\n" * (50 - chosen) + b"b,0\n" * 50
    ) * 5000, chosen / 50


class Site:
    def __init__(self, stack, folder, database, seed):
        self.random, self.database, self.home = random.Random(seed), database, folder / "home"
        self.redis = stack.enter_context(processes.redis(folder))
        url = database.new_database()
        self.env = {
            "ASSAY_HOME": str(self.home),
            "ASSAY_DATABASE_URL": url,
            "ASSAY_BROKER_URL": self.redis.url,
        }
        self.env |= {"ASSAY_LEASE_SECONDS": str(LEASE), "ASSAY_SWEEP_SECONDS": "0.5"}
        self.api = stack.enter_context(processes.api(folder, self.env))
        self.workers = [
            stack.enter_context(
                processes.worker(folder / f"worker{number}.log", self.env, "--queue", "tables")
            )
            for number in range(2)
        ]
        self.store = stack.enter_context(open_store(Settings(home=self.home, database_url=url)))
        self.project = Project(self.api.url, create_key(self.store, "team"))
        self.broker = Broker(self.redis.url)
        self.children = set()
        self.flowing = lambda: True

    def children_of(self, worker):
        children = psutil.Process(worker.popen.pid).children()
        self.children.update(children)
        return children

    def busy_worker(self):
        """One that is in the middle of a job, as long as jobs flow."""

        def busy(worker):
            events = [
                line for line in worker.log.read_text().splitlines() if '"job ' in line and line.endswith("}")
            ]
            return events and json.loads(events[-1])["event"] == "job started"

        found = eventually(lambda: list(filter(busy, self.workers)) or (not self.flowing() and self.workers))
        return self.random.choice(found)

    def kill_worker(self):
        worker = self.busy_worker()
        self.children_of(worker)
        worker.kill()
        worker.start()

    def kill_child(self):
        for child in self.children_of(self.busy_worker()):
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def kill_api(self):
        self.api.kill()
        self.api.start()

    def kill_redis(self):
        self.redis.kill()
        time.sleep(1)
        self.redis.start()

    def restart_database(self):
        self.database.stop(signal.SIGQUIT)
        self.database.start()

    def freeze_worker(self):
        worker = self.busy_worker()
        worker.popen.send_signal(signal.SIGSTOP)
        time.sleep(2 * LEASE)
        worker.popen.send_signal(signal.SIGCONT)

    def persist(self, call):
        """As a careful client would: again, until the service answers."""

        def attempt():
            try:
                return call()
            except httpx.HTTPStatusError as error:
                if error.response.status_code != 503:
                    raise

        return eventually(attempt)

    def run_job(self, number):
        content, gap = table(number)
        request = self.project.fairness(self.persist(lambda: self.project.upload(content)))
        job_id = self.persist(lambda: self.project.submit(request, headers={"Idempotency-Key": str(number)}))
        self.broker.publish("tables", job_id)
        job = self.persist(lambda: self.project.ended(job_id))
        if job["state"] == "succeeded":
            assert abs(parity_gap(self.persist(lambda: self.project.report(job_id))) - gap) < 1e-12
        else:
            assert job["error"]["message"].startswith("The job crashed 3 times"), job
        return job["state"]

    def check_nothing_is_left(self, states):
        rows = self.store.rows
        assert rows(select(func.count()).select_from(tables.jobs))[0][0] == states.total()
        assert rows(select(func.count()).select_from(tables.reports))[0][0] == states["succeeded"]
        assert rows(select(func.sum(tables.totals.c.jobs)))[0][0] == states.total()
        for worker in self.workers:
            self.children_of(worker)
        eventually(lambda: len(list(self.home.glob("scratch/*/"))) == 4, "dead processes' folders to go")
        for process in (*self.workers, self.api):
            assert process.stop() == 0, process.log.read_text()[-2000:]
        eventually(lambda: not any(map(_alive, self.children)), "job processes to end")
        assert {path.stem for path in self.home.glob("scratch/*")} == {self.store.scratch.name}

        # An hour passes, so that the holds of killed writers lapse.
        with self.store.database.begin() as connection:
            connection.execute(update(tables.blobs).values(held_until=0))
        collect_all(self.store)
        wanted = {row.sha256 for table in (tables.uploads, tables.job_files) for row in rows(select(table))}
        assert {file.name for file in self.home.glob("blobs/*/*")} == wanted


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def run(folder, database, *, jobs, seed):
    """Every fault strikes in turn, at least once, until `jobs` have ended. Each job is published twice."""
    with ExitStack() as stack:
        site, faults, states = Site(stack, folder, database, seed), Counter(), Counter()
        numbers = iter(range(100 * jobs))

        def flow():
            for number in numbers:
                if number >= jobs and len(faults) == len(FAULTS):
                    return
                yield site.run_job(number)

        with ThreadPoolExecutor(4) as pool:
            flows = [pool.submit(list, flow()) for _ in range(4)]
            site.flowing = lambda: not all(each.done() for each in flows)
            try:
                while site.flowing():
                    for fault in site.random.sample(FAULTS, len(FAULTS)):
                        time.sleep(site.random.uniform(0.5, 2))
                        if site.flowing():
                            getattr(site, fault)()
                            faults[fault] += 1
            finally:
                faults.update(dict.fromkeys(FAULTS, 0))
            for each in flows:
                states.update(each.result())
        site.check_nothing_is_left(states)
        retried = site.store.rows(select(func.count()).where(tables.jobs.c.attempt > 1))[0][0]
    return states, faults, retried
